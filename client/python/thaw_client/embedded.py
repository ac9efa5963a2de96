"""A private thaw-server, for jobs that run on this machine."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from thaw_client.errors import InputError, ThawError
from thaw_client.profile import Profile


@contextlib.contextmanager
def embedded_server(
    state: Path | None, threads: int | None, device: str | None
) -> Iterator[Profile]:
    program = shutil.which("thaw-server")
    if program is None:
        raise InputError(
            "thaw-server is not on the PATH, so no job can run here. "
            "Install thaw, or give a server's profile"
        )
    with contextlib.ExitStack() as stack:
        flags = {"state": state, "parent": os.getpid(), "threads": threads, "device": device}
        server = subprocess.Popen(
            [program, "--embedded", *(f"--{k}={v}" for k, v in flags.items() if v is not None)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Interrupting a notebook's cell must not stop the jobs.
        )
        stack.enter_context(server)
        stack.callback(server.terminate)
        assert server.stdout is not None
        path = os.fsdecode(server.stdout.readline()).removesuffix("\n")
        if not path:
            kind = InputError if server.wait() == 2 else ThawError
            raise kind("thaw-server did not start; it has said why on standard error")
        yield Profile.read(Path(path))
