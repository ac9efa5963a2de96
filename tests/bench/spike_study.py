#!/usr/bin/env python3
"""Studies `thaw domains` on the SARS-CoV-2 spike, given PDB entries 6VXX (closed) and 6VYB (open).

accuracy  carries chain B's receptor-binding domain (RBD) between maps of the two entries
speed     times 200 maps with two domains
models    writes closed.mrc, closed.pdb and maps along a route, and prints their populations
chain     simulates particles from those, and runs subspace, landscape and domains on them
"""

import argparse
import json
import subprocess
from pathlib import Path

import mrcfile
import numpy as np
from main_job import run
from scipy import ndimage
from scipy.spatial.transform import Rotation

RBD = range(330, 529)
RESIDUES = ["--residues", "A:330-528", "B:330-528", "--names", "RBD-A", "RBD-B"]


class Spike:
    def __init__(self, files):
        lines = [line for file in files for line in file.read_text().splitlines()]
        self.lines = [line for line in lines if line.startswith("ATOM")]
        self.atoms = np.array([[float(x[at : at + 8]) for at in (30, 38, 46)] for x in self.lines])
        self.chains = np.array([line[21] for line in self.lines])
        self.residues = np.array([int(line[22:26]) for line in self.lines])

    def rbd(self, chain):
        return (self.chains == chain) & np.isin(self.residues, RBD)

    def alpha_carbons(self, chain):
        rows = zip(self.lines, self.residues, self.atoms, strict=True)
        return {r: x for line, r, x in rows if line[21] == chain and line[12:16] == " CA "}


def superposition(source, target, residues, share=1.0):
    """The rigid motion, or a share of it, that takes one set of alpha carbons to the other."""
    common = [r for r in residues if r in source and r in target]
    a, b = (np.array([atoms[r] for r in common]) for atoms in (source, target))
    turn = Rotation.align_vectors(b - b.mean(0), a - a.mean(0))[0].as_rotvec() * share
    goal = a.mean(0) + share * (b.mean(0) - a.mean(0))
    return lambda atoms: Rotation.from_rotvec(turn).apply(atoms - a.mean(0)) + goal


def raised(closed, opened, a, b):
    """The closed atoms, with the RBDs of chains A and B lifted by shares of 6VYB's motion."""
    atoms, chain_b = closed.atoms.copy(), closed.alpha_carbons("B")
    for chain, share in (("A", a), ("B", b)):
        own = closed.alpha_carbons(chain)
        lift = superposition(chain_b, opened.alpha_carbons("B"), RBD, share)
        there, back = superposition(own, chain_b, own), superposition(chain_b, own, own)
        atoms[closed.rbd(chain)] = back(lift(there(atoms[closed.rbd(chain)])))
    return atoms


def density(atoms, box=64, voxel=4.0, width=3.5):
    grid, place = np.zeros((box,) * 3), atoms[:, ::-1] / voxel + box // 2
    for corner in np.ndindex(2, 2, 2):
        weights = np.prod(np.where(corner, place % 1, 1 - place % 1), axis=1)
        np.add.at(grid, tuple((place.astype(int) + corner).T), weights)
    return ndimage.gaussian_filter(grid, width / voxel)


def save(path, values, voxel=4.0):
    mrcfile.write(path, values.astype(np.float32), overwrite=True, voxel_size=voxel)
    return path


def sliced_distance(first, second, voxel):
    """By sorting, along 300 directions of a spiral."""
    z = (np.arange(300) + 0.5) / 300
    turn = np.arange(300) * np.pi * (3 - np.sqrt(5))
    lines = np.column_stack([np.sqrt(1 - z**2) * f(turn) for f in (np.cos, np.sin)] + [z])
    levels, quantiles = (np.arange(2000) + 0.5) / 2000, []
    for values in (first, second):
        inside = values > 1e-4 * values.max()
        along, weights = lines @ np.argwhere(inside).T * voxel, values[inside]
        order = along.argsort(axis=1)
        below = weights[order].cumsum(axis=1) / weights.sum()
        rows = zip(along, order, below, strict=True)
        quantiles.append(np.array([x[o][np.searchsorted(c, levels)] for x, o, c in rows]))
    return np.sqrt(np.mean((quantiles[0] - quantiles[1]) ** 2))


def accuracy(args, closed, opened):
    print("| Maps | Reference | Preset | In the domain | Distance, Å | Truth | Noise floor |")
    print("|---|---|---|---|---|---|---|")
    for box, voxel, width in ((128, 2.0, 2.0), (64, 4.0, 3.5), (48, 6.0, 5.0)):
        whole = [density(s.atoms, box, voxel, width) for s in (closed, opened)]
        part = [density(s.atoms[s.rbd("B")], box, voxel, width) for s in (closed, opened)]
        maps = [save(args.out / f"{i}.mrc", whole[i], voxel) for i in (0, 1)]
        truth = sliced_distance(*part, voxel)
        for start, preset in ((0, "accurate"), (1, "accurate"), (0, "paper"), (1, "paper")):
            marked = (part[start] > whole[start] / 2) & (part[start] > part[start].max() / 50)
            inputs = ["--reference", maps[start], "--maps", *maps, "--preset", preset]
            out = args.out / f"{box}-{start}-{preset}"
            mask = save(args.out / "mask.mrc", marked, voxel)
            run([args.thaw, "domains", *inputs, "--mask", mask, "--out", out])
            carried = mrcfile.read(out / f"masks/{1 - start}.mrc")
            inside = carried[part[1 - start] > whole[1 - start] / 2].sum() / carried.sum()
            distance, floor = (
                np.load(out / f"{n}.npy")[0, 1] for n in ("distances", "noise_floors")
            )
            print(
                f"| {box} × {voxel:g} Å | {('closed', 'open')[start]} | {preset} | {inside:.1%} "
                f"| {distance:.2f} | {truth:.2f} | {floor:.2f} |",
                flush=True,
            )


def write_reference(out, closed, centre):
    rows = zip(closed.lines, closed.atoms - centre, strict=True)
    text = "".join(f"{line[:30]}{x:8.3f}{y:8.3f}{z:8.3f}{line[54:]}\n" for line, (x, y, z) in rows)
    (out / "closed.pdb").write_text(text)
    reference = save(out / "closed.mrc", density(closed.atoms - centre))
    return ["--reference", reference, "--model", out / "closed.pdb", *RESIDUES]


def speed(args, closed, opened):
    shares = np.random.default_rng(1).random((200, 2))
    maps = [
        save(args.out / f"{i:03d}.mrc", density(raised(closed, opened, *pair)))
        for i, pair in enumerate(shares)
    ]
    inputs = [*write_reference(args.out, closed, 0), "--maps", *maps]
    for preset in ("accurate", "paper"):
        wall, cpu, _ = run(
            [args.thaw, "domains", *inputs, "--preset", preset, "--out", args.out / preset]
        )
        print(f"{preset}: {wall:.1f} s, {cpu:.1f} s of CPU time")


def models(args, closed, opened):
    """Wells at all down, one up and two up. RBD-A alone rises between the first two. The second
    RBD rises with it from all down if the route is cooperative, and after it if sequential."""
    steps = np.linspace(0, 1, 11)[1:-1]
    states = [(0, 0), (1, 0), (1, 1)] + [(t, 0) for t in steps]
    states += [(t if args.route == "cooperative" else 1, t) for t in steps]
    populations = ["7", "17", "14"] + ["1"] * 2 * len(steps)
    atoms = [raised(closed, opened, *state) for state in states]
    centre = np.mean(atoms, axis=(0, 1))  # As `thaw simulate` will centre them.
    maps = [save(args.out / f"model_{i:02d}.mrc", density(x - centre)) for i, x in enumerate(atoms)]
    print(*populations)
    return maps, populations, write_reference(args.out, closed, centre)


def chain(args, closed, opened):
    maps, populations, marking = models(args, closed, opened)
    particles = ["--particles", args.out / "simulate/truth.star"]
    images = ["--count", args.count, "--box", "64", "--pixel-size", "4", "--snr", args.snr]
    for command, *flags in (
        [
            "simulate",
            "--models",
            *maps,
            "--populations",
            *populations,
            *images,
            "--seed",
            args.seed,
        ],
        ["subspace", *particles, "--dims", "4"],
        ["landscape", *particles, "--coordinates", args.out / "subspace"],
        ["domains", *marking, "--landscape", args.out / "landscape"],
    ):
        subprocess.run([args.thaw, command, *flags, "--out", args.out / command], check=True)
    summary = json.loads((args.out / "domains/summary.json").read_text())
    print(json.dumps(summary["domains"]["routes"][0], indent=1))


def main():
    studies = {study.__name__: study for study in (accuracy, speed, models, chain)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("study", choices=studies)
    parser.add_argument("--closed", type=Path, nargs="+", required=True)
    parser.add_argument("--open", type=Path, nargs="+", required=True)
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--route", choices=["cooperative", "sequential"], default="cooperative")
    parser.add_argument("--count", default="20000")
    parser.add_argument("--snr", default="0.3")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--thaw", default=Path(__file__).parents[2] / "build/bin/thaw")
    args = parser.parse_args()
    args.out.mkdir(parents=True)
    closed, opened = Spike(args.closed), Spike(args.open)
    opened.atoms -= closed.atoms.mean(0)
    closed.atoms -= closed.atoms.mean(0)
    studies[args.study](args, closed, opened)


if __name__ == "__main__":
    main()
