"""Runs part of NumPy's own tests with and without Weir, and compares them one by one.

The runs load this file as a pytest plug-in.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

MODULES = [
    *(
        f"numpy._core.tests.test_{name}"
        for name in (
            *("array_coercion", "datetime", "dlpack", "einsum", "indexing", "item_selection"),
            *("multiarray", "nditer", "numeric", "records", "regression", "shape_base"),
            *("stringdtype", "strings", "ufunc"),
        )
    ),
    *(f"numpy.lib.tests.test_{name}" for name in ("function_base", "io", "loadtxt")),
    *("numpy.fft", "numpy.linalg", "numpy.ma.tests.test_core"),
]
outcomes = {}


def pytest_sessionstart():
    if os.environ["SUITE_ALLOCATOR"] == "weir":
        import weir

        weir.numpy.install(weir.Pool("host"))


def pytest_runtest_logreport(report):
    # Some parameters print as addresses, so tests go by their place in the run.
    if report.when == "call" or not report.passed:
        outcomes[f"{len(outcomes)} {report.nodeid.partition('[')[0]}"] = report.outcome


def pytest_sessionfinish():
    import weir

    result = {"outcomes": outcomes, "allocations": weir.device_stats("host").alloc_count}
    Path(f"{os.environ['SUITE_ALLOCATOR']}.json").write_text(json.dumps(result))


def main(folder):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "numpy_suite", "-m", "not slow"]
    search = os.pathsep.join([str(Path(__file__).resolve().parent), *sys.path])
    runs = {}
    for name in ("numpy", "weir"):
        env = {**os.environ, "SUITE_ALLOCATOR": name, "PYTHONPATH": search}
        with (folder / f"{name}.txt").open("w") as output:
            runs[name] = subprocess.Popen(
                [*command, "--pyargs", *MODULES], cwd=folder, env=env, stdout=output, stderr=output
            )
    for name, status in [(name, run.wait()) for name, run in runs.items()]:
        if status not in (0, 1):
            sys.exit(f"{(folder / f'{name}.txt').read_text()[-4000:]}\n{name}: status {status}")

    plain, pooled = (json.loads((folder / f"{name}.json").read_text()) for name in runs)
    counts = Counter(pooled["outcomes"].values())
    print(f"NumPy's tests on Weir: {dict(counts)}, in {pooled['allocations']} allocations")
    changed = sorted(plain["outcomes"].items() ^ pooled["outcomes"].items())
    assert not changed, f"{changed[:20]}\n{(folder / 'weir.txt').read_text()[-4000:]}"
    assert plain["allocations"] == 0
    assert pooled["allocations"] > counts["passed"] > 10_000


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
