"""Sleep and wake, buffers that grow, and the figures of the whole process."""

import gc
import json
import warnings

import numpy
import pytest
from support import MiB

import weir


def test_an_array_on_a_buffer_keeps_its_place_through_growth_and_sleep():
    pool = weir.Pool("host", limit="16MiB", min="2MiB")
    pool.set_apart("model")
    with weir.tag("model/cache"):
        buffer = pool.reserve("1GiB")
    cache = numpy.from_dlpack(buffer.tensor((1024, MiB), "uint8"))
    for token in range(6):
        buffer.resize((token + 1) * MiB)
        cache[token] = token
    buffer.commit(100 * MiB, 1)
    buffer.decommit(0, 2 * MiB)
    assert buffer.committed == 6 * MiB
    with pytest.raises(weir.InvalidArgumentError, match="the buffer has"):
        buffer.tensor(2**31, "uint8")

    pool.sleep("model")
    assert (pool.stats().allocated_bytes, pool.tag_stats("model").asleep_bytes) == (0, 6 * MiB)
    with pytest.raises(weir.WrongStateError, match="asleep"):
        buffer.resize(0)
    assert f" {6 * MiB}\n" in weir.metrics().partition("weir_tag_asleep_bytes{")[2]
    pool.wake("model")
    del buffer
    assert cache[2:6, -1].tolist() == [2, 3, 4, 5]
    del cache
    assert pool.stats().live_blocks == 0
    pool.free(pool.alloc(1), weir.IDLE_STREAM)


@pytest.mark.isolated
def test_a_process_joins_a_budget(tmp_path):
    weir.budget_join("host", tmp_path / "budget", 8 * MiB)
    pool = weir.Pool("host", limit="64MiB")
    kept = pool.empty(6 * MiB, "uint8")
    with pytest.raises(weir.OutOfMemoryError) as error:
        pool.empty(6 * MiB, "uint8")
    assert error.value.verdict.cause == weir.Cause.SHARED_BUDGET
    [device] = json.loads(weir.budget_report(tmp_path / "budget", "json"))["devices"]
    assert device["held_bytes"] == kept.nbytes


@pytest.mark.isolated(gpu="torch")
def test_a_model_in_training_sleeps_with_its_gradients_and_nothing_else():
    torch = pytest.importorskip("torch")
    warnings.filterwarnings("ignore", ".*no current CUDA context")
    weir.torch.install(limit="400MiB")
    with weir.torch.sleepable("actor"):
        layer = torch.nn.Linear(1024, 1024, device="cuda")
        loss = layer(torch.empty(8, 1024, device="cuda")).sum()
    loss.backward()
    del loss
    weir.torch.sleep("actor")
    asleep = weir.shared_pool("cuda:0").stats().asleep_bytes
    assert asleep == 2 * sum(it.nbytes for it in layer.parameters())


@pytest.mark.isolated(gpu="torch")
def test_two_pytorch_models_with_graphs_take_turns(sim):
    torch = pytest.importorskip("torch")
    warnings.filterwarnings("ignore", ".*(no current CUDA context|Graph is empty)")
    weir.torch.install(limit="400MiB")
    shared, models = torch.cuda.graph_pool_handle(), {}
    for seed, name in enumerate(["chat", "code"], 1):
        with weir.torch.sleepable(name), torch.no_grad():
            layer = torch.nn.Linear(8192, 8192, device="cuda")
            mark = torch.full((4,), seed).cuda()
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool=shared):
                output = layer(torch.empty(64, 8192, device="cuda"))
                for used in (output, layer.weight):
                    sim.write(torch.cuda.current_stream().cuda_stream, used.data_ptr(), used.nbytes)
        models[name] = (layer, mark, graph, output, seed)
        weir.torch.sleep(name)
        # Nothing that all models use, such as a workspace of cuBLAS, has gone to sleep.
        asleep = weir.shared_pool("cuda:0").tag_stats(name).asleep_bytes
        assert asleep == sum(it.nbytes for it in (*layer.parameters(), mark, output))
    for name in ["chat", "code", "chat"]:
        _, mark, graph, _, seed = models[name]
        weir.torch.wake(name)
        with pytest.raises(weir.OutOfMemoryError):
            weir.torch.wake("chat" if name == "code" else "code")
        graph.replay()
        assert mark.cpu().tolist() == [seed] * 4
        weir.torch.sleep(name)
    with pytest.raises(weir.NotFoundError, match="sleepable"):
        weir.torch.wake("other")
    del models, layer, mark, graph, output, used, _
    gc.collect()
    assert weir.shared_pool("cuda:0").stats().asleep_bytes == 0
