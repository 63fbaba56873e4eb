"""The page's chart: speed, fit and driver work on each trace."""

from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, NullLocator, StrMethodFormatter

from ..race.results import Json, Metric, costly, figure, read
from .summary import TITLES, field

# Okabe and Ito's colours, with a shape each, so that the chart reads without colour too.
STYLES = {
    "weir": {"color": "#0072B2", "marker": "o", "s": 48, "zorder": 4},
    "torch-exp": {"color": "#D55E00", "marker": "s", "s": 30, "zorder": 3},
    "torch": {"color": "#E69F00", "marker": "x", "s": 28, "zorder": 2},
    "rmm-fixed": {"color": "#009E73", "marker": "^", "s": 42, "zorder": 2},
}


def spare_percent(result: Json) -> float:
    return 100 * (figure("tight", "smallest_ratio")(result) - 1)


def panel(axes: Any, traces: Json, names: list[str], metric: Metric, title: str) -> None:
    for lane, name in enumerate(names):
        shift = 0.2 * (lane - (len(names) - 1) / 2)  # so that equal figures do not hide each other
        values = [read(metric, row[name]) for row in traces.values()]
        points = [(x, place + shift) for place, x in enumerate(values) if x is not None]
        if points:
            axes.scatter(*zip(*points, strict=True), label=TITLES[name], **STYLES[name])
    axes.set_title(title, loc="left", fontsize=10.5)
    for place in range(0, len(traces), 2):
        axes.axhspan(place - 0.5, place + 0.5, color="#f3f3f3", linewidth=0, zorder=0)
    axes.grid(axis="x", color="#dddddd")
    axes.set_axisbelow(True)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def logarithmic(axes: Any, ticks: list[float], form: str) -> None:
    """Logarithmic from the first tick after 0, and linear below it."""
    axes.set_xscale("symlog", linthresh=ticks[1], linscale=0.5)
    axes.xaxis.set_major_locator(FixedLocator(ticks))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(StrMethodFormatter(form))
    axes.set_xlim(-0.2 * ticks[1], 1.6 * max(axes.dataLim.xmax, ticks[1]))


def draw(run: Json, path: Path) -> None:
    traces = run["traces"]
    names = [name for name in field(run) if name in STYLES]
    chart = Figure(figsize=(11, 5.2), layout="constrained")
    speed, fit, work = chart.subplots(1, 3, sharey=True, gridspec_kw={"wspace": 0.06})

    panel(speed, traces, names, figure("ns_per_op"), "Time\nns per operation")
    speed.set_xlim(left=-10)
    panel(fit, traces, names, spare_percent, "Fit\nsmallest card, above the live peak")
    logarithmic(fit, [0, 1, 3, 10, 30, 100], "{x:.0f}%")
    calls = costly("tight", "at_1.05", "steady_calls")
    panel(work, traces, names, calls, "Driver work on a 1.05 x card\ncostly calls once warm")
    logarithmic(work, [0, 10, 100, 1_000, 10_000, 100_000], "{x:,.0f}")

    speed.set_yticks(range(len(traces)), list(traces))
    speed.set_ylim(len(traces) - 0.5, -0.5)
    chart.legend(
        *speed.get_legend_handles_labels(),
        loc="outside lower center",
        ncols=len(names),
        frameon=False,
        title="On the simulated driver. Further left is better. No mark: out of memory.",
    )
    with mpl.rc_context({"svg.hashsalt": "weir"}):  # the same figures give the same file
        chart.savefig(path, metadata={"Date": None})
