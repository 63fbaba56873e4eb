"""The one pool on each device that PyTorch, CuPy and RMM share, so that one limit covers them all.

A GPU's pool is made when that GPU is first used: making it sooner would put a context on GPUs that
the process never needs, and keep forked children from using CUDA.
"""

import ctypes
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping

from weir import _convert
from weir._convert import Option
from weir._errors import InvalidArgumentError, WrongStateError, check
from weir._native import api, hooks
from weir._pool import Pool, kind_of, opens_to_peers

_MAX_GPUS = 128
_gpu_pools: dict[int, Pool] = {}
_host_pool: dict[str, Pool] = {}  # Keyed by the options that it was made with.
_gpu_options = ""
_gpu_keywords: dict[str, Option] = {}


def shared_pool(device: str) -> Pool:
    """Return the pool that the plug-ins use on "cuda:N" or "host", making it if need be."""
    if device == "host":
        return configure_host(None, {})
    match = re.fullmatch(r"cuda:([0-9]{1,9})", str(device))
    if not match:
        raise InvalidArgumentError(f'a shared pool is on "cuda:N" or "host", not on {device!r}')
    return gpu_pool(int(match[1]))


def gpu_pool(gpu: int) -> Pool:
    if gpu not in _gpu_pools:
        configure_gpus((), {})
        handle = ctypes.c_void_p()
        check(hooks.weir_py_shared_open(gpu, handle))
        _gpu_pools.setdefault(gpu, Pool._borrow(handle.value or 0))
    return _gpu_pools[gpu]


def gpu_of(pool: Pool) -> int:
    if not isinstance(pool, Pool):
        raise TypeError(f'install() takes pools, or options such as limit="1GiB", not {pool!r}')
    if kind_of(pool) != "cuda":
        raise InvalidArgumentError(f'GPU arrays need a "cuda" pool, not one on "{pool.device}"')
    return int(pool.device.partition(":")[2])


def configure_gpus(pools: Iterable[Pool], options: Mapping[str, Option]) -> None:
    """Share `pools` on their GPUs, and make the other GPUs' pools with `options`."""
    global _gpu_options
    offers = [(gpu_of(pool), pool) for pool in pools]
    wanted = _joined(options) or _gpu_options
    text = _convert.text(wanted, "an option")
    check(api.weir_pool_check_options(b"cuda", text))
    if wanted != _gpu_options and (_gpu_options or hooks.weir_py_shared_any()):
        raise _too_late(wanted, "cuda:N")

    for gpu, pool in offers:
        shared = ctypes.c_void_p()
        check(hooks.weir_py_shared_offer(gpu, pool.handle, shared))
        if shared.value != pool.handle:
            raise _taken(pool.device)
        pool._never_destroy()
        _gpu_pools[gpu] = pool
    check(hooks.weir_py_shared_set_options(text, opens_to_peers("cuda", wanted)))
    _gpu_options = wanted
    _gpu_keywords.update(options)
    if "cupy" in sys.modules:
        hooks.weir_py_shared_need_copies()
    # NCCL would try to register the buffers of captured collectives, which needs export=on.
    os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")


def gpu_options() -> Mapping[str, Option]:
    return _gpu_keywords


def gpus_that_refuse_copies() -> list[int]:
    """Return those whose shared pools are mapped, on a machine where some GPUs are not peers."""
    mapped = [
        gpu
        for gpu in range(_MAX_GPUS)
        if hooks.weir_py_shared_find(gpu)
        and json.loads(gpu_pool(gpu).report("json"))["backend"] == "mapped"
    ]
    return mapped if mapped and "no_peers" in _quirks() else []


def _quirks() -> dict[str, str]:
    def describe(_: int, form: int, text: object) -> int:
        return int(api.weir_system_report(form, text))

    return dict(json.loads(_convert.report(describe, 0, "json", ("json",)))["quirks"])


def check_host(pool: Pool | None, options: Mapping[str, Option]) -> None:
    """Raise what `configure_host` would, and change nothing."""
    wanted = "" if pool else _joined(options)
    check(api.weir_pool_check_options(b"host", _convert.text(wanted, "an option")))
    for made_with, shared in _host_pool.items():
        if pool and pool is not shared:
            raise _taken("host")
        if wanted and wanted != made_with:
            raise _too_late(wanted, "host")


def configure_host(pool: Pool | None, options: Mapping[str, Option]) -> Pool:
    """Return the shared host pool. If there is none yet, it is `pool`, or made with `options`."""
    check_host(pool, options)
    if not _host_pool:
        shared = pool or Pool("host", **options)
        shared._never_destroy()
        _host_pool.setdefault("" if pool else _joined(options), shared)
    return next(iter(_host_pool.values()))


def _joined(options: Mapping[str, Option]) -> str:
    return _convert.options(dict(sorted(options.items())))


def _taken(device: str) -> WrongStateError:
    return WrongStateError(
        f'the plug-ins already share another pool there: use weir.shared_pool("{device}")'
    )


def _too_late(options: str, device: str) -> WrongStateError:
    return WrongStateError(
        f'too late for "{options}": the plug-ins share their pools, so only the first install() '
        f'takes options. weir.shared_pool("{device}").set_limit() changes a limit'
    )
