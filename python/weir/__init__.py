"""Weir: a GPU memory pool and kernel profiler.

`weir.numpy`, `weir.torch`, `weir.cupy` and `weir.rmm` plug it into those libraries. Each is
imported, with its library, when first used.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from weir._arena import Arena
from weir._buffer import Buffer
from weir._convert import ANY_STREAM, IDLE_STREAM, NO_LIMIT, OWN_STREAM
from weir._errors import (
    DriverError,
    Error,
    FileError,
    InternalError,
    InvalidArgumentError,
    NotFoundError,
    OutOfMemoryError,
    UnavailableError,
    WrongStateError,
    last_oom,
)
from weir._native import api as _api
from weir._pool import Pool
from weir._process import (
    budget_join,
    budget_report,
    device_account,
    device_reset_peaks,
    device_stats,
    gpu_count,
    metrics,
)
from weir._profiler import Profiler
from weir._records import Cause, Stats, Timing, Verdict
from weir._shared import shared_pool
from weir._tags import current_tag, tag
from weir._tensor import Tensor

__all__ = [
    "ANY_STREAM",
    "IDLE_STREAM",
    "NO_LIMIT",
    "OWN_STREAM",
    "Arena",
    "Buffer",
    "Cause",
    "DriverError",
    "Error",
    "FileError",
    "InternalError",
    "InvalidArgumentError",
    "NotFoundError",
    "OutOfMemoryError",
    "Pool",
    "Profiler",
    "Stats",
    "Tensor",
    "Timing",
    "UnavailableError",
    "Verdict",
    "WrongStateError",
    "budget_join",
    "budget_report",
    "current_tag",
    "device_account",
    "device_reset_peaks",
    "device_stats",
    "gpu_count",
    "last_oom",
    "metrics",
    "shared_pool",
    "tag",
]

__version__: str = _api.weir_version().decode()

# Tracebacks and pickles should show the public names.
for _public in map(globals().get, __all__):
    if isinstance(_public, type):
        _public.__module__ = __name__

if TYPE_CHECKING:
    from weir import cupy as cupy
    from weir import numpy as numpy
    from weir import rmm as rmm
    from weir import torch as torch
else:

    def __getattr__(name: str) -> ModuleType:
        if name in ("cupy", "numpy", "rmm", "torch"):
            return importlib.import_module(f"weir.{name}")
        raise AttributeError(f"module 'weir' has no attribute {name!r}")
