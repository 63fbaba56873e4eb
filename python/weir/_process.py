"""The figures of whole devices."""

import ctypes
import os
from typing import Literal, get_args

from weir import _convert
from weir._errors import check
from weir._native import api
from weir._records import Stats

BudgetFormat = Literal["text", "json", "prometheus"]


def gpu_count() -> int:
    """Count the GPUs: 0 without a driver. It starts CUDA, which a forked child then cannot use."""
    count = ctypes.c_uint32()
    check(api.weir_gpu_count(count))
    return count.value


def device_stats(device: str) -> Stats:
    """Return the figures of all the process's pools on one device."""
    return _convert.record(Stats, api.weir_device_stats, _convert.device(device))


def device_reset_peaks(device: str) -> None:
    check(api.weir_device_reset_peaks(_convert.device(device)))


def device_account(device: str, allocated_bytes: int, reserved_bytes: int) -> None:
    """Add memory that another allocator took (negative: gave back) to a device's figures."""
    allocated = _convert.signed(allocated_bytes, "allocated_bytes")
    reserved = _convert.signed(reserved_bytes, "reserved_bytes")
    check(api.weir_device_account(_convert.device(device), allocated, reserved))


def metrics() -> str:
    """Return all pools and profilers as one Prometheus text. It never waits for a GPU."""

    def scrape(_: int, __: int, text: object) -> int:
        return int(api.weir_metrics(text))

    return _convert.report(scrape, 0, "prometheus", ("prometheus",))


def budget_join(device: str, path: str | os.PathLike[str], nbytes: int) -> None:
    """Count what this process holds on `device` in a budget that it shares with others."""
    size = _convert.unsigned(nbytes, "nbytes")
    check(
        api.weir_budget_join(
            _convert.device(device), _convert.text(os.fsdecode(path), "a path"), size
        )
    )


def budget_report(path: str | os.PathLike[str], format: BudgetFormat = "text") -> str:
    """Describe a budget's members."""
    name = _convert.text(os.fsdecode(path), "a path")
    return _convert.report(
        lambda _, *rest: api.weir_budget_report(name, *rest), 0, format, get_args(BudgetFormat)
    )
