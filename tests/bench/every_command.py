#!/usr/bin/env python3
"""Times every command through each interface, on inputs of several sizes.

Prints a Markdown table. CPU time is that of all thaw's processes, and memory that of the largest.
The floor is the time that one core takes here to read each image and transform it once. It needs
mrcfile, psutil and scipy, and a finished build.
"""

import argparse
import contextlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import mrcfile
import numpy as np
import psutil
from scipy import fft, stats
from truth_correlation import columns

sys.path.append(str(Path(__file__).parents[1] / "service"))
from facility import PROGRAMS, ROOT, Facility, sh, until


class Size(NamedTuple):
    particles: int
    box: int
    pixel: float
    residues: int
    micrographs: int


SIZES = {
    "small": Size(600, 48, 4.6, 600, 1),
    "usual": Size(3000, 80, 3.1, 900, 3),
    "tenfold": Size(30000, 80, 3.1, 900, 30),
    "wide": Size(600, 400, 0.75, 1500, 0),
}
INTERFACES = ["embedded", "remote", "python"]
NODES = 12
FROM_PYTHON = """import json, sys, thaw_client
profile, command, options, out = sys.argv[1:]
with thaw_client.Client(profile) as thaw:
    getattr(thaw, command)(**json.loads(options)).wait().save(out)"""


def files(pattern):
    return sorted(map(str, Path().glob(pattern)))


def make_inputs(size, seed):
    """Writes the models and micrographs, and returns the models' populations."""
    weights = sh(ROOT / "deploy/hinge.sh", "models", str(NODES), str(size.residues), "24").split()
    for name, beads in zip(("first", "last"), files("models/*")[:: NODES - 1], strict=True):
        atom = "ATOM  {0:5}  CA  ALA A{0:4}    {1:8.3f}{2:8.3f}{3:8.3f}  1.00  0.00           C\n"
        rows = enumerate(np.loadtxt(beads), 1)
        Path(f"{name}.pdb").write_text("".join(atom.format(i, *row) for i, row in rows))
    if size.micrographs:
        maker = Path(__file__).with_name("make_proteoliposomes.py")
        sh(sys.executable, maker, "vesicles", f"--particles={100 * size.micrographs}", f"--{seed=}")
    return [float(weight) for weight in weights]


def half_of(name):
    """Writes a mask of the half of a map that holds the moving arm."""
    with mrcfile.open(name) as mrc:
        mask = np.zeros_like(mrc.data)
        mask[..., len(mask) // 2 :] = 1
        mrcfile.write("mask.mrc", mask, overwrite=True, voxel_size=mrc.voxel_size)
    return "mask.mrc"


def jobs(size, seed, weights):
    """Each command and its options. A job's results are in a folder of its command's name."""
    models, posed = files("models/*"), {"particles": "simulate/truth.star"}
    bare, matrix = {"particles": "simulate/particles.star"}, "free-energy/log_likelihood.npy"
    images = {"count": size.particles, "box": size.box, "pixel_size": size.pixel, "seed": seed}
    snr = [0.02 * (size.pixel / 3) ** 2, 0.15 * (size.pixel / 3) ** 2]
    yield "path", {"models": ["first.pdb", "last.pdb"]}
    yield "simulate", {"models": models, "populations": weights, "snr": snr, **images}
    yield "inspect", {"file": "simulate/truth.star"}
    yield "free-energy", {"models": models, **bare}
    yield "sample", {"log_likelihood": matrix}
    yield "surface", {"log_likelihood": matrix, "grid": [NODES // 3, 3]}
    yield "ensemble", {"log_likelihood": matrix}
    yield "rank", {"log_likelihood": matrix, "paths": ["0-5", f"0-{NODES - 1}"]}
    yield "select", {"log_likelihood": matrix, "nodes": "0-5", **bare}
    yield "reconstruct", posed
    yield "subspace", posed
    yield "manifold", posed
    yield "compare", {"coordinates": ["subspace", "manifold"]}
    yield "landscape", {"coordinates": "subspace", **posed}
    if maps := files("manifold/nodes/*.mrc")[::3]:
        yield "domains", {"reference": maps[0], "mask": half_of(maps[0]), "maps": maps}
    yield "classify", {"classes": 10, **bare}
    yield "refine", {"reference": "reconstruct/map.mrc", **bare}
    if size.micrographs:
        table = "vesicles/micrographs.star"
        pairs = dict.fromkeys(("micrographs", "second"), files("vesicles/micrographs/*"))
        optics = {"voltage": 300, "spherical_aberration": 2.7, "amplitude_contrast": 0.1}
        yield "merge", {"dose": 20, "defocus": 2e4, "defocus_jump": 100, **pairs, **optics}
        yield "subtract", {"micrographs": table}
        yield "extract", {"micrographs": table, "subtracted": "subtract"}


def table(name):
    return np.genfromtxt(name, delimiter=",", names=True)


def accuracy(command):
    if command in ("free-energy", "sample"):
        truth = table("simulate/truth.csv")
        error = table(f"{command}/profile.csv")["mean"] - truth["free_energy"]
        return f"{np.sqrt(np.cov(error, aweights=truth['population'], ddof=0)):.2f} kT"
    if command in ("subspace", "manifold"):
        (states,) = columns("simulate/truth.star", "rlnClassNumber")
        found = np.nan_to_num(np.load(f"{command}/coordinates.npy")[:, 0])
        return f"ρ {abs(stats.spearmanr(found, states.astype(int))[0]):.2f}"
    if command in ("reconstruct", "refine"):
        curve = table(f"{command}/fsc.csv")
        return f"{curve['resolution'][np.cumprod(curve['fsc'] > 0.143).sum() - 1]:.1f} Å"
    return ""


def floor_seconds(size):
    start = time.process_time()
    stack = mrcfile.read(files("simulate/stacks/*")[0])
    for image in stack:
        fft.rfft2(image)
    return (time.process_time() - start) * size.particles / len(stack)


def cpu_seconds():
    """Of all this script's descendants, ended or not."""
    total = sum(os.times()[2:4])
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def measure(words):
    """Returns wall and CPU seconds, peak bytes and, if it failed, its last line."""
    with tempfile.TemporaryFile("w+") as log:
        start, before, peak = time.perf_counter(), cpu_seconds(), 0
        path = {"PYTHONPATH": str(PROGRAMS.parent / "python")}
        process = subprocess.Popen(words, stdout=log, stderr=log, env=os.environ | path)
        while process.returncode is None:
            for child in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    peak = max(peak, child.memory_info().rss)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(min(0.5, 0.03 + (time.perf_counter() - start) / 10))
        wall = time.perf_counter() - start
        log.seek(0)
        failure = log.readlines()[-1].strip() if process.returncode else ""
        return wall, cpu_seconds() - before, peak, failure


def command_line(interface, command, options, facility):
    profile = facility and facility.state / "admin.toml"
    if interface == "python":
        arguments = [profile, command.replace("-", "_"), json.dumps(options), command]
        return ["/usr/bin/python3", "-c", FROM_PYTHON, *arguments]
    words = [PROGRAMS / "thaw", command, *(["--profile", profile] if profile else [])]
    if command == "inspect":
        return [*words, options["file"]]
    for name, value in options.items():
        words += ["--" + name.replace("_", "-"), *map(str, np.atleast_1d(value))]
    return [*words, "--out", command]


def run_all(name, interface, args):
    size, facility = SIZES[name], None
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.chdir(stack.enter_context(tempfile.TemporaryDirectory())))
        weights = make_inputs(size, args.seed)
        if interface != "embedded":
            facility = stack.enter_context(Facility())
            facility.start_server()
            facility.start("thaw-worker", "--profile", facility.state / "worker.toml", "--cache=.")
            until(lambda: len(facility.thaw("workers")["workers"]) == 2)
        for command, options in jobs(size, args.seed, weights):
            if command in args.without:
                continue
            wall, cpu, peak, failure = measure(command_line(interface, command, options, facility))
            floor = peer = ""
            if "particles" in options and command != "select":
                floor = f"{floor_seconds(size):.2f}"
            if interface == "embedded" and (words := dict(args.peer).get(command)):
                with contextlib.chdir("simulate"):
                    _, seconds, _, refusal = measure(shlex.split(words))
                peer = refusal or f"{seconds:.1f}"
            cells = [command, name, interface, f"{wall:.2f}", f"{cpu:.2f}", f"{peak / 1e9:.2f}"]
            print("|", " | ".join([*cells, failure or accuracy(command), floor, peer]), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    add("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    add("--without", nargs="+", default=[], metavar="COMMAND")
    add("--seed", type=int, default=101)
    add(
        "--peer",
        nargs=2,
        action="append",
        default=[],
        metavar=("COMMAND", "WORDS"),
        help="another program to time after that command, in the folder of the particles",
    )
    args = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    print("| Command | Size | Interface | Wall s | CPU s | GB | Accuracy | Floor s | Peer CPU s |")
    print("|---" * 9 + "|")
    for name in args.sizes:
        for interface in args.interfaces:
            run_all(name, interface, args)


if __name__ == "__main__":
    main()
