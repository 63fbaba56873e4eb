"""Python values to and from the C API's. ctypes alone would wrap numbers and cut strings short."""

import ctypes
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, SupportsIndex, TypeAlias

from weir._errors import InvalidArgumentError, check, error_for
from weir._native import api
from weir._records import Record, read

NO_LIMIT = 2**64 - 1
"""The `limit_bytes` of a pool that has no limit."""

ANY_STREAM = -1
"""For memory that any stream may use. Taking it back synchronises the device."""

OWN_STREAM = -2
"""For a free: the stream that made the block."""

IDLE_STREAM = -3
"""For a free: no work uses the block any more."""

REUSE_STREAM, PATIENT = 1, 4  # WEIR_ALLOC_*


class _HasCudaStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


Stream: TypeAlias = int | _HasCudaStream | None
"""A stream of PyTorch, CuPy, RMM or cuda.core, a raw handle, or None for the default stream."""

Option: TypeAlias = str | int | float | bool | None

_FORMATS = {"text": 0, "json": 1, "prometheus": 2, "chrome_trace": 3, "torch_snapshot": 4}


def text(value: str, what: str) -> bytes:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {value!r}")
    if "\0" in value:
        raise InvalidArgumentError(f"{what} cannot hold a NUL character: {value!r}")
    return value.encode(errors="surrogateescape")


def device(name: str) -> bytes:
    return text(name, 'a device, such as "cuda:0" or "host",')


def _integer(value: SupportsIndex, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an int, not a {type(value).__name__}") from None


def unsigned(value: SupportsIndex, what: str) -> int:
    number = _integer(value, what)
    if not 0 <= number < 2**64:
        raise InvalidArgumentError(f"{what} must be from 0 to 2**64 - 1, not {number}")
    return number


def signed(value: SupportsIndex, what: str) -> int:
    number = _integer(value, what)
    if not -(2**63) <= number < 2**63:
        raise InvalidArgumentError(f"{what} must fit in 64 bits, and {number} does not")
    return number


def stream_handle(stream: Stream) -> int:
    if stream is None:
        return 0
    if isinstance(stream, int):
        is_special = stream in (ANY_STREAM, OWN_STREAM, IDLE_STREAM)
        return stream if is_special else unsigned(stream, "a stream's handle")
    if hasattr(stream, "__cuda_stream__"):
        return stream.__cuda_stream__()[1]
    raise TypeError(f"a {type(stream).__name__} has no __cuda_stream__: pass its handle as an int")


def options(values: Mapping[str, Option]) -> str:
    """Join keyword arguments into "key=value,key=value". The library judges keys and values."""
    return ",".join(_option(key, value) for key, value in values.items() if value is not None)


def option_value(value: Option) -> str:
    """A whole float, such as 2e9, counts as an integer."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _option(key: str, value: Option) -> str:
    option = f"{key}={option_value(value)}"
    if "," in option:
        raise InvalidArgumentError(f"an option cannot hold a comma: {option!r}")
    return option


def record(kind: type[Record], function: Callable[..., int], *arguments: object) -> Record:
    result = read(kind, function, *arguments)
    if isinstance(result, int):
        raise error_for(result)
    return result


def report(function: Callable[..., int], handle: int, format: str, known: Sequence[str]) -> str:
    if format not in known:
        raise InvalidArgumentError(f"no report in the format {format!r}: use {', '.join(known)}")
    result = ctypes.c_char_p()
    check(function(handle, _FORMATS[format], result))
    try:
        return (result.value or b"").decode()
    finally:
        api.weir_string_free(result)
