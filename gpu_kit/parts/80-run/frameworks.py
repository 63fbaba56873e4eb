"""Takes arrays of 64 MiB from PyTorch or CuPy until it is refused, and prints what it got."""

import sys
from collections.abc import Callable
from typing import Any

BLOCK_MIB = 64


def fill(ones: Callable[[int], Any], refusal: type[Exception], card_bytes: int) -> None:
    count = BLOCK_MIB << 18
    assert float(ones(1024).sum()) == 1024
    arrays = []
    try:
        for _ in range(16):
            arrays.append(ones(count))
    except refusal:
        pass
    print(f"card: {card_bytes >> 20} MiB")
    print(f"arrays: {len(arrays) * BLOCK_MIB} MiB")


if sys.argv[1] == "torch":
    import torch

    card = torch.cuda.get_device_properties(0).total_memory
    fill(lambda count: torch.ones(count, device="cuda"), torch.OutOfMemoryError, card)
else:
    import cupy

    card = cupy.cuda.runtime.getDeviceProperties(0)["totalGlobalMem"]
    fill(lambda count: cupy.ones(count, "float32"), cupy.cuda.memory.OutOfMemoryError, card)
