"""What can go wrong."""

import difflib
from collections.abc import Iterable

import grpc


class ThawError(Exception):
    """A job or a call has failed."""


class InputError(ThawError, ValueError):
    """An option, a file or a job's id is at fault."""


class CancelledError(ThawError):
    """The job was cancelled."""


class AccessError(ThawError):
    """The profile's token is void, or does not allow this."""


class LimitError(ThawError):
    """A quota, a limit, the memory or the disk is exhausted."""


class UnavailableError(ThawError, ConnectionError):
    """No server answers. Its jobs may still be running."""


class ThawWarning(UserWarning):
    """A caution that comes with a job's results."""


_BY_CODE = {
    code.value[0]: kind
    for code, kind in [
        (grpc.StatusCode.INVALID_ARGUMENT, InputError),
        (grpc.StatusCode.NOT_FOUND, InputError),
        (grpc.StatusCode.CANCELLED, CancelledError),
        (grpc.StatusCode.UNAUTHENTICATED, AccessError),
        (grpc.StatusCode.PERMISSION_DENIED, AccessError),
        (grpc.StatusCode.RESOURCE_EXHAUSTED, LimitError),
    ]
}


def error_for(code: int, message: str) -> ThawError:
    """From one of gRPC's status codes."""
    return _BY_CODE.get(code, ThawError)(message)


def suggestion(typed: str, known: Iterable[str]) -> str:
    """Words to end a message with, if one of `known` resembles what was typed."""
    close = difflib.get_close_matches(typed, list(known), n=1, cutoff=0.7)
    return f"; did you mean '{close[0]}'?" if close else ""
