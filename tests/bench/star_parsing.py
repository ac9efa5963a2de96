"""Times the reading of a large RELION table, beside the starfile package if that is installed.

Usage: star_parsing.py BUILD/bin/thaw SCRATCH_FOLDER [ROWS]
"""

import importlib.util
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

OPTICS = {
    "OpticsGroup": 1,
    "Voltage": 300,
    "SphericalAberration": 2.7,
    "AmplitudeContrast": 0.1,
    "ImagePixelSize": 1.06,
    "ImageSize": 256,
}
# The columns of a refinement's run_data.star, with their ranges.
REALS = {
    "CoordinateX": (0, 5760),
    "CoordinateY": (0, 4092),
    "AutopickFigureOfMerit": (0, 3),
    "CtfMaxResolution": (3, 6),
    "CtfFigureOfMerit": (0, 1),
    "DefocusU": (8000, 25000),
    "DefocusV": (8000, 25000),
    "DefocusAngle": (-90, 90),
    "CtfBfactor": (0, 0),
    "CtfScalefactor": (1, 1),
    "PhaseShift": (0, 0),
    "AngleRot": (-180, 180),
    "AngleTilt": (0, 180),
    "AnglePsi": (-180, 180),
    "OriginXAngst": (-9, 9),
    "OriginYAngst": (-9, 9),
    "NormCorrection": (0.5, 1),
    "MaxValueProbDistribution": (0, 1),
}
PER_MICROGRAPH = 250


def write_table(path, rows):
    draw = random.Random(1)
    labels = ["ImageName", "MicrographName", "OpticsGroup", "ClassNumber", "RandomSubset", *REALS]
    tails = [
        f"{1:12} {1:12} {1 + i % 2:12} "
        + " ".join(f"{draw.uniform(*limits):12.6f}" for limits in REALS.values())
        for i in range(9973)
    ]
    with path.open("w") as out:
        out.write("data_optics\n\nloop_\n" + "".join(f"_rln{label}\n" for label in OPTICS))
        out.write(" ".join(map(str, OPTICS.values())) + "\n\ndata_particles\n\nloop_\n")
        out.write("".join(f"_rln{label}\n" for label in labels))
        for first in range(0, rows, PER_MICROGRAPH):
            name = f"Movies/mic_{first // PER_MICROGRAPH:05}"
            names = f"@Extract/job012/{name}.mrcs MotionCorr/job002/{name}.mrc "
            out.writelines(
                f"{i + 1:06}{names}{tails[(first + i) % len(tails)]}\n"
                for i in range(min(PER_MICROGRAPH, rows - first))
            )


def measure(name, command):
    """Prints the cost of a command with all its children, and returns its output."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    print(
        f"{name}: {time.perf_counter() - start:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} CPU s,"
        f" {usage.ru_maxrss / 2**20:.1f} GiB"
    )
    return output


def main():
    rows = int(sys.argv[3]) if len(sys.argv) > 3 else 5_000_000
    table = Path(sys.argv[2]) / f"particles_{rows}.star"
    if not table.exists():
        write_table(table, rows)
    assert json.loads(measure("thaw", [sys.argv[1], "inspect", table]))["count"] == rows
    if importlib.util.find_spec("starfile"):
        script = "import starfile, sys; print(len(starfile.read(sys.argv[1])['particles']))"
        assert int(measure("starfile", [sys.executable, "-c", script, table])) == rows


if __name__ == "__main__":
    main()
