"""The memory pool."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Callable
from typing import Literal, TypeAlias, get_args

from weir import _convert, _oom_handlers
from weir._buffer import Buffer
from weir._convert import NO_LIMIT, Option, Stream, stream_handle, unsigned
from weir._dtypes import Shape
from weir._errors import check
from weir._handle import Uncopyable
from weir._native import api, capsules, hooks
from weir._records import Stats
from weir._tensor import Tensor

_SETTLES_PEERS = re.compile(r"(^|,)\s*(peers\s*=|backend\s*=\s*plain)", re.IGNORECASE)

Format: TypeAlias = Literal["text", "json", "prometheus", "torch_snapshot"]


def opens_to_peers(device: str, options: str) -> bool:
    """Whether to default to peers=on: PyTorch's and CuPy's kernels reach other GPUs unasked."""
    given = f"{os.environ.get('WEIR_POOL_OPTIONS', '')},{options}"
    return device.strip().lower().startswith("cuda") and not _SETTLES_PEERS.search(given)


def kind_of(pool: Pool) -> str:
    """Return a pool's device without its number, and refuse what is not a pool."""
    if not isinstance(pool, Pool):
        raise TypeError(f'expected a pool, such as weir.Pool("host", limit="1GiB"), not {pool!r}')
    return pool.device.partition(":")[0]


class Pool(Uncopyable):
    """A memory pool on "cuda", "cuda:N", "pinned", "pinned:N", "host" or "virtual".

    Keywords are the library's options, such as `limit="64MiB"`; a number is bytes. Any thread may
    use a pool. It returns its memory when neither it nor any array made from it is left.
    """

    def __init__(
        self, device: str = "cuda", *, limit: str | float | None = None, **options: Option
    ) -> None:
        name, handle = _convert.device(device), ctypes.c_void_p()
        given = _convert.options({"limit": limit, **options})
        text = _convert.text(given, "an option")
        check(hooks.weir_py_pool_create(name, text, opens_to_peers(device, given), handle))
        self._own(handle.value or 0)

    def _own(self, handle: int) -> None:
        self._handle, self._owner = handle, ctypes.c_void_p()
        self._guard = capsules.weir_py_guard_pool(handle, self._owner)
        device = ctypes.c_char_p()
        check(api.weir_pool_device(handle, device))
        self._device = (device.value or b"").decode()

    def _never_destroy(self) -> None:
        hooks.weir_py_owner_retain(self._owner)

    @classmethod
    def _borrow(cls, handle: int) -> Pool:
        """Wrap a pool that lives until the process ends."""
        pool = cls.__new__(cls)
        pool._own(handle)
        pool._never_destroy()
        return pool

    @property
    def device(self) -> str:
        """One of "cuda:N", "pinned:N", "host" and "virtual"."""
        return self._device

    @property
    def handle(self) -> int:
        """The `weir_pool *`, for C code. It is valid while this object lives."""
        return self._handle

    def __repr__(self) -> str:
        return f"<weir.Pool on {self.device}, {self.stats().allocated_bytes} bytes allocated>"

    def empty(self, shape: Shape, dtype: object = "float32", *, tag: str | None = None) -> Tensor:
        """Allocate a DLPack tensor that any stream may use at once.

        `dtype` is a name such as "bfloat16", or a type of NumPy or PyTorch.
        """
        return Tensor(self, shape, dtype, tag)

    def alloc(self, nbytes: int, stream: Stream = None) -> int:
        """Return the address of a block for work on `stream`. The caller must `free` it."""
        return self._alloc_with(nbytes, stream, 0)

    def _alloc_with(self, nbytes: int, stream: Stream, flags: int) -> int:
        block = ctypes.c_void_p()
        size = unsigned(nbytes, "nbytes")
        check(hooks.weir_py_alloc(self._handle, size, stream_handle(stream), flags, block))
        return block.value or 0

    def free(self, ptr: int, stream: Stream = None) -> None:
        """Free a block from `alloc`. Work already queued on `stream` may go on using it."""
        check(api.weir_pool_free(self._handle, unsigned(ptr, "ptr"), stream_handle(stream)))

    def reserve(self, size: str | float) -> Buffer:
        """Return a buffer that can grow to `size` in place. It has no memory yet."""
        return Buffer(self, self._size(size))

    def set_apart(self, tag: str) -> None:
        """Give later blocks of `tag`, and of those below it, pages of their own, to sleep with."""
        check(api.weir_pool_set_apart(self._handle, _convert.text(tag, "a tag")))

    def sleep(self, tag: str, *, discard: bool = False) -> None:
        """Give the tag's memory back to the device. Nothing may touch its blocks until `wake`."""
        check(api.weir_pool_sleep(self._handle, _convert.text(tag, "a tag"), bool(discard)))

    def wake(self, tag: str) -> None:
        """Put memory back at the same addresses, with the contents unless they were discarded."""
        check(api.weir_pool_wake(self._handle, _convert.text(tag, "a tag")))

    def retain(self, ptr: int) -> None:
        """Make a block live until one more `free`."""
        check(api.weir_pool_retain(self._handle, unsigned(ptr, "ptr")))

    def record_stream(self, ptr: int, stream: Stream) -> None:
        """Declare that `stream`, which must outlive the block, uses it too."""
        block = unsigned(ptr, "ptr")
        check(api.weir_pool_record_stream(self._handle, block, stream_handle(stream)))

    def trim(self, keep: str | float = 0) -> None:
        """Return idle memory to the device, until at most `keep` is held."""
        check(api.weir_pool_trim(self._handle, self._size(keep)))

    def set_limit(self, limit: str | float | None) -> None:
        """Change the limit, trimming to fit. None lifts it."""
        size = NO_LIMIT if limit is None else self._size(limit)
        check(api.weir_pool_set_limit(self._handle, size))

    def available(self) -> int:
        """Return the size of about the largest request that would succeed now."""
        size = ctypes.c_size_t()
        check(api.weir_pool_available(self._handle, size))
        return size.value

    def stats(self) -> Stats:
        return _convert.record(Stats, api.weir_pool_stats, self._handle)

    def tag_stats(self, tag: str) -> Stats:
        """Return the figures of a tag and those below it: "model" includes "model/kv"."""
        text = _convert.text(tag, "a tag")
        return _convert.record(Stats, api.weir_pool_tag_stats, self._handle, text)

    def reset_peaks(self) -> None:
        check(api.weir_pool_reset_peaks(self._handle))

    def report(self, format: Format = "text") -> str:
        """Describe the pool as "text", "json", "prometheus" or "torch_snapshot"."""
        return _convert.report(api.weir_pool_report, self._handle, format, get_args(Format))

    def log_to(self, path: str | os.PathLike[str] | None) -> None:
        """Log every allocation and free to a CSV file. None stops and flushes."""
        name = None if path is None else _convert.text(os.fsdecode(path), "a path")
        check(api.weir_pool_log_to(self._handle, name))

    def on_oom(self, make_room: Callable[[int], object] | None) -> None:
        """Call `make_room(requested_bytes)` before a request fails, and retry if it returns true.

        It runs on the thread that allocates, for as long as this object lives. None removes it.
        """
        if make_room is not None and not callable(make_room):
            raise TypeError(f"a handler must be callable, and {make_room!r} is not")
        self._oom_handler = _oom_handlers.Handler(self._handle, self._guard, make_room)

    def _size(self, size: str | float) -> int:
        parsed = ctypes.c_size_t()
        text = _convert.text(_convert.option_value(size), "a size")
        check(api.weir_pool_parse_size(self._handle, text, parsed))
        return parsed.value
