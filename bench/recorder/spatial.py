"""Images, point clouds and graphs."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from .common import Config, Rng, Steps, data, lognormal, train, upload


class Sage(nn.Module):
    """GraphSAGE with mean aggregation over per-edge messages."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.own = nn.ModuleList(map(nn.Linear, widths, widths[1:]))
        self.others = nn.ModuleList(map(nn.Linear, widths, widths[1:]))

    def forward(self, x: Tensor, blocks: list[tuple[int, Tensor]]) -> Tensor:
        for own, others, (n, (src, dst)) in zip(self.own, self.others, blocks, strict=True):
            degree = x.new_zeros(n).scatter_add_(0, dst, x.new_ones(len(dst))).clamp(min=1)
            index = dst[:, None].expand(-1, x.shape[1])
            total = x.new_zeros(n, x.shape[1]).scatter_add_(0, index, x.index_select(0, src))
            x = own(x[:n]) + others(total / degree[:, None])
            if own is not self.own[-1]:
                x = functional.dropout(x.relu(), 0.5)
        return x


def vision(rng: Rng, model: Config, batch: list[Any], side: list[Any], multiple: int) -> Steps:
    """Training a timm classifier; batch size, height and width are drawn per step."""
    net = upload(lambda: timm.create_model(**model))

    def batches() -> Iterator[tuple[Tensor, Tensor]]:
        while True:
            n = lognormal(rng, *batch)
            h, w = (lognormal(rng, *side) // multiple * multiple for _ in range(2))
            yield data(n, 3, h, w, dtype=torch.bfloat16), data(n)

    return train(net, lambda x, y: functional.cross_entropy(net(x).float(), y), batches())


def neighbours(
    rng: Rng, points: list[Any], grid: list[Any], ks: list[int], features: int, keep: int
) -> Steps:
    """Buffers of a grid-based fixed-radius search; the last `keep` results stay alive."""

    def search(cloud: Tensor, k: int) -> tuple[Tensor, Tensor]:
        n, cells = len(cloud), int(np.prod([lognormal(rng, *grid) for _ in range(3)]))
        counts = data(cells, dtype=torch.int32)
        cell, rank = data(n, dtype=torch.int32), data(n, dtype=torch.int32)
        offsets = counts.cumsum(0, dtype=torch.int32)
        order = offsets[cell] + rank
        _sorted = cloud[order]
        return data(n, k), data(n, k, dtype=torch.float32)

    def step() -> tuple[Tensor, ...]:
        cloud = data(lognormal(rng, *points), 3, dtype=torch.float32)
        idx, dists = search(cloud, int(rng.choice(ks)))
        values = data(len(cloud), features, dtype=torch.float32)
        weights = (-dists).exp() * (idx >= 0)
        return cloud, idx, dists, (values[idx] * weights[..., None]).sum(1)

    results: deque[tuple[Tensor, ...]] = deque(maxlen=keep)
    while True:
        results.append(step())
        yield


def gnn(rng: Rng, widths: list[int], seeds: list[Any], fanouts: list[int], prefetch: int) -> Steps:
    """GraphSAGE in float32 on sampled subgraphs, `prefetch` of them loaded ahead."""
    net = upload(lambda: Sage(widths), torch.float32)

    def sample() -> tuple[Tensor, list[tuple[int, Tensor]], Tensor]:
        n = lognormal(rng, *seeds)
        labels = data(n)
        blocks: list[tuple[int, Tensor]] = []
        for fanout in fanouts:
            edges = int(n * fanout * rng.uniform(0.5, 1.0))
            blocks.insert(0, (n, data(2, edges)))
            n += int(edges * rng.uniform(0.3, 0.8))  # Neighbours not sampled before.
        return data(n, widths[0], dtype=torch.float32), blocks, labels

    def batches() -> Iterator[Any]:
        queue = deque(sample() for _ in range(prefetch))
        while True:
            queue.append(sample())
            yield queue.popleft()

    return train(net, lambda x, blocks, y: functional.cross_entropy(net(x, blocks), y), batches())
