#!/usr/bin/env python3
"""Repeats an experiment of the cryo-BIFE paper, and prints its results as a Markdown table.

docs/experiments.md describes each, and the files that it needs in the folder of data. Finished
steps in the scratch folder are kept, so an experiment that was stopped goes on where it was.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from main_job import run
from profile_study import log_populations
from scipy.spatial.transform import Rotation

HEADER = "| Particles | Count | Error, kT | Coverage | Width, kT |\n|---|---|---|---|---|"
COARSE_CELL_DEGREES = 7.4  # Of BioEM's 36,864 orientations.


class Bench:
    def __init__(self, args):
        self.thaw, self.data, self.scale = args.thaw, args.data, args.scale
        self.threads = ["--threads", args.threads] if args.threads else []
        self.folder = args.scratch / args.experiment
        self.folder.mkdir(parents=True, exist_ok=True)

    def job(self, name, command, **flags):
        """Runs a command into a folder of this name, and keeps its cost there."""
        out = self.folder / name
        if not (out / "cost.json").exists():
            words = [self.thaw, command, "--out", out, *self.threads]
            for flag, value in flags.items():
                words += ["--" + flag.replace("_", "-"), *np.atleast_1d(value)]
            _, cpu, peak = run([str(word) for word in words])
            (out / "cost.json").write_text(json.dumps({"cpu": cpu, "peak": peak}))
        return out

    def simulate(self, count, **flags):
        """The paper's imaging has no spherical aberration."""
        count = round(self.scale * count)
        return self.job("particles", "simulate", count=count, spherical_aberration=0, **flags)

    def sample(self, name, logs):
        np.save(self.folder / f"{name}.npy", logs)
        return self.job(name, "sample", log_likelihood=self.folder / f"{name}.npy")


def nodes(path):
    return sorted((path / "nodes").iterdir())


def summary(out):
    return json.loads((out / "summary.json").read_text())


def cost(out):
    return json.loads((out / "cost.json").read_text())


def column(table, name):
    return np.genfromtxt(table, delimiter=",", names=True)[name]


def read_star(file):
    """The text up to the particles' rows, their labels, and the rows."""
    lines = file.read_text().splitlines()
    first = next(i for i, line in enumerate(lines) if "@" in line)
    loop = max(i for i in range(first) if lines[i].startswith("loop_"))
    labels = [line.split()[0] for line in lines[loop + 1 : first] if line.startswith("_")]
    return lines[:first], labels, np.array([line.split() for line in lines[first:] if line], object)


def report(title, count, out, weights):
    """Error and width are weighted by the true populations. Coverage is of the nodes that should
    hold a particle."""
    weights = np.ravel(weights) / np.sum(weights)
    filled = weights * count >= 1
    draws = log_populations(np.load(out / "draws.npy").reshape(-1, len(weights)))
    misses = draws[:, filled] - np.log(weights[filled])
    low, high = np.quantile(misses, [0.05, 0.95], axis=0)
    error = np.sqrt(np.cov(misses.mean(axis=0), aweights=weights[filled], ddof=0))
    cells = f"{error:.2f} | {np.mean((low <= 0) & (high >= 0)):.0%}"
    print(f"| {title} | {count:,} | {cells} | {(high - low) @ weights[filled]:.2f} |", flush=True)


def hsp90(bench, name, hinges):
    """Chain A opens in steps of 1 degree, and most of chain B swings sideways in steps of 2."""
    chains = [
        [
            line
            for line in (bench.data / f"bioem/hsp90/mono{chain}.pdb").open()
            if line[:4] == "ATOM"
        ]
        for chain in "AB"
    ]
    dimer = bench.folder / "dimer.pdb"
    dimer.write_text("".join(chains[0] + chains[1]))
    flags = {"models": dimer, "atoms": "name CA and resid 12-677"}
    first = {"moving": "chain A", "pivot": "chain A and resid 674-677", "angle": 19}
    path = bench.job("path", "path", **flags, **first)
    if hinges == 1:
        return nodes(path)
    second = {
        "moving": "chain B and resid 12-442",
        "pivot": "chain B and resid 442 443",
        "angle": 38,
    }
    a, b = (np.mean([[float(x[i : i + 8]) for i in (30, 38, 46)] for x in c], 0) for c in chains)
    axes = [*summary(path)["path"]["hinges"][0]["axis"], *(b - a)]
    both = {flag: [first[flag], second[flag]] for flag in first}
    return nodes(bench.job(name, "path", **flags, **both, axis=axes))


def coarse_poses(bench, poses, chosen):
    """Each particle's best pose, off by as much as the nearest of BioEM's first round would be."""
    head, labels, rows = read_star(poses)
    rows = rows[chosen]
    angles = [labels.index(f"_rlnAngle{name}") for name in ("Rot", "Tilt", "Psi")]
    misses = COARSE_CELL_DEGREES * np.random.default_rng(1).uniform(-0.5, 0.5, (len(rows), 3))
    best = Rotation.from_euler("ZYZ", rows[:, angles].astype(float), degrees=True)
    near = best * Rotation.from_rotvec(misses, degrees=True)
    rows[:, angles] = near.as_euler("ZYZ", degrees=True).round(3).astype(str)
    table = bench.folder / "coarse.star"
    table.write_text("\n".join(head + [" ".join(row) for row in rows]) + "\n")
    return table


def hsp90_1d(bench):
    models, m = hsp90(bench, "path", 1), np.arange(20)
    weights = np.exp(-((m - 6) ** 2) / 8) + np.exp(-((m - 15) ** 2) / 18) / 3
    made = bench.simulate(13333, models=models, populations=weights, snr=[0.001, 0.1])
    whole = bench.job("whole", "free-energy", particles=made / "particles.star", models=models)
    logs = np.load(whole / "log_likelihood.npy")
    _, labels, rows = read_star(made / "truth.star")
    snr, defocus = (rows[:, labels.index(x)].astype(float) for x in ("_thawSnr", "_rlnDefocusU"))
    share = np.arange(len(logs)) / len(logs)
    print(HEADER)
    report("All", len(logs), whole, weights)
    subsets = {
        "SNR 0.01 to 0.1": snr >= 0.01,
        "SNR 0.001 to 0.01": snr < 0.01,
        "Defocus 0.5 to 1.5 µm": defocus <= 1.5e4,
        "Defocus 2 to 3 µm": defocus >= 2e4,
        "A half": share < 0.5,
        "A quarter": share >= 0.75,
    }
    for number, (title, chosen) in enumerate(subsets.items()):
        report(title, chosen.sum(), bench.sample(f"subset{number}", logs[chosen]), weights)
    table = coarse_poses(bench, whole / "poses.star", subsets["A quarter"])
    held = {"root": made, "local_search": [], "local_width": 0.1}
    coarse = bench.job("coarse", "free-energy", particles=table, models=models, **held)
    report("That quarter, at coarse poses", subsets["A quarter"].sum(), coarse, weights)


def hsp90_2d(bench):
    models = hsp90(bench, "grid", 2)
    u, v = np.mgrid[1:21, 1:21]
    weights = np.exp(-((u - 10) ** 2) / 18) * (
        np.exp(-((v - 6) ** 2) / 8) / 2 + np.exp(-((v - 15) ** 2) / 24.5) / 3.5
    )
    made = bench.simulate(10000, models=models, populations=weights.ravel())
    particles = made / "particles.star"
    surface = bench.job("surface", "surface", particles=particles, models=models, grid=[20, 20])
    good = bench.job("good", "free-energy", particles=particles, models=models[180:200])
    matrix = surface / "log_likelihood.npy"
    logs = np.load(matrix)
    print(HEADER)
    report("Surface", len(logs), surface, weights)
    report("Good path", len(logs), good, weights.sum(axis=0))
    report("Poor path", len(logs), bench.sample("poor", logs[:, 9::20]), weights.sum(axis=1))
    ranked = bench.job("ranked", "rank", log_likelihood=matrix, paths=["180-199", "9-389/20"])
    print("\n" + (ranked / "ranking.csv").read_text())
    energies = -np.log(weights[9, 5:15] / weights[9, 5])
    print(
        f"True barrier: {energies.max():.2f} kT forward, {energies.max() - energies[-1]:.2f} back"
    )
    print("Found:", summary(surface)["surface"].get("barrier"))
    print("Interpolation:", summary(surface)["interpolation"] | {"landmarks": "..."})
    print(f"CPU seconds: surface {cost(surface)['cpu']:.0f}, good path {cost(good)['cpu']:.0f}")


def kinase(bench):
    """Flags for the frames of adenylate kinase's opening."""
    return {
        "models": bench.data / "formats/trajectories/adk_dims.dcd",
        "topology": bench.data / "formats/models/adk_closed.pdb",
    }


def molecular_dynamics(bench):
    path = bench.job("path", "path", **kinase(bench), nodes=10)
    imaging = {"representation": "residues", "pixel_size": 1, "defocus": [0.1, 1]}
    made = bench.simulate(5688, **kinase(bench), **imaging)
    flags = {"particles": made / "particles.star", "representation": "residues"}
    out = bench.job("profile", "free-energy", **flags, models=nodes(path))
    print(HEADER)
    count = summary(out)["profile"]["particles"]
    report("Adenylate kinase", count, out, column(path / "reference.csv", "population"))


def ensemble(bench):
    """1,000 structures through the kinase's frames. The prior is even, and the truth is not."""
    path = bench.job("path", "path", **kinase(bench), method="morph", nodes=1000, atoms="name CA")
    s = np.linspace(0, 1, 1000)
    weights = np.exp(-(((s - 0.2) / 0.1) ** 2) / 2) + np.exp(-(((s - 0.6) / 0.15) ** 2) / 2) / 3
    imaging = {"box": 64, "pixel_size": 2, "defocus": [0.5, 1.5]}
    made = bench.simulate(5000, models=nodes(path), populations=weights, **imaging)
    out = bench.job("weights", "ensemble", particles=made / "particles.star", models=nodes(path))
    truth = weights.reshape(10, -1).sum(axis=1) / weights.sum()
    draws = np.load(out / "weights.npy").reshape(-1, 10, 100).sum(axis=2)
    print("| Structures | True weight | Found | 90% interval |\n|---|---|---|---|")
    for i, (low, high) in enumerate(np.quantile(draws, [0.05, 0.95], axis=0).T):
        cells = f"{truth[i]:.3f} | {draws[:, i].mean():.3f} | {low:.3f} to {high:.3f}"
        print(f"| {100 * i} to {100 * i + 99} | {cells} |")
    print("\nInterpolation:", summary(out)["interpolation"] | {"landmarks": "..."})
    print(f"CPU seconds: {cost(out)['cpu']:.0f}; peak memory: {cost(out)['peak'] / 1e9:.1f} GB")


def membrane(bench):
    """CXCR4's sixth helix swings out, as in a receptor's activation. Particles also show the two
    conformations between each pair of nodes."""
    helices = "resid 40-62 76-98 110-132 156-174 198-220 240-262 282-302"
    flags = {
        "models": bench.data / "formats/models/8zpm.cif",
        "atoms": "chain R and protein",
        "moving": "resid 228-252",
        "pivot": "resid 253 254",
        "angle": 40,
        "belt": helices,
        "belt_radius": 32,
    }
    fine, path = (bench.job(f"path{n}", "path", **flags, nodes=n) for n in (34, 12))
    s = np.linspace(0, 1, 34)
    weights = np.exp(-(((s - 0.25) / 0.15) ** 2) / 2) + np.exp(-(((s - 0.8) / 0.15) ** 2) / 2) / 3
    imaging = {"pixel_size": 0.9, "defocus": [0.5, 1.5]}
    made = bench.simulate(5280, models=nodes(fine), populations=weights, **imaging)
    truth = np.bincount(np.rint(11 * s).astype(int), weights)
    print(HEADER)
    bare = {"models": sorted((path / "without_belt").iterdir()), "representation": "residues"}
    for title, models in {"with": {"models": nodes(path)}, "without": bare}.items():
        out = bench.job(title, "free-energy", particles=made / "particles.star", **models)
        report(f"Nodes {title} the belt", summary(out)["profile"]["particles"], out, truth)


def main():
    experiments = {
        "hsp90-1d": hsp90_1d,
        "hsp90-2d": hsp90_2d,
        "md": molecular_dynamics,
        "membrane": membrane,
        "ensemble": ensemble,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("data", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--scale", type=float, default=1, help="share of the paper's particles")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--thaw", default=Path(__file__).parents[2] / "build/bin/thaw")
    args = parser.parse_args()
    experiments[args.experiment](Bench(args))


if __name__ == "__main__":
    main()
