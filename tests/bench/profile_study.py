#!/usr/bin/env python3
"""Measures the error and the calibration of `thaw sample` on simulated profiles of many kinds.

Prints a Markdown table. Each cell gives means over the repeats: the population-weighted rms error
of G in kT, and the share of nodes whose 90% interval holds the true population.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np

# Particles, and the range of the error with which each one shows its place on the path.
MATRICES = {
    "3,000 particles": (3000, (0.042, 0.68)),
    "500 particles": (500, (0.042, 0.68)),
    "3,000 weak particles": (3000, (0.17, 0.68)),
}


def peaks(s, random, centres, widths):
    return sum(
        random.uniform(0.2, 1) * np.exp(-0.5 * ((s - centre) / random.uniform(*widths)) ** 2)
        for centre in centres
    )


def wells(s, random):
    centres = np.array([0.25, 0.75] if random.random() < 0.6 else [0.15, 0.5, 0.85])
    return -np.log(peaks(s, random, random.uniform(centres - 0.12, centres + 0.12), (0.08, 0.2)))


def waves(s, random):
    return sum(
        1.2 / j**0.7 * random.normal() * np.cos(np.pi * (j * s + random.uniform(0, 2)))
        for j in range(1, 6)
    )


def nearly_flat(s, random):
    return random.uniform(-1, 1) * s + random.uniform(0, 0.3) * np.sin(random.uniform(3, 9) * s)


def narrow_wells(s, random):
    spikes = peaks(s, random, random.uniform(0.1, 0.9, random.integers(1, 4)), (0.025, 0.06))
    return -np.log(spikes / spikes.mean() + random.uniform(0.05, 0.4))


def steps(s, random):
    places = random.uniform(0.1, 0.9, random.integers(1, 4))
    return sum(random.choice([-1, 1]) * random.uniform(1, 3) * (s > place) for place in places)


def random_walk(s, random):
    return random.uniform(1.5, 4) * np.cumsum(random.normal(size=len(s))) / np.sqrt(len(s))


def empty_stretches(s, random):
    return -np.log(peaks(s, random, random.uniform(0.1, 0.9, random.integers(1, 3)), (0.04, 0.09)))


def log_populations(energies):
    return -energies - np.logaddexp.reduce(-energies, axis=-1, keepdims=True)


def repeat(thaw, kind, nodes, particles, blurs, random):
    s = np.linspace(0, 1, nodes)
    truth = log_populations(kind(s, random))
    weights = np.exp(truth)
    blur = np.exp(random.uniform(*np.log(blurs), (particles, 1)))
    seen = random.normal(random.choice(s, (particles, 1), p=weights), blur)
    with tempfile.TemporaryDirectory() as folder:
        matrix, out = Path(folder, "matrix.npy"), Path(folder, "out")
        np.save(matrix, -0.5 * ((seen - s) / blur) ** 2)
        command = [thaw, "sample", "--log-likelihood", matrix, "--out", out]
        subprocess.run(command, check=True, capture_output=True)
        misses = log_populations(np.load(out / "draws.npy").reshape(-1, nodes)) - truth
    bias = misses.mean(axis=0)
    low, high = np.quantile(misses, [0.05, 0.95], axis=0)
    return np.sqrt(np.cov(bias, aweights=weights, ddof=0)), np.mean((low <= 0) & (high >= 0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--thaw", default="build/bin/thaw")
    parser.add_argument("--nodes", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=50)
    args = parser.parse_args()
    print("| True profile |", " | ".join(MATRICES), "|\n" + "|---" * (len(MATRICES) + 1) + "|")
    for kind in wells, waves, nearly_flat, narrow_wells, steps, random_walk, empty_stretches:
        cells = [kind.__name__.replace("_", " ").capitalize()]
        for particles, blurs in MATRICES.values():
            scores = [
                repeat(args.thaw, kind, args.nodes, particles, blurs, np.random.default_rng(seed))
                for seed in range(args.repeats)
            ]
            cells.append("{:.2f} kT, {:.0%}".format(*np.mean(scores, axis=0)))
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
