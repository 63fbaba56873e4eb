"""The profiler."""

from __future__ import annotations

import ctypes
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, TypeAlias, get_args

from weir import _convert
from weir._convert import Option, Stream
from weir._errors import check
from weir._handle import Uncopyable
from weir._native import api, capsules
from weir._records import Timing
from weir._scope import Scope, is_being_compiled, untraced

Format: TypeAlias = Literal["text", "json", "prometheus", "chrome_trace"]


def _current_stream(gpu: int) -> Stream:
    """PyTorch's, unless that is the default stream, and then CuPy's. It starts neither."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    handle = (
        torch.cuda.current_stream(gpu).cuda_stream if torch and torch.cuda.is_initialized() else 0
    )
    if handle:
        return int(handle)
    return int(cupy.cuda.get_current_stream(gpu).ptr) if cupy else None


class Profiler(Uncopyable):
    """Times spans in bounded memory: device time on "cuda:N", wall time on "host".

    Keywords are the library's options, such as `kernels=True`. It runs from the start, unless
    `start` is false. A `with` block starts it and, at its end, stops it.
    """

    def __init__(self, device: str = "cuda", *, start: bool = True, **options: Option) -> None:
        handle = ctypes.c_void_p()
        text = _convert.text(_convert.options(options), "an option")
        check(api.weir_profiler_create(_convert.device(device), text, handle))
        self._guard = capsules.weir_py_guard_profiler(handle)
        self._handle = handle.value or 0
        gpu = json.loads(self.report("json"))["device"].partition(":")[2]
        self._gpu = int(gpu) if gpu else None
        if start:
            self.start()

    @property
    def handle(self) -> int:
        """The `weir_profiler *`, for C code. It is valid while this object lives."""
        return self._handle

    def start(self) -> None:
        check(api.weir_profiler_start(self._handle))

    def stop(self) -> None:
        check(api.weir_profiler_stop(self._handle))

    def clear(self) -> None:
        check(api.weir_profiler_clear(self._handle))

    def __enter__(self) -> Profiler:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def span(self, name: str, stream: Stream = None) -> Scope[None]:
        """Time the work that a `with` block, or a decorated function, queues on `stream`.

        None is the stream that PyTorch or CuPy has current when the span begins.
        """
        if is_being_compiled():
            return untraced()
        label = _convert.text(name, "a span's name")
        _convert.stream_handle(stream)  # A bad one fails here, not in the decorated function.
        return Scope("span", lambda: self._timed(label, stream))

    @contextmanager
    def _timed(self, label: bytes, stream: Stream) -> Iterator[None]:
        span = ctypes.c_uint64()
        if stream is None and self._gpu is not None:
            stream = _current_stream(self._gpu)
        check(api.weir_profiler_begin(self._handle, label, _convert.stream_handle(stream), span))
        try:
            yield
        finally:
            check(api.weir_profiler_end(self._handle, span))

    def query(self, name: str) -> Timing:
        """Wait for the spans ended so far, and return the figures of one name."""
        text = _convert.text(name, "a span's name")
        return _convert.record(Timing, api.weir_profiler_query, self._handle, text)

    def query_prefix(self, prefix: str = "") -> Timing:
        """Merge every name that starts with `prefix`. For "", `self_ns` is the total time."""
        text = _convert.text(prefix, "a prefix")
        return _convert.record(Timing, api.weir_profiler_query_prefix, self._handle, text)

    def report(self, format: Format = "text") -> str:
        """Describe the spans as "text", "json", "prometheus" or "chrome_trace"."""
        return _convert.report(api.weir_profiler_report, self._handle, format, get_args(Format))
