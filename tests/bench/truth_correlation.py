#!/usr/bin/env python3
"""Judges maps or 2D classes, from any program, by their correlation with the true map.

Prints the resolution at which that falls to 0.5. A map is first laid on the truth. Each class is
compared with the true projection that fits it best, and weighs as much as it has particles.
"""

import argparse
import itertools
from collections import Counter
from pathlib import Path

import mrcfile
import numpy as np
from scipy import fft, ndimage, optimize
from scipy.spatial.transform import Rotation


def columns(star, *labels):
    """Those columns of a STAR file's last table, as text."""
    lines = [line.split() for line in Path(star).read_text().rsplit("loop_")[-1].splitlines()]
    names = [words[0][1:] for words in lines if words and words[0].startswith("_")]
    rows = np.array([words for words in lines if words and not words[0].startswith(("_", "#"))])
    return [rows[:, names.index(label)] for label in labels]


def spectrum(values):
    """Frequencies (x first, in cycles per box) below Nyquist, their shells, and the transform."""
    size = len(values)
    k = np.stack(np.indices(values.shape)[::-1], -1) - size // 2
    shells = np.rint(np.linalg.norm(k, axis=-1)).astype(int)
    kept = (shells > 0) & (shells < size // 2) & (k[..., 0] >= 0)
    return k[kept], shells[kept], fft.fftshift(fft.fftn(fft.ifftshift(values)))[kept]


class Truth:
    def __init__(self, file):
        with mrcfile.open(file) as mrc:
            density, self.size = mrc.data.copy(), len(mrc.data)
            self.box = self.size * float(mrc.voxel_size.x)
        padded = np.pad(density, self.size)
        self.values = fft.fftshift(fft.fftn(fft.ifftshift(padded)))

    def at(self, k, pose):
        """The transform of the truth, turned by a rotation vector and moved in voxels."""
        k = np.pad(k, ((0, 0), (0, 3 - k.shape[1])))
        places = 3 * Rotation.from_rotvec(pose[:3]).apply(k).T[::-1] + len(self.values) // 2
        values = ndimage.map_coordinates(self.values, places, order=1)
        return values * np.exp(-2j * np.pi * k[:, : len(pose) - 3] @ pose[3:] / self.size)

    def fitted(self, k, shells, values, starts, last):
        """Each shell's correlation at the best pose near the best of `starts`, and that pose."""
        low = shells <= last
        weight = shells[low] ** 2
        k_low, wanted = k[low], weight * values[low]

        def misfit(pose):
            model = self.at(k_low, pose)
            return -np.vdot(wanted, model).real / np.sqrt(weight @ abs(model) ** 2)

        start = np.array(min(starts, key=misfit), float)
        scale = abs(misfit(start))
        pose = optimize.minimize(
            lambda p: misfit(p) / scale, start, options={"gtol": 1e-3, "eps": 1e-3}
        ).x
        model = self.at(k, pose)
        ab, aa, bb = (
            np.bincount(shells, (a * b.conj()).real)[1:]
            for a, b in ((values, model), (values, values), (model, model))
        )
        return ab / np.sqrt(aa * bb + 1e-30), pose

    def resolution(self, correlation):
        """In Å and in shells."""
        curve = np.r_[1, correlation, 0, 0]
        fall = next(s for s in range(3, len(curve)) if max(curve[s], curve[s + 1]) < 0.5)
        shell = fall - min(1, (0.5 - curve[fall]) / max(curve[fall - 1] - curve[fall], 1e-9))
        return self.box / shell, shell


def judge_map(truth, file):
    """Tries both hands, both ways up, and any turn about z and move along it."""
    density, best = mrcfile.read(file), []
    starts = [
        [*Rotation.from_euler("zx", [turn, flip], degrees=True).as_rotvec(), 0, 0, z]
        for turn, flip, z in itertools.product(range(0, 360, 20), (0, 180), range(-8, 9, 2))
    ]
    for hand in (density, np.roll(density[..., ::-1], 1, -1)):
        best.append(truth.fitted(*spectrum(hand), starts, last=10))
    return max(best, key=lambda fit: fit[0].sum())


def judge_classes(truth, stack, star):
    members = Counter(map(int, columns(star, "rlnClassNumber")[0]))
    images = mrcfile.read(stack)
    k, shells, _ = spectrum(images[0])
    low = shells <= 8
    poses = Rotation.random(12000, random_state=1)
    places = 3 * np.einsum("pij,kj->ipk", poses.as_matrix()[..., :2], k[low])[::-1]
    library = (
        truth.values[tuple(np.rint(places).astype(int) + len(truth.values) // 2)] * shells[low]
    )
    library /= np.linalg.norm(library, axis=1, keepdims=True)
    moves = np.array(list(itertools.product(range(-6, 7, 2), repeat=2)))
    ramps = np.exp(-2j * np.pi * k[low] @ moves.T / truth.size)
    total = 0
    for number, count in members.items():
        values = spectrum(images[number - 1])[2]
        scores = (library @ np.complex64(ramps * (shells * values.conj())[low, None])).real
        starts = [
            [*poses[i].as_rotvec(), *moves[scores[i].argmax()]]
            for i in np.argsort(scores.max(axis=1))[-20:]
        ]
        total += count * truth.fitted(k, shells, values, starts, last=14)[0]
    return total / members.total()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--truth", required=True, help="map on the particles' grid")
    parser.add_argument("--maps", nargs="+", default=[])
    parser.add_argument("--classes", nargs=2, action="append", default=[], metavar=("MRCS", "STAR"))
    args = parser.parse_args()
    truth = Truth(args.truth)
    curves = [(file, judge_map(truth, file)[0]) for file in args.maps]
    curves += [(pair[0], judge_classes(truth, *pair)) for pair in args.classes]
    for name, curve in curves:
        angstroms, shell = truth.resolution(curve)
        print(f"{name}: {angstroms:.1f} Å (shell {shell:.1f})", *(f"{c:.2f}" for c in curve[1::2]))


if __name__ == "__main__":
    main()
