"""The GPU kit's scripts, as far as they go without a card."""

import importlib.util
import json
import re
import sys

import pytest
from support import ROOT, MiB, environment, run

KIT = ROOT / "gpu_kit/parts/70-python"
pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")


def test_the_transformer_on_the_cpu():
    env = environment(OMP_NUM_THREADS=1)  # Spinning threads crawl on a busy machine.
    output = run([sys.executable, KIT / "transformer.py", "--cpu"], env).stdout
    assert "bit-identical" in output
    assert re.search(r"^weir .* \d+ MiB +\d+ MiB$", output, re.M), output


@pytest.mark.parametrize("allocator", ["weir", "torch"])
def test_the_transformer_finds_its_smallest_limit_on_the_simulated_driver(allocator):
    """No kernel runs, so the losses are junk, but every allocation is PyTorch's own."""
    env = environment("torch", SIMCUDA_ABORT=1)
    done = run([sys.executable, KIT / "transformer.py", "--only", allocator], env)
    result = json.loads(done.stdout)
    assert 1024 * MiB < result["peak_bytes"] <= result["smallest_bytes"]
    assert result["smallest_bytes"] < result["peak_bytes"] * (1.05 if allocator == "weir" else 2)
