"""Reads figures out of a run's JSON."""

from collections.abc import Callable, Iterator
from typing import Any

Json = dict[str, Any]
# Takes one contender's result on one trace. Raises KeyError if memory ran out on the way there.
Metric = Callable[[Json], float]

# Driver calls that change the device's memory map or can make the host wait.
COSTLY = (
    "mem_alloc",
    "mem_free",
    "address_reserve",
    "create",
    "map",
    "set_access",
    "unmap",
    "release",
    "sync",
)
TIGHT_CARDS = {"at_1.05": "a 1.05 x card", "at_1.10": "a 1.10 x card"}
CARDS = {"roomy": "a roomy card", **TIGHT_CARDS}


def problems(result: Json) -> Iterator[str]:
    """Crashes and failed checks, at any depth. Running out of memory is a result, not one."""
    if "error" in result:
        yield result["error"]
    if result.get("check", "ok") != "ok":
        yield result["check"]
    for part in result.values():
        if isinstance(part, dict):
            yield from problems(part)


def follow(result: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        result = result[key]
    return result


def figure(*path: str) -> Metric:
    return lambda result: float(follow(result, path))


def costly(*path: str) -> Metric:
    return lambda result: sum(follow(result, path).get(kind, 0) for kind in COSTLY)


def waits(card: str, state: str = "steady") -> Metric:
    path = ("lag", card, f"{state}_waits")
    return lambda result: sum(follow(result, path)[kind] for kind in ("blocked", "polled"))


def read(metric: Metric, result: Json) -> float | None:
    """The figure, or None if the contender failed or ran out of memory."""
    try:
        return None if any(problems(result)) else metric(result)
    except KeyError:
        return None


def side_by_side(traces: Json, metric: Metric, *names: str) -> list[list[float]]:
    """Each contender's figures, over just the traces on which all of them have one."""
    rows = [[read(metric, row[name]) for name in names] for row in traces.values()]
    complete = [[value for value in row if value is not None] for row in rows if None not in row]
    return [[row[side] for row in complete] for side in range(len(names))]


def measured(traces: Json, mode: str) -> bool:
    return any(mode in result for row in traces.values() for result in row.values())
