"""State of the thread and of the process: tags, and the figures of whole devices."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from weir import _convert
from weir._errors import check
from weir._native import api
from weir._records import Stats
from weir._scope import Scope


@dataclass(eq=False)
class _OpenTag:
    outer: bytes


class _Thread(threading.local):
    def __init__(self) -> None:
        self.open_tags: list[_OpenTag] = []


_thread = _Thread()


def tag(name: str | None) -> Scope[None]:
    """Charge what this thread allocates in a `with` block, or a decorated function, to `name`.

    The innermost tag counts, and None is no tag. A slash makes a hierarchy, as in "model/kv".
    """
    label = None if name is None else _convert.text(name, "a tag")
    return Scope("weir.tag", lambda: _tagged(label))


@contextmanager
def _tagged(label: bytes | None) -> Iterator[None]:
    mine, opened = _OpenTag(outer=api.weir_tag_get()), _thread.open_tags
    check(api.weir_tag_set(label))
    opened.append(mine)
    try:
        yield
    finally:
        # Tasks and generators close tags out of order. The next one then restores this one's outer.
        place = opened.index(mine)
        del opened[place]
        if place < len(opened):
            opened[place].outer = mine.outer
        else:
            check(api.weir_tag_set(mine.outer or None))


def current_tag() -> str:
    """Return this thread's tag, or "" if it has none."""
    name: bytes = api.weir_tag_get()
    return name.decode(errors="surrogateescape")


def gpu_count() -> int:
    """Count the GPUs: 0 without a driver. It starts CUDA, which a forked child then cannot use."""
    count = ctypes.c_uint32()
    check(api.weir_gpu_count(count))
    return count.value


def device_stats(device: str) -> Stats:
    """Return the figures of all the process's pools on one device."""
    return _convert.record(Stats, api.weir_device_stats, _convert.device(device))


def device_reset_peaks(device: str) -> None:
    check(api.weir_device_reset_peaks(_convert.device(device)))


def device_account(device: str, allocated_bytes: int, reserved_bytes: int) -> None:
    """Add memory that another allocator took (negative: gave back) to a device's figures."""
    allocated = _convert.signed(allocated_bytes, "allocated_bytes")
    reserved = _convert.signed(reserved_bytes, "reserved_bytes")
    check(api.weir_device_account(_convert.device(device), allocated, reserved))
