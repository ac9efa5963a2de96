#!/usr/bin/env python3
"""Simulates micrographs of non-round vesicles that carry a C4 channel, in either insertion.

Writes micrographs.star, micrographs/, the protein as protein.mrc, and truth.csv with each
particle's place, pose and side. Beads are projected in real space, independently of thaw.
"""

import argparse
from pathlib import Path

import mrcfile
import numpy as np
from scipy import fft, special
from scipy.spatial.transform import Rotation

PIXEL, BOX, BEAD_WIDTH = 4.0, 64, 3.6  # Å, pixels, Å
BEAD_VOLUME, PROTEIN_VOLTS = 470.0, 3.0  # Å³, and the potential above ice
HEIGHT = 45.0  # of the protein's origin above the middle of the bilayer, Å
MARGIN = 64
HEADER = f"""data_optics
loop_
_rlnOpticsGroup
_rlnVoltage
_rlnSphericalAberration
_rlnAmplitudeContrast
_rlnMicrographPixelSize
1 200 2.0 0.1 {PIXEL}

data_micrographs
loop_
_rlnMicrographName
_rlnOpticsGroup
_rlnDefocusU
_rlnDefocusV
_rlnDefocusAngle
"""


def bilayer_volts(z):
    heads = special.erf((25 - z) / 6) + special.erf((25 + z) / 6)
    return 0.97 * heads - 0.85 * np.exp(-z * z / 75)


def channel(rng):
    """About 400 kDa: a pore and its sensors in the membrane, a stalk, and four lobes above."""
    domains = [(14, 0, 0, 17), (36, 40, -2, 15), (15, 20, 36, 14), (34, 65, 72, 23)]
    beads = []
    for distance, degrees, z, radius in domains:
        count = round(4.19 * radius**3 / BEAD_VOLUME * 1.25)
        ball = Rotation.random(count, random_state=rng).apply([0, 0, radius])
        ball *= rng.random((count, 1)) ** (1 / 3) * [1, 1, 1.3 if z < 10 else 1]
        turn = Rotation.from_euler("z", degrees, degrees=True)
        beads.append(turn.apply(ball + [distance, 0, z - HEIGHT]))
    quarter = np.vstack(beads)
    return np.vstack([Rotation.from_euler("z", i * np.pi / 2).apply(quarter) for i in range(4)])


def spread(centres):
    """Each bead's share in each pixel along one axis."""
    offsets = np.float32((np.arange(BOX)[:, None] - BOX // 2) * PIXEL - centres) / BEAD_WIDTH
    return np.exp(-0.5 * np.minimum(offsets**2, 40)) * np.float32(0.3989 * PIXEL / BEAD_WIDTH)


class Vesicle:
    def __init__(self, centre, radius, distortion, rng):
        self.centre, self.radius, self.orders = centre, radius, np.arange(2, 6)
        self.bulges = rng.normal(0, distortion * radius * 4 / self.orders**2) * np.exp(
            2j * np.pi * rng.random(4)
        )
        self.strength = rng.uniform(0.85, 1.15)

    def bulge(self, azimuth, derivative=0):
        waves = np.exp(1j * np.multiply.outer(azimuth, self.orders))
        return (waves @ (self.bulges * (1j * self.orders) ** derivative)).real

    def draw(self, image):
        z = np.arange(-44.0, 45)
        r = np.arange(0, self.radius + 46)
        chords = 2 * np.sqrt(np.maximum((self.radius + z[:, None]) ** 2 - r**2, 0))
        profile = self.strength * bilayer_volts(z[1:] - 0.5) @ np.diff(chords, axis=0)
        axis = (np.arange(len(image)) - MARGIN) * PIXEL
        reach = self.radius + np.abs(self.bulges).sum() + 46
        x, y = (np.flatnonzero(abs(axis - c) < reach) for c in (self.centre.real, self.centre.imag))
        offset = axis[x] + 1j * axis[y, None] - self.centre
        around = np.linspace(-np.pi, np.pi, 181)
        bulge = np.interp(np.angle(offset), around, self.bulge(around))
        bent = abs(offset) - bulge * np.minimum(1, abs(offset) / self.radius)
        image[np.ix_(y, x)] += np.interp(bent, r, profile, right=0)

    def site(self, side, rng):
        """Where a protein's origin lies, and its Euler angles. `side` is 1 or -1."""
        tilt, azimuth = np.arccos(rng.uniform(-1, 1)), rng.uniform(-np.pi, np.pi)
        radius = self.radius + self.bulge(azimuth)
        normal = azimuth - np.arctan(self.bulge(azimuth, 1) / radius)
        place = radius * np.exp(1j * azimuth) + side * HEIGHT * np.exp(1j * normal)
        angles = (tilt, np.pi - normal) if side > 0 else (np.pi - tilt, -normal)
        upright = Rotation.from_euler("ZYZ", [rng.uniform(0, 2 * np.pi), *angles])
        wobble = Rotation.from_rotvec(rng.normal(0, np.radians(4), 3))
        return self.centre + place * np.sin(tilt), wobble * upright


def transfer(size, defocus, blur):
    k2 = fft.rfftfreq(size, PIXEL) ** 2 + fft.fftfreq(size, PIXEL)[:, None] ** 2
    wavelength = 0.025079
    phase = np.pi * wavelength * k2 * (defocus - 1e7 * wavelength**2 * k2)
    ice = np.sqrt(0.7 + 2.5 / (1 + k2 / 0.03**2))
    return np.float32(np.sin(phase + np.arcsin(0.1)) * np.exp(-blur * k2 / 4)), np.float32(ice)


def micrograph(beads, masses, args, rng):
    """The image, its defocus, and for each protein x, y, rot, tilt, psi and side."""
    width = args.size * PIXEL
    vesicles = []
    for _ in range(20 * args.vesicles):
        centre, radius = complex(*rng.uniform(0, width, 2)), rng.uniform(190, 320)
        apart = all(abs(centre - v.centre) > radius + v.radius + 20 for v in vesicles)
        if apart and len(vesicles) < args.vesicles:
            vesicles.append(Vesicle(centre, radius, args.distortion, rng))
    image, proteins = np.zeros((args.size + 2 * MARGIN,) * 2, np.float32), []
    for vesicle in vesicles:
        vesicle.draw(image)
        for _ in range(3):
            side = 1 if rng.random() < 0.6 else -1
            place, rotation = vesicle.site(side, rng)
            x, y = place.real / PIXEL, place.imag / PIXEL
            crowded = any(np.hypot(x - p[0], y - p[1]) * PIXEL < 160 for p in proteins)
            if crowded or min(x, y) < BOX / 2 or max(x, y) > args.size - BOX / 2 - 1:
                continue
            moved = rotation.inv().apply(beads)[:, :2] + PIXEL * np.array([x % 1, y % 1])
            left, top = (int(v) + MARGIN - BOX // 2 for v in (x, y))
            patch = spread(moved[:, 1]) * masses @ spread(moved[:, 0]).T
            image[top : top + BOX, left : left + BOX] += patch / PIXEL**2
            proteins.append([x, y, *rotation.as_euler("ZYZ", degrees=True), side])
    defocus = rng.uniform(15e3, 30e3)
    ctf, ice = transfer(len(image), defocus, args.blur)
    noise = args.noise * fft.rfft2(rng.standard_normal(image.shape, np.float32)) * ice
    seen = fft.irfft2(noise - fft.rfft2(image) * ctf)[MARGIN:-MARGIN, MARGIN:-MARGIN]
    return seen, defocus, proteins


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--particles", type=int, default=7000, help="at least; not all are picked")
    parser.add_argument("--size", type=int, default=1408, help="pixels")
    parser.add_argument("--vesicles", type=int, default=55, help="per micrograph")
    parser.add_argument("--distortion", type=float, default=0.04)
    parser.add_argument("--noise", type=float, default=70, help="per pixel, in V·Å")
    parser.add_argument("--blur", type=float, default=600, help="B-factor, Å²")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    beads = channel(rng)
    (args.out / "micrographs").mkdir(parents=True)

    # A protein takes the place of lipid, which the vesicles are drawn with all the same.
    masses = np.float32(BEAD_VOLUME * (PROTEIN_VOLTS - bilayer_volts(beads[:, 2] + HEIGHT)))
    x, y, z = map(spread, beads.T)
    for name, weights in (("protein", np.float32(1)), ("protein_less_lipid", masses)):
        density = np.stack([y * plane * weights @ x.T for plane in z])
        mrcfile.write(args.out / f"{name}.mrc", density, voxel_size=PIXEL)

    table, truth = [], []
    while len(truth) < args.particles:
        name = f"micrographs/{len(table):03d}.mrc"
        image, defocus, proteins = micrograph(beads, masses, args, rng)
        mrcfile.write(args.out / name, np.float32(image), voxel_size=PIXEL)
        table.append(f"{name} 1 {defocus:.0f} {defocus:.0f} 0\n")
        truth += [name + "".join(f",{v:.2f}" for v in row) + "\n" for row in proteins]
    (args.out / "micrographs.star").write_text(HEADER + "".join(table))
    (args.out / "truth.csv").write_text("micrograph,x,y,rot,tilt,psi,side\n" + "".join(truth))


if __name__ == "__main__":
    main()
