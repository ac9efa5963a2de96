"""Submits jobs."""

import atexit
import contextlib
import os
import secrets
from collections.abc import Mapping
from pathlib import Path

from thaw_client.commands import COMMANDS, Commands
from thaw_client.connection import Connection
from thaw_client.embedded import embedded_server
from thaw_client.errors import InputError, ThawError
from thaw_client.files import named_files, search_roots
from thaw_client.job import Job, Status, status_of
from thaw_client.messages import Message, api
from thaw_client.options import Folder, Options, by_flag_name
from thaw_client.pipeline import read_pipeline
from thaw_client.profile import Profile
from thaw_client.progress import is_watched
from thaw_client.session import Session


class Client(Commands):
    """Has a method for each of thaw's commands, with its flags as keywords.

    Each returns a Job once the inputs have been sent and checked. `label` and `priority` name and
    rank the job, and `dry_run` only estimates its time and memory.

    Args:
        profile: The file that describes a server. Without one, jobs run here, on a private server
            that lasts until close() or the end of Python.
        state: For a private server, a folder from which a later Client resumes and reuses work.
            By default a temporary one.
        threads: For a private server, instead of one for each core.
        device: For a private server: "cpu", "gpu", or GPUs such as "0,2".
        progress: Whether to show bars. By default in terminals and notebooks.
        patience: Seconds to wait for a shared server that has gone away.
    """

    def __init__(
        self,
        profile: Folder | None = None,
        *,
        state: Folder | None = None,
        threads: int | None = None,
        device: str | None = None,
        progress: bool | None = None,
        patience: float = 600,
    ) -> None:
        self._resources = contextlib.ExitStack()
        if profile is None:
            folder = None if state is None else Path(state).expanduser()
            server = self._resources.enter_context(embedded_server(folder, threads, device))
        elif (state, threads, device) != (None, None, None):
            raise InputError(
                "state, threads and device are for jobs that run here, with no profile"
            )
        else:
            server = Profile.read(Path(profile).expanduser())
        connection = Connection(server, 0 if profile is None else patience)
        self._resources.callback(connection.close)
        atexit.register(self.close)
        shows_bars = is_watched() if progress is None else progress
        self._session = Session(connection, profile is not None, server.mounts, shows_bars)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops a private server. Jobs on a shared one run on."""
        atexit.unregister(self.close)
        self._resources.close()

    def job(self, job_id: int) -> Job:
        """One that was submitted earlier, by any client."""
        job = Job(self._session, job_id)
        job.status()
        return job

    def jobs(self, *, unfinished: bool = False, limit: int = 50) -> list[Status]:
        """Your own, newest first."""
        request = api("JobFilter", unfinished=unfinished, limit=limit)
        listed = self._session.connection.call("Jobs/List", request, "JobList")
        return [status_of(status) for status in listed.jobs]

    def pipeline(
        self,
        file: Folder,
        /,
        *,
        label: str = "",
        priority: int = 0,
        dry_run: bool = False,
        **overrides: object,
    ) -> Job:
        """Run the steps of a pipeline file as one job.

        Other keywords replace the file's values: particles="a.star" for all steps, or
        subspace={"dims": 2} for one.
        """
        steps = read_pipeline(Path(file).expanduser(), overrides)
        return self._start("pipeline", steps, label=label, priority=priority, dry_run=dry_run)

    def _submit(self, command: str, keywords: Mapping[str, object]) -> Job:
        settings = {key: value for key, value in keywords.items() if key != "self"}
        fields = {key: settings.pop(key) for key in ("label", "priority", "dry_run")}
        options = Options(COMMANDS[command])
        options.update(by_flag_name(settings))
        return self._start(command, {"": options}, **fields)

    def _start(self, command: str, steps: Mapping[str, Options], **fields: object) -> Job:
        request = api("JobRequest", command=command, request_id=secrets.token_hex(16), **fields)
        request.origin.working_folder = os.getcwd()
        for name, options in steps.items():
            try:
                _add_step(name, options, request)
            except InputError as error:
                raise InputError(f"step {name}: {error}" if name else str(error)) from None
        paths = {Path(file.in_place.path) for file in request.inputs}
        self._session.provide(request.inputs)
        job = Job(self._session, self._session.connection.call("Jobs/Submit", request, "JobId").id)
        self._session.inputs[job.id] = paths
        try:
            job.await_inputs()
        except (InputError, KeyboardInterrupt):  # Nobody has a handle on it.
            with contextlib.suppress(ThawError):
                job.cancel()
            raise
        return job


def _add_step(name: str, options: Options, request: Message) -> None:
    """A job that is no pipeline has one step, without a name, whose fields are the request's."""
    step = request.steps.add(name=name, command=options.command.name) if name else request
    for root in search_roots(options):
        if request.origin.search_root not in ("", root):
            raise InputError("all steps must have the same root")
        request.origin.search_root = root
    known = {(file.name, file.reference): file for file in request.inputs}
    for file in named_files(options):
        if file.name.startswith("step:"):
            if not name:
                raise InputError(f"{file.name}: only a pipeline has steps")
            step.earlier_results.append(file)
            continue
        if name and not file.reference:
            step.files.append(file.name)
        first = known.setdefault((file.name, file.reference), file)
        if first is file:
            request.inputs.append(file)
        elif first.on_server.inside != file.on_server.inside and not Path(file.name).suffix:
            raise InputError(f"{file.name} stands for two different files in it; name each")
    step.options.type_url = f"type.googleapis.com/{options.command.type_name}"
    step.options.value = options.message().SerializeToString()
