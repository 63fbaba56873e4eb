"""How an operation's cost grows with the pool, and what a block and a log cost the host."""

import re
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from .errors import BenchError
from .launch import Launcher
from .results import Json

LIVE_BLOCKS = 1_000_000
# Collection is switched off inside these, so that the simulator's own work is left out.
DRIVER_FUNCTIONS = ("cuCtx*", "cuDevice*", "cuEvent*", "cuMem*", "cuStream*", "cuThread*")


@dataclass(frozen=True)
class Case:
    """One of growth/growth.c's shapes, at its full size."""

    shape: str
    size: int
    what: str


CASES = (
    Case("blocks", LIVE_BLOCKS, "live blocks"),
    Case("holes", 100_000, "holes of nearly equal size"),
    Case("streams", 1_000, "streams"),
    Case("busy-streams", 1_000, "streams with work pending"),
)


def count_instructions(launcher: Launcher, shape: str, size: int, streams: str) -> Json:
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder, "callgrind.out")
        valgrind = ["valgrind", "--quiet", "--tool=callgrind", f"--callgrind-out-file={profile}"]
        toggles = [f"--toggle-collect={name}" for name in DRIVER_FUNCTIONS]
        start = ["--instr-atstart=no", "--collect-atstart=yes"]
        program = [str(launcher.tool("growth")), shape, str(size), streams]
        # The sampler of sources goes by the clock, which Valgrind slows.
        unsampled = ["env", "WEIR_POOL_OPTIONS=sources=off"]
        result = launcher.run([*unsampled, *valgrind, *toggles, *start, *program])
        if "error" in result:
            return result
        totals = re.findall(r"^totals: (\d+)", profile.read_text(), re.MULTILINE)
        return {**result, "instructions_per_op": int(totals[0]) / result["ops"]}


def measure(launcher: Launcher) -> Json:
    if not shutil.which("valgrind"):
        raise BenchError("--growth needs valgrind")
    cases = {}
    for case in CASES:
        for streams in ("attached", "unattached"):
            label = f"{case.size:,} {case.what}, {streams}"
            print(f"bench: {label}", file=sys.stderr)
            cases[label] = {
                "hundredth": count_instructions(launcher, case.shape, case.size // 100, streams),
                "full": count_instructions(launcher, case.shape, case.size, streams),
            }
    host = {
        streams: launcher.run([launcher.tool("growth"), "blocks", str(LIVE_BLOCKS), streams])
        for streams in ("attached", "unattached")
    }
    with tempfile.TemporaryDirectory() as folder:
        log = launcher.run([launcher.tool("logging"), Path(folder, "log.csv")])
    stalls = launcher.run([launcher.tool("stalls"), str(LIVE_BLOCKS)])
    return {"cases": cases, "host": host, "log": log, "stalls": stalls}


def ratio(case: Json) -> float:
    """Instructions per operation at full size, over those at a hundredth."""
    return float(case["full"]["instructions_per_op"] / case["hundredth"]["instructions_per_op"])


def host_bytes(growth: Json) -> float:
    return max(float(run["host_bytes_per_item"]) for run in growth["host"].values())


def log_ratio(growth: Json) -> float:
    return float(growth["log"]["logged_ns"] / growth["log"]["unlogged_ns"])


def tag_ratio(growth: Json) -> float:
    return float(growth["log"]["tagged_ns"] / growth["log"]["unlogged_ns"])


def longest_stall(growth: Json) -> float:
    return max(float(growth["stalls"][job]) for job in ("failure", "report", "limit change"))
