"""sim/run needs nothing but the command."""

import importlib.util
import sys

import pytest
from support import ROOT, environment, run

PROGRAMS = {
    "torch": "import torch, weir; weir.torch.install(); kept = torch.ones(250).pin_memory().cuda()",
    "cupy": "import cupy, weir; weir.cupy.install(); kept = cupy.zeros(125)",
}


@pytest.mark.parametrize("library", PROGRAMS)
def test_a_program_runs_unchanged_and_keeps_its_status(library):
    if not importlib.util.find_spec(library):
        pytest.skip(f"needs {library}")
    report = "print(weir.shared_pool('cuda:0').stats().allocated_bytes); raise SystemExit(7)"
    command = [ROOT / "sim/run", sys.executable, "-c", f"{PROGRAMS[library]}; {report}"]
    variables = environment()
    del variables["CUDA_VISIBLE_DEVICES"]
    assert run(command, variables, status=7).stdout == "1000\n"
