"""`weir run` and `weir top` with real PyTorch on the simulated driver."""

import importlib.util
import json
import re
import sys
import textwrap
from pathlib import Path

import pytest
from support import ROOT, SIM, MiB, command, environment, run

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")

INSTALLED = Path(sys.executable).with_name("weir")
WEIR = INSTALLED if INSTALLED.exists() else ROOT / "target/release/weir"

FILL = """
import torch

def fill():
    tensors = []
    try:
        while len(tensors) < 20:
            tensors.append(torch.empty(40 << 20, dtype=torch.uint8, device="cuda"))
    except torch.OutOfMemoryError:
        pass
    return tensors
"""


@pytest.fixture
def weir_run(tmp_path):
    def start(options, source, launcher=(), **variables):
        (tmp_path / "train.py").write_text(FILL + textwrap.dedent(source))
        env = environment("torch", XDG_CACHE_HOME=tmp_path, SIMCUDA_ABORT=1, **variables)
        program = [sys.executable, *launcher, "train.py"]
        return run([WEIR, "run", *options, "--", *program], env, cwd=tmp_path)

    return start


@pytest.mark.parametrize(
    ("options", "allocator"),
    [([], ""), ([], "expandable_segments:True"), (["--pool"], "")],
    ids=["plain", "expandable", "pooled"],
)
def test_pytorch_is_held_to_a_limit_and_its_log_replays(weir_run, tmp_path, options, allocator):
    source = """
        print(torch.cuda.get_device_properties(0).total_memory >> 20)
        print(len(fill()))
        torch.cuda.empty_cache()
        print(*(figure >> 20 for figure in torch.cuda.mem_get_info()))
        print(len(fill()))
    """
    # PyTorch asks NVML about the card before its first expandable segment.
    run(["cc", "-shared", ROOT / "sim/runtime/nvml.c", "-o", tmp_path / "libnvidia-ml.so.1"])
    options = [*options, "--limit=256MiB", "--log=logs"]
    path = f"{SIM}:{tmp_path}"
    done = weir_run(options, source, PYTORCH_CUDA_ALLOC_CONF=allocator, LD_LIBRARY_PATH=path)
    assert done.stdout.splitlines() == ["256", "6", "256 256", "6"]
    assert "$WEIR_GPU_LIMIT, 256.00 MiB, is" in done.stderr
    assert re.search(r"\(python.*\): peak 240.00 MiB on GPU 0, \d requests refused", done.stderr)

    [log] = (tmp_path / "logs").iterdir()
    replay = json.loads(command("replay", "--json", log, status=1).stdout)
    assert replay["peak_allocated_bytes"] == 240 * MiB
    assert replay["verdict"]["cause"] == "process_limit"


@pytest.mark.parametrize("is_imported_first", [True, False])
def test_a_program_that_imports_weir_shares_one_copy_and_one_limit(weir_run, is_imported_first):
    source = f"""
        if {is_imported_first}:
            import weir
        first = torch.empty(40 << 20, dtype=torch.uint8, device="cuda")
        import weir
        block = weir.Pool("cuda:0").empty(100 << 20, "uint8")
        print(len(fill()))
        print(len({{line.split()[-1] for line in open("/proc/self/maps") if "libweir.so" in line}}))
    """
    done = weir_run(["--limit=256MiB"], source)
    assert done.stdout.split() == ["2", "1"]
    assert "peak 220.00 MiB" in done.stderr


def test_two_torchrun_ranks_share_one_budget(weir_run, tmp_path):
    source = f"""
        import os, subprocess, time
        from pathlib import Path

        def meet(name):
            Path(name + rank).touch()
            while len(list(Path().glob(name + "?"))) < 2:
                time.sleep(0.01)

        rank = os.environ["RANK"]
        first = torch.empty(40 << 20, dtype=torch.uint8, device="cuda")
        meet("started")
        rest = fill()
        meet("full")
        Path("tensors" + rank).write_text(str(1 + len(rest)))
        top = subprocess.check_output([{str(WEIR)!r}, "top", "--json"])
        Path("top" + rank).write_bytes(top)
        meet("seen")
    """
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = weir_run(["--budget=budget:300MiB"], source, torchrun)

    tensors = sorted(int((tmp_path / f"tensors{rank}").read_text()) for rank in range(2))
    assert sum(tensors) == 7
    [gpu] = json.loads((tmp_path / "top0").read_text())["devices"]
    assert gpu["budget_bytes"] == 300 * MiB
    assert sorted(it["held_bytes"] for it in gpu["members"]) == [n * 40 * MiB for n in tensors]
    assert all(member["name"].endswith(" train.py") for member in gpu["members"])
    assert "Members of the budget: " in done.stderr
    assert "no members" in command("top", tmp_path / "budget").stdout
