#!/usr/bin/env python3
"""Compares thaw's Sinkhorn and sliced Wasserstein with POT's, by CPU time on one thread.

Give two aligned maps of 64³ voxels. Run it with OMP_NUM_THREADS=1, where POT is installed.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import mrcfile
import numpy as np
import ot


def timed(function, *arguments, **keywords):
    start = time.process_time()
    return function(*arguments, **keywords), time.process_time() - start


def saved(folder, arrays):
    paths = [folder / f"{i}.npy" for i in range(len(arrays))]
    for path, array in zip(paths, arrays, strict=True):
        np.save(path, array)
    return paths


def cloud(values, rng):
    """1000 points drawn by density, in voxels, in the order of the file."""
    chosen = np.sort(rng.choice(values.size, 1000, p=values.ravel() / values.sum()))
    points = np.column_stack(np.unravel_index(chosen, values.shape)) + rng.random((1000, 3))
    return np.column_stack([points, np.full(1000, 1e-3)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("maps", nargs=2)
    parser.add_argument(
        "--bench", default=Path(__file__).parents[2] / "build/tests/transport_bench"
    )
    args = parser.parse_args()
    rng = np.random.default_rng(1)
    maps = [mrcfile.read(path).astype(float).clip(0) for path in args.maps]

    def thaw(*words):
        return [float(word) for word in subprocess.check_output([args.bench, *words]).split()]

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        first, second = (cloud(values, rng) for values in maps)
        (ours,) = thaw("sinkhorn", *saved(folder, [first, second]), "5", folder / "plan.npy")
        problem = first[:, 3], second[:, 3], ot.dist(first[:, :3], second[:, :3]), 5
        # POT measures the error's 2-norm, and thaw its 1-norm, to 1e-5.
        same = 1e-5 / np.sqrt(1000)
        for method, tolerance in (("sinkhorn", 1e-9), ("sinkhorn", same)):
            plan, theirs = timed(ot.sinkhorn, *problem, method=method, stopThr=tolerance)
            print(
                f"{method} to {tolerance:.0e}: POT {theirs:.3f} s, thaw {ours:.4f} s, ratio "
                f"{theirs / ours:.0f}; plans differ by "
                f"{np.abs(plan - np.load(folder / 'plan.npy')).sum():.1e} of the mass"
            )

        # Every voxel has weight, so that none can be skipped.
        voxels = np.indices(maps[0].shape).reshape(3, -1).T.astype(float)
        weights = [values.ravel() + 1e-4 * values.max() for values in maps]
        weights = [values / values.sum() for values in weights]
        lines = ot.sliced.get_random_projections(3, 50, seed=1)
        files = saved(folder, [np.column_stack([voxels, w]) for w in weights] + [lines.T])
        ours, distance = thaw("sliced", *files)
        exact, theirs = timed(
            ot.sliced_wasserstein_distance, voxels, voxels, *weights, projections=lines
        )
        print(
            f"sliced: POT {theirs:.1f} s, thaw {ours:.4f} s, ratio {theirs / ours:.0f}; "
            f"distances {exact:.5f} and {distance:.5f}"
        )


if __name__ == "__main__":
    main()
