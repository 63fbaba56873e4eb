"""Compiles the adapters that need a peer's package. rules.mk builds everything else."""

import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from .contenders import Contender
from .errors import BenchError
from .wheels import Wheels

BENCH = Path(__file__).resolve().parent.parent


def compile_library(output: Path, sources: list[Path], flags: list[str]) -> None:
    """Build a shared object, unless its command, sources and local headers are unchanged."""
    if sources[0].suffix == ".cpp":
        compiler = [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++20"]
    else:
        compiler = [*shlex.split(os.environ.get("CC", "cc")), "-std=gnu11"]
    options = ["-O3", "-DNDEBUG", "-Wall", "-pthread", "-shared", "-fPIC"]
    command = [*compiler, *options, "-ftls-model=initial-exec", *map(str, sources), *flags]
    inputs = [*sources, *sorted(sources[0].parent.glob("*.h*"))]
    signature = repr([command, [path.stat().st_mtime_ns for path in inputs]])
    stamp = output.with_name(output.name + ".stamp")
    if output.exists() and stamp.exists() and stamp.read_text() == signature:
        return
    print(f"bench: building {output.name}", file=sys.stderr)
    output.parent.mkdir(parents=True, exist_ok=True)
    try:
        subprocess.run([*command, "-o", output], stdout=sys.stderr, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise BenchError(f"{compiler[0]} cannot build {sources[0].name}") from error
    stamp.write_text(signature)


@dataclass(frozen=True)
class Workshop:
    """Where programs are built, and for which driver."""

    build: Path
    simulator: Path | None  # the folder of its libcuda.so.1; None for the real driver
    wheels: Wheels

    @property
    def library_path(self) -> list[Path]:
        return [self.simulator, self.build / "shim"] if self.simulator else []

    def plugin(self, contender: Contender) -> Path:
        """The contender's shared object, built now if it is a peer's."""
        name = Path(contender.source).with_suffix(".so")
        if not contender.wheels:
            return self.program(self.build / "contenders" / name)
        output = self.build / ("peers" if self.simulator else "gpu-peers") / name
        peer = [flag for wheel in contender.wheels for flag in self.wheels.flags(wheel)]
        cuda = [f"-isystem{prefix / 'include'}" for prefix in self.wheels.cuda_prefixes()]
        # Named first, this runtime is loaded before a peer's own RPATH can supply another.
        runtime = self._shim(self.simulator, cuda) if self.simulator else self._real_runtime()
        links = ["-Wl,--no-as-needed", str(runtime), f"-Wl,-rpath,{runtime.parent}"]
        sources = [BENCH / "contenders" / contender.source]
        if contender.has_adapter:
            output = output.with_stem(f"weir_{output.stem}")
            links += self._adapter(output.parent, peer + cuda)
        compile_library(output, sources, links + peer + cuda)
        return output

    @staticmethod
    def _adapter(folder: Path, torch: list[str]) -> list[str]:
        """Flags that link weir.torch's libraries, built as the package builds them."""
        python, hooks, adapter = BENCH.parent / "python", folder / "hooks.so", folder / "adapter.so"
        flags = ["-O2", "-ftls-model=global-dynamic", f"-I{BENCH.parent / 'include'}"]
        names = ("shared_pools.c", "sources.c", "task_tags.c")
        sources = [python / "native" / name for name in names]
        alone = [f"-I{python / 'weir/adapters'}", "-include", str(BENCH / "contenders/no_python.h")]
        compile_library(hooks, sources, flags + alone)
        source = python / "weir/adapters/torch_cuda.cpp"
        compile_library(adapter, [source], [*flags, "-fno-plt", str(hooks), *torch])
        return ["-DWITH_WEIR", str(adapter)]

    @staticmethod
    def program(path: Path) -> Path:
        if not path.exists():
            raise BenchError(f"{path} is missing; `make bench-tools` builds the project's own")
        return path

    def _shim(self, simulator: Path, cuda: list[str]) -> Path:
        source, runtime = BENCH.parent / "sim/runtime", self.build / "shim/libcudart.so.13"
        links = [f"-Wl,-soname,{runtime.name}", f"-Wl,--version-script={source / 'cudart.map'}"]
        sources = [source / "cudart.c", source / "cudart_stubs.c"]
        compile_library(runtime, sources, [*cuda, *links, str(simulator / "libcuda.so.1")])
        compile_library(runtime.with_name("libnvidia-ml.so.1"), [source / "nvml.c"], [])
        return runtime

    def _real_runtime(self) -> Path:
        for prefix in self.wheels.cuda_prefixes():
            if runtime := next(prefix.glob("lib*/libcudart.so.??"), None):
                return runtime
        raise BenchError("no libcudart is installed")
