"""Trains a transformer on batches of varying length, on Weir and on PyTorch's allocator.

Prints the losses, the time and the smallest limit of each, and fails if the losses differ.
"""

import argparse
import contextlib
import gc
import json
import math
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass

import torch

import weir

MiB = 2**20


@dataclass(frozen=True)
class Job:
    device: str
    width: int
    layers: int
    words: int
    batch: int
    longest: int
    steps: int


@dataclass(frozen=True)
class Result:
    losses: list[float]
    seconds: float
    peak_bytes: int
    smallest_bytes: int


ON_GPU = Job("cuda", width=512, layers=4, words=8192, batch=16, longest=512, steps=20)
ON_CPU = Job("cpu", width=64, layers=1, words=512, batch=8, longest=128, steps=6)


class Model(torch.nn.Module):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.embed = torch.nn.Embedding(job.words, job.width)
        self.layers = torch.nn.ModuleList(
            torch.nn.TransformerEncoderLayer(job.width, 8, 4 * job.width, batch_first=True)
            for _ in range(job.layers)
        )
        self.predict = torch.nn.Linear(job.width, job.words)

    def forward(self, words: torch.Tensor) -> torch.Tensor:
        mask = torch.nn.Transformer.generate_square_subsequent_mask(words.shape[1], words.device)
        state = self.embed(words)
        for layer in self.layers:
            state = layer(state, mask, is_causal=True)
        scores: torch.Tensor = self.predict(state)
        return scores


def train(job: Job) -> list[float]:
    """Learn to count: each word is followed by the next."""
    torch.manual_seed(0)
    lengths = random.Random(0)
    with torch.device(job.device):
        model = Model(job)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    losses = []
    for _ in range(job.steps):
        places = torch.arange(lengths.randint(job.longest // 8, job.longest))
        words = ((torch.randint(job.words, (job.batch, 1)) + places) % job.words).to(job.device)
        loss = torch.nn.functional.cross_entropy(
            model(words).flatten(0, 1), (words.flatten() + 1) % job.words
        )
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.item())
    return losses


def limiter(allocator: str, device: str) -> Callable[[int], None]:
    """Return a function that empties the allocator and gives it a limit."""

    def set_limit(limit: int) -> None:
        gc.collect()
        if device == "cuda":
            torch.cuda.synchronize()
            torch._C._cuda_clearCublasWorkspaces()
            torch.cuda.empty_cache()
        if allocator == "weir":
            pool = weir.shared_pool("cuda:0" if device == "cuda" else "host")
            pool.trim()
            pool.set_limit(limit)
        else:
            capacity = torch.cuda.mem_get_info()[1]
            torch.cuda.set_per_process_memory_fraction(min(1.0, limit / capacity))

    return set_limit


def smallest_limit(work: Callable[[], object], set_limit: Callable[[int], None], low: int) -> int:
    """Bisect, to 1%, between `low` and four times that. Return 0 if even the most is too little."""
    high, found = 4 * low + 8 * MiB, 0
    while high - low > max(high // 100, MiB):
        limit = (low + high) // 2
        set_limit(limit)
        with contextlib.suppress(torch.OutOfMemoryError):
            work()
            high = found = limit
        if found != limit:
            low = limit
    return found


def measure(allocator: str, job: Job) -> Result:
    on_gpu = job.device == "cuda"
    if allocator == "weir":
        weir.torch.install(cuda=on_gpu, cpu=not on_gpu)
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]

    train(job)  # Loads the kernels and warms the allocator.
    started = time.perf_counter()
    losses = train(job)
    seconds = time.perf_counter() - started
    if on_gpu:
        peak = torch.cuda.max_memory_allocated()
    else:
        peak = weir.device_stats("host").peak_allocated_bytes
    if not peak:  # PyTorch's CPU allocator has no figures and no limit.
        return Result(losses, seconds, 0, 0)
    # Libraries shrink their workspaces under pressure, so a limit below the peak may do.
    smallest = smallest_limit(lambda: train(job), limiter(allocator, job.device), peak * 3 // 4)
    return Result(losses, seconds, peak, smallest)


def measure_apart(allocator: str) -> Result:
    """An allocator cannot be changed, so each gets a process."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("PYTORCH_")}
    env["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    if allocator == "torch-expandable":
        env["PYTORCH_ALLOC_CONF"] = env["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    command = [sys.executable, *sys.argv, "--only", allocator]
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True)
    return Result(**json.loads(done.stdout.splitlines()[-1]))


def compare(job: Job) -> None:
    allocators = ["weir", "torch", *(["torch-expandable"] if job.device == "cuda" else [])]
    print(f"PyTorch {torch.__version__}, {job}")
    print(
        f"{'':17}{'first loss':>11}{'last loss':>11}{'time':>10}{'peak':>11}{'smallest limit':>16}"
    )
    results = {}
    for allocator in allocators:
        try:
            results[allocator] = result = measure_apart(allocator)
        except subprocess.CalledProcessError as error:
            print(f"{allocator:17}failed with status {error.returncode}")
            continue
        peak, smallest = (
            f"{math.ceil(size / MiB)} MiB" if size else "-"
            for size in (result.peak_bytes, result.smallest_bytes)
        )
        print(
            f"{allocator:17}{result.losses[0]:11.6f}{result.losses[-1]:11.6f}"
            f"{result.seconds:8.3f} s{peak:>11}{smallest:>16}"
        )

    if not {"weir", "torch"} <= results.keys():
        sys.exit("there are no losses to compare")
    ours, theirs = results["weir"].losses, results["torch"].losses
    if not all(math.isclose(a, b, rel_tol=1e-3) for a, b in zip(ours, theirs, strict=True)):
        sys.exit(f"the losses differ:\nweir  {ours}\ntorch {theirs}")
    print("the losses are", "bit-identical" if ours == theirs else "within 0.1%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="a tiny model on the CPU allocators")
    parser.add_argument("--only", metavar="ALLOCATOR", help="measure one, and print JSON")
    arguments = parser.parse_args()
    job = ON_CPU if arguments.cpu else ON_GPU
    if arguments.only:
        print(json.dumps(asdict(measure(arguments.only, job))), flush=True)
        # The search can end in a failed backward pass. If PyTorch's autograd thread then asks for
        # the GIL while the interpreter shuts down, the process aborts (pytorch#38228).
        os._exit(0)
    compare(job)


if __name__ == "__main__":
    main()
