"""A job on the server: following it, and changing it."""

import contextlib
import dataclasses
import datetime
import time
import warnings
from collections.abc import Iterator

from thaw_client.connection import logger
from thaw_client.errors import InputError, ThawError, ThawWarning, error_for
from thaw_client.files import referenced_files
from thaw_client.messages import Message, api, text
from thaw_client.progress import Bar
from thaw_client.result import Result
from thaw_client.session import Session


@dataclasses.dataclass(frozen=True)
class Stage:
    name: str
    unit: str  # Such as "particles", or empty.
    done: float
    total: float  # It may grow.
    running: bool


@dataclasses.dataclass(frozen=True)
class Status:
    id: int
    command: str
    label: str
    state: str  # waiting, running, needs_files, succeeded, failed or cancelled.
    ended: bool
    stages: tuple[Stage, ...]
    error: str  # Empty unless it has failed or was cancelled.


def status_of(status: Message) -> Status:
    return Status(
        id=status.id,
        command=text(status.command),
        label=text(status.label),
        state=status.DESCRIPTOR.enum_types_by_name["State"]
        .values_by_number[status.state]
        .name.lower(),
        ended=status.HasField("ended"),
        stages=tuple(
            Stage(each.name, each.unit, each.done, each.total, each.tasks_running > 0)
            for each in status.stages
        ),
        error=text(status.error.message),
    )


class Job:
    """Give it, or job / "NAME", to another job as a file: that one then waits for this."""

    def __init__(self, session: Session, job_id: int) -> None:
        self.id = job_id
        self._session = session
        self._last_event = 0

    def __repr__(self) -> str:
        return f"<thaw job {self.id}>"

    def __truediv__(self, name: str) -> str:
        return f"job:{self.id}/{name}"

    def status(self) -> Status:
        return status_of(self._call("Get", "JobStatus"))

    def watch(self, timeout: float | None = None) -> Iterator[Status]:
        """Its status now and at each change, to the end. Meanwhile it gets the files it needs."""
        for status in self._follow(timeout):
            if status.id == self.id:
                yield status_of(status)

    def wait(self, timeout: float | None = None) -> Result:
        """Waits for its end, with a progress bar, and raises its error if it has one.

        After `timeout` seconds it raises TimeoutError. The job runs on, as after an interrupt.
        """
        with contextlib.closing(Bar(self._session.progress)) as bar:
            for status in self._follow(timeout):
                for stage in [stage for stage in status.stages if stage.tasks_running][-1:]:
                    bar.show(stage.name, stage.unit, stage.done, stage.total)
        if status.HasField("error"):
            raise error_for(status.error.code, text(status.error.message))
        result = Result(self._session, status)
        for line in result.warnings:
            warnings.warn(line, ThawWarning, stacklevel=2)
        return result

    def result(self) -> Result:
        """Without waiting. A pipeline that has failed gives the steps that it finished."""
        status = self._call("Get", "JobStatus")
        if not status.HasField("ended"):
            raise ThawError(f"job {self.id} has not ended")
        if status.HasField("error") and not status.result.files:
            raise error_for(status.error.code, text(status.error.message))
        return Result(self._session, status)

    def cancel(self) -> None:
        self._call("Cancel")

    def retry(self) -> None:
        """Resumes it after a failure or a cancel."""
        self._call("Retry")

    def delete(self) -> None:
        """Removes it from the server, with its files."""
        self._call("Delete")

    def log(self) -> list[str]:
        """What has happened, task by task."""
        lines: list[str] = []
        request = api("LogRequest", job=self.id)
        while events := self._session.connection.call("Jobs/ReadLog", request, "Log").events:
            for event in events:
                date = datetime.datetime.fromtimestamp(event.date)
                lines.append(f"{date:%Y-%m-%d %H:%M:%S}  {text(event.text)}")
            request.after = events[-1].number
        return lines

    def await_inputs(self) -> None:
        """Returns once its files are in and have been checked, or else raises InputError."""
        for status in self._follow(None):
            error = error_for(status.error.code, text(status.error.message))
            if isinstance(error, InputError):
                raise error
            if not status.reading_inputs:
                return

    def _call(self, method: str, reply: str | None = None) -> Message:
        return self._session.connection.call(f"Jobs/{method}", api("JobId", id=self.id), reply)

    def _follow(self, timeout: float | None) -> Iterator[Message]:
        try:
            yield from self._statuses(None if timeout is None else time.monotonic() + timeout)
        except TimeoutError:
            raise TimeoutError(f"job {self.id} has not ended after {timeout} s") from None

    def _statuses(self, deadline: float | None) -> Iterator[Message]:
        """Also those of the jobs that it waits for, which may need files too."""
        lacked_worker = False
        while True:
            for status in self._session.connection.watch(self.id, self._last_event, deadline):
                for event in status.events:
                    self._last_event = event.number
                    logger.warning("Job %d: %s", self.id, text(event.text))
                if status.lacks_worker and not lacked_worker:
                    logger.warning("Job %d waits for a worker: none is connected", self.id)
                lacked_worker = status.lacks_worker
                yield status
                if status.awaited:
                    break
            if status.HasField("ended"):
                return
            if status.awaited:
                yield from Job(self._session, status.awaited[0])._statuses(deadline)
            elif status.HasField("missing"):
                files = list(referenced_files(status.missing, self._session.is_shared))
                self._session.provide(files)
                request = api("SupplyRequest", job=self.id, inputs=files)
                self._session.connection.call("Jobs/Supply", request)
            else:
                raise InputError(f"job {self.id} needs files, which only its owner can supply")
