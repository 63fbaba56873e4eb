"""The C API's structs. Each is a row of uint64_t, in the order of these fields."""

import ctypes
import enum
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TypeVar


@dataclass(frozen=True)
class Stats:
    """The figures of a pool, a tag or a device, all of one moment."""

    allocated_bytes: int
    """The sum of the live blocks, as requested."""
    peak_allocated_bytes: int
    reserved_bytes: int
    """Held from the device."""
    peak_reserved_bytes: int
    limit_bytes: int
    """`weir.NO_LIMIT` if there is none."""
    live_blocks: int
    alloc_count: int
    free_count: int
    oom_count: int
    asleep_bytes: int = 0
    """The live blocks that sleep. They are not among `allocated_bytes`."""


class Cause(enum.IntEnum):
    """What refused a request."""

    POOL_LIMIT = 1
    PROCESS_LIMIT = 2
    DEVICE_FULL = 3
    ADDRESS_SPACE = 4
    SHARED_BUDGET = 5


@dataclass(frozen=True)
class Verdict:
    """Why a request failed. `device_bytes` is the sum of the seven fields after it."""

    cause: Cause
    requested_bytes: int
    limit_bytes: int
    """The limit that was hit, or the device's size."""
    shortfall_bytes: int
    """Raise that limit by this much and it no longer refuses."""
    device_bytes: int
    allocated_bytes: int
    """This pool's live blocks."""
    stranded_bytes: int
    """Rounding, and free space in pages that live blocks share."""
    pending_bytes: int
    """Freed, but the device has not finished with it."""
    graph_bytes: int
    """Freed, but held for captured graphs."""
    sibling_bytes: int
    """The process's other pools."""
    foreign_bytes: int
    """Other libraries and processes."""
    free_bytes: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "cause", Cause(self.cause))


@dataclass(frozen=True)
class Timing:
    """Figures over every measured span of a name. Percentiles are within 3%."""

    count: int
    dropped: int
    """Not measured, and in none of the other figures."""
    total_ns: int
    self_ns: int
    """Less the spans wholly inside it."""
    min_ns: int
    max_ns: int
    mean_ns: int
    p50_ns: int
    p90_ns: int
    p99_ns: int


Record = TypeVar("Record", Stats, Verdict, Timing)


def read(kind: type[Record], function: Callable[..., int], *arguments: object) -> Record | int:
    """Call a function whose last two arguments are a struct and its size; a failure is a status."""
    row = (ctypes.c_uint64 * len(fields(kind)))()
    return function(*arguments, row, ctypes.sizeof(row)) or kind(*row)
