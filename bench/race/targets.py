"""What Weir sets out to do, held against a run."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Literal

from . import growth
from .results import (
    TIGHT_CARDS,
    Json,
    Metric,
    costly,
    figure,
    measured,
    read,
    side_by_side,
    waits,
)
from .tables import Rows

WEIR, TORCH, RMM = "weir", "torch-exp", "rmm-fixed"
Summary = Callable[[list[float]], float]


@dataclass(frozen=True)
class Target:
    """A figure and its bound. The figure is None if a failure kept it from being measured."""

    label: str
    value: float | None
    relation: Literal[">=", "<=", "<"]
    bound: float

    @property
    def holds(self) -> bool:
        if self.value is None:
            return False
        if self.value == self.bound:
            return self.relation != "<"
        return (self.value > self.bound) == (self.relation == ">=")


def over(traces: Json, metric: Metric, first: str, second: str, summary: Summary) -> float | None:
    """One contender's summary over another's, on the traces that both complete."""
    above, below = side_by_side(traces, metric, first, second)
    if not above:
        return None
    if not summary(below):
        return math.inf if summary(above) else 0
    return summary(above) / summary(below)


def own(traces: Json, metric: Metric, summary: Summary) -> float | None:
    """Weir's summary, if it has a figure for every trace."""
    (values,) = side_by_side(traces, metric, WEIR)
    return summary(values) if len(values) == len(traces) else None


def failures(traces: Json, *card: str) -> int:
    return len(traces) - len(side_by_side(traces, figure(*card, "steady_footprint"), WEIR)[0])


def trace_targets(traces: Json, names: Json) -> Iterator[Target]:
    for peer, title, bound in ((TORCH, "PyTorch", 10), (RMM, "RMM", 3)):
        if peer in names:
            speedup = over(traces, figure("ns_per_op"), peer, WEIR, geometric_mean)
            yield Target(f"traces: times faster than {title}", speedup, ">=", bound)

    footprint = over(traces, figure("cold_footprint"), WEIR, TORCH, geometric_mean)
    warm_up = over(traces, costly("cold_calls"), WEIR, TORCH, sum)
    warm = own(traces, costly("steady_calls"), sum)
    yield Target("roomy card: footprint / PyTorch's", footprint, "<=", 1)
    yield Target("roomy card: costly calls to warm up / PyTorch's", warm_up, "<=", 0.75)
    yield Target("roomy card: costly calls once warm", warm, "<=", 0)

    if measured(traces, "tight"):
        smallest = figure("tight", "smallest_ratio")
        mean, most = own(traces, smallest, geometric_mean), own(traces, smallest, max)
        calls = over(traces, costly("tight", "at_1.05", "steady_calls"), WEIR, TORCH, sum)
        yield Target("smallest card / live peak, geometric mean", mean, "<=", 1.01)
        yield Target("smallest card / live peak, worst", most, "<=", 1.025)
        yield Target("1.05 x card: traces that fail", failures(traces, "tight", "at_1.05"), "<=", 0)
        yield Target("1.05 x card: costly calls once warm / PyTorch's", calls, "<=", 0.15)

    if measured(traces, "lag"):
        failed = failures(traces, "lag", "at_1.05")
        yield Target("lagging device: traces that fail on a 1.05 x card", failed, "<=", 0)
        for card, words in TIGHT_CARDS.items():
            share = over(traces, waits(card), WEIR, TORCH, sum)
            yield Target(f"lagging device: waits on {words} / PyTorch's", share, "<", 1)


def worst(traces: Json, metric: Metric, compare: Callable[[float, float], float]) -> float | None:
    """The most that Weir's figure for a trace, compared with PyTorch's, comes to."""
    ours, theirs = side_by_side(traces, metric, WEIR, TORCH)
    return round(max(map(compare, ours, theirs)), 6) if len(ours) == len(traces) > 0 else None


def stream_targets(traces: Json) -> Iterator[Target]:
    for name, words, bound in (
        (WEIR, "unattached", 4),
        ("weir-attached", "attached", 4),
        ("weir-stream", "reuse=stream, unattached", 8),
        ("weir-stream-attached", "reuse=stream, attached", 8),
        ("weir-vouched", "reuse=stream, vouched for", 8),
    ):
        speedup = over(traces, figure("ns_per_op"), TORCH, name, geometric_mean)
        yield Target(f"streams, {words}: times faster than PyTorch", speedup, ">=", bound)
    if measured(traces, "tight"):
        excess = worst(traces, figure("tight", "smallest_ratio"), operator.sub)
        yield Target("streams: smallest card less PyTorch's, worst", excess, "<=", 0.005)
    if measured(traces, "lag"):
        footprint = worst(traces, figure("lag", "roomy", "steady_footprint"), operator.truediv)
        share = over(traces, waits("at_1.05"), WEIR, TORCH, sum)
        yield Target("streams, lagging: footprint / PyTorch's, worst", footprint, "<=", 1.05)
        yield Target("streams, lagging: waits on a 1.05 x card / PyTorch's", share, "<=", 1)


def survivor_targets(traces: Json) -> Iterator[Target]:
    smallest = figure("tight", "smallest_ratio")
    medium = {label: row for label, row in traces.items() if "medium" in label}
    small = {label: row for label, row in traces.items() if label not in medium}
    if small:
        ratio = own(small, smallest, max)
        yield Target("survivors up to 1 MiB: smallest card / live peak", ratio, "<=", 1.01)
    if medium:
        ratio = worst(medium, smallest, operator.truediv)
        yield Target("survivors of 2 to 6 MiB: smallest card / PyTorch's", ratio, "<=", 1)


def c10_targets(traces: Json) -> Iterator[Target]:
    for suffix, words in (("", "default"), ("-side", "side")):
        names = f"torch-c10{suffix}", f"weir-c10{suffix}"
        speedup = over(traces, figure("ns_per_op"), *names, geometric_mean)
        yield Target(f"c10::Allocator, {words} stream: times faster than PyTorch", speedup, ">=", 5)


def micro_targets(micro: Json) -> Iterator[Target]:
    for label, name, loop, bound in (
        ("attached stream", "weir-attached", "churn_1", 8),
        ("two threads, attached", "weir-attached", "churn_2", 4),
        ("any other stream", WEIR, "churn_1", 1),
    ):
        if name in micro and TORCH in micro:
            speedup = over({loop: micro}, figure(loop, "ns_per_op"), TORCH, name, sum)
            yield Target(f"{label}: times faster than PyTorch", speedup, ">=", bound)


def growth_targets(measures: Json) -> Iterator[Target]:
    steepest = read(lambda cases: max(map(growth.ratio, cases.values())), measures["cases"])
    host = read(growth.host_bytes, {"host": measures["host"]})
    log = read(growth.log_ratio, {"log": measures["log"]})
    yield Target("100 x the pool: times the instructions, worst", steepest, "<=", 2)
    yield Target("host bytes a block", host, "<=", 128)
    yield Target("a logged operation / an unlogged one", log, "<=", 5)
    tag = read(growth.tag_ratio, {"log": measures["log"]})
    stall = read(growth.longest_stall, {"stalls": measures["stalls"]})
    yield Target("a tagged operation / an untagged one", tag, "<=", 1.5)
    yield Target("a million blocks: the longest wait of a free, ms", stall, "<=", 5)


def targets(run: Json) -> Iterator[Target]:
    """Those that the run measured. All are set for the simulated driver."""
    if not run["simulated"]:
        return
    if run["traces"] and {WEIR, TORCH} <= run["contenders"].keys():
        yield from trace_targets(run["traces"], run["contenders"])
    if run.get("streams"):
        yield from stream_targets(run["streams"])
    if measured(run.get("survivors", {}), "tight"):
        yield from survivor_targets(run["survivors"])
    if run.get("c10"):
        yield from c10_targets(run["c10"])
    if run.get("sources"):
        cost = over(run["sources"], figure("ns_per_op"), WEIR, "weir-unsourced", geometric_mean)
        yield Target("time with sources / with sources=off", cost, "<=", 1.1)
    yield from micro_targets(run["micro"])
    if run["growth"]:
        yield from growth_targets(run["growth"])


def target_rows(held: list[Target]) -> Rows:
    rows = [["", "measured", "target", ""]]
    for target in held:
        value = "-" if target.value is None else f"{target.value:,.3f}".removesuffix(".000")
        verdict = "holds" if target.holds else "MISSED"
        rows.append([target.label, value, f"{target.relation} {target.bound}", verdict])
    return rows
