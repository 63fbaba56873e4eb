"""Runs a workload and notes when each storage is made and destroyed."""

import gc
import weakref
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from .common import Config, Spec

MAX_OPS = 200_000


def signature(x: Any) -> Any:
    """Everything about an argument that can affect the layout of an op's result."""
    if isinstance(x, Tensor):
        return x.shape, x.stride(), x.dtype, x.is_meta
    return tuple(map(signature, x)) if isinstance(x, (list, tuple)) else (type(x), x)


class Recorder(TorchDispatchMode):
    """Logs each meta storage when an op first returns it and when it is destroyed."""

    def __init__(self) -> None:
        super().__init__()
        self.events: list[tuple[str, int, int]] = []  # Action, id, bytes.
        self.live: dict[int, Callable[[], object]] = {}  # Finalizers.
        self.layouts: dict[Any, tuple[torch.Size, tuple[int, ...], torch.dtype]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = self.call(func, args, kwargs or {})
        for t in out if isinstance(out, (list, tuple)) else (out,):
            if isinstance(t, Tensor) and t.is_meta:
                self.note(t.untyped_storage())
        return out

    def call(self, func: Any, args: Any, kwargs: Config) -> Any:
        """Run an op. Meta kernels are slow, so layouts of fresh results are memoised."""
        if func.is_view or func._schema.is_mutable:
            return func(*args, **kwargs)
        key = func, signature(args), signature(list(kwargs.items()))
        if layout := self.layouts.get(key):
            return torch.empty_strided(layout[0], layout[1], dtype=layout[2], device="meta")
        out = func(*args, **kwargs)
        if isinstance(out, Tensor) and out.is_meta:
            storage = out.untyped_storage()
            if storage._cdata not in self.live and 0 < storage.nbytes() == out.nbytes:
                self.layouts[key] = out.shape, out.stride(), out.dtype
        return out

    def note(self, storage: torch.UntypedStorage) -> None:
        key, size = storage._cdata, storage.nbytes()
        if size and key not in self.live:
            ident = (len(self.events) + 1) << 8
            self.events.append(("allocate", ident, size))
            self.live[key] = weakref.finalize(storage, self.release, key, ident, size)

    def release(self, key: int, ident: int, size: int) -> None:
        del self.live[key]
        self.events.append(("free", ident, size))


def flash(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **_: Any,
) -> Tensor:
    """CUDA's fused attention; the meta device would otherwise materialise the scores."""
    if attn_mask is not None:
        raise ValueError("fused attention takes no mask")
    return torch.ops.aten._scaled_dot_product_flash_attention(q, k, v, dropout_p, is_causal)[0]


def fused_dropout(x: Tensor, p: float, training: bool = True, inplace: bool = False) -> Tensor:
    """CUDA's dropout, which saves a one-byte mask."""
    return torch.native_dropout(x, p, True)[0] if training and p else x


def record(spec: Spec, max_ops: int = MAX_OPS) -> tuple[list[tuple[str, int, int]], int]:
    """Run as many whole steps as fit in `max_ops` events; return the events and step count."""
    workload, seed, config = spec
    recorder, steps, before, longest = Recorder(), 0, 0, 0
    gc.disable()  # Cycles are collected between steps only, which makes the order repeatable.
    as_on_cuda: Config = {"scaled_dot_product_attention": flash, "dropout": fused_dropout}
    with mock.patch.multiple(functional, **as_on_cuda), recorder:
        for _ in workload(np.random.default_rng(seed), **config):
            gc.collect(0)
            steps += 1
            total = len(recorder.events) + len(recorder.live)
            before, longest = total, max(longest, total - before)
            if total + longest > max_ops:
                break
    gc.enable()
    gc.collect()
    for finalizer in list(recorder.live.values()):  # Anything a library still holds.
        finalizer()
    return recorder.events, steps


def peak_bytes(events: list[tuple[str, int, int]]) -> int:
    return int(np.cumsum([n if action == "allocate" else -n for action, _, n in events]).max())
