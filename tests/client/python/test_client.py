"""The Python client, against the real programs."""

import contextlib
import csv
import io
import os
import shlex
import signal
import subprocess
import sys
import threading
import unittest
import warnings
from pathlib import Path

import numpy as np
from facility import Facility, until
from support import MODELS, PARTICLES, QUICK, QUICK_FLAGS, InDataFolder, shared_server, thaw

import thaw_client
from thaw_client import Client, InputError, cli
from thaw_client.arrays import _column
from thaw_client.commands import COMMANDS
from thaw_client.options import Options

NODES = [f"nodes/{5 * i}.txt" for i in range(MODELS)]
TINY = {"models": NODES[:2], "count": 20, "box": 24, "pixel_size": 5}
STEPS = """\ufeff# As Notepad saves it.\r
models = "nodes/*.txt"\r
[simulate]\r
count = 20\r
box = 24\r
pixel_size = 5\r
[map]\r
command = "reconstruct"\r
particles = "step:simulate/truth.star"\r
"""


class ClientTest(InDataFolder):
    def setUp(self):
        super().setUp()
        self.enterContext(warnings.catch_warnings())
        warnings.simplefilter("ignore", thaw_client.ThawWarning)
        self.remote = self.enterContext(Client("ada.toml"))

    def test_a_profile_equals_the_shell_s_here_and_on_a_server(self):
        particles = Path("particles.star")
        job = self.remote.free_energy(particles=particles, models="nodes/*.txt", **QUICK)
        result = job.wait()
        self.assertEqual(result.summary["options"]["models"], NODES)
        self.assertEqual(result.array("log_likelihood.npy").shape, (PARTICLES, MODELS))
        words = ["--particles=particles.star", "--models", *NODES, "--out=run"]
        thaw("free-energy", *words, *QUICK_FLAGS, "--profile=ada.toml")
        with open("run/profile.csv") as file:
            means = [float(row["mean"]) for row in csv.DictReader(file)]
        self.assertEqual(result.table("profile.csv")["mean"].tolist(), means)
        self.assertEqual(result.table("profile.csv")["node"].tolist(), list(range(MODELS)))
        thaw("fetch", str(job.id), "--out=fetched", "--profile=ada.toml")
        self.assertIsNone(result.save("fetched"))  # The two clients keep the same record.

        with Client() as local:
            here = local.sample(log_likelihood="run/log_likelihood.npy").wait()
            self.assertEqual(here.table("profile.csv")["mean"].tolist(), means)
            self.assertEqual(here.save("run"), Path("run/previous/1"))
        self.assertTrue(Path("run/log_likelihood.npy").exists())
        with self.assertRaisesRegex(thaw_client.ThawError, "closed"):
            here.array("draws.npy")

    def test_jobs_chain_and_stacks_are_found_in_place(self):
        with Client() as local:
            made = local.simulate(**TINY)
            chained = local.reconstruct(particles=made / "truth.star")
            states = [status.state for status in chained.watch()]
            self.assertEqual(states[-1], "succeeded")
            made.wait().save("made")
            direct = local.reconstruct(particles="made/truth.star").wait().array("map.mrc")
            np.testing.assert_array_equal(chained.wait().array("map.mrc"), direct)
            self.assertEqual(direct.shape, (24, 24, 24))
            self.assertGreater(direct.std(), 0)

    def test_saving_loses_nothing(self):
        first = self.remote.simulate(**TINY).wait()
        first.save("out")
        Path("out/truth.csv").write_text("edited")
        Path("out/notes.txt").write_text("mine")
        self.assertEqual(first.save("out"), Path("out/previous/1"))
        self.assertEqual(os.listdir("out/previous/1"), ["truth.csv"])
        self.remote.simulate(**TINY, seed=2).wait().save("out")
        self.assertEqual(Path("out/previous/2/truth.csv").read_bytes(), first.read("truth.csv"))
        self.assertEqual(Path("out/notes.txt").read_text(), "mine")

    def test_mistakes_are_named_at_the_call(self):
        for keywords, cause in [
            ({"count": 1.5}, "count must be a whole number"),
            ({"count": True}, "count must be a whole number"),
            ({"pixel_size": float("nan")}, "finite"),
            ({"pixel_size": -1}, "pixel-size must be a.* angstroms, not -1"),
            ({"box": [24, 32]}, "box takes one value"),
            ({"representation": "atom"}, "one of atoms, residues"),
            ({"models": []}, "models is required"),
            ({"models": set(NODES)}, "in order"),
            ({"models": "nodes/*.cif"}, "no file matches"),
            ({"models": "absent.pdb"}, "absent.pdb: No such file"),
            ({"models": "ada.toml"}, "ada.toml"),
            ({"models": "job:999/a.pdb"}, "you have no job 999"),
        ]:
            with self.subTest(keywords), self.assertRaisesRegex(InputError, cause):
                self.remote.simulate(**TINY | keywords)
        with self.assertRaisesRegex(InputError, "no job 999"):
            self.remote.job(999)

    def test_only_images_leave_for_a_table(self):
        stack = next(self.folder.rglob("*.mrcs"))
        stack.unlink()
        with self.assertRaisesRegex(InputError, f"cannot find .*{stack.name}. Tried:"):
            self.remote.reconstruct(particles="truth.star")
        stack.symlink_to(self.folder / "ada.toml")
        with self.assertRaisesRegex(InputError, "ada.toml is not uploaded"):
            self.remote.reconstruct(particles="truth.star")
        self.assertEqual(self.remote.jobs(unfinished=True), [])

    def test_a_mounted_folder_is_read_in_place(self):
        shared_server().thaw("user", "ada", "--grant", self.folder)
        with open("ada.toml", "a") as profile:
            profile.write(f"[mounts]\n'{self.folder}' = '{self.folder}'\n")
        with Client("ada.toml") as client:
            inputs = client.reconstruct(particles="truth.star").wait().summary["inputs"]
        self.assertEqual([Path(each["path"]).suffix for each in inputs], [".star", ".mrcs"])

    def test_a_job_outlasts_its_server_and_can_be_cancelled(self):
        facility = self.enterContext(Facility())
        server = facility.start_server()
        profile = facility.state / "admin.toml"
        client = self.enterContext(Client(profile))
        job = client.simulate(**TINY, label="mine")
        with self.assertRaisesRegex(TimeoutError, "job 1 has not ended"):
            job.wait(timeout=0.05)  # There is no worker.
        job.cancel()
        self.assertRaises(thaw_client.CancelledError, job.wait)
        job.retry()
        self.assertEqual([status.label for status in client.jobs(unfinished=True)], ["mine"])

        server.kill()
        server.wait()
        late = self.enterContext(Client(profile))
        with self.assertRaisesRegex(ConnectionError, "no server answers"):
            late.jobs()
        restart = threading.Timer(0.3, lambda: (facility.start_server(), facility.start_worker()))
        restart.start()
        with self.assertLogs("thaw_client") as logs:
            self.assertEqual(len(job.wait(timeout=60).table("truth.csv")), 2)
        restart.join()
        self.assertEqual(len(late.jobs()), 1)  # At its first try.
        self.assertIn("Lost the server", logs.output[0])
        self.assertIn("succeeded", job.log()[-1])
        facility.thaw("user", "bob", "--save=bob.toml")
        facility.thaw("revoke", "bob")
        with Client(facility.folder / "bob.toml") as bob:
            self.assertRaises(thaw_client.AccessError, bob.jobs)

    def test_a_pipeline_equals_the_shell_s(self):
        Path("steps.toml").write_text(STEPS)
        thaw("pipeline", "steps.toml", "--set=simulate.count=30", "--out=out", "--profile=ada.toml")
        result = self.remote.pipeline("steps.toml", simulate={"count": 30}).wait()
        self.assertEqual(result.read("map/map.mrc"), Path("out/map/map.mrc").read_bytes())
        with self.assertRaisesRegex(InputError, "no step takes 'cuont'; did you mean 'count'"):
            self.remote.pipeline("steps.toml", cuont=3)

        with self.assertRaises(InputError):
            self.remote.pipeline("steps.toml", map={"particles": "step:simulate/no"}).wait()
        failed = self.remote.job(self.remote.jobs()[0].id)
        self.assertIn("simulate/truth.star", failed.result().names)

    def test_a_dry_run_gives_an_estimate_and_no_file(self):
        result = self.remote.simulate(**TINY, seed=3, dry_run=True).wait()
        self.assertGreater(result.estimate.peak_bytes, 1e6)
        self.assertEqual(result.names, [])

    def test_a_bar_is_drawn_only_if_it_is_wanted(self):
        for seed, progress in enumerate([None, True], 10):
            with contextlib.redirect_stderr(io.StringIO()) as shown:
                client = self.enterContext(Client("ada.toml", progress=progress))
                client.simulate(**TINY | {"count": 2000}, seed=seed).wait()
            self.assertEqual("%|" in shown.getvalue(), bool(progress), shown.getvalue())

    def test_the_private_server_ends_with_python(self):
        script = "import thaw_client; c = thaw_client.Client(state='s'); print(flush=True); input()"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", script], **pipes) as python:
            python.stdout.readline()
            is_free = ["flock", "--nonblock", "s/server.lock", "true"]
            self.assertNotEqual(subprocess.call(is_free), 0)
            python.send_signal(signal.SIGKILL)
        until(lambda: subprocess.call(is_free) == 0, seconds=30)

    def test_the_command_line_detaches_and_fetches(self):
        def run(line):
            command = [sys.executable, "-m", "thaw_client", *line.split(), "--profile=ada.toml"]
            return subprocess.run(command, capture_output=True, text=True)

        job = int(run("reconstruct --particles truth.star --detach").stdout)
        self.assertIn("Results are in map", run(f"watch {job} --out map").stdout)
        self.assertTrue(Path("map/map.mrc").exists())
        mistyped = run("reconstruct --particles truth.star --symetry C2")
        self.assertEqual(mistyped.returncode, 2)
        self.assertIn("did you mean '--symmetry'", mistyped.stderr)


class WithoutServer(unittest.TestCase):
    def test_every_command_has_a_method_and_its_example_is_understood(self):
        for command in COMMANDS.values():
            with self.subTest(command.name):
                self.assertIn(command.help, getattr(Client, command.name.replace("-", "_")).__doc__)
                typed = vars(cli.parse(shlex.split(command.example.replace("*", "1"))[1:]))
                options = Options(command)
                names = [flag.name for flag in command.flags if typed[flag.name] is not None]
                options.update({name: typed[name] for name in names})
                self.assertGreater(options.message().ByteSize(), 0)

    def test_a_column_is_of_numbers_only_if_all_its_cells_are(self):
        self.assertEqual(_column(["-1", "2"]).dtype, int)
        np.testing.assert_array_equal(_column(["1", "", "inf"]), [1, np.nan, np.inf])
        self.assertEqual(_column(["20240101_0007"]).tolist(), ["20240101_0007"])
        self.assertEqual(_column(["1", "a"]).tolist(), ["1", "a"])
