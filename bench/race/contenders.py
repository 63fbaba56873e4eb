"""The allocators that can be raced, and the released packages that they come from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from .errors import BenchError


@dataclass(frozen=True)
class Wheel:
    """A PyPI package, and what to compile and link against in it."""

    pin: str
    includes: tuple[str, ...]
    libraries: tuple[str, ...] = ()


@dataclass(frozen=True)
class Contender:
    """One allocator in one configuration."""

    source: str  # a file in contenders/, or the absolute path of a ready-made .so
    wheels: tuple[Wheel, ...] = ()  # a peer has some, and is built on demand
    env: dict[str, str] = field(default_factory=dict)
    memory: Literal["grows", "card", "none"] = "grows"  # "card": sizes itself to the card
    gpu_only: bool = False
    has_adapter: bool = False  # is built with weir.torch's


def rmm_wheels(version: str, logger_version: str) -> tuple[Wheel, ...]:
    return (
        Wheel(
            f"librmm-cu13=={version}",
            ("librmm/include", "librmm/include/rapids"),
            ("librmm/lib64/librmm.so",),
        ),
        Wheel(
            f"rapids-logger=={logger_version}",
            ("rapids_logger/include",),
            ("rapids_logger/lib64/librapids_logger.so",),
        ),
    )


CUDA = (
    Wheel("nvidia-cuda-runtime==13.2.86", ("nvidia/cu13/include",)),
    Wheel("nvidia-cuda-crt==13.2.86", ("nvidia/cu13/include",)),
)
TORCH = (
    Wheel("torch==2.16.0", ("torch/include",), ("torch/lib/libc10_cuda.so", "torch/lib/libc10.so")),
)
RMM = rmm_wheels("26.10.0", "0.3.0")
RMM_HEADER_ONLY = rmm_wheels("26.4.0", "0.2.3")  # see contenders/rmm_arena.cpp

EXPANDABLE = {"PYTORCH_ALLOC_CONF": "expandable_segments:True"}
ON_THE_SIDE = {"RACE_SIDE_STREAM": "1"}

CONTENDERS = {
    "null": Contender("null.c", memory="none"),
    "raw": Contender("raw.c"),
    "torch": Contender("torch.cpp", TORCH, {"PYTORCH_ALLOC_CONF": "expandable_segments:False"}),
    "torch-exp": Contender("torch.cpp", TORCH, EXPANDABLE),
    "rmm-pool": Contender("rmm_pool.cpp", RMM, {"RMM_POOL_MODE": "grow"}),
    "rmm-capped": Contender("rmm_pool.cpp", RMM, {"RMM_POOL_MODE": "capped"}, "card"),
    "rmm-fixed": Contender("rmm_pool.cpp", RMM, {"RMM_POOL_MODE": "fixed"}, "card"),
    "rmm-arena": Contender("rmm_arena.cpp", RMM_HEADER_ONLY, memory="card"),
    "cuda-async": Contender("cuda_async.c", gpu_only=True),
    "weir": Contender("weir.c"),
    "weir-attached": Contender("weir.c", env={"WEIR_RACE_ATTACH": "1"}),
    "weir-stream": Contender("weir.c", env={"WEIR_POOL_OPTIONS": "reuse=stream"}),
    "weir-stream-attached": Contender(
        "weir.c", env={"WEIR_POOL_OPTIONS": "reuse=stream", "WEIR_RACE_ATTACH": "1"}
    ),
    "weir-vouched": Contender("weir.c", env={"WEIR_RACE_VOUCH": "1"}),
    "weir-unsourced": Contender("weir.c", env={"WEIR_POOL_OPTIONS": "sources=off"}),
    "torch-c10": Contender("c10.cpp", TORCH, EXPANDABLE),
    "torch-c10-side": Contender("c10.cpp", TORCH, EXPANDABLE | ON_THE_SIDE),
    "weir-c10": Contender("c10.cpp", TORCH, has_adapter=True),
    "weir-c10-side": Contender("c10.cpp", TORCH, ON_THE_SIDE, has_adapter=True),
}
DEFAULT = "torch,torch-exp,rmm-fixed,weir"
# Who runs on each further set of traces.
FIELDS = {
    "streams": "torch-exp,weir,weir-attached,weir-stream,weir-stream-attached,weir-vouched",
    "survivors": "torch-exp,weir",
    "c10": "torch-c10,weir-c10,torch-c10-side,weir-c10-side",
    "sources": "weir,weir-unsourced",
}
TIMED_ONLY = ("c10", "sources")


def select(names: str, *, gpu: bool) -> dict[str, Contender]:
    """Resolve a comma-separated list, each item a name from the table or NAME=PATH.so."""
    chosen = {}
    for item in names.split(","):
        name, _, path = item.partition("=")
        if path:
            chosen[name] = Contender(str(Path(path).resolve()))
        elif name not in CONTENDERS:
            raise BenchError(f"unknown contender {name!r}; known: {', '.join(CONTENDERS)}")
        elif CONTENDERS[name].gpu_only and not gpu:
            raise BenchError(f"{name} needs --gpu")
        else:
            chosen[name] = CONTENDERS[name]
    return chosen
