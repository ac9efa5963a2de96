"""The demo's data: a hinged molecule whose opening angle follows a known two-well profile.

`simulate` writes maps along the path and noisy particles; `compare` prints the profile that thaw
recovered from them beside the true one.
"""

import argparse
import csv
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

NODES = 12
PARTICLES = 2000
BOX_PIXELS = 48
PIXEL_ANGSTROM = 3.0
BEADS_PER_ARM = 60
BEAD_WIDTH_ANGSTROM = 3.5
HINGE_DEGREES = (50.0, 95.0)
SHIFT_ANGSTROM = 2.0
DEFOCUS_ANGSTROM = (6000.0, 18000.0)
SIGNAL_TO_NOISE = 0.1  # In variance, over the whole box.

VOLTAGE_KV = 300.0
WAVELENGTH_ANGSTROM = 0.019687
SPHERICAL_ABERRATION_MM = 2.7
AMPLITUDE_CONTRAST = 0.1


def true_populations() -> Array:
    """Two wells, one of them about 1 kT above the other."""
    s = np.linspace(0, 1, NODES)
    weights: Array = np.exp(-(((s - 0.2) / 0.17) ** 2)) + 0.4 * np.exp(-(((s - 0.8) / 0.17) ** 2))
    return weights / float(weights.sum())


def path_of_beads(random: np.random.Generator) -> Array:
    """Nodes x beads x (x, y, z), in Å: two lumpy arms, of which one swings about the z axis."""
    arms = random.normal(0, 7, (2, BEADS_PER_ARM, 3))
    arms[:, :, 0] = random.uniform(6, 52, (2, BEADS_PER_ARM))
    nodes = []
    for angle in np.radians(np.linspace(*HINGE_DEGREES, NODES)):
        cosine, sine = np.cos(angle), np.sin(angle)
        swing = np.array([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]])
        beads = np.concatenate([arms[0], arms[1] @ swing])
        nodes.append(beads - beads.mean(axis=0))
    return np.array(nodes)


def bead_profiles(beads: Array) -> Array:
    """Axes x beads x pixels. A Gaussian bead's density is the product of its profiles."""
    grid = (np.arange(BOX_PIXELS) - BOX_PIXELS // 2) * PIXEL_ANGSTROM
    profiles: Array = np.exp(-0.5 * ((grid - beads.T[:, :, None]) / BEAD_WIDTH_ANGSTROM) ** 2)
    return profiles


def contrast_transfer(defocus_angstrom: float) -> Array:
    k2 = np.fft.fftfreq(BOX_PIXELS, PIXEL_ANGSTROM) ** 2
    k2 = k2[:, None] + k2
    aberration = SPHERICAL_ABERRATION_MM * 1e7 * WAVELENGTH_ANGSTROM**2 * k2 / 2
    phase = np.pi * WAVELENGTH_ANGSTROM * k2 * (defocus_angstrom - aberration)
    transfer: Array = np.sin(phase + np.arcsin(AMPLITUDE_CONTRAST))
    return transfer


def clean_image(beads: Array, defocus_angstrom: float, random: np.random.Generator) -> Array:
    """The molecule in a uniformly random orientation, a little off centre."""
    view = random.normal(size=(2, 3))
    view[0] /= np.linalg.norm(view[0])
    view[1] -= view[0] * (view[0] @ view[1])
    view[1] /= np.linalg.norm(view[1])
    x, y = bead_profiles(beads @ view.T + random.normal(0, SHIFT_ANGSTROM, 2))
    return np.fft.ifft2(np.fft.fft2(y.T @ x) * contrast_transfer(defocus_angstrom)).real


def write_mrc(file: Path, data: Array) -> None:
    sections, rows, columns = data.shape
    is_map = file.suffix == ".mrc"
    cell = (columns, rows, sections if is_map else 1)
    header = bytearray(1024)
    struct.pack_into("<10i", header, 0, columns, rows, sections, 2, 0, 0, 0, *cell)
    struct.pack_into("<6f", header, 40, *(PIXEL_ANGSTROM * side for side in cell), 90, 90, 90)
    struct.pack_into("<3i3fi", header, 64, 1, 2, 3, data.min(), data.max(), data.mean(), is_map)
    struct.pack_into("<i", header, 108, 20140)
    struct.pack_into("<4s4sf", header, 208, b"MAP ", b"DD", data.std())
    file.write_bytes(header + data.astype("<f4").tobytes())


def write_star(file: Path, defoci_angstrom: Array) -> None:
    optics = {
        "OpticsGroup": 1,
        "ImagePixelSize": PIXEL_ANGSTROM,
        "ImageSize": BOX_PIXELS,
        "ImageDimensionality": 2,
        "Voltage": VOLTAGE_KV,
        "SphericalAberration": SPHERICAL_ABERRATION_MM,
        "AmplitudeContrast": AMPLITUDE_CONTRAST,
    }
    columns = ["ImageName", "DefocusU", "DefocusV", "DefocusAngle", "OpticsGroup"]
    lines = ["data_optics", "loop_", *(f"_rln{name}" for name in optics)]
    lines += [" ".join(map(str, optics.values())), ""]
    lines += ["data_particles", "loop_", *(f"_rln{name}" for name in columns)]
    lines += [
        f"{number}@particles.mrcs {defocus:.1f} {defocus:.1f} 0 1"
        for number, defocus in enumerate(defoci_angstrom, 1)
    ]
    file.write_text("\n".join(lines) + "\n")


def simulate(folder: Path) -> None:
    print(f"Simulating {PARTICLES} noisy images of a hinge, and {NODES} maps along its path")
    random = np.random.default_rng(1)
    folder.mkdir(parents=True)
    path = path_of_beads(random)
    for node, beads in enumerate(path):
        density = np.einsum("bx,by,bz->zyx", *bead_profiles(beads), optimize=True)
        write_mrc(folder / f"model_{node:02}.mrc", density)

    nodes = random.choice(NODES, PARTICLES, p=true_populations())
    defoci = random.uniform(*DEFOCUS_ANGSTROM, PARTICLES)
    images = np.array([clean_image(path[nodes[i]], defoci[i], random) for i in range(PARTICLES)])
    images *= np.sqrt(SIGNAL_TO_NOISE / images.var())
    write_mrc(folder / "particles.mrcs", images + random.normal(size=images.shape))
    write_star(folder / "particles.star", defoci)


def compare(folder: Path) -> None:
    with (folder / "result" / "profile.csv").open(newline="") as lines:
        rows = list(csv.DictReader(lines))
    s, mean, low, high = np.array(
        [[float(row[name]) for row in rows] for name in ("s", "mean", "q05", "q95")]
    )
    # Only differences in free energy count, so the two are lined up by their weighted means.
    populations = true_populations()
    truth = -np.log(populations)
    truth += (mean - truth) @ populations

    width = 44
    span = (min(low.min(), truth.min()), max(high.max(), truth.max()))
    print("Free energy in kT along the path (o recovered, --- its 90% interval, x true, * both)\n")
    print("     s   true  recovered")
    for node in range(NODES):
        values = [low[node], high[node], mean[node], truth[node]]
        first, last, found, true = np.interp(values, span, (0, width)).round().astype(int)
        bar = ["-" if first <= column <= last else " " for column in range(width + 1)]
        bar[true] = "x"
        bar[found] = "*" if found == true else "o"
        figures = f"{s[node]:6.2f} {truth[node]:6.2f} {mean[node]:10.2f}"
        print(f"{figures}   |{''.join(bar).rstrip()}")
    error = np.sqrt((mean - truth) ** 2 @ populations)
    inside = np.count_nonzero((low <= truth) & (truth <= high))
    print(f"\nThe error is {error:.2f} kT; {inside} of {NODES} true values lie in their intervals.")


def main() -> None:
    steps = {"simulate": simulate, "compare": compare}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=steps)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    steps[args.step](args.folder)


if __name__ == "__main__":
    main()
