"""The rest of PyTorch's allocator interface. Its own allocator is each test's control."""

import ctypes
import gc
import multiprocessing
import pickle
import re
import warnings

import pytest
from support import MiB, command

import weir

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.isolated(gpu="torch")
both = pytest.mark.parametrize("allocator", ["weir", "native"])
GiB = 1024 * MiB


def start(allocator, **options):
    warnings.filterwarnings("ignore", ".*(AccumulateGrad|no current CUDA context|Graph is empty)")
    if allocator == "weir":
        weir.torch.install(**options)


def empty(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def written(sim, size):
    tensor = empty(size)
    sim.write(torch.cuda.current_stream().cuda_stream, tensor.data_ptr(), size)
    return tensor


def held(sim):
    gc.collect()
    sim.finish()
    torch.cuda.empty_cache()
    return sim.stat("physical_bytes")


def capture(sim, pool, *sizes):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool):
        for size in sizes:
            output = written(sim, size)
    return graph, output


@both
def test_graphs_that_share_a_pool_cost_the_largest(sim, allocator):
    start(allocator)
    pool = torch.cuda.graph_pool_handle()
    graphs = [capture(sim, pool, *[size * MiB] * 4)[0] for size in range(60, 10, -1)]
    assert held(sim) <= 1.1 * 2 * 60 * MiB
    for graph in graphs[::-1] + graphs[::7]:
        graph.replay()
        written(sim, 8 * MiB)
    del graph, graphs
    assert held(sim) <= 4 * MiB


@both
def test_recapturing_leaks_nothing(sim, allocator):
    start(allocator)
    for pool in (torch.cuda.graph_pool_handle(), None):
        for _ in range(20):
            kept = capture(sim, pool, 64 * MiB)
            kept[0].replay()
        assert held(sim) <= 2 * 66 * MiB
        del kept


@both
def test_a_checkpoint_brings_an_output_back_to_life(sim, allocator):
    start(allocator)
    pool = torch.cuda.graph_pool_handle()
    root, output = capture(sim, pool, 32 * MiB)
    address, state = output.data_ptr(), torch._C._cuda_getCheckpointState(0, pool)
    del output
    assert not torch._C._cuda_checkPoolLiveAllocations(0, pool, {address})
    torch._C._cuda_setCheckpointPoolState(0, state, [], [])
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, {address})
    assert abs(capture(sim, pool, 32 * MiB)[1].data_ptr() - address) >= 32 * MiB
    torch._C._cuda_cudaCachingAllocator_raw_delete(address)
    root.replay()


@both
def test_graph_trees_train(sim, allocator):
    start(allocator)
    model = torch.nn.Sequential(torch.nn.Linear(256, 1024), torch.nn.Linear(1024, 256)).cuda()
    compiled = torch.compile(model, backend="cudagraphs", dynamic=False)
    for rows in [2048] * 3 + [512] * 3 + [2048, 512]:
        torch.compiler.cudagraph_mark_step_begin()
        compiled(torch.empty(rows, 256, device="cuda")).sum().backward()
        model.zero_grad()
    assert any(segment["segment_pool_id"] != (0, 0) for segment in torch.cuda.memory_snapshot())


@both
def test_a_mem_pool_keeps_its_memory_apart(sim, allocator):
    sim.call("simcuda_set_capacity", 0, ctypes.c_uint64(256 * MiB))
    start(allocator)
    empty(1)
    pool = torch.cuda.MemPool(use_on_oom=True)
    with torch.cuda.use_mem_pool(pool):
        address = written(sim, 160 * MiB).data_ptr()
    assert sum(segment["total_size"] for segment in pool.snapshot()) == 160 * MiB
    assert abs(empty(32 * MiB).data_ptr() - address) >= 32 * MiB
    assert empty(150 * MiB).data_ptr() == address
    del pool
    assert held(sim) == 0


@both
def test_a_mem_pool_uses_its_own_allocator(sim, allocator):
    start(allocator)
    empty(1)
    taken, pointer = {}, ctypes.c_void_p

    @ctypes.CFUNCTYPE(pointer, ctypes.c_size_t, ctypes.c_int, pointer)
    def take(size, gpu, stream):
        block = pointer()
        sim.call("cuMemAlloc_v2", ctypes.byref(block), ctypes.c_size_t(size))
        taken[block.value] = size
        return block.value

    @ctypes.CFUNCTYPE(None, pointer, ctypes.c_size_t, ctypes.c_int, pointer)
    def give(block, size, gpu, stream):
        del taken[block]
        sim.call("cuMemFree_v2", pointer(block))

    own = torch._C._cuda_customAllocator(*(ctypes.cast(f, pointer).value for f in (take, give)))
    pool = torch.cuda.MemPool(own)
    with torch.cuda.use_mem_pool(pool):
        addresses = {written(sim, 32 * MiB).data_ptr() for _ in range(3)}
    assert addresses == taken.keys() == {segment["address"] for segment in pool.snapshot()}
    del pool
    assert held(sim) == 0
    assert not taken


@both
def test_the_snapshot_and_the_figures_agree(sim, allocator):
    start(allocator)
    kept = [empty(size) for size in (1024, 3 * MiB, 64 * MiB)]
    empty(100 * MiB)
    stats, segments = torch.cuda.memory_stats(), torch.cuda.memory_snapshot()
    for kind in ("small", "large"):
        ours = [segment for segment in segments if segment["segment_type"] == kind]
        for key, field in (("reserved_bytes", "total_size"), ("allocated_bytes", "allocated_size")):
            assert stats[f"{key}.{kind}_pool.current"] == sum(s[field] for s in ours) > 0
    blocks = [b for s in segments for b in s["blocks"] if b["state"] == "active_allocated"]
    assert {b["address"] for b in blocks} == {tensor.data_ptr() for tensor in kept}
    counts = [stats[f"allocation.all.{key}"] for key in ("current", "peak", "allocated", "freed")]
    assert counts == [3, 4, 4, 1]
    assert stats["num_device_alloc"] == stats["segment.all.current"] > 0
    torch.accelerator.reset_accumulated_memory_stats()
    del kept[2]
    assert torch.cuda.memory_stats()["allocated_bytes.all.freed"] == 64 * MiB


@both
def test_history_is_a_ring_that_the_viewer_and_the_command_read(sim, allocator, tmp_path):
    start(allocator)
    torch.cuda.memory._record_memory_history(max_entries=10, stacks="python")
    for _ in range(20):
        empty(MiB)
    cache = empty(48 * MiB)
    torch.cuda.memory._dump_snapshot(path := tmp_path / "snapshot.pickle")
    snapshot = pickle.loads(path.read_bytes())
    events = snapshot["device_traces"][0]
    last = [event for event in events if event["action"] == "alloc"][-1]
    assert (len(events), last["addr"], last["frames"][0]["name"]) == (10, cache.data_ptr(), "empty")
    assert torch.cuda._memory_viz.trace_plot(snapshot)
    assert "48.00 MiB" in command("fit", path).stdout


@both
def test_out_of_memory_reaches_observers_in_pytorchs_words(sim, allocator):
    sim.call("simcuda_set_capacity", 0, ctypes.c_uint64(GiB))
    start(allocator)
    kept, seen = empty(600 * MiB), []
    torch.cuda.set_per_process_memory_fraction(0.25)
    torch._C._cuda_attach_out_of_memory_observer(lambda *figures: seen.append(figures[:3]))
    activities = [torch.profiler.ProfilerActivity.CPU]
    with (
        torch.profiler.profile(activities=activities, profile_memory=True) as profile,
        pytest.raises(torch.OutOfMemoryError) as error,
    ):
        empty(100 * MiB)
    assert re.match(
        r"CUDA out of memory\. Tried to allocate 100\.00 MiB\. GPU 0 ", str(error.value)
    )
    assert seen == [(0, 100 * MiB, 256 * MiB)]
    assert "[OutOfMemory]" in [event.name() for event in profile.profiler.kineto_results.events()]
    assert torch.cuda.memory_allocated() == kept.nbytes


def test_tags_and_spans_break_no_graph(sim):
    start("weir")
    profiler = weir.Profiler("cuda:0")

    @weir.tag("inner")
    def double(x):
        return x * 2

    def block(x):
        with weir.tag("attention"), profiler.span("attention"):
            return double(x) + 1

    with weir.tag("outer"):
        kept = torch.compile(block, fullgraph=True, backend="eager")(empty(MiB))
    assert weir.shared_pool("cuda:0").tag_stats("outer").allocated_bytes == kept.nbytes


def limit_in_a_worker():
    empty(1)
    return weir.shared_pool("cuda:0").stats().limit_bytes, torch.cuda.memory.get_allocator_backend()


def test_a_spawned_worker_inherits_the_install(sim):
    weir.torch.install(weir.Pool("cuda:0", limit="96MiB"))
    with multiprocessing.get_context("spawn").Pool(1) as workers:
        assert workers.apply(limit_in_a_worker) == (96 * MiB, "weir")
