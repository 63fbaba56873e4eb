"""Running programs as a user would, with or without a simulated GPU."""

import functools
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

TESTS = Path(__file__).parent
ROOT = TESTS.parent.parent
SIM = ROOT / "build/simcuda"
MiB = 2**20

_scratch = tempfile.TemporaryDirectory()


@functools.cache
def build_driver():
    subprocess.run(["make", "--silent", "-C", ROOT, "sim"], check=True)


@functools.cache
def build_runtime():
    from weir._torch_build import _cuda_includes

    output = f"{_scratch.name}/runtime_stand_in.so"
    includes = [f"-isystem{folder}" for folder in _cuda_includes()]
    flags = ["-Wall", "-Werror", "-shared", "-fPIC", *includes]
    inputs = [TESTS / "runtime_stand_in.c", SIM / "libcuda.so.1"]
    subprocess.run(["cc", *flags, *inputs, "-o", output], check=True)
    return output


@functools.cache
def build_maths():
    import maths_stand_in

    return maths_stand_in.build(_scratch.name)


def environment(gpu=None, **variables):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("WEIR_")}
    if gpu:
        build_driver()
        inherited["LD_LIBRARY_PATH"] = str(SIM)
    else:
        inherited["CUDA_VISIBLE_DEVICES"] = ""
    if gpu == "torch":
        inherited["LD_PRELOAD"] = f"{build_runtime()} {build_maths()}"
        inherited["DISABLE_ADDMM_CUDA_LT"] = "1"  # The stand-in offers cuBLASLt no algorithm.
    return inherited | {key: str(value) for key, value in variables.items()}


def run(command, env=None, status=0, cwd=None):
    done = subprocess.run(
        command, env=env, cwd=cwd, capture_output=True, text=True, timeout=600, check=False
    )
    assert done.returncode == status, f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def python(source, gpu=None, status=0, **variables):
    command = [sys.executable, "-c", textwrap.dedent(source)]
    return run(command, environment(gpu, **variables), status)
