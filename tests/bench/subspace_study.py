#!/usr/bin/env python3
"""Makes particles with two motions, two discrete states and varying contrast, and scores results.

One arm of the molecule swings, the other tilts, and a small domain is bound or absent. Images come
from the independent generator in --checks. `score` reads any folder that has coordinates.npy,
contrast.npy, mean.mrc and eigenvolumes/*.mrc, so a peer's results can be put in that form.
"""

import argparse
import importlib
import json
import sys
from pathlib import Path

import mrcfile
import numpy as np
from scipy.spatial.transform import Rotation

BOX, PIXEL, BEAD_WIDTH = 64, 4.4, 3.96
FACTORS = ["swing", "tilt", "bound"]
KNOWN_VOLUMES = 200  # Of the first particles.


def molecule(generator):
    """Returns a function from a particle's three factors to its beads."""
    rng = np.random.default_rng(3)
    left, right = (generator.arm(665, 143, lean, rng) for lean in (-14, 14))
    domain = rng.normal(0, 10, (150, 3)) + [0, 40, 45]
    centre = np.vstack([left, right]).mean(axis=0)

    def beads(swing, tilt, bound):
        parts = [
            Rotation.from_euler("x", 12 * tilt, degrees=True).apply(left),
            Rotation.from_euler("y", 16 * swing, degrees=True).apply(right),
        ]
        return np.vstack(parts + [domain] * int(bound)) - centre

    return beads


def make(args):
    sys.path.insert(0, str(args.checks))
    imaging, generator = (importlib.import_module(name) for name in ("imaging", "make_particles"))
    rng, count, optics = np.random.default_rng(5), args.particles, imaging.Optics(BOX, PIXEL)
    beads = molecule(generator)
    state = np.column_stack([rng.uniform(-0.5, 0.5, (count, 2)), rng.random(count) < 0.5])
    contrast = rng.uniform(0.6, 1.4, count)
    euler, origin = generator.random_euler(count, 180, rng), rng.normal(0, 2, (count, 2))
    ctfs = rng.uniform(5e3, 3e4, (count, 1)) * [1, 1, 0]
    images = np.empty((count, BOX, BOX))
    for i, rotation in enumerate(imaging.rotation_matrices(euler)):
        projection = imaging.project(beads(*state[i]), BEAD_WIDTH, rotation, origin[i], optics)
        images[i] = imaging.filtered(projection, imaging.ctf((BOX, BOX), optics, *ctfs[i]))
    disc = np.hypot(*(np.indices((BOX, BOX)) - BOX // 2)) < 5 * BOX / 16
    images *= contrast[:, None, None] * np.sqrt(args.snr / images[:, disc].var(axis=1).mean())
    images += rng.standard_normal(images.shape)

    args.data.mkdir(parents=True, exist_ok=True)
    generator.write_mrc(args.data / "particles.mrcs", images, PIXEL)
    columns = generator.CTF_COLUMNS + generator.POSE_COLUMNS
    values = np.hstack([ctfs, euler, origin])
    generator.write_star(args.data / "particles.star", optics, values, columns)
    volumes = [imaging.density(beads(*row), BEAD_WIDTH, optics) for row in state[:KNOWN_VOLUMES]]
    np.savez(args.data / "truth.npz", state=state, contrast=contrast, volumes=volumes)


def shell_correlation(a, b):
    k = np.fft.fftfreq(BOX, 1 / BOX)
    shell = np.rint(np.sqrt(k[:, None, None] ** 2 + k[:, None] ** 2 + k**2)).astype(int).ravel()
    a, b = np.fft.fftn(a).ravel(), np.fft.fftn(b).ravel()
    ab, aa, bb = (np.bincount(shell, (x * y.conj()).real) for x, y in ((a, b), (a, a), (b, b)))
    return (ab / np.sqrt(aa * bb + 1e-30))[1 : BOX // 2]


def score(args):
    """captured: the share of the true variance within the span of the first 1, 2, ... components.
    correlation: of each true factor with its best linear prediction from the coordinates.
    volume_fsc: of mean + coordinates · eigenvolumes with the true volume, over all shells.
    """
    truth = np.load(args.data / "truth.npz")
    coordinates = np.load(args.result / "coordinates.npy")
    files = sorted((args.result / "eigenvolumes").glob("*.mrc"))
    basis = np.stack([mrcfile.read(file) for file in files]).astype(float)
    mean, volumes = mrcfile.read(args.result / "mean.mrc"), truth["volumes"]

    deviations = (volumes - volumes.mean(axis=0)).reshape(len(volumes), -1)
    span = np.linalg.qr(basis.reshape(len(basis), -1).T)[0]
    captured = np.cumsum(((deviations @ span) ** 2).sum(axis=0)) / (deviations**2).sum()
    design = np.column_stack([coordinates, np.ones(len(coordinates))])
    predicted = design @ np.linalg.lstsq(design, truth["state"], rcond=None)[0]
    pairs = dict(zip(FACTORS, zip(predicted.T, truth["state"].T, strict=True), strict=True))
    pairs["contrast"] = np.load(args.result / "contrast.npy"), truth["contrast"]
    curves = [
        shell_correlation(mean + np.tensordot(coordinates[i], basis, 1), volumes[i])
        for i in range(40)
    ]
    scores = {
        "captured": captured.round(3).tolist(),
        "correlation": {name: round(np.corrcoef(*pair)[0, 1], 3) for name, pair in pairs.items()},
        "volume_fsc": round(np.mean(curves), 3),
    }
    print(json.dumps(scores))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    maker = commands.add_parser("make")
    maker.set_defaults(run=make)
    maker.add_argument("data", type=Path)
    maker.add_argument("--particles", type=int, default=5000)
    maker.add_argument("--snr", type=float, default=0.1)
    maker.add_argument("--checks", type=Path, default=Path(__file__).parents[3] / "shared/checks")
    scorer = commands.add_parser("score", description=score.__doc__)
    scorer.set_defaults(run=score)
    scorer.add_argument("data", type=Path)
    scorer.add_argument("result", type=Path)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
