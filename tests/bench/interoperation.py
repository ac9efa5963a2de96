"""Checks thaw's conventions and outputs against RELION, mrcfile and starfile.

Usage: interoperation.py BUILD/bin/thaw SCRATCH_FOLDER

It makes images of Gaussian beads from their analytic transform, reconstructs them with both
programs, and prints each map's correlation with the truth.
"""

import io
import os
import subprocess
import sys
from pathlib import Path

import mrcfile
import numpy as np
import pandas as pd
import starfile
from scipy.spatial.transform import Rotation

BOX, PIXEL, COUNT, WIDTH = 48, 3.0, 400, 3.2
WAVELENGTH = 12.2643247 / np.sqrt(3e5 * (1 + 0.978466e-6 * 3e5))
MICROSCOPE = {
    "rlnOpticsGroup": 1,
    "rlnOpticsGroupName": "one",
    "rlnVoltage": 300.0,
    "rlnSphericalAberration": 2.7,
    "rlnAmplitudeContrast": 0.1,
    "rlnImagePixelSize": PIXEL,
    "rlnImageSize": BOX,
    "rlnImageDimensionality": 2,
}
# Far stronger than any microscope's, so that a wrong sign would show at this resolution.
OPTICS = {
    "plain": {},
    "tilt": {"rlnBeamTiltX": 40.0, "rlnBeamTiltY": -25.0},
    "odd": {"rlnOddZernike": "[8,-12,2000,0,0,-1500]"},
    "even": {"rlnEvenZernike": "[40.3,90,40,-120,20000,0,0,0,-15000]"},
    "magnified": {
        "rlnMagMat00": 1.1,
        "rlnMagMat01": 0.15,
        "rlnMagMat10": -0.05,
        "rlnMagMat11": 0.9,
    },
    "flipped": {"rlnCtfDataArePhaseFlipped": 1},
    "premultiplied": {"rlnCtfDataAreCtfPremultiplied": 1},
}
random = np.random.default_rng(1)
beads = random.uniform(-22, 22, (30, 3))


def true_map():
    axis = (np.arange(BOX) - BOX // 2) * PIXEL
    x, y, z = np.exp(-((axis - beads.T[:, :, None]) ** 2) / (2 * WIDTH**2))
    return np.einsum("bz,by,bx->zyx", z, y, x).astype(np.float32)


def image(case, angles, origin, defocus):
    stated = np.stack(np.meshgrid(np.fft.rfftfreq(BOX, PIXEL), np.fft.fftfreq(BOX, PIXEL)), -1)
    k = stated @ np.array([[1.1, 0.15], [-0.05, 0.9]]).T if case == "magnified" else stated
    z = k[..., 0] + 1j * k[..., 1]
    k2 = abs(z) ** 2
    chi = np.pi * WAVELENGTH * (defocus * k2 - 2.7e7 / 2 * WAVELENGTH**2 * k2**2) + np.arcsin(0.1)
    if case == "even":
        chi -= 0.3 + 80 * k2 + ((-120 - 90j) * z**2 + (-15000 - 20000j) * z**4).real
    odd = {
        "tilt": -2 * np.pi * 2.7e7 * WAVELENGTH**2 * k2 * (k @ [0.04, -0.025]),
        "odd": k @ [-12, 8] + ((-1500 - 2000j) * z**3).real,
    }.get(case, 0)
    ctf = np.sin(chi)
    ctf = {"flipped": abs(ctf), "premultiplied": ctf**2}.get(case, ctf)
    places = (beads @ Rotation.from_euler("ZYZ", angles, degrees=True).as_matrix())[:, :2]
    transform = np.exp(-2j * np.pi * k @ places.T).sum(-1) * np.exp(-2 * np.pi**2 * WIDTH**2 * k2)
    return np.fft.fftshift(
        np.fft.irfft2(transform * ctf * np.exp(1j * odd + 2j * np.pi * stated @ origin))
    )


def write_particles(case, stack, noise):
    angles = Rotation.random(COUNT, random_state=2).as_euler("ZYZ", degrees=True)
    origins = random.uniform(-6, 6, (COUNT, 2))
    defocus = random.uniform(6000, 16000, COUNT)
    images = np.array([image(case, angles[i], origins[i], defocus[i]) for i in range(COUNT)])
    images += noise * images.std() * random.normal(size=images.shape)
    mrcfile.write(stack, (images / images.std()).astype(np.float32), overwrite=True)
    labels = ["AngleRot", "AngleTilt", "AnglePsi", "OriginXAngst", "OriginYAngst"]
    rows = pd.DataFrame(np.hstack([angles, origins]), columns=[f"rln{name}" for name in labels])
    return rows.assign(
        rlnImageName=[f"{i + 1}@{stack}" for i in range(COUNT)],
        rlnDefocusU=defocus,
        rlnDefocusV=defocus,
        rlnDefocusAngle=0.0,
        rlnOpticsGroup=1,
    )


def write_table(name, optics, rows):
    tables = {"optics": pd.DataFrame([MICROSCOPE | optics]), "particles": rows}
    Path(name).write_text("# version 30001\n" + starfile.to_string(tables))
    return name


def run(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def agreement(name):
    return f"{np.corrcoef(mrcfile.read(name).ravel(), true_map().ravel())[0, 1]:.4f}"


def by_relion(table, *flags):
    run("relion_reconstruct", "--i", table, "--o", "relion.mrc", "--ctf", "--pad", "2", *flags)
    return agreement("relion.mrc")


def by_thaw(thaw, table):
    run(thaw, "reconstruct", "--particles", table, "--out", f"{table}.out")
    assert mrcfile.validate(f"{table}.out/map.mrc", io.StringIO())
    return agreement(f"{table}.out/map.mrc")


def main(thaw):
    print("optics: RELION, thaw, thaw without the optics' columns")
    for case, optics in OPTICS.items():
        rows = write_particles(case, f"{case}.mrcs", noise=0)
        table = write_table(f"{case}.star", optics, rows)
        relion = by_relion(table, *["--ctf_phase_flipped"] * (case == "flipped"))
        bare = by_thaw(thaw, write_table(f"{case}-bare.star", {}, rows))
        print(f"{case}: {relion}, {by_thaw(thaw, table)}, {bare}", flush=True)

    # The stack is named as cryoSPARC names them, and the search is given no poses.
    mrcfile.write("truth.mrc", true_map(), voxel_size=PIXEL, overwrite=True)
    rows = write_particles("magnified", "stack.mrc", noise=2)
    print(
        "RELION from the true poses:",
        by_relion(write_table("true.star", OPTICS["magnified"], rows)),
    )
    write_table("search.star", OPTICS["magnified"], rows.iloc[:, 5:].assign(thawBestModel=0))
    run(
        thaw,
        "select",
        "--particles",
        "search.star",
        "--nodes",
        "0",
        "--format",
        "cs",
        "--out",
        "cs",
    )
    matrices = []
    for table, out in (("search.star", "from-star"), ("cs/particles.cs", "from-cs")):
        run(thaw, "likelihood", "--particles", table, "--models", "truth.mrc", "--out", out)
        assert len(starfile.read(f"{out}/poses.star")["particles"]) == COUNT
        matrices.append(np.load(f"{out}/log_likelihood.npy"))
    difference = abs(matrices[0] - matrices[1])
    print(
        f"STAR against .cs: median {np.median(difference):.2g}, at most {difference.max():.2g} nats"
    )
    print("RELION from poses.star:", by_relion("from-cs/poses.star"))


if __name__ == "__main__":
    program = str(Path(sys.argv[1]).resolve())
    os.chdir(sys.argv[2])
    main(program)
