"""CuPy's arrays from Weir's pools."""

import gc
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import cupy

from weir import _errors, _shared
from weir._convert import ANY_STREAM, OWN_STREAM, PATIENT, REUSE_STREAM, Option
from weir._native import api
from weir._pool import Pool

__all__ = ["OutOfMemoryError", "install"]

_PER_THREAD_STREAM = 2  # 0 and 1 are the legacy stream.
_UNIT = 512  # What CuPy's pool rounds to, and Weir's too.


class OutOfMemoryError(_errors.OutOfMemoryError, cupy.cuda.memory.OutOfMemoryError):  # type: ignore[misc]
    """Weir's error and CuPy's at once, so that code which catches either still works."""

    __init__ = MemoryError.__init__
    __reduce__ = MemoryError.__reduce__


def install(*pools: Pool, stream_ordered: bool = True, **options: Option) -> None:
    """Replace CuPy's allocator, and its default memory pool.

    Each GPU gets its shared pool: the one among `pools`, else one made with `options`.

    As in CuPy's own pool, an array's memory goes back to the stream that was current when it was
    made. With `stream_ordered=False` any stream may use an array until it is dropped, and the
    device is synchronised before its memory is used again.
    """
    _shared.configure_gpus(pools, options)
    if gpus := _shared.gpus_that_refuse_copies():
        warnings.warn(
            f"the pools of GPUs {gpus} are mapped, so CuPy cannot copy to GPUs that are not peers: "
            'import cupy before the pools are first used, or make them with peers="copy"',
            RuntimeWarning,
            stacklevel=2,
        )
    default = cupy.get_default_memory_pool()
    if not isinstance(default, _MemoryPool):
        default = cupy._default_memory_pool = _MemoryPool(default)
    default.stream_ordered = stream_ordered
    cupy.cuda.set_allocator(default.malloc)


def _as_cupys(cause: _errors.OutOfMemoryError) -> Any:
    error = OutOfMemoryError(*cause.args)
    error.verdict = cause.verdict
    return error


def _is_capturing(stream: Any) -> bool:
    return bool(stream.ptr >= _PER_THREAD_STREAM and stream.is_capturing())


class _Block:
    """Counts as used from its start, and frees its memory when CuPy lets go of it."""

    __slots__ = ("gpu", "own_stream", "pool", "ptr", "size", "used")

    def __init__(self, pool: Pool, gpu: int, nbytes: int, used: Counter[int]) -> None:
        self.pool, self.gpu, self.used, self.ptr = pool, gpu, used, 0
        self.own_stream = OWN_STREAM
        self.size = -(-nbytes // _UNIT) * _UNIT
        used[gpu] += self.size

    def uncount(self) -> None:
        """A traceback keeps a refused block alive."""
        self.used[self.gpu] -= self.size
        self.size = 0

    # Globals may be gone when the interpreter shuts down, and the memory goes with the process.
    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        self.uncount()
        if not self.ptr or is_finalizing():
            return
        handle = self.own_stream
        try:
            # The graph may use an array that is dropped while it is captured.
            current = cupy.cuda.get_current_stream(self.gpu)
            handle = current.ptr if _is_capturing(current) else handle
        finally:
            self.pool.free(self.ptr, handle)


class _MemoryPool(cupy.cuda.MemoryPool):  # type: ignore[misc]
    """CuPy's part of the shared pools. As in CuPy, each call is about the current GPU.

    The pool that it replaced keeps its older arrays, and the limits: it reads those from the
    environment, and the program may still have a reference to it.
    """

    def __init__(self, replaced: Any) -> None:
        super().__init__()
        self.stream_ordered = True
        self._replaced = replaced
        self._used = Counter[int]()
        self._held = Counter[int]()  # By each shared pool, when it was last looked at.

    def malloc(self, size: int) -> Any:
        gpu = cupy.cuda.get_device_id()
        try:
            block = self._new_block(size, gpu)
        except OutOfMemoryError:
            block = None
        if not block:
            gc.collect()  # As CuPy's own pool does: arrays caught in cycles may make room.
            block = self._new_block(size, gpu)
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(block.ptr, size, block, gpu), 0)

    def _new_block(self, nbytes: int, gpu: int) -> _Block:
        pool, limit = _shared.gpu_pool(gpu), self.get_limit()
        block = _Block(pool, gpu, nbytes, self._used)
        if limit and nbytes and (wanted := self.used_bytes()) > limit:
            block.uncount()
            raise OutOfMemoryError(
                f"out of memory: CuPy's arrays on cuda:{gpu} cannot have {nbytes:,} bytes more "
                f"than their {self.used_bytes():,}: CuPy's own limit is {limit:,}.\n"
                f"Remedy: raise it to {wanted:,} ($CUPY_GPU_MEMORY_LIMIT, set_limit)."
            )
        current = cupy.cuda.get_current_stream(gpu)
        handle = current.ptr if self.stream_ordered or _is_capturing(current) else ANY_STREAM
        block.own_stream = OWN_STREAM if self.stream_ordered else ANY_STREAM
        flags = PATIENT | (REUSE_STREAM if self.stream_ordered else 0)
        try:
            block.ptr = pool._alloc_with(nbytes, handle, flags)
        except _errors.OutOfMemoryError as cause:
            block.uncount()
            raise _as_cupys(cause) from None
        if limit:
            self._keep_cache_within(limit, pool, gpu)
        return block

    def _keep_cache_within(self, limit: int, pool: Pool, gpu: int) -> None:
        """CuPy's limit covers idle memory too, but not what other libraries have in the pool."""
        stats = pool.stats()
        allowed = limit + max(0, stats.allocated_bytes - self._used[gpu])
        if stats.reserved_bytes > max(allowed, self._held[gpu]):
            _errors.check(api.weir_pool_trim(pool.handle, allowed))
            stats = pool.stats()
        self._held[gpu] = stats.reserved_bytes

    def used_bytes(self) -> int:
        return self._used[cupy.cuda.get_device_id()] + int(self._replaced.used_bytes())

    def free_bytes(self) -> int:
        gpu = cupy.cuda.get_device_id()
        stats = _shared.gpu_pool(gpu).stats()
        idle = stats.reserved_bytes - max(stats.allocated_bytes, self._used[gpu])
        return max(0, idle) + int(self._replaced.free_bytes())

    def total_bytes(self) -> int:
        return self.used_bytes() + self.free_bytes()

    def n_free_blocks(self) -> int:
        """Weir's idle memory is in no fixed blocks, so it counts as one."""
        return int(self.free_bytes() > 0)

    def free_all_blocks(self, stream: Any = None) -> None:
        self._replaced.free_all_blocks(stream)
        gpu = cupy.cuda.get_device_id()
        _shared.gpu_pool(gpu).trim()
        self._held[gpu] = 0

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        self._replaced.set_limit(size, fraction)
        self._held.clear()

    def get_limit(self) -> int:
        return int(self._replaced.get_limit())
