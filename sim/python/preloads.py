"""Builds what this Python's PyTorch needs in front of NVIDIA's libraries, and prints it."""

import hashlib
import importlib.util
import os
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent.parent / "build"


def preloads() -> str:
    """Return the value for $LD_PRELOAD, which is empty without a PyTorch that has CUDA."""
    torch = importlib.util.find_spec("torch")
    package = Path(torch.origin).parent if torch and torch.origin else None
    if not package or not (package / "lib/libtorch_cuda.so").exists():
        return ""
    sources = [HERE / "runtime_stand_in.c", HERE / "maths_stand_in.py", package / "version.py"]
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    folder = BUILD / "stand-ins" / digest[:16]
    libraries = [folder / "runtime_stand_in.so", folder / "maths_stand_in.so"]
    if not all(library.exists() for library in libraries):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            _build(Path(scratch), package.parent / "nvidia/cu13/include")
            for library in libraries:
                os.replace(Path(scratch, library.name), library)
    return " ".join(map(str, libraries))


def _build(folder: Path, headers: Path) -> None:
    import maths_stand_in

    maths_stand_in.build(folder)
    flags = ["-Wall", "-Werror", "-shared", "-fPIC", f"-isystem{headers}"]
    inputs = [HERE / "runtime_stand_in.c", BUILD / "simcuda/libcuda.so.1"]
    subprocess.run(["cc", *flags, *inputs, "-o", folder / "runtime_stand_in.so"], check=True)


if __name__ == "__main__":
    print(preloads())
