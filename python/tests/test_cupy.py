"""The real CuPy on the simulated driver. It has no kernels there, so the tests queue their own."""

import importlib.util
import pickle

import pytest
from support import MiB

import weir

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="needs CuPy"),
    pytest.mark.isolated(gpu="driver"),
]
both_modes = pytest.mark.parametrize("stream_ordered", [False, True])


@pytest.fixture
def cupy(sim):
    if sim:
        import cupy_stand_in

        cupy_stand_in.start(sim)
        return importlib.import_module("cupy")


def write(sim, stream, array):
    sim.write(stream.ptr, array.data.ptr, array.nbytes)


def test_arrays_come_from_each_gpus_pool(cupy):
    weir.cupy.install(weir.Pool("cuda:0", limit="8MiB"), limit="16MiB")
    first, nothing = cupy.zeros(1000), cupy.empty(0)
    with cupy.cuda.Device(1):
        view = cupy.empty(10)[2:]
    pools = [weir.shared_pool(f"cuda:{gpu}") for gpu in (0, 1)]
    assert [pool.stats().allocated_bytes for pool in pools] == [8000, 80]
    assert [pool.stats().limit_bytes for pool in pools] == [8 * MiB, 16 * MiB]
    assert (first.device.id, view.device.id) == (0, 1)
    del first, nothing, view
    assert [pool.stats().live_blocks for pool in pools] == [0, 0]


def test_out_of_memory_is_cupys_error_too_and_garbage_goes_first(cupy):
    weir.cupy.install(limit="8MiB")
    garbage = [cupy.empty(6 * MiB, "uint8")]
    garbage.append(garbage)
    del garbage
    with weir.tag("kept"):
        kept = cupy.empty(6 * MiB, "uint8")
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="kept") as caught:
        cupy.empty_like(kept)
    assert isinstance(caught.value, weir.OutOfMemoryError)
    assert pickle.loads(pickle.dumps(caught.value)).verdict.requested_bytes == 6 * MiB


def test_without_stream_order_any_stream_may_use_an_array(sim, cupy):
    weir.cupy.install(limit="4MiB", stream_ordered=False)
    for _ in range(3):
        array, stream = cupy.empty(4 * MiB, "uint8"), cupy.cuda.Stream(non_blocking=True)
        sim.hold(stream.ptr)
        write(sim, stream, array)
        del stream, array


@both_modes
def test_an_array_may_outlive_the_stream_that_made_it(sim, cupy, stream_ordered):
    weir.cupy.install(stream_ordered=stream_ordered)
    for _ in range(3):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            sim.hold(stream.ptr)
            array = cupy.empty(4 * MiB, "uint8")
            write(sim, stream, array)
        del stream
        del array
        write(sim, cupy.cuda.Stream.null, cupy.empty(4 * MiB, "uint8"))


@pytest.mark.filterwarnings("ignore:.*ExternalStream")
def test_by_default_it_never_synchronises_nor_trusts_a_borrowed_handle(sim, cupy):
    weir.cupy.install(limit="4MiB")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        sim.hold(stream.ptr)
        before = sim.stat("syncs")
        for _ in range(10):
            write(sim, stream, cupy.empty(4 * MiB, "uint8"))
        assert sim.stat("syncs") == before
    sim.finish()

    with cupy.cuda.ExternalStream(stream.ptr):
        array = cupy.empty(MiB, "uint8")
    del stream
    del array
    assert weir.shared_pool("cuda:0").stats().live_blocks == 0


@both_modes
def test_a_graph_keeps_its_memory(sim, cupy, stream_ordered):
    weir.cupy.install(stream_ordered=stream_ordered)
    pool = weir.shared_pool("cuda:0")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.empty(MiB, "uint8")
        older = cupy.empty(8 * MiB, "uint8")
        stream.begin_capture()
        write(sim, stream, older)
        del older
        for _ in range(10):
            write(sim, stream, cupy.empty(8 * MiB, "uint8"))
        output = cupy.empty(8 * MiB, "uint8")
        write(sim, stream, output)
        graph = stream.end_capture()
    del output
    pool.trim()
    assert pool.stats().reserved_bytes < 48 * MiB
    graph.launch(stream)
    write(sim, cupy.cuda.Stream.null, cupy.empty(32 * MiB, "uint8"))
    sim.finish()
    del graph
    sim.finish()
    pool.trim()
    assert sim.stat("physical_bytes") == 0


def test_an_array_returns_only_to_the_stream_that_made_it(sim, cupy):
    weir.cupy.install()
    maker, user, other = (cupy.cuda.Stream(non_blocking=True) for _ in range(3))
    with maker:
        array = cupy.empty(4 * MiB, "uint8")
    sim.hold(user.ptr)
    write(sim, user, array)
    address = array.data.ptr
    del array
    with other:
        write(sim, other, cupy.empty(4 * MiB, "uint8"))
    with maker:
        assert cupy.empty(4 * MiB, "uint8").data.ptr == address


@pytest.mark.parametrize("allocator", ["cupy", "weir"])
@pytest.mark.isolated(gpu="driver", CUPY_GPU_MEMORY_LIMIT=64 * MiB)
def test_cupys_own_limit_and_calls(sim, cupy, allocator):
    if allocator == "weir":
        weir.cupy.install()
    pool = cupy.get_default_memory_pool()
    kept = cupy.empty(20 * MiB + 1, "uint8")
    assert (pool.get_limit(), pool.used_bytes()) == (64 * MiB, 20 * MiB + 512)
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(44 * MiB, "uint8")
    pool.set_limit(size=128 * MiB)
    cupy.empty(100 * MiB, "uint8")
    assert pool.free_bytes() >= 100 * MiB
    assert pool.total_bytes() == pool.used_bytes() + pool.free_bytes()
    pool.set_limit(fraction=0.5)
    assert pool.get_limit() == 40 * 2**30
    del kept
    pool.free_all_blocks()
    assert (pool.used_bytes(), pool.total_bytes(), sim.stat("physical_bytes")) == (0, 0, 0)


def test_a_span_times_the_current_stream(sim, cupy):
    profiler = weir.Profiler("cuda:0")
    with cupy.cuda.Stream(non_blocking=True) as stream, profiler.span("kernel"):
        sim.write(stream.ptr, 0, 0, ns=2_000_000)
    assert profiler.query("kernel").total_ns == pytest.approx(2_000_000, abs=1000)


@pytest.mark.parametrize("allocator", ["cupy", "weir"])
@pytest.mark.isolated(gpu="driver", SIMCUDA_NO_PEERS=1)
def test_copies_between_gpus_that_are_not_peers(sim, cupy, allocator):
    if allocator == "weir":
        weir.cupy.install()
    source = cupy.zeros(100)
    sim.finish()
    with cupy.cuda.Device(1):
        cupy.empty(100).data.copy_from_device_async(source.data, source.nbytes)
        sim.finish()


@pytest.mark.isolated(gpu="driver", SIMCUDA_NO_PEERS=1)
def test_a_pool_that_would_refuse_those_copies_is_named(cupy):
    with pytest.warns(RuntimeWarning, match=r"GPUs \[0\].*peers"):
        weir.cupy.install(weir.Pool("cuda:0"))


def test_dlpack_tensors(cupy):
    pool = weir.Pool("cuda:0")
    tensor = pool.empty((2, 3), "float16")
    array = cupy.from_dlpack(tensor)
    assert (array.shape, array.dtype, array.data.ptr) == ((2, 3), "float16", tensor.ptr)
    del tensor
    assert pool.stats().live_blocks == 1
    del array
    assert pool.stats().live_blocks == 0


def test_a_pool_that_is_not_on_a_gpu_is_refused(cupy):
    with pytest.raises(ValueError, match="host"):
        weir.cupy.install(weir.Pool("host"))
    assert cupy.cuda.get_allocator() == cupy.get_default_memory_pool().malloc


@pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["torch", "rmm"])), reason="needs PyTorch and RMM"
)
@pytest.mark.isolated(gpu="torch")
def test_one_limit_covers_three_libraries(cupy):
    import rmm
    import torch

    weir.torch.install(limit="24MiB")
    weir.cupy.install()
    weir.rmm.install(limit="24MiB")
    with pytest.raises(weir.WrongStateError, match="too late"):
        weir.cupy.install(limit="48MiB")

    tensor, array = torch.empty(2 * MiB, device="cuda"), cupy.empty(MiB)
    rmm.mr.get_per_device_resource(0).allocate(8 * MiB)
    assert (
        weir.shared_pool("cuda:0").stats().allocated_bytes == tensor.nbytes + array.nbytes + 8 * MiB
    )
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(MiB, device="cuda")
    del array
    assert torch.empty(MiB, device="cuda").data_ptr()
    with pytest.raises(weir.WrongStateError, match="already share"):
        weir.cupy.install(weir.Pool("cuda:0"))
