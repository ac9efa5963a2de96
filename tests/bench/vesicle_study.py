#!/usr/bin/env python3
"""Compares the statistical model, the physical model and no subtraction, as Jensen et al. did.

Takes a folder from make_proteoliposomes.py. Particles are picked once, after the statistical
subtraction, and the same places are cut from all three sets. Steps that are done are skipped.
"""

import argparse
import csv
import json
from pathlib import Path

import numpy as np
from main_job import run
from scipy.spatial import KDTree
from truth_correlation import Truth, columns, judge_classes, judge_map


def true_sides(truth_csv, star):
    """For each row the side of the true particle within 15 pixels, or 0; and how many there are."""
    with open(truth_csv, newline="") as lines:
        rows = list(csv.DictReader(lines))

    def places(names, x, y):
        return np.float64([[1e4 * int(Path(name).stem) for name in names], x, y]).T

    tree = KDTree(places(*([row[key] for row in rows] for key in ("micrograph", "x", "y"))))
    picks = places(*columns(star, "rlnMicrographName", "rlnCoordinateX", "rlnCoordinateY"))
    distance, nearest = tree.query(picks)
    return np.float64([row["side"] for row in rows])[nearest] * (distance < 15), len(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=["statistical", "physical", "unsubtracted"])
    parser.add_argument("--steps", nargs="*", default=["classify", "refine", "no-reference"])
    parser.add_argument("--thaw", default=Path(__file__).parents[2] / "build/bin/thaw")
    args = parser.parse_args()
    data, micrographs = args.data, ["--micrographs", args.data / "micrographs.star"]

    def thaw(name, *command):
        if not (data / name / "summary.json").exists():
            print(f"{name}: {run([args.thaw, *command, '--out', data / name])[1]:.0f} s of CPU")
        return data / name

    def subtracted(model):
        return thaw(f"{model}-clean", "subtract", *micrographs, "--model", model)

    def extracted(name, *flags):
        return thaw(name, "extract", *micrographs, "--box", "64", *flags) / "particles.star"

    picks = extracted("statistical", "--subtracted", subtracted("statistical"))
    sides, planted = true_sides(data / "truth.csv", picks)
    print(f"{len(sides)} picks: {np.mean(sides != 0):.3f} true, of {planted} particles")
    truth = Truth(data / "protein_less_lipid.mrc")
    for name in args.sets:
        if name == "unsubtracted":
            flags = ["--vesicles", subtracted("statistical")]
        else:
            flags = ["--subtracted", subtracted(name)]
        star = extracted(name, *flags, "--coordinates", picks)
        particles = ["--particles", star]
        if "classify" in args.steps:
            out = thaw(f"{name}-classes", "classify", *particles, "--classes", "20")
            curve = judge_classes(truth, out / "classes.mrcs", out / "particles.star")
            print(
                f"{name}: classes {truth.resolution(curve)[0]:.1f} Å, mean FRC {curve.mean():.3f}"
            )
        for step, start in (
            ("refine", ["--reference", data / "protein.mrc"]),
            ("no-reference", []),
        ):
            if step not in args.steps:
                continue
            out = thaw(f"{name}-{step}", "refine", *particles, "--symmetry", "C4", *start)
            own = json.loads((out / "summary.json").read_text())["refine"]
            curve = judge_map(truth, out / "map.mrc")[0]
            outward = np.float64(columns(out / "poses.star", "thawRightSideOut")[0]) > 0.5
            print(
                f"{name}, {step}: {truth.resolution(curve)[0]:.1f} Å against the truth, mean FSC "
                f"{curve.mean():.3f}, {own['resolution_angstrom']:.1f} Å by halves, "
                f"{own['median_local_resolution_angstrom']:.1f} Å local, "
                f"sides right {np.mean((outward == (sides > 0))[sides != 0]):.3f}"
            )


if __name__ == "__main__":
    main()
