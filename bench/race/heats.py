"""Plays every trace through every contender."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .contenders import Contender
from .errors import BenchError
from .launch import Launcher
from .results import Json


@dataclass(frozen=True)
class Plan:
    """What to measure on each trace, besides the timed run."""

    capacity: int | None
    tight: bool
    lag: int | None
    jobs: int


def find_traces(paths: list[Path]) -> dict[str, Path]:
    """The named files, and the logs in the named folders, by label."""
    files: list[Path] = []
    for path in paths:
        if path.is_dir():
            logs = [log for log in path.iterdir() if log.name.lower().endswith((".csv", ".csv.gz"))]
            if not logs:
                raise BenchError(f"{path} holds no .csv or .csv.gz file")
            files += sorted(logs)
        elif path.is_file():
            files.append(path)
        else:
            raise BenchError(f"{path} is not a file or a folder")
    labels = [file.name.removesuffix(".gz").removesuffix(".csv") for file in files]
    return {
        label if labels.count(label) == 1 else str(file): file
        for label, file in zip(labels, files, strict=True)
    }


class Race:
    """A field of contenders, built and ready."""

    def __init__(self, launcher: Launcher, contenders: dict[str, Contender]) -> None:
        self.launcher = launcher
        self.entries: dict[str, tuple[Contender, Path]] = {}
        for name, contender in contenders.items():
            try:
                self.entries[name] = contender, launcher.workshop.plugin(contender)
            except BenchError as error:
                if not (contender.wheels and launcher.workshop.wheels.offline):
                    raise
                print(f"bench: leaving out {name}: {error}", file=sys.stderr)

    def describe(self) -> Json:
        wheels = self.launcher.workshop.wheels
        return {
            name: {"wheels": [*map(wheels.version, c.wheels)], "env": c.env, "memory": c.memory}
            for name, (c, _) in self.entries.items()
        }

    def micro(self) -> Json:
        return {name: self._replay(name, "--micro") for name in self.entries}

    def traces(self, traces: dict[str, Path], plan: Plan) -> Json:
        results = {}
        with ThreadPoolExecutor(plan.jobs) as pool:
            for count, (label, path) in enumerate(traces.items(), 1):
                print(f"bench: trace {count} of {len(traces)}: {label}", file=sys.stderr)
                jobs = {name: pool.submit(self._trace, name, path, plan) for name in self.entries}
                results[label] = {name: job.result() for name, job in jobs.items()}
        return results

    def _trace(self, name: str, path: Path, plan: Plan) -> Json:
        card = ["--capacity", str(plan.capacity)] if plan.capacity else []
        result = self._replay(name, path, *card)
        if "error" in result or self.entries[name][0].memory == "none":
            return result
        if plan.tight:
            result["tight"] = self._replay(name, path, "--tight")
        if plan.lag:
            result["lag"] = self._replay(name, path, "--lag", str(plan.lag))
        return result

    def _replay(self, name: str, *words: str | Path) -> Json:
        contender, plugin = self.entries[name]
        weir = {"LD_PRELOAD": str(self.launcher.weir)} if contender.has_adapter else {}
        command = [self.launcher.tool("replay"), plugin, *words]
        return self.launcher.run(command, contender.env | weir)
