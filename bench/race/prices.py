"""What driver calls cost on a card, so that a simulated run can be priced."""

import re
from pathlib import Path

from .errors import BenchError
from .results import Json, Metric, follow

Prices = dict[str, float]  # Microseconds, by kind of call.

# bench/README.md has the sources. The calls of memory are for 2 MiB.
PUBLISHED: Prices = {
    "create": 29,
    "release": 23,
    "map": 2,
    "set_access": 38,
    "unmap": 34,
    "address_reserve": 2,
    "mem_get_info": 5,
    "event_create": 0.6,
    "event_record": 0.24,
    "event_query": 1,
    "stream_wait": 0.25,
    # Nobody has published these. The first two are priced as the mapped calls that do the same,
    # and the others as the cheapest call above.
    "mem_alloc": 29 + 2 + 38,
    "mem_free": 34 + 23,
    **dict.fromkeys(["sync", "stream_get_id", "capture_query", "ctx_switch", "other"], 0.24),
}

# The rows of the GPU kit's costs.txt.
MEASURED_AS = {
    "create": "cuMemCreate, 2 MiB",
    "release": "cuMemRelease, 2 MiB",
    "map": "cuMemMap, 2 MiB",
    "set_access": "cuMemSetAccess, 2 MiB",
    "unmap": "cuMemUnmap, 2 MiB",
    "address_reserve": "cuMemAddressReserve, 2 MiB",
    "mem_get_info": "cuMemGetInfo_v2",
    "event_create": "cuEventCreate, without timing",
    "event_record": "cuEventRecord, without timing",
    "event_query": "cuEventQuery, without timing",
    "stream_wait": "cuStreamWaitEvent, without timing",
    "mem_alloc": "cuMemAlloc_v2, 2 MiB",
    "mem_free": "cuMemFree_v2, 2 MiB",
    "sync": "cuCtxSynchronize",
    "stream_get_id": "cuStreamGetId",
    "capture_query": "cuStreamIsCapturing",
    "ctx_switch": "cuCtxPushCurrent_v2",
    "other": "cuCtxGetCurrent",
}


def measured(costs: Path) -> Prices:
    rows = re.findall(r"^(cu.*?) +([\d.]+) +\S+ +\d+\s*$", costs.read_text("utf-8-sig"), re.M)
    medians = {call: float(median) for call, median in rows}
    if missing := [call for call in MEASURED_AS.values() if call not in medians]:
        raise BenchError(f"{costs} is not a whole costs.txt from the GPU kit: no {missing[0]}")
    return {kind: medians[call] for kind, call in MEASURED_AS.items()}


def modelled_ns(prices: Prices, *calls: str) -> Metric:
    """Own time for each operation, plus the driver calls at that path at their prices."""

    def metric(result: Json) -> float:
        driver_us = sum(prices[kind] * count for kind, count in follow(result, calls).items())
        return float(result["ns_per_op"] + 1000 * driver_us / result["ops"])

    return metric


def modelled(run: Json) -> dict[str, Metric]:
    prices = run.get("prices", PUBLISHED)
    return {
        "first pass": modelled_ns(prices, "cold_calls"),
        "steady state": modelled_ns(prices, "steady_calls"),
        "steady state on a 1.05 x card": modelled_ns(prices, "tight", "at_1.05", "steady_calls"),
    }
