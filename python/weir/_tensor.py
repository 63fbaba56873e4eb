"""A pool's block as a DLPack tensor."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

from weir import _convert
from weir._dtypes import DTYPES, Shape, dimensions, dtype_name
from weir._errors import check
from weir._handle import Uncopyable
from weir._native import api, capsules, hooks

if TYPE_CHECKING:
    from weir._pool import Pool

_CPU, _CUDA, _CUDA_HOST = 1, 2, 3
_IS_COPIED = 2


class Tensor(Uncopyable):
    """Uninitialised, dense, row-major memory, made by `Pool.empty`.

    Give it to the `from_dlpack` of NumPy, PyTorch, CuPy or JAX. The block lives, and keeps its
    pool alive, until this object and every array made from it are gone.
    """

    def __init__(self, pool: Pool, shape: Shape, dtype: object, tag: str | None) -> None:
        self._describe(pool, shape, dtype)
        label = None if tag is None else _convert.text(tag, "a tag")
        block = ctypes.c_void_p()
        stream = _convert.ANY_STREAM  # DLPack tells a deleter no stream.
        hooks.weir_py_follow_task()
        check(api.weir_pool_alloc_tensor(pool.handle, label, *self._layout, stream, block))
        self._guard = capsules.weir_py_guard_block(pool._owner, block)
        self._ptr = block.value or 0

    def _describe(self, pool: Pool, shape: Shape, dtype: object) -> None:
        self._pool, self._dtype, self._shape = pool, dtype_name(dtype), dimensions(shape)
        self._layout = (DTYPES[self._dtype], self._shape, len(self._shape))

    @classmethod
    def _on(cls, pool: Pool, shape: Shape, dtype: object, ptr: int, guard: object) -> Tensor:
        """Wrap a block that `guard` keeps alive."""
        tensor = cls.__new__(cls)
        tensor._describe(pool, shape, dtype)
        tensor._ptr, tensor._guard = ptr, guard
        return tensor

    @property
    def pool(self) -> Pool:
        return self._pool

    @property
    def device(self) -> str:
        return self._pool.device

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._shape)

    @property
    def dtype(self) -> str:
        return self._dtype

    @property
    def nbytes(self) -> int:
        size = ctypes.c_size_t()
        check(api.weir_tensor_bytes(*self._layout, size))
        return size.value

    @property
    def ptr(self) -> int:
        """The address of the first element; 0 if there is none."""
        return self._ptr

    def __repr__(self) -> str:
        return f"<weir.Tensor {self.dtype}{list(self.shape)} on {self.device}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, _, index = self.device.partition(":")
        if kind == "virtual":
            raise BufferError('a virtual pool has no memory to export: use a "host" pool')
        if kind == "cuda":
            return _CUDA, int(index)
        return _CUDA_HOST if kind == "pinned" else _CPU, 0

    def __dlpack__(
        self,
        *,
        stream: object = None,  # Weir has queued no work, so there is none to wait for.
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        own = self.__dlpack_device__()
        # PyTorch takes pinned memory only under the CPU's name, and exports its own that way.
        default = (_CPU, 0) if own[0] == _CUDA_HOST else own
        device = default if dl_device is None else tuple(dl_device)
        if device not in (own, default):
            raise BufferError(f"memory on {self.device} cannot move to DLPack device {device}")

        source, flags = (self._copy(), _IS_COPIED) if copy else (self, 0)
        tensor = ctypes.c_void_p()
        owner = self._pool._owner
        check(
            hooks.weir_py_dlpack_export(owner, source.ptr, *self._layout, device[0], flags, tensor)
        )
        if max_version is not None and max_version[0] >= 1:
            return capsules.weir_py_dlpack_versioned(tensor)
        return capsules.weir_py_dlpack_unversioned(tensor)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """Without this, `numpy.asarray` would quietly make an array of one Python object."""
        import numpy

        array = numpy.from_dlpack(self)
        return array.astype(dtype or array.dtype, copy=bool(copy))

    def _copy(self) -> Tensor:
        if self.__dlpack_device__()[0] == _CUDA:
            raise BufferError("Weir does not copy GPU memory: import the tensor, then copy that")
        twin = Tensor(self._pool, self.shape, self.dtype, None)
        ctypes.memmove(twin.ptr, self.ptr, self.nbytes)
        return twin
