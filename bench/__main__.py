"""Race GPU allocators on allocation traces, on the simulated driver or a real one."""

import argparse
import json
import os
import sys
from pathlib import Path

from .race import contenders, growth, machine, prices
from .race.errors import BenchError
from .race.heats import Plan, Race, find_traces
from .race.launch import Launcher
from .race.peers import Workshop
from .race.results import Json, problems
from .race.tables import Table, tables
from .race.targets import target_rows, targets
from .race.wheels import Wheels

ROOT = Path(__file__).resolve().parent.parent


def measure(args: argparse.Namespace) -> Json:
    further = any(getattr(args, kind) for kind in contenders.FIELDS)
    if not (args.traces or further or args.micro or args.growth):
        raise BenchError("name a trace or a folder of traces, or --micro, or --growth")
    if args.gpu and (args.tight or args.lag or args.growth or args.capacity or args.jobs > 1):
        raise BenchError("--tight, --lag, --growth, --capacity and --jobs need the simulator")
    costs = prices.measured(args.costs) if args.costs else prices.PUBLISHED
    traces = find_traces(args.traces)
    chosen = contenders.select(args.contenders, gpu=args.gpu) if traces or args.micro else {}
    simulator = None if args.gpu else Workshop.program(args.sim / "libcuda.so.1").parent
    workshop = Workshop(args.build, simulator, Wheels(args.build / "wheels", args.offline))
    launcher = Launcher(workshop, args.weir)
    race = Race(launcher, chosen)
    run = {
        "machine": machine.describe(),
        "simulated": not args.gpu,
        "lag": args.lag,
        "prices": costs,
        "contenders": race.describe(),
        "growth": growth.measure(launcher) if args.growth else {},
        "traces": race.traces(traces, Plan(args.capacity, args.tight, args.lag, args.jobs)),
        "micro": {},
    }
    for kind, field_names in contenders.FIELDS.items():
        if folder := getattr(args, kind):
            rivals = Race(launcher, contenders.select(field_names, gpu=args.gpu))
            lag = args.lag if kind == "streams" else None
            plan = Plan(None, args.tight and kind not in contenders.TIMED_ONLY, lag, args.jobs)
            run[kind] = rivals.traces(find_traces([folder]), plan)
    if args.micro:
        print("bench: hot loops", file=sys.stderr)
        field = {name: chosen[name] for name in race.entries}
        if "weir" in field:
            field.setdefault("weir-attached", contenders.CONTENDERS["weir-attached"])
        run["micro"] = Race(launcher, field).micro()
    if args.save:
        args.save.write_text(json.dumps(run, indent=1) + "\n")
    return run


def load(args: argparse.Namespace) -> Json:
    try:
        run: Json = json.loads(args.results.read_text())
    except ValueError as error:
        raise BenchError(f"{args.results} is not a saved run: {error}") from error
    return run


def report(run: Json, *, strict: bool) -> None:
    for table in tables(run):
        print(table)
    held = list(targets(run))
    if held:
        print(Table("Targets", target_rows(held)))
    missed = [f"missed: {target.label}" for target in held if not target.holds]
    if held and not missed:
        print("every target holds")
    rows = {**run["traces"], "the hot loops": run["micro"], "the growth benchmark": run["growth"]}
    for kind in contenders.FIELDS:
        rows |= {f"{label} ({kind})": row for label, row in run.get(kind, {}).items()}
    faults = [
        f"{name} on {label}: {problem}"
        for label, row in rows.items()
        for name, result in row.items()
        for problem in problems(result)
    ]
    if faults or (strict and missed):
        raise BenchError("\nbench: ".join(dict.fromkeys(faults or missed)))


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def absolute(text: str) -> Path:
    return Path(text).resolve()


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="python3 -m bench", description=__doc__)
    commands = top.add_subparsers(dest="command", required=True)

    run = commands.add_parser("run", help="measure, and print the tables")
    run.set_defaults(results_of=measure)
    add = run.add_argument
    add("traces", nargs="*", type=Path, metavar="TRACE", help="a log, or a folder of logs")
    add(
        "--contenders",
        metavar="A,B",
        default=contenders.DEFAULT,
        help=f"any of {', '.join(contenders.CONTENDERS)}, or NAME=PATH.so (default: %(default)s)",
    )
    add("--tight", action="store_true", help="also find the smallest card for each trace")
    add("--lag", type=positive, metavar="N", help="also count waits for a device N operations late")
    add("--streams", type=Path, metavar="FOLDER", help="also race on traces of several streams")
    add(
        "--survivors", type=Path, metavar="FOLDER", help="and on those with long-lived small blocks"
    )
    add("--c10", type=Path, metavar="FOLDER", help="and on these, through PyTorch's interface")
    add("--sources", type=Path, metavar="FOLDER", help="and on these, against sources=off")
    add("--micro", action="store_true", help="also run the hot loops")
    add("--growth", action="store_true", help="also measure large pools and the log (valgrind)")
    add("--capacity", type=positive, metavar="BYTES", help="the card's size in the timed run")
    add("--jobs", type=positive, default=1, help="replays to run at once (disturbs timings)")
    add("--costs", type=Path, metavar="FILE", help="price driver calls by the GPU kit's costs.txt")
    add("--save", type=Path, metavar="FILE", help="write the results there as JSON")
    add("--gpu", action="store_true", help="use the real driver")
    add("--offline", action="store_true", help="use the peers that are installed, of any version")
    add("--build", type=absolute, default=ROOT / "build/bench", help="where the tools are built")
    add("--sim", type=absolute, default=ROOT / "build/simcuda", help="the simulator's folder")
    library = os.environ.get("WEIR_LIB", ROOT / "target/release/libweir.so")
    add("--weir", type=absolute, default=library, help="libweir.so (default: $WEIR_LIB, or ours)")

    show = commands.add_parser("show", help="print the tables of a saved run")
    show.set_defaults(results_of=load)
    show.add_argument("results", type=Path)
    for command in (run, show):
        command.add_argument("--strict", action="store_true", help="fail if a target is missed")
    return top


def main() -> None:
    args = parser().parse_args()
    try:
        report(args.results_of(args), strict=args.strict)
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    main()
