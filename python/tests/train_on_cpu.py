"""Trains a small model with forked data loaders, and prints what happened as one line of JSON.

With a limit as its argument, it runs on Weir. Under torchrun the ranks share their gradients, and
each takes the next limit.
"""

import json
import os
import sys

import torch

import weir

rank = int(os.environ.get("RANK", "0"))
on_weir = len(sys.argv) > 1


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 96

    def __getitem__(self, index):
        before = weir.device_stats("host").alloc_count
        image = torch.randn(3, 16, 16, generator=torch.Generator().manual_seed(index + 100 * rank))
        return image, int(image.mean() > 0), weir.device_stats("host").alloc_count - before


torch.manual_seed(0)
torch.set_num_threads(2)
model = torch.nn.Sequential(
    torch.nn.Conv2d(3, 8, 3),
    torch.nn.BatchNorm2d(8),
    torch.nn.GELU(),
    torch.nn.Dropout(0.1),
    torch.nn.Flatten(),
    torch.nn.Linear(8 * 14 * 14, 2),
)
if on_weir:
    weir.torch.install(cpu=True, limit=sys.argv[1 + rank])
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)

optimizer = torch.optim.AdamW(model.parameters())
loader = torch.utils.data.DataLoader(
    Images(), 8, shuffle=True, num_workers=2, multiprocessing_context="fork"
)
result = {"pid": os.getpid(), "rank": rank, "losses": [], "in_workers": 0}
for _ in range(3):
    for images, labels, allocations in loader:
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        result["losses"].append(loss.item().hex())
        result["in_workers"] += int(allocations.sum())

try:
    with weir.tag(f"rank{rank}"):
        result["holds_48MiB"] = torch.empty(48 * 2**20, dtype=torch.uint8).numel() > 0
except torch.OutOfMemoryError:
    result["holds_48MiB"] = False
if "RANK" in os.environ:
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
result["allocations"] = weir.device_stats("host").alloc_count
os.write(1, f"{json.dumps(result)}\n".encode())
