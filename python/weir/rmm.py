"""RMM's memory, and so that of cuDF and cuML, from Weir's pools."""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

import rmm

from weir import _shared
from weir._convert import PATIENT, Option
from weir._errors import InvalidArgumentError, UnavailableError
from weir._pool import Pool, kind_of
from weir._process import gpu_count

__all__ = ["install", "resource"]


def install(*pools: Pool, **options: Option) -> None:
    """Make Weir the default memory resource on every GPU.

    Each GPU gets its shared pool: the one among `pools`, else one made with `options`.
    """
    _shared.configure_gpus(pools, options)
    gpus = gpu_count()
    if not gpus:
        raise UnavailableError("RMM needs a GPU, and the CUDA driver is missing or shows none")
    for gpu in range(gpus):
        rmm.mr.set_per_device_resource(gpu, _shared_resource(gpu))


def resource(pool: Pool) -> rmm.mr.DeviceMemoryResource:
    """Return a memory resource on a "cuda" or "pinned" pool, for the `mr` argument of a call."""
    if kind_of(pool) not in ("cuda", "pinned"):
        raise InvalidArgumentError(
            f'RMM needs a "cuda" or "pinned" pool, not one on "{pool.device}"'
        )
    return _callbacks(lambda: pool)


@functools.cache
def _shared_resource(gpu: int) -> rmm.mr.DeviceMemoryResource:
    shared = _callbacks(functools.partial(_shared.gpu_pool, gpu))
    # Buffers made in C++ point at their resource without owning it.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(shared))
    return shared


def _callbacks(get_pool: Callable[[], Pool]) -> rmm.mr.DeviceMemoryResource:
    is_finalizing = sys.is_finalizing

    def allocate(nbytes: int, stream: Any) -> int:
        # RMM's own pool never gives up on memory that queued work still has.
        return get_pool()._alloc_with(nbytes, stream, PATIENT)

    def deallocate(ptr: int, _nbytes: int, stream: Any) -> None:
        # Globals may be gone when the interpreter shuts down, and the memory goes with the process.
        if not is_finalizing():
            get_pool().free(ptr, stream)

    return rmm.mr.CallbackMemoryResource(allocate, deallocate)
