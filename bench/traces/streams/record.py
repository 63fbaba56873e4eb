"""Record multi-stream allocation traces from PyTorch's own CUDA allocator, without a GPU.

    sim/run python bench/traces/streams/record.py NAME --out DIR

The real PyTorch runs on the simulated driver, whose kernels do nothing, and FSDP2 runs as rank 0 of
a fake process group. Shapes, lifetimes, streams and addresses are PyTorch's. Times are not: they
count operations. A free is logged on the stream that allocated the block, when PyTorch could reuse
it. The format has no place for waits between streams or for record_stream.
"""

import argparse
import gzip
import json
import os
import random
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

HEAD = 128
Cache = list[Tensor]
Shape = dict[str, int]
Lengths = tuple[int, int, int]
Workload = Callable[..., Iterator[None]]


class Block(nn.Module):
    def __init__(self, width: int, hidden: int, kv_heads: int) -> None:
        super().__init__()
        self.parts = [width, kv_heads * HEAD, kv_heads * HEAD]
        self.norms = nn.ModuleList(nn.RMSNorm(width) for _ in range(2))
        self.qkv, self.out = (
            nn.Linear(width, sum(self.parts), False),
            nn.Linear(width, width, False),
        )
        self.gate, self.up = nn.Linear(width, hidden, False), nn.Linear(width, hidden, False)
        self.down = nn.Linear(hidden, width, False)

    def attend(self, x: Tensor, cache: Cache | None) -> Any:
        parts = self.qkv(self.norms[0](x)).split(self.parts, -1)
        q, k, v = (part.unflatten(-1, (-1, HEAD)).transpose(1, 2) for part in parts)
        if cache is not None:
            if cache:
                k, v = torch.cat([cache[0], k], 2), torch.cat([cache[1], v], 2)
            cache[:] = k, v = k.contiguous(), v.contiguous()
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=q.size(2) > 1, enable_gqa=True)
        return self.out(mixed.transpose(1, 2).flatten(2))

    def feed(self, x: Tensor) -> Any:
        x = self.norms[1](x)
        return self.down(F.silu(self.gate(x)) * self.up(x))

    def forward(self, x: Tensor, cache: Cache | None = None) -> Any:
        x = x + self.attend(x, cache)
        return x + self.feed(x)


class Decoder(nn.Module):
    def __init__(self, width: int, hidden: int, kv_heads: int, depth: int, vocabulary: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.blocks = nn.ModuleList(Block(width, hidden, kv_heads) for _ in range(depth))
        self.norm, self.head = nn.RMSNorm(width), nn.Linear(width, vocabulary, False)

    def forward(self, tokens: Tensor, caches: list[Cache] | None = None) -> Any:
        x = self.embed(tokens)
        for n, block in enumerate(self.blocks):
            x = block(x, caches[n] if caches else None)
        return self.head(self.norm(x[:, -1:] if caches else x))


def upload(shape: tuple[int, int], stream: torch.cuda.Stream) -> Tensor:
    """Tokens copied on a stream of their own, for use on the current one."""
    with torch.cuda.stream(stream):
        tokens = torch.zeros(shape, dtype=torch.long).cuda(non_blocking=True)
    torch.cuda.current_stream().wait_stream(stream)
    tokens.record_stream(torch.cuda.current_stream())
    return tokens


def fsdp(
    rng: random.Random, model: Shape, ranks: int, batch: int, lengths: Lengths
) -> Iterator[None]:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=0, world_size=ranks, store=FakeStore())
    mesh = init_device_mesh("cuda", (ranks,))
    policy = MixedPrecisionPolicy(torch.bfloat16, reduce_dtype=torch.float32)
    with torch.device("meta"):
        decoder = Decoder(**model)
    for module in [*decoder.blocks, decoder]:
        fully_shard(module, mesh=mesh, mp_policy=policy)
    decoder.to_empty(device="cuda")
    optimizer, loader = torch.optim.AdamW(decoder.parameters(), fused=True), torch.cuda.Stream()
    while True:
        tokens = upload((batch, round(rng.triangular(*lengths))), loader)
        F.cross_entropy(decoder(tokens).flatten(0, 1).float(), tokens.flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


def serve(
    rng: random.Random,
    model: Shape,
    streams: int,
    batches: tuple[int, ...],
    prompts: Lengths,
    answers: tuple[int, int],
) -> Iterator[None]:
    with torch.device("meta"):
        decoder = Decoder(**model).bfloat16().requires_grad_(False)
    decoder.to_empty(device="cuda")
    loader = torch.cuda.Stream()

    def requests() -> Iterator[None]:
        while True:
            caches: list[Cache] = [[] for _ in decoder.blocks]
            tokens = upload((rng.choice(batches), round(rng.triangular(*prompts))), loader)
            for _ in range(rng.randint(*answers)):
                tokens = decoder(tokens, caches).float().softmax(-1).argmax(-1)
                yield

    workers = [(torch.cuda.Stream(), requests()) for _ in range(streams)]
    for stream, _ in workers:
        stream.wait_stream(torch.cuda.current_stream())
    while True:
        stream, worker = rng.choice(workers)
        with torch.cuda.stream(stream):
            next(worker)
        yield


def shape(width: int, hidden: int, kv_heads: int, depth: int, vocabulary: int) -> Shape:
    return {
        "width": width,
        "hidden": hidden,
        "kv_heads": kv_heads,
        "depth": depth,
        "vocabulary": vocabulary,
    }


# Name: workload, seed, steps, arguments. A length is (least, most, likeliest).
SPECS: dict[str, tuple[Workload, int, int, dict[str, Any]]] = {
    "fsdp-fixed": (fsdp, 1, 30, {
        "model": shape(2048, 5632, 4, 16, 32000),
        "ranks": 8, "batch": 4, "lengths": (2048, 2048, 2048)}),
    "fsdp-varlen": (fsdp, 2, 40, {
        "model": shape(2560, 6912, 10, 12, 50304),
        "ranks": 8, "batch": 4, "lengths": (128, 3072, 700)}),
    "serve-streams": (serve, 3, 340, {
        "model": shape(4096, 11008, 32, 8, 32000), "streams": 4, "batches": (1, 2, 4, 8),
        "prompts": (32, 4096, 400), "answers": (2, 14)}),
}  # fmt: skip


def record(
    workload: Workload, seed: int, steps: int, arguments: dict[str, Any]
) -> list[tuple[str, int, int, int]]:
    torch.cuda.set_device(0)
    torch.cuda.memory._record_memory_history(context=None, max_entries=10**7)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        running = workload(random.Random(seed), **arguments)
        for _ in range(steps):
            next(running)
    actions = {"alloc": "allocate", "free_completed": "free"}
    history = torch.cuda.memory._snapshot()["device_traces"][0]
    wanted = (e for e in history if e["action"] in actions)
    return [(actions[e["action"]], e["addr"], e["size"], e["stream"]) for e in wanted]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", choices=SPECS)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*no current CUDA context")
    events = record(*SPECS[options.name])

    shift = (1 << 40) - min(
        event[1] for event in events
    )  # The simulator's base differs between runs.
    lines, streams, live, peak = ["Thread,Time,Action,Pointer,Size,Stream"], {0: 0}, 0, 0
    for n, (action, address, size, handle) in enumerate(events):
        stream = streams.setdefault(handle, 0x100 * len(streams))
        lines.append(f"1,00:00:00.{n:06},{action},{address + shift:#x},{size},{stream:x}")
        live += size if action == "allocate" else -size
        peak = max(peak, live)
    text = "\n".join([*lines, ""]).encode()
    (options.out / f"{options.name}.csv.gz").write_bytes(gzip.compress(text, mtime=0))

    path = options.out / "figures.json"
    figures = json.loads(path.read_text()) if path.exists() else {}
    figures[options.name] = {
        "ops": len(events),
        "streams": len({event[3] for event in events}),
        "steps": SPECS[options.name][2],
        "peak_live_bytes": peak,
        "pytorch_peak_reserved_bytes": torch.cuda.max_memory_reserved(),
        "versions": {"torch": torch.__version__},
    }
    path.write_text(json.dumps(figures, indent=1, sort_keys=True) + "\n")
    print(figures[options.name], flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
