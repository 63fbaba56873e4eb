"""PyTorch's tensors and graphs, asleep by name."""

import functools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from weir import _shared
from weir._errors import NotFoundError, WrongStateError
from weir._pool import Pool
from weir._scope import Scope
from weir._tags import tag

_gpus_by_name: dict[str, set[int]] = {}


def sleepable(name: str) -> Scope[None]:
    """Let what a `with` block allocates on the current GPU sleep as `name`, graphs included."""
    return Scope("weir.torch.sleepable", lambda: _set_apart(name))


@contextmanager
def _set_apart(name: str) -> Iterator[None]:
    if not torch.cuda.is_available() or torch.cuda.get_allocator_backend() != "weir":
        raise WrongStateError("only Weir's memory can sleep: call weir.torch.install() first")
    gpu = torch.cuda.current_device()
    _shared.gpu_pool(gpu).set_apart(name)
    _gpus_by_name.setdefault(name, set()).add(gpu)
    if not torch.cuda.is_current_stream_capturing():
        # What all models share must sleep with none.
        with tag(None), warnings.catch_warnings():
            # PyTorch gives the backward thread its context, and says so.
            warnings.filterwarnings("ignore", "Attempting to run cuBLAS")
            _make_workspaces()
            if torch.__version__ < "2.14":
                _hold_random_state(gpu)
    with tag(name):
        yield


def _make_workspaces() -> None:
    """cuBLAS keeps one for each stream and thread, the backward pass's included."""
    if torch.cuda.graph.default_capture_stream is None:
        torch.cuda.graph.default_capture_stream = torch.cuda.Stream()
    for stream in (torch.cuda.current_stream(), torch.cuda.graph.default_capture_stream):
        if stream.device_index == torch.cuda.current_device():
            with torch.cuda.stream(stream):
                square = torch.empty(16, 16, device="cuda", requires_grad=True)
                product = torch.nn.functional.linear(square, square, square[0])
                if product.requires_grad:
                    torch.autograd.grad(product, square, torch.empty_like(product))


@functools.cache
def _hold_random_state(gpu: int) -> torch.cuda.CUDAGraph:
    """In older PyTorch, graphs share the generator's seed, which lives while any is registered."""
    graph = torch.cuda.CUDAGraph()
    with torch.inference_mode(False):
        graph.register_generator_state(torch.cuda.default_generators[gpu])
    return graph


def _pools(name: str) -> list[Pool]:
    under = (gpus for known, gpus in _gpus_by_name.items() if f"{known}/".startswith(f"{name}/"))
    pools = [_shared.gpu_pool(gpu) for gpu in sorted(set[int]().union(*under))]
    if not pools:
        raise NotFoundError(f"nothing was made in `with weir.torch.sleepable({name!r})`")
    return pools


def sleep(name: str, *, discard: bool = False) -> None:
    """Give its GPU memory back. Nothing may touch its tensors or replay its graphs until `wake`."""
    for pool in _pools(name):
        pool.sleep(name, discard=discard)


def wake(name: str) -> None:
    """Bring it back at the same addresses. On each GPU that is all or nothing."""
    for pool in _pools(name):
        pool.wake(name)
