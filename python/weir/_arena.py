"""Memory that graphs share."""

import ctypes

from weir import _convert
from weir._convert import Stream, stream_handle, unsigned
from weir._errors import check
from weir._handle import Uncopyable
from weir._native import api, capsules, hooks
from weir._pool import Pool, kind_of


class Arena(Uncopyable):
    """Memory of `pool` for graphs that run one at a time, so that they cost the largest one's peak.

    It returns to the pool once this object, its blocks and its graphs are all gone.
    """

    def __init__(self, pool: Pool, name: str = "") -> None:
        kind_of(pool)
        handle = ctypes.c_void_p()
        check(api.weir_arena_create(pool.handle, _convert.text(name, "a name"), handle))
        self._guard = capsules.weir_py_guard_arena(pool._owner, handle)
        self._pool, self._handle = pool, handle.value or 0

    @property
    def handle(self) -> int:
        """The `weir_arena *`, for C code. It is valid while this object lives."""
        return self._handle

    def join(self, stream: Stream) -> None:
        """Serve from here all that the capture on `stream` asks of the pool. Call it first."""
        check(api.weir_pool_join_arena(self._pool.handle, self._handle, stream_handle(stream)))

    def alloc(self, nbytes: int, stream: Stream = None) -> int:
        """Return the address of a block, in a capture or not. The pool's `free` frees it."""
        block, size = ctypes.c_void_p(), unsigned(nbytes, "nbytes")
        hooks.weir_py_follow_task()
        check(api.weir_arena_alloc(self._handle, size, stream_handle(stream), block))
        return block.value or 0

    def claim(self, ptr: int, nbytes: int) -> None:
        """Make a block that was freed live again, at the same address."""
        hooks.weir_py_follow_task()
        check(api.weir_arena_claim(self._handle, unsigned(ptr, "ptr"), unsigned(nbytes, "nbytes")))

    def size(self) -> int:
        """Return the bytes that it has come to cost."""
        size = ctypes.c_size_t()
        check(api.weir_arena_size(self._handle, size))
        return size.value
