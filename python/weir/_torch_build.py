"""Compiles the adapters against the installed PyTorch, whose C++ ABI changes with each release."""

import ctypes
import functools
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Literal

import torch

from weir._errors import UnavailableError
from weir._native import PACKAGE

Kind = Literal["autograd", "cpu", "cuda"]

_TORCH = Path(torch.__file__).parent
_ADAPTERS = PACKAGE / "adapters"
_LIBRARIES = {
    "autograd": ["-lc10", "-ltorch_cpu"],
    "cpu": ["-lc10"],
    "cuda": ["-lc10", "-lc10_cuda"],
}
_FLAGS = [
    *("-std=c++2a", "-O2", "-DNDEBUG", "-shared", "-fPIC", "-fno-plt"),
    f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
]


def load_all(kinds: Iterable[Kind]) -> dict[Kind, ctypes.CDLL]:
    with ThreadPoolExecutor() as builders:
        return dict(builders.map(lambda kind: (kind, load(kind)), kinds))


@functools.cache
def load(kind: Kind) -> ctypes.CDLL:
    """Load an adapter from the cache, building it first if it is not there."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "weir")
    adapter = cache.absolute() / f"torch_{kind}-{_fingerprint()}.so"
    with suppress(OSError):  # Missing or damaged.
        return ctypes.CDLL(str(adapter))

    # Ranks that start together each build their own, and swap it in whole.
    with _workspace(cache) as folder:
        built = Path(folder, adapter.name).absolute()
        _compile(kind, built)
        library = ctypes.CDLL(str(built))
        with suppress(OSError):
            built.replace(adapter)
        return library


def _workspace(cache: Path) -> tempfile.TemporaryDirectory[str]:
    try:
        cache.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(dir=cache, ignore_cleanup_errors=True)
    except OSError:  # Containers often have no home to write to.
        return tempfile.TemporaryDirectory()


def _fingerprint() -> str:
    """Leaves out the compiler and all paths, so that an adapter works where it was not built."""
    build = (torch.__version__, torch.version.git_version, torch.version.cuda, os.uname().machine)
    digest = hashlib.sha256(repr((build, _FLAGS)).encode())
    for source in [*sorted(_ADAPTERS.iterdir()), PACKAGE / "include/weir.h"]:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:20]


def _compile(kind: Kind, output: Path) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if not compiler or not shutil.which(compiler[0]):
        raise UnavailableError(
            "weir.torch needs a C++ compiler, once for each version of PyTorch, and "
            f"{shlex.join(compiler)!r} was not found. Install g++ or set $CXX; or run "
            "`python -m weir.torch` where there is one, and copy its ~/.cache/weir"
        )
    includes = [_TORCH / "include", *(_cuda_includes() if kind == "cuda" else [])]
    command = [
        *compiler,
        *_FLAGS,
        f"-I{PACKAGE / 'include'}",
        *(f"-isystem{folder}" for folder in includes),
        str(_ADAPTERS / f"torch_{kind}.cpp"),
        f"-o{output}",
        f"-L{_TORCH / 'lib'}",
        *_LIBRARIES[kind],
    ]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise UnavailableError(
            f"weir.torch did not compile against PyTorch {torch.__version__}:\n"
            f"{shlex.join(command)}\n{done.stderr[:4000]}"
        )


def _cuda_includes() -> list[Path]:
    """Find the CUDA headers that PyTorch's include. NVIDIA's runtime wheel leaves out `crt/`."""
    major = str(torch.version.cuda).partition(".")[0]
    sites = [_TORCH.parent, *(Path(entry) for entry in sys.path if entry)]
    wheels = [f"nvidia/cu{major}", "nvidia/cuda_runtime", "nvidia/cuda_nvcc"]
    roots = [
        *(site / wheel for site in sites for wheel in wheels),
        *(Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)),
        *Path(sys.prefix).glob("targets/*"),  # conda
        *(site / "triton/backends/nvidia" for site in sites),
        Path("/usr/local/cuda"),
    ]
    folders = []
    for header in ("cuda_runtime_api.h", "crt/host_defines.h"):
        root = next((root for root in roots if (root / "include" / header).is_file()), None)
        if root is None:
            parts = "cudart,nvcc" if major == "12" else "cudart,crt"
            raise UnavailableError(
                f"weir.torch needs CUDA's header {header}. Set $CUDA_HOME to a toolkit, or run "
                f'`pip install "cuda-toolkit[{parts}]=={torch.version.cuda}.*"`. '
                "install(cpu=True, cuda=False) needs neither"
            )
        folders.append(root / "include")
    return folders
