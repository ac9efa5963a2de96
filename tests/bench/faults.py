#!/usr/bin/env python3
"""Makes particles with the faults of real data planted in them, or in their models.

Images come from the independent generator in --checks, and the folder has the same files as its
own. A seed gives the same good particles whatever junk is added. In truth.npz, junk has node -1,
and `populations` is the true density along the path at each node.
"""

import argparse
import importlib
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
from scipy.spatial.transform import Rotation

FAULTS = {
    "junk": "30% of the images are noise, ice, empty micelles or another molecule",
    "micelle": "the particles have a belt that the models lack",
    "neighbours": "other particles crowd the box",
    "views": "80% of the views lie in a cap of 30 degrees",
    "trimer": "the molecule is a trimer with one moving arm",
    "scrambled": "the table's poses are turned by random thirds about z",
    "between": "conformations are continuous",
    "flat": "the true profile is flat",
    "uneven": "the nodes' spacing varies threefold",
    "blurred": "every model has a B-factor of 200",
    "unequal": "the models have B-factors from 0 to 200",
    "wrong": "the models' beads are 1 A off",
    "displaced": "the models are turned, and moved by 14 A",
    "mirrored": "the models have the other hand",
    "scaled": "the models are 2% too large",
    "solvent": "solvent takes 70% of the particles' contrast at low resolution",
}
JUNK_SHARE, SWING_DEGREES, RESIDUES, REACH = 0.3, 19, 1330, 143
WELLS = [(6 / 19, 2 / 19, 1), (15 / 19, 3 / 19, 1 / 3)]


def turned(points: np.ndarray, axis: str, degrees: float) -> np.ndarray:
    return Rotation.from_euler(axis, degrees, degrees=True).apply(points)


class Molecule:
    def __init__(self, generator: ModuleType, seed: int, is_trimer: bool) -> None:
        rng = np.random.default_rng(seed)
        self.fixed, self.moving = (
            generator.arm(RESIDUES // 2, REACH, lean, rng) for lean in (-14, 14)
        )
        if is_trimer:
            self.moving = generator.arm(RESIDUES // 3, 0.85 * REACH, 22, rng)
            self.fixed = np.vstack([turned(self.moving, "z", angle) for angle in (120, 240)])
        self.centre = np.zeros(3)
        self.centre = self.beads(0.5).mean(axis=0) * ([0, 0, 1] if is_trimer else 1)

    def beads(self, s: float) -> np.ndarray:
        return np.vstack([self.fixed, turned(self.moving, "y", SWING_DEGREES * s)]) - self.centre

    def belt(self, rng: np.random.Generator) -> np.ndarray:
        """A ring about the hinge of up to half the molecule's mass, clear of every conformation."""
        count = RESIDUES // 2
        around, across = rng.uniform(0, 2 * np.pi, (2, count))
        tube = 16 * np.sqrt(rng.random(count))
        radius = 42 + tube * np.cos(across)
        ring = [radius * np.cos(around), radius * np.sin(around), 30 + tube * np.sin(across)]
        beads = np.column_stack(ring) - self.centre
        protein = np.vstack([self.beads(s) for s in (0, 0.5, 1)])
        return beads[np.linalg.norm(beads[:, None] - protein, axis=2).min(axis=1) > 5]


class Scene:
    def __init__(self, args: argparse.Namespace) -> None:
        sys.path.insert(0, str(args.checks))
        self.imaging, self.generator = map(importlib.import_module, ("imaging", "make_particles"))
        self.args, self.faults = args, set(args.faults)
        self.optics = self.imaging.Optics(args.box, args.pixel)
        self.shape, self.width = (args.box, args.box), max(2.0, 0.9 * args.pixel)
        self.molecule = Molecule(self.generator, args.molecule, "trimer" in self.faults)
        self.other = Molecule(self.generator, args.molecule + 100, True).beads(0) * 0.9
        self.belt = self.molecule.belt(np.random.default_rng(args.molecule))
        self.nodes = np.linspace(0, 1, args.nodes)
        if "uneven" in self.faults:
            self.nodes += np.sin(2 * np.pi * self.nodes) / (4 * np.pi)

    def density(self, s: np.ndarray) -> np.ndarray:
        if "flat" in self.faults:
            return np.ones_like(s)
        return np.sum([h * np.exp(-0.5 * ((s - at) / w) ** 2) for at, w, h in WELLS], axis=0)

    def conformations(self, count: int, rng: np.random.Generator) -> np.ndarray:
        steps = np.gradient(self.nodes)
        grid, weights = self.nodes, self.density(self.nodes) * steps
        if "between" in self.faults:
            grid = np.linspace(-steps[0] / 2, 1 + steps[-1] / 2, 1000)
            weights = self.density(grid)
        return rng.choice(grid, count, p=weights / weights.sum())

    def signal(self, beads: np.ndarray, euler: np.ndarray, origin: np.ndarray) -> np.ndarray:
        rotation = self.imaging.rotation_matrices(euler)
        return self.imaging.project(beads, self.width, rotation, origin, self.optics)

    def transfer(self, *ctf: float) -> np.ndarray:
        k = np.hypot(*self.imaging.frequencies(self.shape, self.args.pixel))
        solvent = 1 - 0.7 * ("solvent" in self.faults) * np.exp(-250 * k**2 / 4)
        return solvent * self.imaging.ctf(self.shape, self.optics, *ctf)

    def particle(self, s: float) -> np.ndarray:
        beads = self.molecule.beads(s)
        return np.vstack([beads, self.belt]) if "micelle" in self.faults else beads

    def junk(self, rng: np.random.Generator) -> np.ndarray:
        ice = rng.normal(0, 35, (5, 1, 3)) + rng.normal(0, 12, (5, RESIDUES // 4, 3))
        empty_micelle = np.vstack([self.belt, self.belt + 2]) - self.belt.mean(axis=0)
        return [np.empty((0, 3)), ice.reshape(-1, 3), empty_micelle, self.other][rng.integers(4)]

    def crowd(self, rng: np.random.Generator) -> np.ndarray:
        angles = rng.uniform(0, 2 * np.pi) + np.array([0, 2.1, 4.2])
        places = 150 * np.column_stack([np.cos(angles), np.sin(angles)])
        views = self.generator.random_euler(len(places), 180, rng)
        pairs = zip(views, places, strict=True)
        return np.sum([self.signal(self.molecule.beads(0.5), *pair) for pair in pairs], axis=0)

    def make_images(self, count: int, rng: np.random.Generator, is_junk: bool) -> dict:
        s = self.conformations(count, rng)
        euler = self.generator.random_euler(count, 180, rng)
        if "views" in self.faults:
            in_cap = rng.random(count) < 0.8
            euler[in_cap] = self.generator.random_euler(in_cap.sum(), 30, rng)
        origin = rng.normal(0, 2, (count, 2))
        ctf = rng.uniform(5e3, 3e4, (count, 1)) * [1, 1, 0]
        snr = np.exp(rng.uniform(*np.log(self.args.snr), count))
        images = np.empty((count, *self.shape), np.float32)
        for i in range(count):
            beads = self.junk(rng) if is_junk else self.particle(s[i])
            projection = self.signal(beads, euler[i], origin[i])
            if "neighbours" in self.faults:
                projection += self.crowd(rng)
            images[i] = self.imaging.filtered(projection, self.transfer(*ctf[i]))
        node = np.abs(s[:, None] - self.nodes).argmin(axis=1)
        node[:] = -1 if is_junk else node
        noise = rng.standard_normal(images.shape, np.float32)
        return dict(
            images=images, noise=noise, node=node, euler=euler, origin=origin, ctf=ctf, snr=snr
        )

    def level(self) -> float:
        """The rms of the molecule's images without micelle or neighbours, to which SNR refers."""
        rng = np.random.default_rng(0)
        disc = np.hypot(*(np.indices(self.shape) - self.args.box // 2)) < 5 * self.args.box / 16
        variances = []
        for euler in self.generator.random_euler(100, 180, rng):
            transfer = self.transfer(*[rng.uniform(5e3, 3e4)] * 2, 0)
            projection = self.signal(self.molecule.beads(0.5), euler, np.zeros(2))
            variances.append(self.imaging.filtered(projection, transfer)[disc].var())
        return float(np.sqrt(np.mean(variances)))

    def write_particles(self) -> None:
        args, rng = self.args, np.random.default_rng([self.args.seed, 1])
        data = self.make_images(args.particles, np.random.default_rng(args.seed), False)
        if "junk" in self.faults:
            count = round(args.particles * JUNK_SHARE / (1 - JUNK_SHARE))
            junk = self.make_images(count, rng, True)
            order = rng.permutation(args.particles + count)
            data = {key: np.concatenate([data[key], junk[key]])[order] for key in data}
        gains = np.float32(np.sqrt(data["snr"]) / self.level())[:, None, None]
        images = data.pop("images") * gains + data.pop("noise")
        self.generator.write_mrc(args.data / "particles.mrcs", images, args.pixel)
        euler = data["euler"].copy()
        if "scrambled" in self.faults:
            euler[:, 0] += 120 * rng.integers(3, size=len(euler))
        values, columns = data["ctf"], self.generator.CTF_COLUMNS
        if args.poses:
            values = np.hstack([values, euler, data["origin"]])
            columns = columns + self.generator.POSE_COLUMNS
        self.generator.write_star(args.data / "particles.star", self.optics, values, columns)
        density = self.density(self.nodes)
        np.savez(args.data / "truth.npz", populations=density / density.sum(), **data)

    def write_models(self) -> None:
        rng = np.random.default_rng([self.args.seed, 2])
        errors = rng.normal(0, 3**-0.5, self.molecule.beads(0).shape) * ("wrong" in self.faults)
        (self.args.data / "nodes").mkdir(exist_ok=True)
        for index, s in enumerate(self.nodes):
            beads = (self.molecule.beads(s) + errors) * (1.02 if "scaled" in self.faults else 1)
            if "mirrored" in self.faults:
                beads[:, 0] *= -1
            if "displaced" in self.faults:
                beads = turned(turned(beads, "x", 50), "z", 70) + [9, -7, 8]
            b_factor = 200 * ("blurred" in self.faults)
            b_factor += 100 * (1 + np.cos(9 * s)) * ("unequal" in self.faults)
            width = np.sqrt(self.width**2 + b_factor / (8 * np.pi**2))
            density = self.imaging.density(beads, width, self.optics)
            file = self.args.data / "nodes" / f"{index:03}.mrc"
            self.generator.write_mrc(file, density, self.args.pixel)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name}: {text}" for name, text in FAULTS.items()).replace("%", "%%"),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--faults", nargs="*", choices=FAULTS, default=[], metavar="FAULT")
    parser.add_argument("--particles", type=int, default=3000, help="without the junk")
    parser.add_argument("--nodes", type=int, default=20)
    parser.add_argument("--box", type=int, default=128)
    parser.add_argument("--pixel", type=float, default=2.2)
    parser.add_argument("--snr", type=float, nargs=2, default=[0.001, 0.1])
    parser.add_argument("--poses", action="store_true", help="put the true poses in the table")
    parser.add_argument("--molecule", type=int, default=1)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--checks", type=Path, default=Path(__file__).parents[3] / "shared/checks")
    args = parser.parse_args()
    args.data.mkdir(parents=True, exist_ok=True)
    scene = Scene(args)
    scene.write_particles()
    scene.write_models()


if __name__ == "__main__":
    main()
