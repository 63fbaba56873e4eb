"""Real training on the simulated driver, with every operator under its race detector.

The programs wait only where PyTorch asks them to. Each also runs on PyTorch's own allocator, which
shows that a race is the allocator's and not the program's.
"""

import pytest
from support import MiB

import weir

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.isolated(gpu="torch"),
    pytest.mark.filterwarnings("ignore:.*no current CUDA context"),
]
WIDTH, RANKS = 1024, 4
allocators = pytest.mark.parametrize("allocator", ["pytorch", "weir", "weir-short"])


def start(sim, allocator, short):
    """`short` is a limit that the program fits only if its streams take each other's memory."""
    if allocator != "pytorch":
        weir.torch.install(limit=short if allocator == "weir-short" else None)
    torch.cuda.set_device(0)


def layers(count):
    nn = torch.nn
    with torch.device("cuda"):
        return [
            nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
            for _ in range(count)
        ]


def join_ranks():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=0, world_size=RANKS, store=FakeStore())
    return init_device_mesh("cuda", (RANKS,))


def train(sim, model, forward_on=None):
    """Batches of changing size come from pinned memory on a stream of their own."""
    from operators import Watched

    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    main, loader = torch.cuda.current_stream(), torch.cuda.Stream()
    forward = forward_on or main
    torch.cuda.synchronize()
    with Watched(sim) as watched:
        for step, rows in enumerate([512, 2048, 256, 4096, 1024, 3072]):
            with torch.cuda.stream(loader):
                labels = torch.ones(rows, 1).pin_memory().cuda(non_blocking=True)
                batch = labels.expand(rows, WIDTH).contiguous()
            sim.release()
            sim.lag(10**9)
            batch.record_stream(forward)
            forward.wait_stream(loader)
            forward.wait_stream(main)
            with torch.cuda.stream(forward):
                loss = model(batch).sum()
            main.wait_stream(forward)
            loss.backward()
            # Until the next batch is there, every stream gets ahead of the optimizer's kernels.
            sim.lag(0)
            sim.hold(main.cuda_stream)
            optimizer.step()
            optimizer.zero_grad()
            if step % 2:
                torch.cuda.empty_cache()
    sim.finish()
    assert watched.kernels > 300


@allocators
def test_fsdp2(sim, allocator):
    from torch.distributed.fsdp import fully_shard

    start(sim, allocator, short=880 * MiB)
    mesh, blocks = join_ranks(), layers(4)
    model = torch.nn.Sequential(*blocks)
    for module in [*blocks, model]:
        fully_shard(module, mesh=mesh)
    train(sim, model)


@allocators
def test_fsdp1(sim, allocator):
    from torch.distributed.fsdp import FullyShardedDataParallel

    start(sim, allocator, short=880 * MiB)
    join_ranks()
    blocks = [FullyShardedDataParallel(block, device_id=0) for block in layers(4)]
    train(sim, FullyShardedDataParallel(torch.nn.Sequential(*blocks), device_id=0))


@allocators
def test_a_forward_pass_on_a_side_stream(sim, allocator):
    start(sim, allocator, short=560 * MiB)
    train(sim, torch.nn.Sequential(*layers(2)), forward_on=torch.cuda.Stream())


@pytest.mark.isolated(gpu="torch", SIMCUDA_QUIET=1)
def test_the_detector_sees_a_batch_that_was_not_waited_for(sim):
    from operators import Watched

    start(sim, "weir", short=None)
    with Watched(sim):
        with torch.cuda.stream(torch.cuda.Stream()):
            batch = torch.ones(WIDTH, device="cuda")
        batch.sum()
    sim.finish()
    assert "aten.sum" in sim.last_violation()
    sim.driver.simcuda_clear_violations()
