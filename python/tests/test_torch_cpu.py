import csv
import json
import re
import sys

import pytest
from support import ROOT, MiB, environment, python, run

import weir

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*CUDA initialization")


def train(*launcher, limits=(), **variables):
    command = [sys.executable, *launcher, ROOT / "python/tests/train_on_cpu.py", *limits]
    lines = run(command, environment(**variables)).stdout.splitlines()
    return sorted(map(json.loads, lines), key=lambda result: result["rank"])


def test_training_with_forked_workers_is_bit_identical():
    [plain], [pooled] = train(), train(limits=["32MiB"])
    assert pooled["losses"] == plain["losses"]
    assert float.fromhex(plain["losses"][-1]) < float.fromhex(plain["losses"][0])
    assert (plain["allocations"], plain["in_workers"], plain["holds_48MiB"]) == (0, 0, True)
    assert pooled["allocations"] > 1000
    assert pooled["in_workers"] >= 3 * 96
    assert not pooled["holds_48MiB"]


def test_each_torchrun_rank_has_its_own_limit_and_log(tmp_path):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    limits = ["32MiB", "128MiB"]
    ranks = train(*launcher, limits=limits, WEIR_LOG_DIR=tmp_path, GLOO_SOCKET_IFNAME="lo")
    assert [rank["holds_48MiB"] for rank in ranks] == [False, True]
    for rank in ranks:
        [log] = (f for f in tmp_path.iterdir() if str(rank["pid"]) in re.findall(r"\d+", f.name))
        with log.open(newline="") as file:
            rows = [row for row in csv.DictReader(file) if row["Action"] == "allocate"]
        assert len(rows) == rank["allocations"]
        assert {row["Tag"] for row in rows} - {""} == ({"rank1"} if rank["rank"] else set())


@pytest.mark.isolated
def test_tensors_come_from_the_given_pool():
    older, pool = torch.ones(1000), weir.Pool("host", limit="16MiB", name="small")
    weir.torch.install(cpu=pool, cuda=False)
    weir.torch.install(pool, cuda=False)
    assert weir.shared_pool("host") is pool
    older.resize_(2000)
    kept, nothing = torch.empty(100, dtype=torch.float64), torch.empty(0)
    assert pool.stats().allocated_bytes == kept.nbytes + nothing.nbytes
    assert older[:1000].sum() == 1000

    with pytest.raises(torch.OutOfMemoryError, match=r"CPU out of memory.*small"):
        torch.empty(8 * MiB)
    assert weir.last_oom().requested_bytes == 32 * MiB

    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        kept = torch.empty(1234)
    assert kept.nbytes in [event.cpu_memory_usage for event in profile.events()]

    with pytest.raises(weir.WrongStateError, match="already share"):
        weir.torch.install(cpu=weir.Pool("host"), cuda=False)
    with pytest.raises(weir.WrongStateError, match="too late"):
        weir.torch.install(cpu=True, cuda=False, limit="1GiB")


@pytest.mark.isolated
def test_onednn_memory_from_before_the_install_goes_home():
    older = torch.ones(MiB).to_mkldnn()
    weir.torch.install(cpu=True, cuda=False)
    assert older.to_dense().sum() == MiB
    del older
    assert weir.shared_pool("host").stats().live_blocks == 0


@pytest.mark.isolated
def test_a_refused_install_changes_nothing():
    for arguments, error, words in [
        ({"cpu": True, "limit": "2G"}, ValueError, "2GiB"),
        ({"cpu": True, "backend": "plain"}, ValueError, "plain"),
        ({"cpu": "2GiB"}, TypeError, "True or a pool"),
        ({"limt": "2GiB"}, ValueError, "limt"),
        ({"cpu": weir.Pool("virtual")}, ValueError, "host"),
        ({"cpu": weir.Pool("host"), "cuda": False, "limit": 0}, ValueError, "no options"),
        ({"cuda": False}, weir.UnavailableError, "cpu=True"),
    ]:
        with pytest.raises(error, match=words):
            weir.torch.install(**arguments)
    assert torch.ones(5).sum() == 5
    assert weir.device_stats("host").alloc_count == 0
    assert torch.cuda.get_allocator_backend() == "native"
    with pytest.raises(TypeError, match="limit="):
        weir.torch.install("2GiB")
    weir.torch.install(cpu=True, limit="2GiB")


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.complex64, torch.bool]
)
def test_dlpack_tensors(dtype):
    pool = weir.Pool("host")
    block = pool.empty((2, 3), dtype)
    tensor = torch.from_dlpack(block)
    assert (tensor.dtype, tensor.shape, tensor.data_ptr()) == (dtype, (2, 3), block.ptr)
    del block
    assert pool.stats().live_blocks == 1
    del tensor
    assert pool.stats().live_blocks == 0


def test_a_compiler_is_needed_once_and_a_damaged_cache_is_rebuilt(tmp_path):
    source = "import weir; weir.torch.install(cpu=True, cuda=False)"
    cache = tmp_path / "a folder"
    refusal = python(source, status=1, XDG_CACHE_HOME=cache, CXX="no-such-compiler").stderr
    assert "weir.UnavailableError: weir.torch needs a C++ compiler" in refusal

    run([sys.executable, "-m", "weir.torch"], environment(XDG_CACHE_HOME=cache))
    moved = cache.rename(tmp_path / "elsewhere")
    python("import weir; weir.torch.install(cpu=True)", XDG_CACHE_HOME=moved, CXX="no-such")

    [adapter] = moved.glob("weir/torch_cpu*")
    adapter.write_bytes(b"")
    python(source, XDG_CACHE_HOME=moved)
    assert adapter.stat().st_size > 0


def test_no_cache_folder_is_needed():
    python("import weir; weir.torch.install(cpu=True, cuda=False)", XDG_CACHE_HOME="/dev/null")
