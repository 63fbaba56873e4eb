"""The page's tables, in Markdown."""

from statistics import geometric_mean

from ..race import prices, tables
from ..race.results import Json, costly, figure, side_by_side
from ..race.tables import Rows
from ..race.targets import TORCH, WEIR, Summary, target_rows, targets

LEAST_SHARE_OF_CORE = 0.9  # that a lone thread gets on a quiet machine
TITLES = {
    WEIR: "Weir",
    "weir-attached": "Weir, attached",
    "weir-stream": "`reuse=stream`",
    "weir-stream-attached": "`reuse=stream`, attached",
    "weir-vouched": "`reuse=stream`, vouched for",
    "weir-unsourced": "Weir, `sources=off`",
    "weir-c10": "Weir",
    "weir-c10-side": "Weir, side stream",
    "torch-c10": "PyTorch",
    "torch-c10-side": "PyTorch, side stream",
    TORCH: "PyTorch, expandable",
    "torch": "PyTorch, default",
    "rmm-fixed": "RMM pool",
}


def markdown(rows: Rows) -> str:
    header, *body = rows
    rule = ["---", *["--:"] * (len(header) - 1)]
    lines = [[TITLES.get(name, name) for name in header], rule]
    lines += [[label.replace("  ", "&emsp;"), *cells] for label, *cells in body]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def field(run: Json) -> list[str]:
    return [name for name in TITLES if name in run["contenders"]]


def overview(run: Json) -> Rows:
    traces, names = run["traces"], field(run)
    smallest = figure("tight", "smallest_ratio")
    on_tight = costly("tight", "at_1.05", "steady_calls")
    rows = [["", *names]]

    def add(label: str, columns: list[list[float]], summary: Summary, form: str) -> None:
        rows.append([label, *(format(summary(c), form) if c else "-" for c in columns)])

    times, cards, completed = (
        [side_by_side(traces, metric, name)[0] for name in names]
        for metric in (figure("ns_per_op"), smallest, on_tight)
    )
    add("ns per operation", times, geometric_mean, ".1f")
    for state, metric in prices.modelled(run).items():
        columns = [side_by_side(traces, metric, name)[0] for name in names]
        whole = [column if len(column) == len(traces) else [] for column in columns]
        add(f"  modelled, {state}", whole, geometric_mean, ",.0f")
    add("smallest card / live peak", cards, geometric_mean, ".3f")
    add("  worst", cards, max, ".3f")
    rows.append([f"1.05 x card: completed, of {len(traces)}", *(str(len(c)) for c in completed)])
    both = dict(zip((WEIR, TORCH), side_by_side(traces, on_tight, WEIR, TORCH), strict=True))
    label = f"  costly calls once warm, on the {len(both[WEIR])} that both complete"
    add(label, [both.get(name, []) for name in names], sum, ",.0f")

    grows = [run["contenders"][name]["memory"] == "grows" for name in names]
    for label, metric, summary, form in (
        ("roomy card: footprint / live peak", figure("cold_footprint"), geometric_mean, ".3f"),
        ("  costly calls to warm up", costly("cold_calls"), sum, ",.0f"),
        ("  costly calls once warm", costly("steady_calls"), sum, ",.0f"),
    ):
        columns = [side_by_side(traces, metric, name)[0] for name in names]
        add(label, [c if g else [] for c, g in zip(columns, grows, strict=True)], summary, form)
    return rows


def machine(run: Json) -> str:
    peers = sorted({wheel for about in run["contenders"].values() for wheel in about["wheels"]})
    where = "Measured on {date} ({processor}, {cores} cores, {system})".format(**run["machine"])
    text = f"{where},\nagainst {', '.join(peers)}."
    if any(loops["churn_1"]["busy_cores"] < LEAST_SHARE_OF_CORE for loops in run["micro"].values()):
        text += "\n**The machine was busy with other work, so this run's times are noisy.**"
    return text


def recorded_blocks(run: Json) -> dict[str, str]:
    micro = {name: run["micro"][name] for name in TITLES if name in run["micro"]}
    return {
        "machine": machine(run),
        "traces": markdown(overview(run)),
        **{kind: markdown(tables.further_rows(run[kind], kind)) for kind in tables.FURTHER_TITLES},
        "hot loops": markdown(tables.micro_rows(micro, simulated=True)),
        "lag": markdown(tables.lag_rows(run["traces"], WEIR, TORCH)),
        "growth": markdown(tables.growth_rows(run["growth"]["cases"])),
        "overhead": markdown(tables.overhead_rows(run["growth"])),
    }


def targets_block(run: Json) -> str:
    return markdown(target_rows(list(targets(run))))
