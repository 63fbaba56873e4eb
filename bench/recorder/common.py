"""What a workload is, and what all of them are made of."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes

DEVICE = "meta"

Config = dict[str, Any]
Rng = np.random.Generator
Steps = Iterator[None]  # A workload is an endless generator that yields after each step.
Spec = tuple[Callable[..., Steps], int, Config]  # Workload, seed, keyword arguments.


def upload(build: Callable[[], nn.Module], dtype: torch.dtype = torch.bfloat16) -> Any:
    """Build a model unrecorded, then record its tensors in order, as `.cuda()` would."""
    with _disable_current_modes(), torch.device(DEVICE):
        model = build().to(dtype)
    for t in (*model.parameters(), *model.buffers()):
        t.detach()
    return model


def data(*shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
    return torch.zeros(shape, dtype=dtype, device=DEVICE)


def lognormal(rng: Rng, median: float, sigma: float, low: int, high: int) -> int:
    return int(np.clip(rng.lognormal(np.log(median), sigma), low, high))


def train(net: nn.Module, loss_of: Callable[..., Tensor], batches: Iterable[Any]) -> Steps:
    """The usual loop, with CUDA's default (foreach) AdamW."""
    optimizer = torch.optim.AdamW([p for p in net.parameters() if p.requires_grad], foreach=True)
    net.train()
    for batch in batches:
        loss = loss_of(*batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield
