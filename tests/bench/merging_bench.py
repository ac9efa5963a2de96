#!/usr/bin/env python3
"""Merges simulated focal pairs, or movies, whose affine maps are known.

Prints the error of the maps at the corners, the CPU time, and for each band the merged noise power
and the gain in signal-to-noise ratio over the first exposure, beside what theory gives.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import mrcfile
import numpy as np
from main_job import run
from scipy import fft, ndimage

PIXEL, NEAR, FAR, DOSES = 2.5, 2e4, 8e4, (29, 19)  # As in Jensen et al. (2016), at 200 kV.
WAVELENGTH = 0.025079
BANDS = [0.002, 0.006, 0.012, 0.02, 0.04, 0.1, 0.2]


def phase(k, defocus):
    return np.pi * WAVELENGTH * k**2 * (defocus - 1e7 * WAVELENGTH**2 * k**2) + np.arcsin(0.1)


def signal(k, defocus, start, end):
    """Of an exposure between two doses, beside noise of variance 1."""
    twice = 2 * (5 + 80 / ((k / 0.014) ** 2 + 1))
    survival = twice * (np.exp(-start / twice) - np.exp(-end / twice)) / np.sqrt(end - start)
    return -np.sin(phase(k, defocus)) * survival


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1920)
    parser.add_argument("--count", type=int, default=4)
    parser.add_argument("--snr", type=float, default=0.1, help="of the first exposure")
    parser.add_argument("--frames", type=int, help="makes movies with no second exposure")
    parser.add_argument("--out", type=Path, help="keeps the data and the results")
    parser.add_argument("--thaw", default=Path(__file__).parents[2] / "build/bin/thaw")
    args = parser.parse_args()

    size, rng = args.size, np.random.default_rng(1)
    k = np.hypot(fft.rfftfreq(size, PIXEL), fft.fftfreq(size, PIXEL)[:, None])
    corners = np.array([[0, 0, 1, 1], [0, 1, 0, 1]]) * (size - 1)
    edges = np.linspace(0, DOSES[0], (args.frames or 1) + 1)
    exposures = [(NEAR, *doses) for doses in zip(edges, edges[1:], strict=False)]
    if not args.frames:
        exposures.append((FAR, DOSES[0], sum(DOSES)))
    first = signal(k, NEAR, 0, DOSES[0])

    with tempfile.TemporaryDirectory() as scratch:
        folder, truths, specimens = args.out or Path(scratch), [], []
        folder.mkdir(exist_ok=True)
        for i in range(args.count):
            specimen = fft.rfft2(rng.standard_normal((size, size))) / (1 + (k / 0.02) ** 2)
            specimen *= np.sqrt(args.snr) / fft.irfft2(specimen * first).std()
            specimens.append(specimen)
            change = rng.uniform(-0.01, 0.01, (2, 2)) + rng.uniform(0, 0.08) * np.eye(2)
            shift, images = rng.uniform(-25, 25, 2), []
            for j, (defocus, start, end) in enumerate(exposures):
                share = 1 - np.exp(-start / 8) if args.frames else j
                matrix = np.eye(2) + share * change * (0.02 if args.frames else 1)
                offset = share * shift + (np.eye(2) - matrix) @ [size / 2, size / 2]
                truths.append(matrix @ corners + offset[:, None])
                back = np.linalg.inv(matrix)
                moved = ndimage.affine_transform(
                    fft.irfft2(specimen), back[::-1, ::-1], (-back @ offset)[::-1], mode="grid-wrap"
                )
                image = fft.irfft2(fft.rfft2(moved) * signal(k, defocus, start, end))
                images.append(np.float32(image + rng.standard_normal(image.shape)))
            mrcfile.write(folder / f"near{i}.mrc", np.array(images) if args.frames else images[0])
            mrcfile.write(folder / f"far{i}.mrc", images[-1])

        flags = f"--pixel-size {PIXEL} --voltage 200 --spherical-aberration 2"
        flags += f" --defocus {NEAR} --dose {edges[1]}"
        command = [args.thaw, "merge", *flags.split(), "--threads", "1", "--out", folder / "out"]
        command += ["--micrographs", *(folder / f"near{i}.mrc" for i in range(args.count))]
        if not args.frames:
            command += ["--second", *(folder / f"far{i}.mrc" for i in range(args.count))]
            command += ["--second-dose", str(DOSES[1]), "--defocus-jump", str(FAR - NEAR)]
        _, cpu, peak = run(command)
        with open(folder / "out/alignments.csv", newline="") as lines:
            rows = list(csv.DictReader(lines))
        maps = [
            np.reshape([float(row[key]) for key in "xx xy x0 yx yy y0".split()], (2, 3))
            for row in rows
        ]
        errors = [
            np.hypot(*(m[:, :2] @ corners + m[:, 2:] - t)).max()
            for m, t in zip(maps, truths, strict=True)
        ]
        print(f"Worst corner {max(errors):.3f} pixels")
        print(f"{cpu / args.count:.2f} s of CPU each, {peak / 1e9:.2f} GB")

        # The last field, within a window that the second exposure covers.
        area = np.linalg.det(maps[-1][:, :2])
        power = sum(signal(k, *exposure) ** 2 for exposure in exposures[: args.frames or 1])
        if not args.frames:
            reached = (phase(k, FAR / area) < np.pi) & (k < 0.15)
            power += area * reached * signal(k, FAR / area, *exposures[1][1:]) ** 2
        window = np.clip((0.42 * size - np.abs(np.arange(size) - size / 2)) / 50, 0, 1)
        window = np.outer(window, window) / np.mean(window**2) / size
        merged = fft.rfft2(mrcfile.read(folder / f"out/merged/near{args.count - 1}.mrc") * window)
        merged /= np.sqrt(args.frames or 1)
        theory, alone = (
            fft.rfft2(fft.irfft2(specimens[-1] * gain) * window)
            for gain in (np.sign(first) * np.sqrt(power), first)
        )
    print("| Band, 1/Å | Noise power | SNR gain | Theory |\n|---|---|---|---|")
    for low, high in zip(BANDS, BANDS[1:], strict=False):
        got, best, before = (
            spectrum[(k >= low) & (k < high)] for spectrum in (merged, theory, alone)
        )
        scale = np.vdot(best, got).real / np.vdot(best, best).real
        noise = np.mean(np.abs(got - scale * best) ** 2)
        gain = np.vdot(best, best).real / np.vdot(before, before).real
        print(f"| {low} to {high} | {noise:.2f} | {gain * scale**2 / noise:.2f} | {gain:.2f} |")


if __name__ == "__main__":
    main()
