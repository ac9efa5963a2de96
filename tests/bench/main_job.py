#!/usr/bin/env python3
"""Times a whole `thaw free-energy` command at each of several thread counts.

Prints a Markdown table of wall time, CPU time and the peak memory of the largest process. Give a
peer's CPU seconds per particle, measured on the same machine, to get the ratio to it.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np


def run(command):
    """Returns wall seconds, CPU seconds and peak bytes, the server and worker included."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit("thaw failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--particles", required=True)
    parser.add_argument("--models", required=True, nargs="+")
    parser.add_argument("--threads", type=int, nargs="+", default=[os.cpu_count()])
    parser.add_argument("--peer-seconds", type=float, help="CPU time per particle")
    parser.add_argument("--out", type=Path, help="keeps the results, in a folder per thread count")
    parser.add_argument("--thaw", default=Path(__file__).parents[2] / "build/bin/thaw")
    args = parser.parse_args()

    print("| Threads | Wall s | CPU s | CPU ms per particle | Peak GB | Peer over thaw |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for threads in args.threads:
            out = (args.out or Path(scratch)) / str(threads)
            if out.exists():
                raise SystemExit(f"{out} exists, and its finished tasks would be reused")
            inputs = ["--particles", args.particles, "--models", *args.models]
            wall, cpu, peak = run(
                [args.thaw, "free-energy", *inputs, "--threads", str(threads), "--out", out]
            )
            each = cpu / len(np.load(out / "log_likelihood.npy", mmap_mode="r"))
            ratio = f"{args.peer_seconds / each:,.0f}" if args.peer_seconds else ""
            print(
                f"| {threads} | {wall:.1f} | {cpu:.1f} | {1e3 * each:.1f} | {peak / 1e9:.2f} "
                f"| {ratio} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
