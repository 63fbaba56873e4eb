"""CuPy's arrays from Weir's pools."""

import functools
import gc
import sys
from collections.abc import Callable
from typing import Any

import cupy

from weir import _errors, _shared
from weir._convert import ANY_STREAM, Option
from weir._pool import Pool

__all__ = ["OutOfMemoryError", "install"]

_PER_THREAD_STREAM = 2  # 0 and 1 are the legacy stream.


class OutOfMemoryError(_errors.OutOfMemoryError, cupy.cuda.memory.OutOfMemoryError):  # type: ignore[misc]
    """Weir's error and CuPy's at once, so that code which catches either still works."""

    __init__ = MemoryError.__init__
    __reduce__ = MemoryError.__reduce__


def install(*pools: Pool, stream_ordered: bool = False, **options: Option) -> None:
    """Replace CuPy's allocator.

    Each GPU gets its shared pool: the one among `pools`, else one made with `options`.

    CuPy does not say which streams use an array, so freed memory is reused only after the device
    has been synchronised. `stream_ordered=True` never synchronises, but every use of an array must
    then be ordered before its free on the stream that was current when it was made.
    """
    _shared.configure_gpus(pools, options)
    cupy.cuda.set_allocator(functools.partial(_allocate, stream_ordered))


def _is_capturing(stream: Any) -> bool:
    return bool(stream.ptr >= _PER_THREAD_STREAM and stream.is_capturing())


def _can_be_kept(stream: Any) -> bool:
    """Whether holding the object keeps its handle valid, and the same on every thread."""
    return stream.ptr != _PER_THREAD_STREAM and not isinstance(stream, cupy.cuda.ExternalStream)


class _Block:
    """Frees a block when CuPy lets go of it."""

    __slots__ = ("captured", "gpu", "pool", "ptr", "stream")

    def __init__(self, nbytes: int, gpu: int, stream_ordered: bool) -> None:
        self.ptr = 0
        self.gpu, self.pool = gpu, _shared.gpu_pool(gpu)
        current = cupy.cuda.get_current_stream(gpu)
        self.stream = current if stream_ordered and _can_be_kept(current) else None
        self.captured = self.stream is None and _is_capturing(current)
        handle = current.ptr if stream_ordered or self.captured else ANY_STREAM
        self.ptr = self.pool.alloc(nbytes, handle)

    # Globals may be gone when the interpreter shuts down, and the memory goes with the process.
    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not self.ptr or is_finalizing():
            return
        handle = ANY_STREAM
        try:
            handle = self._stream_to_free_on()
        finally:
            self.pool.free(self.ptr, handle)

    def _stream_to_free_on(self) -> int:
        if self.stream is not None:
            return int(self.stream.ptr)
        current = cupy.cuda.get_current_stream(self.gpu)
        if not _is_capturing(current):
            return ANY_STREAM
        if self.captured:
            return int(current.ptr)
        # Both the graph and work from before the capture may use it.
        self.pool.retain(self.ptr)
        self.pool.free(self.ptr, current.ptr)
        return ANY_STREAM


def _allocate(stream_ordered: bool, nbytes: int) -> Any:
    gpu = cupy.cuda.get_device_id()
    try:
        block = _Block(nbytes, gpu, stream_ordered)
    except _errors.OutOfMemoryError:
        block = None
    if block is None:
        gc.collect()  # As CuPy's own pool does: arrays caught in cycles may make room.
        try:
            block = _Block(nbytes, gpu, stream_ordered)
        except _errors.OutOfMemoryError as cause:
            error = OutOfMemoryError(*cause.args)
            error.verdict = cause.verdict
            raise error from None
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(block.ptr, nbytes, block, gpu), 0)
