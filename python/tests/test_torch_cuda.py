"""The real PyTorch on the simulated driver. Its kernels do nothing, so tests queue their own."""

import ctypes
import gc
import os

import pytest
from support import MiB

import weir

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.isolated(gpu="torch")


def empty(size, gpu=0):
    return torch.empty(size, dtype=torch.uint8, device=f"cuda:{gpu}")


def write(sim, tensor):
    sim.write(torch.cuda.current_stream().cuda_stream, tensor.data_ptr(), tensor.nbytes)


def settle(sim):
    gc.collect()
    sim.finish()
    torch.cuda.empty_cache()


def test_tensors_statistics_and_empty_cache(sim):
    weir.torch.install(limit="64MiB")
    weir.torch.install()
    with weir.tag("weights"):
        tensor, nothing = torch.arange(1000.0).cuda(), empty(0)
    pool = weir.shared_pool("cuda:0")
    assert tensor.cpu().tolist() == list(range(1000))
    assert pool.tag_stats("weights").allocated_bytes == 4000 + nothing.nbytes

    empty(20 * MiB)
    assert torch.cuda.memory_allocated() == 4000
    assert torch.cuda.max_memory_allocated() == 4000 + 20 * MiB
    assert torch.cuda.memory_reserved() == sim.stat("physical_bytes") > 20 * MiB
    assert "Allocated memory" in torch.cuda.memory_summary()
    torch.cuda.reset_peak_memory_stats()
    assert torch.accelerator.max_memory_allocated() == 4000

    for block in [torch.cuda.caching_allocator_alloc(size) for size in (0, 0, 100)]:
        torch.cuda.caching_allocator_delete(block)
    del tensor
    torch.cuda.empty_cache()
    assert sim.stat("physical_bytes") == 0


def test_out_of_memory_is_pytorchs_own_error(sim):
    weir.torch.install(weir.Pool("cuda:0", limit="32MiB"))
    gc.collect()
    with weir.tag("cache"):
        cache = empty(24 * MiB)
    with pytest.raises(torch.OutOfMemoryError, match=r"(?s)CUDA out of memory\. .*cache"):
        empty(24 * MiB)
    assert weir.last_oom().cause is weir.Cause.POOL_LIMIT
    del cache

    # The backward pass allocates on a thread of PyTorch's.
    weights = torch.empty(3 * MiB, device="cuda", requires_grad=True)
    doubled = weights * 2
    with pytest.raises(torch.OutOfMemoryError):
        doubled.backward(doubled.detach())
    assert torch.cuda.memory_stats()["num_ooms"] == 2


def test_a_handler_runs_on_the_backward_thread(sim):
    weir.torch.install(limit="48MiB")
    cache = [empty(20 * MiB)]
    weir.shared_pool("cuda:0").on_oom(lambda _: cache.pop() is not None)
    weights = torch.empty(3 * MiB, device="cuda", requires_grad=True)
    doubled = weights * 2
    doubled.backward(doubled.detach())
    assert (cache, weights.grad.shape) == ([], weights.shape)


def test_a_memory_fraction_tightens_the_limit_but_cannot_lift_it(sim):
    weir.torch.install(limit="40GiB")
    pool = weir.shared_pool("cuda:0")
    torch.cuda.set_per_process_memory_fraction(0.25)
    assert pool.stats().limit_bytes == 20 * 2**30
    torch.cuda.set_per_process_memory_fraction(1.0)
    assert pool.stats().limit_bytes == 40 * 2**30
    assert torch.cuda.get_per_process_memory_fraction() == 0.5


def test_record_stream_delays_reuse(sim):
    weir.torch.install()
    side = torch.cuda.Stream()
    sim.hold(side.cuda_stream)
    tensor = empty(4 * MiB)
    with torch.cuda.stream(side):
        write(sim, tensor)
    tensor.record_stream(side)
    empty(0).record_stream(side)
    del tensor
    write(sim, empty(4 * MiB))
    settle(sim)
    assert sim.stat("physical_bytes") == 0


def test_a_span_takes_pytorchs_streams(sim):
    profiler, side = weir.Profiler("cuda:0"), torch.cuda.Stream()
    with profiler.span("kernel", side):
        sim.write(side.cuda_stream, 0, 0, ns=2_000_000)
    assert profiler.query("kernel").total_ns == pytest.approx(2_000_000, abs=1000)


def test_a_tensor_is_freed_on_the_stream_that_made_it(sim):
    weir.torch.install()
    side = torch.cuda.Stream()
    sim.hold(side.cuda_stream)
    with torch.cuda.stream(side):
        tensor = empty(4 * MiB)
        write(sim, tensor)
    del tensor
    write(sim, empty(4 * MiB))


def test_a_graph_keeps_its_memory_until_it_is_gone(sim):
    weir.torch.install()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(10):
            write(sim, empty(16 * MiB))
        output = empty(8 * MiB)
        write(sim, output)
    del output
    settle(sim)
    assert 16 * MiB <= sim.stat("physical_bytes") < 64 * MiB

    side = torch.cuda.Stream()
    sim.hold(side.cuda_stream)
    with torch.cuda.stream(side):
        graph.replay()
    write(sim, empty(24 * MiB))
    sim.finish()
    del graph
    settle(sim)
    settle(sim)
    assert sim.stat("physical_bytes") < 8 * MiB  # The generator may keep a seed.


@pytest.mark.filterwarnings("ignore:.*no current CUDA context")
def test_a_captured_training_step_with_a_side_stream_and_older_garbage(sim):
    weir.torch.install(limit="512MiB")
    model = torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.GELU()).cuda()
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    batch, side = torch.empty(1024, 1024, device="cuda"), torch.cuda.Stream()

    def step():
        optimizer.zero_grad()
        output = model(batch)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            write(sim, output)
            write(sim, empty(4 * MiB))
        output.record_stream(side)
        torch.cuda.current_stream().wait_stream(side)
        output.sum().backward()
        optimizer.step()

    step()
    garbage, graph = empty(4 * MiB), torch.cuda.CUDAGraph()
    garbage.record_stream(side)
    with torch.cuda.graph(graph):
        del garbage
        step()
        torch.cuda.empty_cache()
    settle(sim)
    replaying = torch.cuda.Stream()
    sim.hold(replaying.cuda_stream)
    with torch.cuda.stream(replaying):
        graph.replay()
    write(sim, empty(64 * MiB))
    sim.finish()


def test_out_of_memory_leaves_a_capture_valid(sim):
    weir.torch.install(limit="32MiB")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(torch.OutOfMemoryError):
            empty(64 * MiB)
        write(sim, empty(MiB))
    graph.replay()


def test_graphs_that_share_a_pool_may_use_each_others_tensors(sim):
    weir.torch.install()
    first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(first):
        passed = empty(32 * MiB)
    with torch.cuda.graph(second, pool=first.pool()):
        write(sim, passed)
    del first, passed
    settle(sim)
    second.replay()
    sim.finish()
    del second
    settle(sim)
    settle(sim)
    assert torch.cuda.memory_allocated() < MiB
    assert sim.stat("physical_bytes") < 8 * MiB


def test_only_the_gpus_in_use_get_a_pool(sim):
    weir.torch.install(limit="8MiB")
    assert not torch.cuda.is_initialized()
    torch.cuda.set_device(1)
    tensor = torch.arange(5.0).cuda()
    assert (torch.cuda.memory_allocated(0), torch.cuda.memory_allocated(1)) == (0, 20)
    assert sim.contexts(0) == 0

    assert tensor.to("cuda:0").cpu().tolist() == [0, 1, 2, 3, 4]
    assert ctypes.c_uint.in_dll(ctypes.CDLL(None), "stand_in_peer_copies").value == 1
    sim.enter(0)
    sim.write(None, tensor.data_ptr(), tensor.nbytes)  # As PyTorch's kernels do between peers.
    assert weir.shared_pool("cuda:0").stats().limit_bytes == 8 * MiB


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forks_before_and_after_cuda_starts(sim):
    def in_a_child(body):
        if (child := os.fork()) == 0:
            try:
                body()
                os._exit(0)
            finally:
                os._exit(1)
        return os.waitpid(child, 0)[1]

    weir.torch.install(limit="8MiB")
    assert in_a_child(lambda: empty(10)) == 0
    tensors = [empty(10)]
    assert in_a_child(lambda: (tensors.clear(), os._exit(sim.driver.simcuda_forked_calls()))) == 0


def test_dlpack_tensors_on_the_gpu_and_pinned(sim):
    weir.torch.install()
    pool = weir.Pool("cuda:1")
    tensor = torch.from_dlpack(pool.empty((2, 3), torch.float16))
    assert (tensor.device, tensor.dtype) == (torch.device("cuda:1"), torch.float16)
    tensor.record_stream(torch.cuda.Stream(1))
    del tensor
    assert pool.stats().live_blocks == 0
    assert torch.from_dlpack(weir.Pool("pinned").empty(4)).fill_(2).sum() == 8


def test_it_is_too_late_once_cuda_has_started(sim):
    kept = empty(10)
    with pytest.raises(weir.WrongStateError, match="before"):
        weir.torch.install()
    assert torch.cuda.memory_allocated() >= kept.nbytes


def test_sending_a_tensor_to_another_process_says_what_to_do(sim):
    weir.torch.install()
    with pytest.raises(RuntimeError, match=r"Send tensor\.cpu\(\)"):
        empty(10).untyped_storage()._share_cuda_()


@pytest.mark.isolated(gpu="torch", SIMCUDA_TEARDOWN=1)
def test_exit_with_live_tensors_and_graphs():
    weir.torch.install(cpu=True)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        torch.kept = [empty(MiB), torch.ones(5), graph]


def test_kernels_are_not_traced_while_pytorchs_profiler_runs(sim):
    with (
        torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]),
        pytest.raises(weir.UnavailableError, match=r"torch\.profiler is running"),
    ):
        weir.Profiler("cuda:0", kernels=True)


@pytest.mark.parametrize("chosen", [None, "1"])
def test_nccl_registers_no_captured_buffers_unless_it_was_told_to(chosen, monkeypatch):
    monkeypatch.delenv("NCCL_GRAPH_REGISTER", raising=False)
    if chosen:
        monkeypatch.setenv("NCCL_GRAPH_REGISTER", chosen)
    weir.torch.install()
    assert os.environ["NCCL_GRAPH_REGISTER"] == (chosen or "0")
