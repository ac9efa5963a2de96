"""Calls to the server, which outlast its restarts."""

import contextlib
import hashlib
import logging
import math
import time
import urllib.parse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import grpc

from thaw_client.errors import InputError, ThawError, UnavailableError, error_for
from thaw_client.messages import CLASSES, Message, api
from thaw_client.profile import Profile

CHUNK_BYTES = 1 << 20
_RETRY_SECONDS = 0.1
_RECONNECT_SECONDS = 2.0  # Longer than gRPC's pause between two attempts.
_KEEPALIVE_MILLISECONDS = 10_000

Item = TypeVar("Item")
logger = logging.getLogger("thaw_client")


def _dial(profile: Profile) -> grpc.Channel:
    options: dict[str, object] = {
        "grpc.max_receive_message_length": -1,
        # A proxy from the environment is meant for the web, and seldom reaches a cluster.
        "grpc.enable_http_proxy": 0,
        "grpc.service_config_disable_resolution": 1,
        "grpc.initial_reconnect_backoff_ms": 100,
        "grpc.max_reconnect_backoff_ms": 1000,
        "grpc.use_local_subchannel_pool": 1,
    }
    if profile.address.startswith("unix:"):
        target = urllib.parse.quote(profile.address, safe=":/")
        return grpc.insecure_channel(target, [*options.items(), ("grpc.default_authority", "thaw")])
    options |= {
        "grpc.keepalive_time_ms": _KEEPALIVE_MILLISECONDS,
        "grpc.keepalive_timeout_ms": _KEEPALIVE_MILLISECONDS,
        "grpc.http2.max_pings_without_data": 0,
    }
    if profile.server_name:
        options["grpc.ssl_target_name_override"] = profile.server_name
    credentials = grpc.ssl_channel_credentials(profile.certificate.encode() or None)
    return grpc.secure_channel(f"dns:///{profile.address}", credentials, list(options.items()))


def _means_loss(code: grpc.StatusCode, details: str) -> bool:
    """A server that stops cancels its calls, and a broken connection has two more codes."""
    return code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED) or (
        code in (grpc.StatusCode.UNKNOWN, grpc.StatusCode.INTERNAL)
        and details.startswith(("Stream removed", "Received RST_STREAM"))
    )


class Connection:
    """Thread-safe. A server that has answered before is waited for, for `patience` seconds."""

    def __init__(self, profile: Profile, patience: float) -> None:
        self._address = profile.address
        self._channel = _dial(profile)
        self._metadata = [("authorization", f"Bearer {profile.token}")]
        self._patience = patience
        self._has_answered = False
        self._is_lost = False
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        self._channel.close()

    def call(self, method: str, request: Message = None, reply: str | None = None) -> Message:
        """A call such as "Jobs/Get", with the name of its reply's type."""
        return list(self._persist(lambda: iter([self._once(method, request, reply)])))[0]

    def watch(self, job: int, after: int, deadline: float | None) -> Iterator[Message]:
        """The job's status at each change, until it ends or needs files."""

        def attempt() -> Iterator[Message]:
            nonlocal after
            request = api("LogRequest", job=job, after=after)
            for status in self._stream("Jobs/Watch", request, "JobStatus", deadline):
                after = status.events[-1].number if status.events else after
                yield status

        return self._persist(attempt, deadline)

    def download(self, job: int, blob: Message) -> Iterator[bytes]:
        """Its chunks. The digest is checked after the last."""
        if blob.HasField("content"):
            yield blob.content
            return
        request = api("ReadRequest", job=job, sha256=blob.sha256)
        digest = hashlib.sha256()
        for chunk in self._persist(lambda: self._stream("Store/Read", request, "Chunk")):
            data = chunk.data
            request.offset += len(data)
            digest.update(data)
            yield data
        if digest.hexdigest() != blob.sha256:
            raise ThawError(f"the server's copy of {blob.name} is damaged")

    def upload(self, upload: Message, path: Path, report: Callable[[int], object]) -> None:
        """Sends what the server lacks of the file, and reports each chunk's size."""
        faults: list[OSError] = []

        def chunks(rest: Message) -> Iterator[bytes]:
            yield api("Chunk", upload=rest).SerializeToString()
            try:
                with path.open("rb") as file:
                    file.seek(rest.offset)
                    while data := file.read(CHUNK_BYTES):
                        yield api("Chunk", data=data).SerializeToString()
                        report(len(data))
            except OSError as error:  # gRPC would only log it, in a thread of its own.
                faults.append(error)

        def attempt() -> Iterator[None]:
            offer = api("Uploads", uploads=[upload])
            for rest in self._once("Store/Prepare", offer, "Uploads").uploads:
                send = self._channel.stream_unary("/thaw.api.Store/Upload")
                try:
                    send(chunks(rest), metadata=self._metadata)
                except grpc.RpcError as error:
                    if faults:
                        raise InputError(f"cannot read {path}: {faults[0].strerror}") from None
                    # A power cut may have spoilt the part that the server had, and has now dropped.
                    if error.code() == grpc.StatusCode.DATA_LOSS and rest.offset > 0:
                        yield from attempt()
                        return
                    if error.code() in (grpc.StatusCode.DATA_LOSS, grpc.StatusCode.OUT_OF_RANGE):
                        raise InputError(f"{path}: it changed while it was read") from None
                    raise
            yield

        list(self._persist(attempt))

    def _once(self, method: str, request: Message, reply: str | None) -> Message:
        payload = b"" if request is None else request.SerializeToString()
        answer = self._channel.unary_unary(f"/thaw.api.{method}")(payload, metadata=self._metadata)
        return reply and CLASSES[f"thaw.api.{reply}"].FromString(answer)

    def _stream(
        self, method: str, request: Message, reply: str, deadline: float | None = None
    ) -> Iterator[Message]:
        timeout = None if deadline is None else deadline - time.monotonic()
        answers = self._channel.unary_stream(f"/thaw.api.{method}")(
            request.SerializeToString(), metadata=self._metadata, timeout=timeout
        )
        try:
            yield from map(CLASSES[f"thaw.api.{reply}"].FromString, answers)
        finally:
            answers.cancel()

    def _reconnect(self, deadline: float | None) -> None:
        """Unless a call waits for the connection, gRPC takes up to 20 s to make it again."""
        left = math.inf if deadline is None else deadline - time.monotonic()
        check = self._channel.unary_unary("/grpc.health.v1.Health/Check")
        with contextlib.suppress(grpc.RpcError):
            timeout = min(left, _RECONNECT_SECONDS)
            check(b"", metadata=self._metadata, timeout=timeout, wait_for_ready=True)
            self._is_lost = False

    def _persist(
        self, attempt: Callable[[], Iterator[Item]], deadline: float | None = None
    ) -> Iterator[Item]:
        lost_at = None
        while not self._is_closed:
            try:
                if self._is_lost:
                    self._reconnect(deadline)
                for item in attempt():
                    self._has_answered, lost_at = True, None
                    yield item
                return
            except grpc.RpcError as error:
                code, details = error.code(), error.details() or ""
            if deadline is not None and time.monotonic() >= deadline:
                raise TimeoutError
            if code == grpc.StatusCode.DEADLINE_EXCEEDED:
                continue  # By the server's clock, a moment early.
            if not _means_loss(code, details):
                raise error_for(code.value[0], details)
            self._is_lost = True
            if lost_at is None and self._has_answered and self._patience > 0:
                logger.warning("Lost the server; waiting for it to return")
            lost_at = lost_at or time.monotonic()
            if not self._has_answered or time.monotonic() - lost_at >= self._patience:
                if "handshake failed" in details.lower() or "Peer name" in details:
                    raise UnavailableError(
                        f"the server at {self._address} does not have the certificate that the "
                        "profile expects"
                    )
                raise UnavailableError(f"no server answers at {self._address}")
            time.sleep(_RETRY_SECONDS)
        raise ThawError("the client is closed; read or save results before that")
