"""A job's files, which are fetched when they are asked for."""

import dataclasses
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thaw_client.errors import InputError, ThawError, suggestion
from thaw_client.folder import publish
from thaw_client.messages import Message, text
from thaw_client.options import Folder
from thaw_client.session import Session

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@dataclasses.dataclass(frozen=True)
class Estimate:
    seconds: float  # For one worker.
    peak_bytes: int
    at_least: bool  # Some later work could not be counted.


class Result:
    def __init__(self, session: Session, status: Message) -> None:
        if not status.HasField("result"):
            raise ThawError(f"the results of job {status.id} have expired")
        self.id: int = status.id
        self.findings = [text(line) for line in status.result.findings]
        self.warnings = [text(line) for line in status.result.warnings]
        self._session = session
        self._result = status.result
        self._blobs = {text(blob.name): blob for blob in status.result.files}

    def __repr__(self) -> str:
        return "\n  ".join([f"Result of job {self.id}: {len(self._blobs)} files", *self.findings])

    def __truediv__(self, name: str) -> str:
        return f"job:{self.id}/{name}"

    @property
    def names(self) -> list[str]:
        return list(self._blobs)

    @property
    def summary(self) -> dict[str, Any]:
        return dict(self.json("summary.json"))

    @property
    def estimate(self) -> Estimate:
        """What a job with dry_run=True has found."""
        if not self._result.HasField("estimate"):
            raise InputError(f"job {self.id} was no dry run")
        found = self._result.estimate
        return Estimate(found.seconds, found.peak_bytes, found.at_least or bool(found.steps_left))

    def read(self, name: str) -> bytes:
        if name not in self._blobs:
            advice = suggestion(name, self._blobs) or "; see its names"
            raise InputError(f"job {self.id} has no result '{name}'{advice}")
        chunks = []
        with self._session.meter(f"Fetching {name}", self._blobs[name].size) as report:
            for chunk in self._session.connection.download(self.id, self._blobs[name]):
                chunks.append(chunk)
                report(len(chunk))
        return b"".join(chunks)

    def json(self, name: str) -> Any:
        return json.loads(self.read(name))

    def array(self, name: str) -> "NDArray[Any]":
        """A .npy file, or a map or stack with the axes z, y and x."""
        if not name.endswith((".npy", ".mrc", ".mrcs")):
            raise InputError(f"{name} is no array: only .npy, .mrc and .mrcs files are")
        from thaw_client.arrays import from_mrc, from_npy

        return (from_npy if name.endswith(".npy") else from_mrc)(self.read(name))

    def table(self, name: str) -> "NDArray[np.void]":
        """A CSV file, as a structured array: table["mean"] is a column."""
        if not name.endswith(".csv"):
            raise InputError(f"{name} is no table: only .csv files are")
        from thaw_client.arrays import from_csv

        return from_csv(text(self.read(name)))

    def save(self, folder: Folder) -> Path | None:
        """Writes all files, as thaw's --out does.

        What is in the way, and other jobs' results, move to a new folder previous/N, which is
        returned.
        """
        if self._result.HasField("estimate"):
            raise InputError(f"job {self.id} was a dry run, which has no files")
        size = sum(blob.size for blob in self._blobs.values())
        with self._session.meter("Fetching results", size) as report:

            def fetch(blob: Message, path: Path) -> None:
                with path.open("wb") as file:
                    for chunk in self._session.connection.download(self.id, blob):
                        report(file.write(chunk))
                    file.flush()
                    os.fsync(file.fileno())  # Before it takes the place of another.

            inputs = self._session.inputs.get(self.id, set())
            return publish(self._result, Path(folder).expanduser(), fetch, inputs)
