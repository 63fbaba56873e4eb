"""The C API's statuses as exceptions."""

from weir._native import api
from weir._records import Verdict, read


class Error(Exception):
    """The base of every error that the library reports."""


class InvalidArgumentError(Error, ValueError):
    """A bad option, size, shape or pointer."""


class OutOfMemoryError(Error, MemoryError):
    """A request did not fit. The message names the cause, the largest holders and a remedy."""

    verdict: Verdict | None = None
    """The figures behind the message."""


class NotFoundError(Error, KeyError):
    """There is nothing under that name."""

    __str__ = Exception.__str__  # KeyError would quote the message.


class UnavailableError(Error, RuntimeError):
    """There is no driver, no such device, or no compiler for a plug-in."""


class WrongStateError(Error, RuntimeError):
    """The call is sound, but not now."""


class DriverError(Error, RuntimeError):
    """A CUDA call failed."""


class FileError(Error, OSError):
    """A log could not be written."""


class InternalError(Error, RuntimeError):
    """A bug in Weir."""


_BY_STATUS: dict[int, type[Error]] = {
    1: InvalidArgumentError,
    2: OutOfMemoryError,
    3: NotFoundError,
    4: UnavailableError,
    5: WrongStateError,
    6: DriverError,
    7: FileError,
}


def last_oom() -> Verdict | None:
    """Return the verdict on this thread's last refused request, from whichever library."""
    verdict = read(Verdict, api.weir_last_oom)
    return verdict if isinstance(verdict, Verdict) else None


def last_message() -> str:
    message: bytes = api.weir_last_error()
    return message.decode(errors="replace")


def out_of_memory(message: str) -> OutOfMemoryError:
    error = OutOfMemoryError(message)
    error.verdict = last_oom()
    return error


def error_for(status: int) -> Error:
    """Make the exception for the failure that this thread has just had."""
    kind = _BY_STATUS.get(status, InternalError)
    return out_of_memory(last_message()) if kind is OutOfMemoryError else kind(last_message())


def check(status: int) -> None:
    if status:
        raise error_for(status)
