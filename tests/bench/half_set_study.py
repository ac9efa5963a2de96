#!/usr/bin/env python3
"""Goes from particles to a profile without models, and compares that with the truth.

DATA is a folder from make_particles.py with --poses. The subspace and its nodes come from half set
1, and half set 2 is scored. It prints the true wells, and the profile's.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from main_job import run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--thaw", default=Path(__file__).parents[2] / "build/bin/thaw")
    args = parser.parse_args()

    def thaw(command, half, *flags):
        particles = ["--particles", args.data / "particles.star", "--half", half]
        _, cpu, _ = run([args.thaw, command, *particles, *flags, "--out", args.out / command])
        print(f"{command}: {cpu:.0f} CPU s", flush=True)

    thaw("subspace", "1")
    thaw("landscape", "1", "--coordinates", args.out / "subspace")
    nodes = sorted((args.out / "landscape/nodes").glob("*.mrc"))
    thaw("free-energy", "2", "--models", *nodes, "--local-search")

    truth = np.load(args.data / "truth.npz")
    expected = -np.log(truth["populations"] / truth["populations"].max())
    inner = np.r_[np.inf, expected, np.inf]
    wells = np.flatnonzero((expected < inner[:-2]) & (expected <= inner[2:]))
    print("true wells:", wells.tolist(), "G:", expected[wells].round(2).tolist())
    if len(wells) == 2:
        barrier = wells[0] + expected[wells[0] : wells[1] + 1].argmax()
        shares = np.cumsum(truth["populations"]) - truth["populations"] / 2
        first = shares[barrier] if len(expected) > 2 else truth["populations"][0]
        print(f"true basins differ by {np.log(first / (1 - first)):.2f} kT")

    profile = np.genfromtxt(args.out / "free-energy/profile.csv", delimiter=",", names=True)
    found = json.loads((args.out / "free-energy/summary.json").read_text())["profile"]
    print("G:", profile["mean"].round(1).tolist())
    print("populations:", profile["population"].round(3).tolist())
    print(json.dumps(found))


if __name__ == "__main__":
    main()
