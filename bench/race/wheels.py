"""Finds the peers' packages: the pinned versions from PyPI, or offline whatever is installed."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .contenders import CUDA, Wheel
from .errors import BenchError

# Where NVIDIA's wheels for CUDA 12 and 13, and Triton's copy, keep the runtime.
CUDA_HEADERS = ("nvidia/cu13", "nvidia/cuda_runtime", "nvidia/cuda_nvcc", "triton/backends/nvidia")


def existing(folders: Iterable[str]) -> list[Path]:
    return [Path(folder).resolve() for folder in folders if folder and Path(folder).is_dir()]


def reusable() -> list[Path]:
    return existing(os.environ.get("RACE_SITE_PACKAGES", "").split(os.pathsep))


@dataclass(frozen=True)
class Wheels:
    """A source of packages, which installs into `store` unless it is offline."""

    store: Path
    offline: bool

    def root(self, wheel: Wheel) -> Path:
        """The folder that the wheel's paths are relative to."""
        if not self.offline:
            return self._pinned(wheel)
        for root in reusable() + existing(sys.path):
            if all((root / part).exists() for part in wheel.includes + wheel.libraries):
                return root
        raise BenchError(f"{wheel.pin.partition('==')[0]} is not installed")

    def version(self, wheel: Wheel) -> str:
        """The name and version of the package that is used."""
        project = wheel.pin.partition("==")[0].replace("-", "_")
        found = self.root(wheel).glob(f"{project}-*.dist-info")
        return next((info.stem for info in found), project)

    def flags(self, wheel: Wheel) -> list[str]:
        root = self.root(wheel)
        flags = [f"-isystem{root / folder}" for folder in wheel.includes]
        for library in wheel.libraries:
            flags += [str(root / library), f"-Wl,-rpath,{(root / library).parent}"]
        return flags

    def cuda_prefixes(self) -> list[Path]:
        """Folders with the CUDA runtime's include/, and one of them with its library."""
        if not self.offline:
            return [self.root(wheel) / "nvidia/cu13" for wheel in CUDA]
        roots = reusable() + existing(sys.path)
        packaged = [str(root / prefix) for prefix in CUDA_HEADERS for root in roots]
        return existing([*packaged, os.environ.get("CUDA_HOME", "/usr/local/cuda")])

    def _pinned(self, wheel: Wheel) -> Path:
        stem = wheel.pin.replace("-", "_").replace("==", "-")
        own = self.store / stem
        for root in [own, *reusable()]:
            if (root / f"{stem}.dist-info").is_dir():
                return root
        print(f"bench: installing {wheel.pin}", file=sys.stderr)
        partial = own.with_name(stem + ".partial")
        shutil.rmtree(partial, ignore_errors=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        options = ["--no-deps", "--no-compile", "--only-binary=:all:", f"--target={partial}"]
        if subprocess.run([*pip, *options, wheel.pin], stdout=sys.stderr, check=False).returncode:
            raise BenchError(f"pip cannot install {wheel.pin}")
        return partial.rename(own)
