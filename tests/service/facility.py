"""What the scripts of this folder share: a server, workers and real jobs in a scratch folder."""

import contextlib
import hashlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(os.environ.get("THAW_PROGRAMS", ROOT / "build/bin"))


def sh(*words):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def until(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


def isolate():
    """Starts the script again with its own processes, its own mounts, and only loopback."""
    if os.getpid() != 1:
        spaces = ["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        os.execvp("unshare", ["unshare", *spaces, sys.executable, *sys.argv])
    sh("ip", "link", "set", "lo", "up")
    assert [link["ifname"] for link in json.loads(sh("ip", "-json", "address", "show", "up"))] == [
        "lo"
    ]


class Facility(contextlib.ExitStack):
    def __init__(self, host="127.0.0.1"):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.state = self.folder / "state"
        with socket.create_server((host, 0)) as probe:
            self.address = f"{host}:{probe.getsockname()[1]}"

    def start(self, program, *words, prefix=(), **options):
        with open(self.folder / f"{program}.log", "a") as log:
            command = [*prefix, PROGRAMS / program, *words]
            process = subprocess.Popen(command, cwd=self.folder, stderr=log, **options)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def start_server(self, *words):
        place = ["--state", self.state, "--listen", self.address]
        server = self.start("thaw-server", *place, *words, stdout=subprocess.PIPE)
        assert server.stdout.readline(), self.log()
        server.stdout.close()
        return server

    def start_worker(self, prefix=()):
        words = ["--profile", self.state / "worker.toml", "--device=cpu", "--threads=1"]
        return self.start("thaw-worker", *words, prefix=prefix)

    def log(self, program="thaw-server"):
        return (self.folder / f"{program}.log").read_text(errors="replace")

    def run(self, *words, profile="state/admin.toml"):
        command = [PROGRAMS / "thaw", *map(str, words), "--json", "--profile", profile]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

    def thaw(self, *words, **options):
        done = self.run(*words, **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def submit_pair(self, seed, count=150):
        """A simulation, and the free energy from its particles before they exist."""
        if not (self.folder / "models").exists():
            sh(ROOT / "deploy/hinge.sh", self.folder / "models", "4", "200", "30")
        common = ["--models", *(f"models/00{i}.txt" for i in range(4)), "--seed", seed]
        images = ["--count", count, "--box", 32, "--pixel-size", 5]
        source = self.detach("simulate", *common, *images)
        particles = f"job:{source}/particles.star"
        return [source, self.detach("free-energy", *common, "--particles", particles, "--effort=1")]

    def detach(self, *words):
        while "no server answers" in (done := self.run(*words, "--detach")).stderr:
            time.sleep(0.05)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["id"]

    def results(self, job):
        """Waits for the job, and gives the digests of its files, but for the one with timings."""
        out = self.folder / f"out-{job}"
        self.thaw("watch", job, "--out", out)
        files = [
            path for path in out.rglob("[!.]*") if path.is_file() and ".thaw" not in path.parts
        ]
        return {
            str(path.relative_to(out)): hashlib.sha256(path.read_bytes()).hexdigest()
            for path in files
            if path.name != "summary.json"
        }


def check_against_undisturbed(results, pairs, **options):
    """`results` are those of the jobs of submit_pair, with seeds from 0."""
    with Facility() as calm:
        calm.start_server()
        calm.start_worker()
        jobs = [job for seed in range(pairs) for job in calm.submit_pair(seed, **options)]
        for job, disturbed in zip(jobs, results, strict=True):
            expected = calm.results(job)
            differing = {name for name, _ in expected.items() ^ disturbed.items()}
            assert expected and not differing, f"job {job} differs in {differing}"
    files = sum(map(len, results))
    print(f"All {files} files of {len(results)} jobs equal those of an undisturbed run.")
