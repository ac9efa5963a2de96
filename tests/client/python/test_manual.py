"""Runs the manual's examples on a small data set: each page's in order, in a folder of its own.

All go to one server, so an example that several pages share is computed once. ../manual_test.cc
parses those that are left out here.
"""

import contextlib
import functools
import io
import re
import shutil
import subprocess
import sys
import unittest
import warnings
from pathlib import Path
from unittest import mock

from facility import ROOT
from support import QUICK, QUICK_FLAGS, InDataFolder, thaw

from thaw_client import Client

# The commands that 200 particles of a few small models serve.
SERVED = "free-energy likelihood sample select inspect reconstruct subspace landscape pipeline path"
EXAMPLE = re.compile(
    rf"^```python\n(?P<python>(?s:.*?))^```"
    rf"|^ {{4}}(?P<shell>(\w+=\$\()?(build/bin/)?thaw(-client)? ({'|'.join(SERVED.split())}) .*)",
    re.MULTILINE,
)
PRELUDE = f"""
quick() {{ [[ $1 != free-energy && $1 != likelihood ]] || echo {" ".join(QUICK_FLAGS)}; }}
thaw() {{ command thaw "$@" $(quick "$1") $([[ $* == *--profile* ]] || echo --profile ada.toml); }}
thaw-client() {{ {sys.executable} -m thaw_client "$@" $(quick "$1"); }}
[[ ! -f variables ]] || source variables
trap 'declare -p id >variables 2>/dev/null' EXIT
"""
LACKS_DATA = re.compile("no such f|no file matches|No such file|--threads and --device|no centre")


def write_structure(beads, pdb):
    """An alpha carbon for each bead."""
    with pdb.open("w") as file:
        for i, line in enumerate(beads.read_text().splitlines(), 1):
            place = "".join(f"{float(word):8.3f}" for word in line.split()[:3])
            print(f"ATOM  {i:5}  CA  ALA A{i:4}    {place}  1.00 20.00           C", file=file)


class Manual(InDataFolder):
    def setUp(self):
        super().setUp()
        for name in ("free_energy", "likelihood"):
            quick = functools.partialmethod(getattr(Client, name), **QUICK)
            self.enterContext(mock.patch.object(Client, name, quick))
        for model in Path("nodes").iterdir():
            model.rename(model.with_name(f"{int(model.stem):02}.mrc"))
        too_hard = shutil.ignore_patterns("*-to-profile.toml")  # For half of so few particles.
        shutil.copytree(ROOT / "docs/pipelines", "docs/pipelines", ignore=too_hard)
        Path("Refine3D/job042").mkdir(parents=True)
        shutil.copy("run_data.star", "Refine3D/job042")
        write_structure(Path("nodes/00.mrc"), Path("closed.pdb"))
        write_structure(max(Path("nodes").iterdir()), Path("open.pdb"))
        models = sorted(Path("nodes").iterdir())
        words = ["--particles=particles.star", "--models", *models, "--profile=ada.toml"]
        thaw("free-energy", *words, *QUICK_FLAGS, "--out=run")
        shutil.copytree("run", "result")
        thaw("subspace", "--particles=run_data.star", "--out=subspace", "--profile=ada.toml")

    def run_page(self, page):
        names = {}
        count = 0
        for example in EXAMPLE.finditer(page.read_text().replace("\\\n", " ")):
            try:
                if example["python"]:
                    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
                        warnings.simplefilter("ignore")
                        exec(example["python"], names)
                else:
                    script = PRELUDE + example["shell"].replace("build/bin/", "")
                    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
                    assert done.returncode == 0, done.stderr
                count += 1
            except Exception as error:
                if not LACKS_DATA.search(str(error)):
                    self.fail(f"{page.name}:\n{example[0]}\n{error!r}")
        return count

    def test_the_examples_run(self):
        data = Path.cwd()
        ran = {}
        for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
            folder = data / "pages" / page.stem
            shutil.copytree(data, folder, ignore=shutil.ignore_patterns("pages"))
            with self.subTest(page.name), contextlib.chdir(folder):
                ran[page.stem] = self.run_page(page)
        print("Examples that ran:", {page: count for page, count in ran.items() if count})
        # Or else these pages have come to name files that the data set lacks.
        for page, least in {"README": 3, "python": 4, "running": 4, "pipelines": 1}.items():
            self.assertGreaterEqual(ran.get(page, 0), least, page)

    @unittest.skipUnless(shutil.which("grpcurl") and shutil.which("jq"), "needs grpcurl and jq")
    def test_a_whole_job_with_grpcurl(self):
        script = re.search(r"```sh\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)[1]
        subprocess.run(["bash", "-e", "-o", "pipefail", "-c", script], check=True)
        for name in ("profile.csv", "draws.npy"):
            self.assertEqual(Path(name).read_bytes(), Path("run", name).read_bytes())
