"""Checks one plug-in with real kernels: `plugins.py torch`, `cupy` or `rmm`.

Memory is freed while a slow kernel still needs it, so reusing it too early gives wrong data.
"""

import sys
from collections.abc import Callable

import weir

MiB = 2**20
COUNT = 4 * MiB
SPIN_CYCLES = 50_000_000
failures: list[str] = []


def expect(what: str, holds: object) -> None:
    """Carries on after a failure, since time on a card is short."""
    print(f"{'ok' if holds else 'FAILED'}: {what}")
    if not holds:
        failures.append(what)


def raises(error: type[Exception], call: Callable[[], object]) -> bool:
    try:
        call()
    except error:
        return True
    return False


def check_torch() -> None:
    import torch

    def filled(value: float, count: int = COUNT) -> torch.Tensor:
        return torch.full([count], value, device="cuda")

    weir.torch.install(limit="1GiB")
    expect("out of memory", raises(torch.OutOfMemoryError, lambda: filled(0.0, 2**29)))

    source, side = filled(1.0), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(SPIN_CYCLES)
        copy = source.clone()
    source.record_stream(side)
    del source
    filled(2.0)
    side.synchronize()
    expect("record_stream", (copy == 1).all())

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = (copy + 1) * 2 + 1
    torch.cuda.empty_cache()
    bystander = filled(7.0, 4 * COUNT)
    copy.fill_(3)
    graph.replay()
    expect("a graph", (output == 9).all() and (bystander == 7).all())

    torch.backends.cudnn.benchmark = True
    images = torch.ones(8, 16, 64, 64, device="cuda")
    features = torch.nn.functional.conv2d(images, images.new_ones(16, 16, 3, 3))
    expect("cudnn.benchmark", ((features - 144).abs() < 0.5).all())

    imported = torch.utils.dlpack.from_dlpack(weir.shared_pool("cuda:0").empty(100)).fill_(2)
    expect("DLPack", imported.is_cuda and imported.sum() == 200)
    if torch.cuda.device_count() > 1:
        expect("a strided copy between GPUs", (output[::2].to("cuda:1") == 9).all())

    before = torch.cuda.memory_reserved()
    del bystander
    torch.cuda.empty_cache()
    expect("empty_cache", torch.cuda.memory_reserved() < before)


def check_cupy() -> None:
    import cupy

    spin = cupy.RawKernel(
        'extern "C" __global__ void spin(long long cycles) {'
        "for (long long end = clock64() + cycles; clock64() < end;); }",
        "spin",
    )
    for stream_ordered in (False, True):
        weir.cupy.install(limit="1GiB", stream_ordered=stream_ordered)
        mode = f"with stream_ordered={stream_ordered}"
        side = cupy.cuda.Stream(non_blocking=True)
        with side if stream_ordered else cupy.cuda.Stream.null as maker:
            source = cupy.full(COUNT, 1.0)
            maker.synchronize()
        with side:
            spin((1,), (1,), (cupy.int64(SPIN_CYCLES),))
            copy = source.copy()
        del source
        cupy.full(COUNT, 2.0)
        side.synchronize()
        expect(f"a non-blocking stream {mode}", (copy == 1).all())

        with side:
            output = (copy + 1) * 2  # Compiles the kernels.
            side.begin_capture()
            output = (copy + 1) * 2
            graph = side.end_capture()
            bystander = cupy.full(COUNT, 9.0)
            graph.launch(side)
            expect(f"a graph {mode}", (output == 4).all() and (bystander == 9).all())
    expect("out of memory", raises(cupy.cuda.memory.OutOfMemoryError, lambda: cupy.empty(2**29)))
    imported = cupy.from_dlpack(weir.shared_pool("cuda:0").empty(100))
    imported.fill(2)
    expect("DLPack", imported.sum() == 200)


def check_rmm() -> None:
    import rmm
    from rmm.pylibrmm.stream import Stream

    weir.rmm.install(limit="1GiB")
    stream, data = Stream(), bytes(range(256)) * 4096
    buffer = rmm.DeviceBuffer.to_device(data, stream)
    expect(
        "a buffer is the pool's", weir.shared_pool("cuda:0").stats().allocated_bytes == len(data)
    )
    expect("its data", buffer.tobytes(stream) == data)
    expect("out of memory", raises(MemoryError, lambda: rmm.DeviceBuffer(size=2**31)))


if __name__ == "__main__":
    {"torch": check_torch, "cupy": check_cupy, "rmm": check_rmm}[sys.argv[1]]()
    sys.exit(bool(failures))
