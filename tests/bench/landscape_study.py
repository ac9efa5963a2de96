#!/usr/bin/env python3
"""Runs `thaw landscape` on noisy coordinates from two wells on an arc, and scores path and barrier.

The arc has radius 1 and its wells lie 1.2 radians to either side of the barrier. Each particle has
its own error, within a factor of 1.3 of the stated one.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from main_job import run

# Dimensions, particles, barrier in kT, the ridge's width and the error.
CASES = [
    (2, 20000, 3, 0.1, 0.3),
    (2, 5000, 3, 0.1, 0.3),
    (2, 20000, 2, 0.2, 0.2),
    (2, 20000, 4, 0.02, 0.25),
    (2, 50000, 4, 0.1, 0.4),
    (4, 20000, 3, 0.1, 0.3),
    (8, 20000, 3, 0.1, 0.3),
    (4, 525000, 3, 0.1, 0.3),
]


def arc(dimensions, count, barrier, width, error, rng):
    s = np.linspace(-1.6, 1.6, 2001)
    weights = np.exp(-barrier * (s**2 - 1) ** 2)
    angle = 1.2 * rng.choice(s, count, p=weights / weights.sum())
    points = width * rng.standard_normal((count, dimensions))
    points[:, :2] = (1 + points[:, :1]) * np.column_stack([np.sin(angle), np.cos(angle)])
    errors = error * 1.3 ** rng.uniform(-1, 1, (count, 1))
    return points + errors * rng.standard_normal(points.shape), errors**2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--thaw", default=Path(__file__).parents[2] / "build/bin/thaw")
    args = parser.parse_args()
    print("| Dimensions | Particles | Error | Barrier | Found | Raw | Off the ridge | CPU s |")
    print("|---|---|---|---|---|---|---|---|")
    for case in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            z, errors, out = (Path(scratch) / name for name in ("z.npy", "errors.npy", "out"))
            points, variances = arc(*case, np.random.default_rng(args.seed))
            np.save(z, points)
            np.save(errors, variances)
            inputs = ["--coordinates", z, "--covariances", errors]
            _, cpu, _ = run([args.thaw, "landscape", *inputs, "--out", out])
            path = json.loads((out / "summary.json").read_text())["landscape"]["paths"][0]
            columns = range(5, 5 + case[0])
            frames = np.loadtxt(out / "paths.csv", delimiter=",", skiprows=1, usecols=columns)[:200]
            off = np.column_stack([np.hypot(*frames[:, :2].T) - 1, frames[:, 2:]])
            print(
                f"| {case[0]} | {case[1]:,} | {case[4]} | {case[2]} "
                f"| {np.mean(path['barrier_kt']):.1f} | {np.mean(path['raw_barrier_kt']):.1f} "
                f"| {np.linalg.norm(off, axis=1).max():.2f} | {cpu:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
