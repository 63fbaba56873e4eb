"""A run's tables, for the terminal."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean, geometric_mean

from . import growth, prices
from .contenders import TIMED_ONLY
from .results import (
    CARDS,
    TIGHT_CARDS,
    Json,
    Metric,
    costly,
    figure,
    measured,
    problems,
    read,
    side_by_side,
    waits,
)

Rows = list[list[str]]
Average = tuple[str, Callable[[list[float]], float]]
GEOMEAN: Average = ("geomean", geometric_mean)
MEAN: Average = ("mean", fmean)
TOTAL: Average = ("total", sum)
FURTHER_TITLES = {
    "streams": "Several streams",
    "survivors": "Small blocks that outlive large ones",
    "c10": "Through c10::Allocator",
    "sources": "Tracing blocks to their lines",
}


@dataclass(frozen=True)
class Table:
    """A title over rows, of which the first is the header."""

    title: str
    rows: Rows

    def __str__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        lines = [self.title]
        for label, *cells in self.rows:
            padded = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
            lines.append("  ".join(["", label.ljust(widths[0]), *padded]))
        return "\n".join(lines) + "\n"


def cell(metric: Metric, result: Json, form: str) -> str:
    value = read(metric, result)
    if value is None:
        return "FAIL" if any(problems(result)) else "OOM"
    return format(value, form)


def per_trace(traces: Json, names: list[str], metric: Metric, form: str, average: Average) -> Rows:
    rows = [["", *names]]
    rows += [[label, *(cell(metric, row[n], form) for n in names)] for label, row in traces.items()]
    columns = [side_by_side(traces, metric, name)[0] for name in names]
    for label, summarize in (average, ("worst", max)):
        rows.append([f"[{label}]", *(format(summarize(c), form) if c else "-" for c in columns)])
    if any(len(column) < len(traces) for column in columns):
        rows.append(["[completed]", *(f"{len(column)}/{len(traces)}" for column in columns)])
    return rows


def calls_per_op(result: Json) -> float:
    return float(sum(result["steady_calls"].values()) / result["ops"])


def trace_tables(run: Json) -> Iterator[Table]:
    traces = run["traces"]
    memory = {name: about["memory"] for name, about in run["contenders"].items()}
    allocators = [name for name in memory if memory[name] != "none"]
    growers = [name for name in memory if memory[name] == "grows"]

    def ratios(title: str, metric: Metric, names: list[str], form: str = ".3f") -> Table:
        return Table(title, per_trace(traces, names, metric, form, GEOMEAN))

    def counts(title: str, metric: Metric) -> Table:
        return Table(title, per_trace(traces, allocators, metric, ",.0f", TOTAL))

    yield ratios("Host ns per operation, steady state", figure("ns_per_op"), list(memory), ".1f")
    # A real driver's free memory need not move for a small trace, and 0 has no geometric mean.
    average = GEOMEAN if run["simulated"] else MEAN
    footprints = per_trace(traces, growers, figure("cold_footprint"), ".3f", average)
    yield Table("Footprint / live peak, first pass", footprints)
    if not run["simulated"]:
        return
    any_calls = per_trace(traces, allocators, calls_per_op, ".3f", MEAN)
    yield Table("Driver calls of any kind per operation, steady state", any_calls)
    for state, metric in prices.modelled(run).items():
        if "card" not in state or measured(traces, "tight"):
            yield ratios(f"Modelled ns per operation, {state}", metric, allocators, ",.1f")
    yield counts("Costly driver calls, first pass", costly("cold_calls"))
    yield counts("Costly driver calls, steady state", costly("steady_calls"))
    if measured(traces, "tight"):
        yield ratios("Smallest card / live peak", figure("tight", "smallest_ratio"), allocators)
        for card, words in TIGHT_CARDS.items():
            title = f"Costly driver calls, steady state, on {words}"
            yield counts(title, costly("tight", card, "steady_calls"))
    if measured(traces, "lag"):
        lag = f"Device {run['lag']} operations behind"
        footprint = figure("lag", "roomy", "steady_footprint")
        yield ratios(f"{lag}: footprint / live peak on a roomy card", footprint, growers)
        for card, words in CARDS.items():
            yield counts(f"{lag}: waits on {words}, steady state", waits(card))
        yield Table(f"{lag}: Weir beside PyTorch", lag_rows(traces, "torch-exp", "weir"))


def lag_rows(traces: Json, *names: str) -> Rows:
    """Sums over the traces that all the named contenders complete on each card."""
    names = tuple(name for name in names if all(name in row for row in traces.values()))
    rows = [["", *names]]
    for card, words in CARDS.items():
        steady = figure("lag", card, "steady_footprint")
        common = {
            label: row
            for label, row in traces.items()
            if all(read(steady, row[name]) is not None for name in names)
        }
        counts = (str(len(side_by_side(traces, steady, name)[0])) for name in names)
        rows.append([f"on {words}: traces completed, of {len(traces)}", *counts])
        if not common:
            continue
        footprints = side_by_side(common, steady, *names)
        rows.append(["  footprint / live peak", *(f"{geometric_mean(c):.3f}" for c in footprints)])
        for label, metric in {
            "waits, first pass": waits(card, "cold"),
            "waits, steady state": waits(card),
            "operations that waited": figure("lag", card, "steady_waits", "stalled_ops"),
            "length of the waits, in operations": figure("lag", card, "steady_waits", "ops_waited"),
            "costly driver calls": costly("lag", card, "steady_calls"),
        }.items():
            columns = side_by_side(common, metric, *names)
            rows.append([f"  {label}", *(f"{sum(column):,.0f}" for column in columns)])
    return rows


def micro_rows(micro: Json, *, simulated: bool) -> Rows:
    lines = {
        "allocate and free 4 KiB, ns per operation": figure("pair", "ns_per_op"),
        "churn on one thread, ns per operation": figure("churn_1", "ns_per_op"),
        "churn on two threads, ns per operation": figure("churn_2", "ns_per_op"),
        "  cores busy": figure("churn_2", "busy_cores"),
        "  driver calls per operation": figure("churn_2", "calls_per_op"),
        "the driver's own cuEventRecord, ns": figure("event_record", "ns_per_op"),
    }
    if not simulated:
        del lines["  driver calls per operation"]
    rows = [[label, *(cell(m, r, ".1f") for r in micro.values())] for label, m in lines.items()]
    return [["", *micro], *rows]


def growth_rows(cases: Json) -> Rows:
    columns = {
        "with a hundredth": (figure("hundredth", "instructions_per_op"), ",.0f"),
        "with all": (figure("full", "instructions_per_op"), ",.0f"),
        "ratio": (growth.ratio, ".2f"),
        "driver calls": (figure("full", "calls_per_op"), ".2f"),
    }
    rows = [
        [label, *(cell(metric, case, form) for metric, form in columns.values())]
        for label, case in cases.items()
    ]
    return [["", *columns], *rows]


def overhead_rows(measures: Json) -> Rows:
    host = cell(growth.host_bytes, {"host": measures["host"]}, ".1f")
    log, stalls = measures["log"], measures["stalls"]
    return [
        ["", "weir"],
        [f"host bytes a block, at the peak, with {growth.LIVE_BLOCKS:,} live", host],
        ["an operation with no log, ns", cell(figure("unlogged_ns"), log, ".1f")],
        ["an operation under a tag of two levels, ns", cell(figure("tagged_ns"), log, ".1f")],
        ["an operation logged to a file, ns", cell(figure("logged_ns"), log, ".1f")],
        *(
            [f"the longest wait of a free behind a {job}, ms", cell(figure(job), stalls, ".1f")]
            for job in ("failure", "report", "limit change")
        ),
    ]


def further_rows(traces: Json, kind: str) -> Rows:
    """Each trace's main figures, for the sets beyond the first."""
    names = list(next(iter(traces.values())))
    lines = {"ns per operation": (figure("ns_per_op"), ".1f")}
    if measured(traces, "tight"):
        lines["smallest card / live peak"] = (figure("tight", "smallest_ratio"), ".3f")
    if measured(traces, "lag"):
        lines["lagging: roomy footprint"] = (figure("lag", "roomy", "steady_footprint"), ".3f")
        lines["lagging: waits on a 1.05 x card"] = (waits("at_1.05"), ",.0f")
    rows = [["", *names]]
    for label, row in traces.items():
        if kind not in TIMED_ONLY:
            rows.append([label, *[""] * len(names)])
        for what, (metric, form) in lines.items():
            title = f"{label}, {what}" if kind in TIMED_ONLY else f"  {what}"
            rows.append([title, *(cell(metric, row[name], form) for name in names)])
    return rows


def tables(run: Json) -> Iterator[Table]:
    if run["traces"]:
        yield from trace_tables(run)
    for kind, title in FURTHER_TITLES.items():
        if run.get(kind):
            yield Table(title, further_rows(run[kind], kind))
    if run["micro"]:
        rows = micro_rows(run["micro"], simulated=run["simulated"])
        yield Table("Hot loops on created streams", rows)
    if run["growth"]:
        yield Table("Weir's instructions per operation", growth_rows(run["growth"]["cases"]))
        yield Table("Host memory and logging", overhead_rows(run["growth"]))
