"""What PyTorch's own allocator promises about streams, on the simulated driver."""

import ctypes
import gc
import threading

import pytest
from support import MiB

import weir

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.isolated(gpu="torch")


def empty(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def write(sim, tensor):
    sim.write(torch.cuda.current_stream().cuda_stream, tensor.data_ptr(), tensor.nbytes)


def drop_while_the_main_stream_uses_it(sim, side):
    with torch.cuda.stream(side):
        tensor = empty(16 * MiB)
    sim.hold(torch.cuda.current_stream().cuda_stream)
    write(sim, tensor)
    return tensor.data_ptr()


@pytest.mark.parametrize("given", [False, True])
def test_a_block_returns_only_to_the_stream_that_made_it(sim, given):
    weir.torch.install(*[weir.Pool("cuda:0")] * given)
    side = torch.cuda.Stream()
    address = drop_while_the_main_stream_uses_it(sim, side)
    side.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        write(sim, other := empty(16 * MiB))
    with torch.cuda.stream(side):
        assert empty(16 * MiB).data_ptr() == address != other.data_ptr()


@pytest.mark.parametrize("pressure", [torch.cuda.empty_cache, lambda: empty(16 * MiB)])
def test_it_leaves_that_stream_only_once_the_whole_device_is_done(sim, pressure):
    weir.torch.install(limit="24MiB")
    drop_while_the_main_stream_uses_it(sim, torch.cuda.Stream())
    threading.Timer(0.2, sim.release).start()
    with torch.cuda.stream(torch.cuda.Stream()):
        pressure()
        write(sim, empty(16 * MiB))
    sim.finish()


def test_it_waits_for_a_stream_longer_than_the_pool_would(sim):
    weir.torch.install(limit="24MiB", wait=0.01)
    with torch.cuda.stream(stuck := torch.cuda.Stream()):
        sim.hold(stuck.cuda_stream)
        write(sim, empty(16 * MiB))
    threading.Timer(0.5, sim.release).start()
    write(sim, empty(16 * MiB))


def test_a_warm_pool_calls_no_driver_on_pytorchs_streams(sim):
    weir.torch.install()
    with torch.cuda.stream(torch.cuda.Stream()):
        empty(MiB)
        before = sim.stat("capture_queries"), sim.stat("stream_ids"), sim.stat("event_records")
        for _ in range(100):
            empty(MiB)
    assert before == (
        sim.stat("capture_queries"),
        sim.stat("stream_ids"),
        sim.stat("event_records"),
    )


def test_tensors_outlive_external_streams(sim):
    weir.torch.install(limit="32MiB")
    sim.enter(0)
    for _ in range(8):
        handle = sim.stream()
        with torch.cuda.stream(torch.cuda.ExternalStream(handle)):
            write(sim, tensor := empty(24 * MiB))
        sim.call("cuStreamDestroy_v2", ctypes.c_void_p(handle))
        del tensor
    torch.cuda.empty_cache()
    assert sim.stat("physical_bytes") == 0


def test_another_thread_cannot_end_a_capture_that_has_allocated_nothing(sim):
    weir.torch.install()
    empty(16 * MiB)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin(capture_error_mode="thread_local")
        sim.write(torch.cuda.current_stream().cuda_stream, 0, 0)
        cleaner = threading.Thread(target=torch.cuda.empty_cache)
        cleaner.start()
        cleaner.join()
        graph.capture_end()
    graph.replay()


@pytest.mark.isolated(gpu="torch", SIMCUDA_QUIET=1)
def test_memory_still_moves_after_a_capture_that_failed(sim):
    weir.torch.install(limit="32MiB")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        assert sim.driver.cuCtxSynchronize() != 0
        with pytest.raises(RuntimeError):
            graph.capture_end()
    sim.driver.simcuda_clear_violations()
    del graph
    gc.collect()
    for _ in range(3):
        with torch.cuda.stream(torch.cuda.Stream()):
            write(sim, empty(24 * MiB))


def test_a_span_times_the_current_stream(sim):
    profiler, side = weir.Profiler("cuda:0"), torch.cuda.Stream()

    @profiler.span("kernel")
    def launch():
        sim.write(side.cuda_stream, 0, 0, ns=2_000_000)

    with torch.cuda.stream(side):
        launch()
    assert profiler.query("kernel").total_ns == pytest.approx(2_000_000, abs=1000)
