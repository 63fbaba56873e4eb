"""Running programs as a user would, with or without a simulated GPU."""

import functools
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from preloads import preloads

ROOT = Path(__file__).parents[2]
STAND_INS = ROOT / "sim/python"
SIM = ROOT / "build/simcuda"
MiB = 2**20


@functools.cache
def build_driver():
    subprocess.run(["make", "--silent", "-C", ROOT, "sim"], check=True)


def environment(gpu=None, **variables):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("WEIR_")}
    if gpu:
        build_driver()
        inherited["LD_LIBRARY_PATH"] = str(SIM)
    else:
        inherited["CUDA_VISIBLE_DEVICES"] = ""
    if gpu == "torch":
        inherited["LD_PRELOAD"] = preloads()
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


def command(*arguments, status=0):
    """Run the `weir` command: the installed one, or else this checkout's."""
    installed = Path(sys.executable).with_name("weir")
    program = installed if installed.exists() else ROOT / "target/release/weir"
    return run([program, *arguments], environment(LD_PRELOAD=""), status)
