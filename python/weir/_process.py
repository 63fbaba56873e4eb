"""The figures of whole devices."""

import ctypes

from weir import _convert
from weir._errors import check
from weir._native import api
from weir._records import Stats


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
