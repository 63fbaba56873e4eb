"""The tests run against the installed package. Those of a library that is missing are skipped.

Allocators and drivers cannot be taken out of a process, so a test marked `isolated` runs in a new
one, which must also exit cleanly. `gpu="driver"` gives it the simulated driver, and `gpu="torch"`
a CUDA runtime on top of that.
"""

import functools
import os
import sys

import pytest
from support import environment, run

INSIDE = "WEIR_TEST_IS_ISOLATED"


def pytest_configure(config):
    config.addinivalue_line("markers", "isolated(gpu=None, **environment): in a new process")


def pytest_collection_modifyitems(items):
    if INSIDE in os.environ:
        return
    for item in items:
        if marker := item.get_closest_marker("isolated"):
            item.runtest = functools.partial(run_isolated, item, marker.kwargs)


def run_isolated(item, settings):
    test = f"{item.path}::{item.name}"
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-pno:cacheprovider", test]
    done = run(command, environment(**settings, **{INSIDE: 1}, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1))
    assert "1 passed" in done.stdout, done.stdout
    assert not done.stderr


@pytest.fixture
def sim():
    """The simulated driver, which must have seen no race or misuse by the end of the test."""
    if INSIDE not in os.environ:
        yield None
        return
    from simulator import Simulator

    simulator = Simulator()
    yield simulator
    assert simulator.violations() == 0, simulator.last_violation()
