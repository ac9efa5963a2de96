"""Adds what is generated from the repository's .proto files to the package."""

import re
import subprocess
import sys
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

HERE = Path(__file__).resolve().parent


class BuildWithCommands(build_py):  # type: ignore[misc]
    def run(self) -> None:
        super().run()
        package = Path(self.build_lib, "thaw_client")
        subprocess.run([sys.executable, HERE / "generate.py", package], check=True)


project = (HERE / "../../CMakeLists.txt").read_text(encoding="utf-8")
setup(
    version=re.findall(r"project\(thaw VERSION (\S+)", project)[0],
    cmdclass={"build_py": BuildWithCommands},
)
