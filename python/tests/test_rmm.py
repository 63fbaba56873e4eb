"""The real RMM's resources on the simulated driver. Its buffers need a card."""

import gc
import types

import pytest
from support import MiB, python

import weir

rmm = pytest.importorskip("rmm")
on_the_simulator = pytest.mark.isolated(gpu="driver")


def wrap(handle):
    return rmm.pylibrmm.stream.Stream(types.SimpleNamespace(__cuda_stream__=lambda: (0, handle)))


@on_the_simulator
def test_install_covers_every_gpu_and_touches_none(sim):
    weir.rmm.install(limit="8MiB")
    resource = rmm.mr.get_per_device_resource(1)
    with weir.tag("frame"):
        block = resource.allocate(6 * MiB)
    assert (block % 256, sim.contexts(0), resource.allocate(0)) == (0, 0, 0)
    with pytest.raises(MemoryError, match=r"(?s)out_of_memory.*frame"):
        resource.allocate(6 * MiB)
    resource.deallocate(block, 6 * MiB)
    assert weir.shared_pool("cuda:1").stats().live_blocks == 0


@on_the_simulator
def test_memory_follows_the_callers_streams(sim):
    sim.enter(0)
    resource = weir.rmm.resource(weir.Pool("cuda:0"))
    gc.collect()
    for handle in (sim.stream(), sim.stream(), 0):
        sim.hold(handle)
        blocks = set()
        for _ in range(3):
            block = resource.allocate(4 * MiB, wrap(handle))
            sim.write(handle, block, 4 * MiB)
            resource.deallocate(block, 4 * MiB, wrap(handle))
            blocks.add(block)
        assert len(blocks) == 1
    sim.finish()
    del resource
    assert sim.stat("physical_bytes") == 0


def test_a_free_while_the_interpreter_shuts_down():
    source = """
        import rmm, weir
        weir.rmm.install()

        class Buffer:
            def __init__(self):
                self.resource = rmm.mr.get_per_device_resource(0)
                self.block = self.resource.allocate(100)

            def __del__(self):
                self.resource.deallocate(self.block, 100)

        rmm.kept = Buffer()
    """
    assert not python(source, gpu="driver", SIMCUDA_TEARDOWN=1).stderr


def test_refusals():
    assert "needs a GPU" in python("import weir; weir.rmm.install()", status=1).stderr
    with pytest.raises(ValueError, match="host"):
        weir.rmm.resource(weir.Pool("host"))
