"""Shows the race detector what PyTorch's operators read and write.

Their real kernels do nothing on the simulator. Within `with Watched(sim):`, each operator queues
a stand-in kernel for every tensor that it touches, on the current stream.
"""

from collections.abc import Iterator
from typing import Any

import torch
from simulator import Simulator
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_REAL = (torch.Tensor, torch.nn.Parameter)  # A fake tensor claims a GPU too.

# These deal in storage or order, and launch nothing.
_WITHOUT_KERNELS = frozenset(
    {
        "_unsafe_view",
        "empty",
        "empty_like",
        "empty_strided",
        "is_pinned",
        "new_empty",
        "new_empty_strided",
        "record_stream",
        "resize_",
        "resize_storage_bytes_",
        "set_",
        "wait_tensor",
    }
)


class Watched(TorchDispatchMode):
    def __init__(self, sim: Simulator) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.sim = sim
        self.kernels = 0

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if any(hasattr(kind, "__tensor_flatten__") for kind in types):
            return NotImplemented  # The subclass calls again, with the tensors inside it.
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if not func.is_view and func.overloadpacket.__name__ not in _WITHOUT_KERNELS:
            for value, writes in _accesses(func, args, kwargs, result):
                for tensor in tree_leaves(value):
                    if type(tensor) in _REAL and tensor.is_cuda:
                        self._queue(tensor, writes, str(func))
        return result

    def _queue(self, tensor: torch.Tensor, writes: bool, name: str) -> None:
        # FSDP leaves a tensor its shape while it takes away its storage.
        if tensor.numel() == 0 or tensor.untyped_storage().nbytes() == 0:
            return
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        if not self.sim.has_context():  # As on autograd's thread, before its first launch.
            self.sim.enter(tensor.device.index)
        stream = torch.cuda.current_stream(tensor.device).cuda_stream
        size = (last + 1) * tensor.element_size()
        self.sim.kernel(stream, tensor.data_ptr(), size, writes=writes, name=name)
        self.kernels += 1


def _accesses(
    func: Any, args: Any, kwargs: dict[str, Any], result: object
) -> Iterator[tuple[object, bool]]:
    """Yield each argument and new result, and whether it is written."""
    # The schemas of collectives mark nothing as written.
    collective = func.namespace == "c10d"
    for place, formal in enumerate(func._schema.arguments):
        value = args[place] if place < len(args) else kwargs.get(formal.name)
        yield value, formal.is_write or (collective and formal.name.startswith("output"))
    if not (collective or func._schema.is_mutable):
        yield result, True
