"""PyTorch's tensors from Weir's pools.

`python -m weir.torch` compiles the plug-in ahead of time, for machines that have no C++ compiler.
"""

import ctypes
from collections.abc import Iterable, Mapping

import torch

from weir import _shared, _torch_build, _workers
from weir._convert import NO_LIMIT, Option
from weir._errors import InvalidArgumentError, UnavailableError, WrongStateError, check
from weir._pool import Pool
from weir._torch_sleep import sleep, sleepable, wake

__all__ = ["install", "sleep", "sleepable", "wake"]

_has_cuda = torch.version.cuda is not None
_cuda_installed = False


def install(*pools: Pool, cpu: bool | Pool = False, cuda: bool = True, **options: Option) -> None:
    """Replace PyTorch's CUDA allocator, for good. Call it before CUDA is first used.

    Each GPU gets its shared pool: the one among `pools`, else one made with `options`, such as
    `limit="20GiB"`. `cpu=True` replaces the CPU allocator too, with a host pool made with the same
    options. So does a host pool, given as `cpu` or among `pools`. Spawned workers inherit it.
    """
    global _cuda_installed
    gpu_pools, host_pool = _sort_pools(pools, cpu)
    cpu = bool(cpu or host_pool)
    cuda = cuda and _has_cuda
    if not cuda and (gpu_pools or not cpu):
        raise UnavailableError(
            "no CUDA allocator to replace: "
            + ("cuda is False" if _has_cuda else f"PyTorch {torch.__version__} has no CUDA")
            + ". install(cpu=True) replaces the CPU allocator"
        )
    if options and host_pool and not cuda:
        raise InvalidArgumentError("a pool that exists takes no options: give them to weir.Pool")
    if cuda and not _cuda_installed and torch.cuda.is_initialized():
        raise WrongStateError(
            "PyTorch has already started CUDA with its own allocator: "
            "call weir.torch.install() before anything that uses or asks about a GPU"
        )

    # Whatever can fail comes before either allocator changes.
    if cpu:
        _shared.check_host(host_pool, options)
    adapters = _adapters(cuda=cuda, cpu=cpu)
    cuda_adapter, cpu_adapter = adapters.get("cuda"), adapters.get("cpu")
    if cuda:
        _shared.configure_gpus(gpu_pools, options)
    if cpu:
        host_pool = _shared.configure_host(host_pool, options)

    adapters["autograd"].weir_torch_install_autograd()
    if cuda_adapter:
        check(cuda_adapter.weir_torch_install_cuda())
        _cuda_installed = True
        _workers.bequeath("cuda", install, _for_workers(_shared.gpu_options(), gpu_pools))
    if cpu_adapter and host_pool:
        check(cpu_adapter.weir_torch_install_cpu(ctypes.c_void_p(host_pool.handle)))
        _workers.bequeath(
            "cpu", install, {"cpu": True, "cuda": False, **_for_workers({}, [host_pool])}
        )


def _adapters(*, cuda: bool, cpu: bool) -> dict[_torch_build.Kind, ctypes.CDLL]:
    wanted: dict[_torch_build.Kind, bool] = {"cuda": cuda, "cpu": cpu, "autograd": True}
    return _torch_build.load_all(kind for kind, is_wanted in wanted.items() if is_wanted)


def _for_workers(options: Mapping[str, Option], pools: Iterable[Pool]) -> dict[str, Option]:
    """A pool cannot be sent, so a worker makes its own, with the least of their limits."""
    limit = min((pool.stats().limit_bytes for pool in pools), default=NO_LIMIT)
    return {**options, **({"limit": limit} if limit < NO_LIMIT else {})}


def _sort_pools(pools: tuple[Pool, ...], cpu: bool | Pool) -> tuple[list[Pool], Pool | None]:
    if not isinstance(cpu, bool | Pool):
        raise TypeError(f'cpu= takes True or a pool, such as weir.Pool("host"), not {cpu!r}')
    on_host = [pool for pool in pools if isinstance(pool, Pool) and pool.device == "host"]
    on_gpus = [pool for pool in pools if pool not in on_host]
    for pool in on_gpus:
        _shared.gpu_of(pool)  # Refuses the wrong kind before the wait for a compiler.
    if isinstance(cpu, Pool):
        if cpu.device != "host":
            raise InvalidArgumentError(f'cpu= needs a "host" pool, not one on "{cpu.device}"')
        on_host.append(cpu)
    if len(set(on_host)) > 1:
        raise InvalidArgumentError("PyTorch has one CPU allocator, so it takes one host pool")
    return on_gpus, next(iter(on_host), None)


if __name__ == "__main__":
    _adapters(cuda=_has_cuda, cpu=True)
