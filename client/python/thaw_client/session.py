"""What jobs and results share of their client: the connection, and the sending of files."""

import contextlib
import hashlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from thaw_client.connection import CHUNK_BYTES, Connection
from thaw_client.errors import InputError
from thaw_client.messages import Message, api
from thaw_client.progress import Bar

_SMALL_FILE_BYTES = 16 << 20
# Hides the time that the server takes to flush each file.
_FILES_AT_ONCE = 4

Report = Callable[[int], None]


class Session:
    def __init__(
        self, connection: Connection, is_shared: bool, mounts: Mapping[str, str], progress: bool
    ) -> None:
        self.connection = connection
        self.is_shared = is_shared
        self.progress = progress
        self.inputs: dict[int, set[Path]] = {}  # The local files that each job was given.
        self._mounts = {Path(here).resolve(): there for here, there in mounts.items()}
        self._digests: dict[tuple[int, bytes], str] = {}

    def provide(self, files: Sequence[Message]) -> None:
        """Makes files that were found here ready for the server."""
        local = [file for file in files if file.HasField("in_place")]
        if not self.is_shared:
            # Tables and models are known by content. Stacks would take too long.
            self._hash([f for f in local if f.size <= _SMALL_FILE_BYTES and not f.reference])
            return
        local = [file for file in local if not self._map_to_server(file)]
        self._hash(local)
        paths = {file.sha256: Path(file.in_place.path) for file in local}
        offer = api("Uploads", uploads=[{"sha256": f.sha256, "size": f.size} for f in local])
        wanted = self.connection.call("Store/Prepare", offer, "Uploads").uploads
        self._each(
            "Uploading",
            wanted,
            sum(upload.size - upload.offset for upload in wanted),
            lambda upload, report: self.connection.upload(upload, paths[upload.sha256], report),
        )
        for file in local:
            file.ClearField("in_place")

    @contextlib.contextmanager
    def meter(self, name: str, total_bytes: int) -> Iterator[Report]:
        """A bar to which several threads may report bytes."""
        lock = threading.Lock()
        done = 0

        def report(size: int) -> None:
            nonlocal done
            with lock:
                done += size
                bar.show(name, "MB", done / 1e6, total_bytes / 1e6)

        with contextlib.closing(Bar(self.progress and total_bytes > _SMALL_FILE_BYTES)) as bar:
            yield report

    def _each(
        self,
        name: str,
        items: Sequence[Message],
        total_bytes: int,
        work: Callable[[Message, Report], None],
    ) -> None:
        stop = threading.Event()

        def report_or_stop(size: int) -> None:
            if stop.is_set():  # After an interrupt, a large file is not read to its end.
                raise InterruptedError
            report(size)

        with self.meter(name, total_bytes) as report, ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
            try:
                list(pool.map(lambda item: work(item, report_or_stop), items))
            finally:
                stop.set()

    def _hash(self, files: Sequence[Message]) -> None:
        def work(file: Message, report: Report) -> None:
            identity = (file.size, file.in_place.SerializeToString())
            if identity not in self._digests:
                digest = hashlib.sha256()
                with open(file.in_place.path, "rb") as source:
                    while data := source.read(CHUNK_BYTES):
                        digest.update(data)
                        report(len(data))
                    if source.tell() != file.size:
                        raise InputError(f"{file.in_place.path}: it changed while it was read")
                self._digests[identity] = digest.hexdigest()
            file.sha256 = self._digests[identity]

        self._each("Hashing", files, sum(file.size for file in files), work)

    def _map_to_server(self, file: Message) -> bool:
        """By the deepest mount that holds it."""
        path = Path(file.in_place.path)
        mount = next((folder for folder in path.parents if folder in self._mounts), None)
        if mount is not None:
            there = PurePosixPath(self._mounts[mount], *path.relative_to(mount).parts)
            file.in_place.path = str(there)
        return mount is not None
