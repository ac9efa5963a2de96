#!/usr/bin/env python3
"""Makes particles for `thaw manifold`, and scores its results.

`make` draws images with the independent generator in --checks, of a molecule whose one arm swings:
evenly (flat), while the other arm tilts (two), or not at all (rigid). `trimer` is three arms of
which one swings, with the poses scrambled by C3. `junk` adds to any set, from either generator,
images of noise, ice, empty micelles and another molecule. `score` reads either kind of truth.
"""

import argparse
import csv
import importlib
import json
import sys
from pathlib import Path

import mrcfile
import numpy as np
from scipy import stats
from scipy.spatial.transform import Rotation

BOX, PIXEL, BEAD_WIDTH = 64, 4.4, 3.96
RESIDUES, REACH = 665, 143
SEEING = 0.7  # A direction sees a motion if one of its movies follows it this well.


def generators(checks):
    sys.path.insert(0, str(checks))
    return (importlib.import_module(name) for name in ("imaging", "make_particles"))


def turn(axis, degrees, beads):
    return beads @ Rotation.from_euler(axis, degrees, degrees=True).as_matrix().T


def molecule(generator, kind, rng):
    """Returns a function from a particle's two factors, each from 0 to 1, to its beads."""
    # Every third bead gives the same domains with a coarser grain, three times as fast.
    left, right = (generator.arm(RESIDUES, REACH, lean, rng)[::3] for lean in (-14, 14))
    centre = np.vstack([left, turn("y", 10, right)]).mean(axis=0)
    if kind == "trimer":
        arm = turn("y", 15, right) * 0.9 - [0, 0, 50]
        hinge = np.array([0, 0, -50])
        resting = np.vstack([turn("z", 120, arm), turn("z", 240, arm)])
        return lambda swing, _: np.vstack(
            [resting, turn("y", 10 + 19 * swing, arm - hinge) + hinge]
        )
    return lambda swing, tilt: (
        np.vstack([turn("x", 16 * (tilt - 0.5), left), turn("y", 19 * swing, right)]) - centre
    )


def factors(kind, count, rng):
    state = rng.random((count, 2))
    if kind == "two":  # The swing has two wells, and the tilt is even.
        state[:, 0] = np.where(state[:, 0] < 0.6, 0.25, 0.75) + rng.normal(0, 0.12, count)
    else:
        state[:, 1] = 0.5
    return np.full_like(state, 0.5) if kind == "rigid" else state


def draw(imaging, beads_of, euler, origin, ctfs):
    optics = imaging.Optics(BOX, PIXEL)
    images = np.empty((len(euler), BOX, BOX), np.float32)
    for i, rotation in enumerate(imaging.rotation_matrices(euler)):
        projection = imaging.project(beads_of(i), BEAD_WIDTH, rotation, origin[i], optics)
        images[i] = imaging.filtered(projection, imaging.ctf((BOX, BOX), optics, *ctfs[i]))
    return images


def level_of(images):
    disc = np.hypot(*(np.indices((BOX, BOX)) - BOX // 2)) < 5 * BOX / 16
    return np.sqrt(images[:500, disc].var(axis=1).mean())


def write(args, imaging, generator, images, **truth):
    args.data.mkdir(parents=True, exist_ok=True)
    generator.write_mrc(args.data / "particles.mrcs", images, PIXEL)
    values = np.hstack([truth["ctf"], truth["euler"], truth["origin"]])
    columns = generator.CTF_COLUMNS + generator.POSE_COLUMNS
    generator.write_star(args.data / "particles.star", imaging.Optics(BOX, PIXEL), values, columns)
    np.savez(args.data / "truth.npz", **truth)


def make(args):
    imaging, generator = generators(args.checks)
    rng, count = np.random.default_rng(args.seed), args.particles
    beads, state = molecule(generator, args.kind, rng), factors(args.kind, count, rng)
    euler, origin = generator.random_euler(count, args.cap, rng), rng.normal(0, 2, (count, 2))
    ctfs = rng.uniform(5e3, 3e4, (count, 1)) * [1, 1, 0] + rng.random((count, 3)) * [1e3, 0, 180]
    images = draw(imaging, lambda i: beads(*state[i]), euler, origin, ctfs)
    images *= np.sqrt(args.snr) / level_of(images)
    images += rng.standard_normal(images.shape, np.float32)
    if args.kind == "trimer" and not args.unscrambled:
        euler[:, 0] += 120 * rng.integers(3, size=count)
    write(args, imaging, generator, images, state=state, euler=euler, origin=origin, ctf=ctfs)


def junk(args):
    """The junk is 30% of the result, follows the particles, and is as strong as they are."""
    imaging, generator = generators(args.checks)
    rng, truth = np.random.default_rng(args.seed), dict(np.load(args.clean / "truth.npz"))
    images = mrcfile.read(args.clean / "particles.mrcs")
    like = rng.integers(len(images), size=len(images) * 3 // 7)
    euler, origin, ctfs = (truth[name][like] for name in ("euler", "origin", "ctf"))
    ball = rng.standard_normal((300, 3))
    ball /= np.linalg.norm(ball, axis=1, keepdims=True)
    other = np.vstack(
        [ball[:100] * rng.random((100, 1)) ** (1 / 3) * 28 + x for x in 35 * np.eye(3)]
    )

    def beads(i):
        if i % 4 == 1:  # Lumps of ice, anywhere.
            return (ball[:60] * 14 + rng.normal(0, 35, (3, 1, 3))).reshape(-1, 3)
        return ball * [50, 50, 25] if i % 4 == 2 else turn("x", rng.uniform(0, 360), other)

    added = draw(imaging, beads, euler, origin, ctfs)
    signal = np.sqrt(level_of(images) ** 2 - 1)
    for kind in range(4):
        added[kind::4] *= signal / level_of(added[kind::4]) * (kind > 0)
    added += rng.standard_normal(added.shape, np.float32)
    for name in ("euler", "origin", "ctf"):
        truth[name] = np.vstack([truth[name], truth[name][like]])
    write(args, imaging, generator, np.vstack([images, added]), **truth)


def correlation(a, b):
    known = np.isfinite(a)
    return np.corrcoef(a[known], b[known])[0, 1] if known.sum() > 2 else 0


def right_directions(result, truth, ordinal, sense):
    """A choice is right if its movie follows the truth best, and in the sense of the others."""
    numbers = np.load(result / "directions.npy")[: len(truth)]
    places = np.load(result / "movie_places.npy")[: len(truth)]
    right = []
    for row in csv.DictReader((result / "directions.csv").read_text().splitlines()):
        own = numbers == int(row["direction"])
        follows = sense * np.array([correlation(movie, truth[own]) for movie in places[own].T])
        best = np.abs(follows).argmax()
        if abs(follows[best]) >= SEEING:
            right.append(int(row[f"{ordinal}_movie"]) == (best + 1) * np.sign(follows[best]))
    return {"seeing_directions": len(right), "right": np.mean(right) if right else 0}


def occupancy(result, number, truth, line):
    """Against the truth's own histogram, by tenths of its range."""
    table = np.genfromtxt(result / "occupancy.csv", delimiter=",", names=True)
    table = table[table["coordinate"] == number]
    edges = np.linspace(*np.quantile(truth, [0.002, 0.998]), 11)
    edges[[0, -1]] = -np.inf, np.inf
    states = np.polyval(line, table["position"])
    shares = np.histogram(states, edges, weights=table["occupancy"])[0] / table["occupancy"].sum()
    true = np.histogram(truth, edges)[0] / len(truth)
    middle = np.abs(table["position"] - 0.5) < 0.25
    return {
        "tenths_error_kt": np.sqrt(true @ np.log(shares / true) ** 2),
        "outer_tenths": [shares[0], shares[-1]],
        "top_over_middle_kt": np.log(table["occupancy"].max() / table["occupancy"][middle].mean()),
        "stated_error_kt": np.average(table["free_energy_error"], weights=table["occupancy"]),
    }


def score(args):
    truth = np.load(args.data / "truth.npz")
    state = (
        truth["state"] if "state" in truth else truth["node"][:, None] / (len(truth["beads"]) - 1)
    )
    summary = json.loads((args.result / "summary.json").read_text())["manifold"]
    found = np.load(args.result / "coordinates.npy")[: len(state)]
    scores = {"placed": np.isfinite(found[:, 0]).mean(), "directions": summary["directions"]}
    wells = [{"share": well["share"], "at": []} for well in summary["wells"]]
    for c, ordinal in enumerate(["first", "second"][: len(summary["coordinates"])]):
        own = np.where(np.isnan(found[:, c]), np.nanmedian(found[:, c]), found[:, c])
        true = state[:, min(c, state.shape[1] - 1)]
        line = np.polyfit(own, true, 1)  # Posterior means need no correction for their noise.
        scores[ordinal] = {
            "correlation": abs(stats.spearmanr(own, true)[0]),
            **right_directions(args.result, true, ordinal, np.sign(line[0])),
            **occupancy(args.result, c + 1, true, line),
        }
        for well, given in zip(wells, summary["wells"], strict=True):
            well["at"].append(np.polyval(line, given["position"][c]))
    scores["wells"] = wells
    if (args.result / "fit.npy").exists():
        fit = np.load(args.result / "fit.npy") >= 0.5
        scores["particles_kept"] = fit[: len(state)].mean()
        scores["junk_kept"] = fit[len(state) :].sum() / max(1, len(fit) - len(state))
    print(json.dumps(json.loads(json.dumps(scores), parse_float=lambda x: round(float(x), 3))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checks", type=Path, default=Path(__file__).parents[3] / "shared/checks")
    parser.add_argument("--seed", type=int, default=1)
    commands = parser.add_subparsers(required=True)
    maker = commands.add_parser("make")
    maker.add_argument("kind", choices=["flat", "two", "rigid", "trimer"])
    maker.add_argument("data", type=Path)
    maker.add_argument("--particles", type=int, default=100000)
    maker.add_argument("--snr", type=float, default=0.2)
    maker.add_argument("--cap", type=float, default=180, help="of the views, in degrees")
    maker.add_argument("--unscrambled", action="store_true")
    maker.set_defaults(run=make)
    adder = commands.add_parser("junk")
    adder.add_argument("clean", type=Path)
    adder.add_argument("data", type=Path)
    adder.set_defaults(run=junk)
    scorer = commands.add_parser("score")
    scorer.add_argument("data", type=Path)
    scorer.add_argument("result", type=Path)
    scorer.set_defaults(run=score)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
