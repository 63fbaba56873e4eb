"""Runs the manual's examples: those that need a GPU on the simulated driver."""

import importlib.util
import re
import sys

import pytest
from support import ROOT, STAND_INS, environment, run

PAGES = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("python", "serving"))
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGES, re.S)
PRELUDES = {
    "cupy": "import cupy_stand_in, simulator; cupy_stand_in.start(simulator.Simulator())",
    "rmm": "import rmm; rmm.DeviceBuffer = lambda size: "
    "rmm.mr.get_per_device_resource(0).allocate(size)",
}


def libraries(example):
    return re.findall(r"^import (\w+)", example, re.M)


def test_each_integration_has_a_short_example():
    assert {"numpy", "torch", "cupy", "rmm"} <= {name for e in EXAMPLES for name in libraries(e)}
    assert all(len([line for line in e.splitlines() if line]) <= 10 for e in EXAMPLES)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: "-".join(libraries(example)))
def test_example(example, tmp_path):
    names = libraries(example)
    if not all(map(importlib.util.find_spec, names)):
        pytest.skip(f"needs {names}")
    gpu = None if "cuda" not in example else "torch" if "torch" in names else "driver"
    prelude = [f"import sys; sys.path.append({str(STAND_INS)!r})"]
    source = "\n".join([*prelude, *filter(None, map(PRELUDES.get, names)), example])
    done = run([sys.executable, "-c", source], environment(gpu), cwd=tmp_path)
    assert done.stdout
    assert not done.stderr
    for promised in re.findall(r"print\(.*\)  # (\d+)$", example, re.M):
        assert promised in done.stdout.splitlines()
