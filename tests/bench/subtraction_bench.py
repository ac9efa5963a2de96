#!/usr/bin/env python3
"""Times `thaw subtract`, and measures what it leaves where there is no truth.

Prints the CPU time per vesicle and the peak memory. Given a list of circles, it also prints the
share of them that was found and the ring that is left on them. With --plant it adds protein-sized
spots to the listed walls, subtracts again, and prints the share of them that survives.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import mrcfile
import numpy as np
from main_job import run
from scipy import ndimage


def circles(file):
    """Rows of x, y and radius, by micrograph."""
    found = {}
    with open(file, newline="") as lines:
        for row in csv.DictReader(lines):
            circle = [float(row[key]) for key in ("x", "y", "radius")]
            found.setdefault(Path(row["micrograph"]).stem, []).append(circle)
    return {name: np.array(rows) for name, rows in found.items()}


def ring(image, circle):
    """The mean over angles within 10 pixels of the circle, less its own mean."""
    x, y, radius = circle
    points = (radius + np.arange(-10, 10.1, 0.5)[:, None]) * np.exp(
        2j * np.pi * np.arange(128) / 128
    )
    samples = ndimage.map_coordinates(
        image, [y + points.imag, x + points.real], order=1, mode="nearest"
    )
    return samples.mean(axis=1) - samples.mean()


def spots(shape, listed, pixel, rng):
    """A dark spot, 60 angstroms wide at half depth and with a bright fringe, across each wall."""
    image = np.zeros(shape)
    for x, y, radius in listed:
        at = (radius + rng.uniform(-25, 25) / pixel) * np.exp(2j * np.pi * rng.random())
        image[round(y + at.imag) % shape[0], round(x + at.real) % shape[1]] = 1
    image = ndimage.gaussian_filter(image, 25 / pixel) - ndimage.gaussian_filter(image, 60 / pixel)
    return -image * 2 * np.pi / ((pixel / 25) ** 2 - (pixel / 60) ** 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--micrographs", required=True, nargs="+", type=Path)
    parser.add_argument("--pixel-size", type=float)
    parser.add_argument("--threads", default="1")
    parser.add_argument("--circles", help="CSV whose micrographs are numbered from 1")
    parser.add_argument("--unit", type=float, default=1, help="of the ring residual")
    parser.add_argument("--plant", type=float, nargs="*", default=[], help="depths, in that unit")
    parser.add_argument("--out", type=Path, help="keeps the results")
    parser.add_argument("--thaw", default=Path(__file__).parents[2] / "build/bin/thaw")
    args = parser.parse_args()

    def subtract(micrographs, out):
        pixel = ["--pixel-size", str(args.pixel_size)] if args.pixel_size else []
        command = [args.thaw, "subtract", "--micrographs", *micrographs, *pixel]
        return run([*command, "--threads", args.threads, "--out", out])

    def read(folder, file):
        return mrcfile.read(folder / file.name).astype(float) / args.unit

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        out = args.out or scratch / "plain"
        if out.exists():
            raise SystemExit(f"{out} exists, and its finished tasks would be reused")
        wall, cpu, peak = subtract(args.micrographs, out)
        ours = circles(out / "vesicles.csv")
        count = sum(map(len, ours.values()))
        each = 1e3 * cpu / count
        print(f"{count} vesicles in {wall:.1f} s: {each:.1f} ms of CPU each, {peak / 1e9:.2f} GB")
        if not args.circles:
            return

        theirs = circles(args.circles)
        listed = {file: theirs[str(i + 1)] for i, file in enumerate(args.micrographs)}
        large = []
        for file, rows in listed.items():
            misses = np.abs(rows[:, None] - ours[file.stem]).max(axis=2).min(axis=1)
            after = read(out / "subtracted", file)
            rings = np.array([ring(after, circle) for circle in rows])
            large.extend(rings[rows[:, 2] > 35])
            found = np.mean(misses < rows[:, 2] / 10)
            print(f"{file.name}: found {found:.3f}, ring {rings.std():.4f}")
        print(f"Ring on the {len(large)} with a radius over 35 pixels: {np.std(large):.4f}")

        for depth in args.plant:
            rng, folder, planted = np.random.default_rng(1), scratch / str(depth), {}
            folder.mkdir()
            for file, rows in listed.items():
                image = read(file.parent, file)
                planted[file] = depth * spots(image.shape, rows, args.pixel_size, rng)
                mrcfile.write(folder / file.name, np.float32((image + planted[file]) * args.unit))
            subtract([folder / file.name for file in listed], folder / "out")
            kept = sum(
                np.sum(
                    (read(folder / "out/subtracted", file) - read(out / "subtracted", file)) * added
                )
                for file, added in planted.items()
            )
            kept /= sum(np.sum(added**2) for added in planted.values())
            print(f"Spots of depth {depth}: {kept:.3f} kept")


if __name__ == "__main__":
    main()
