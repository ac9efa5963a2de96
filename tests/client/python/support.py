"""A small data set under the names that the manual uses, and a server with a worker."""

import atexit
import functools
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from facility import PROGRAMS, ROOT, Facility, sh

PARTICLES = 200
MODELS = 11
# A rough search of poses, since these tests are not about its accuracy.
QUICK = {"effort": 0.1, "band_limit": 30}
QUICK_FLAGS = [f"--{key.replace('_', '-')}={value}" for key, value in QUICK.items()]

os.environ["PATH"] = f"{PROGRAMS}:{os.environ['PATH']}"
os.environ["OMP_NUM_THREADS"] = "1"


def thaw(*words):
    return subprocess.run(["thaw", *words], check=True, capture_output=True, text=True).stdout


@functools.cache
def sample_data():
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    sh(ROOT / "deploy/hinge.sh", folder / "beads", str(MODELS), "60", "50")
    models = sorted(folder.glob("beads/*"))
    images = ["--count", str(PARTICLES), "--box=24", "--pixel-size=5", "--snr=1"]
    thaw("simulate", "--models", *models, *images, "--out", folder / "made")
    data = folder / "data"
    shutil.copytree(folder / "made", data, ignore=shutil.ignore_patterns(".*", "*.html", "*.json"))
    for name in ("particles.star", "run_data.star"):
        shutil.copy(data / "truth.star", data / name)
    (data / "nodes").mkdir()
    for i, model in enumerate(models):  # The formats are told by content, not by name.
        shutil.copy(model, data / f"nodes/{5 * i}.txt")
    return data


@functools.cache
def shared_server():
    facility = Facility()
    atexit.register(facility.close)
    facility.start_server()
    facility.start_worker()
    facility.thaw("user", "ada", "--save=ada.toml")
    return facility


class InDataFolder(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        shutil.copytree(sample_data(), self.folder, dirs_exist_ok=True)
        shutil.copy(shared_server().folder / "ada.toml", self.folder)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)
