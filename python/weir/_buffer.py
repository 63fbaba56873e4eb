"""A block that grows and shrinks in place."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING

from weir._convert import Stream, stream_handle, unsigned
from weir._dtypes import Shape
from weir._errors import InvalidArgumentError, check
from weir._handle import Uncopyable
from weir._native import api, capsules, hooks
from weir._tensor import Tensor

if TYPE_CHECKING:
    from weir._pool import Pool


class Buffer(Uncopyable):
    """Addresses with memory only where it is committed, made by `Pool.reserve`.

    It lives until this object, and every array made from its tensors, is gone.
    """

    def __init__(self, pool: Pool, capacity: int) -> None:
        if capacity == 0:
            raise InvalidArgumentError(
                "a buffer of 0 bytes could never grow: reserve the most it needs"
            )
        block = ctypes.c_void_p()
        hooks.weir_py_follow_task()
        check(api.weir_pool_reserve(pool.handle, capacity, block))
        self._guard = capsules.weir_py_guard_block(pool._owner, block)
        self._pool, self._ptr, self._capacity = pool, block.value or 0, capacity

    @property
    def ptr(self) -> int:
        return self._ptr

    @property
    def capacity(self) -> int:
        return self._capacity

    @property
    def committed(self) -> int:
        """The bytes that have memory, in pages of 2 MiB."""
        found = (ctypes.c_uint64 * 2)()
        check(api.weir_block_query(self._ptr, found, ctypes.sizeof(found)))
        return int(found[1])

    def __repr__(self) -> str:
        return f"<weir.Buffer on {self._pool.device}, {self.committed} of {self.capacity} bytes>"

    def resize(self, nbytes: int, stream: Stream = None) -> None:
        """Commit the first `nbytes` and decommit the rest, in the order of `stream`."""
        size = unsigned(nbytes, "nbytes")
        check(api.weir_pool_resize(self._pool.handle, self._ptr, size, stream_handle(stream)))

    def commit(self, offset: int, nbytes: int, stream: Stream = None) -> None:
        """Put memory under a part, rounded out to 2 MiB."""
        part = unsigned(offset, "offset"), unsigned(nbytes, "nbytes")
        check(api.weir_pool_commit(self._pool.handle, self._ptr, *part, stream_handle(stream)))

    def decommit(self, offset: int, nbytes: int, stream: Stream = None) -> None:
        """Give up the whole pages in a part, once the work queued on `stream` is done."""
        part = unsigned(offset, "offset"), unsigned(nbytes, "nbytes")
        check(api.weir_pool_decommit(self._pool.handle, self._ptr, *part, stream_handle(stream)))

    def tensor(self, shape: Shape, dtype: object = "float32") -> Tensor:
        """Return a DLPack tensor on the buffer's start. Only its committed parts may be touched."""
        tensor = Tensor._on(self._pool, shape, dtype, self._ptr, self._guard)
        if tensor.nbytes > self._capacity:
            raise InvalidArgumentError(
                f"{tensor!r} needs {tensor.nbytes} bytes, and the buffer has {self._capacity}"
            )
        return tensor
