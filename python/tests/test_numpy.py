import asyncio
import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name
from support import MiB

import weir


def test_arrays_come_from_the_pool_only_inside_the_block():
    outer, inner = weir.Pool("host"), weir.Pool("host")
    older = np.ones(10)
    with weir.numpy.use(outer):
        with pytest.raises(ZeroDivisionError), weir.numpy.use(inner):
            small = np.empty(10)
            raise ZeroDivisionError
        large = np.empty(1000)
        del older
    assert (inner.stats().allocated_bytes, outer.stats().allocated_bytes) == (80, 8000)
    assert get_handler_name(small) == get_handler_name(large) == "weir"
    assert get_handler_name() == "default_allocator"


def test_use_without_with_warns():
    with pytest.warns(RuntimeWarning, match="weir.numpy.use.*does nothing"):
        weir.numpy.use(weir.Pool("host"))


def test_zeros_are_zero_in_used_memory():
    with weir.numpy.use(weir.Pool("host")):
        for size in (1, 4095, 4097, 3 * MiB + 1):
            for dirty in (slice(None), -1, size // 2):
                used = np.zeros(size, "uint8")
                used[dirty] = 255
                address = used.ctypes.data
                del used
                fresh = np.zeros(size, "uint8")
                assert fresh.ctypes.data == address
                assert not fresh.any()
                del fresh


def test_untouched_zeros_take_no_ram():
    def resident_pages():
        return int(Path("/proc/self/statm").read_text().split()[1])

    before = resident_pages()
    with weir.numpy.use(weir.Pool("host")):
        sparse = np.zeros(256 * MiB, "uint8")
    assert (resident_pages() - before) * 4096 < sparse.nbytes / 8


def test_resizing_keeps_the_data_even_outside_the_block():
    pool = weir.Pool("host")
    with weir.numpy.use(pool):
        array = np.arange(1000)
        assert np.fromiter(iter(range(50_000)), int).sum() == sum(range(50_000))
    for size in (MiB, 10, 0):
        array.resize(size, refcheck=False)
        assert array[:1000].tolist() == list(range(min(size, 1000)))
        assert not array[1000:].any()
        assert array.nbytes <= pool.stats().allocated_bytes <= max(array.itemsize, array.nbytes)


def test_in_a_full_pool_shrinking_works_and_growing_loses_nothing():
    with weir.numpy.use(weir.Pool("host", limit="8MiB")):
        array = np.empty(7 * MiB, "uint8")
    array[:] = 3
    with pytest.raises(MemoryError):
        array.resize(9 * MiB, refcheck=False)
    array.resize(6 * MiB, refcheck=False)
    assert (array.size, array.min(), array.max()) == (6 * MiB, 3, 3)


@pytest.mark.parametrize("make", [np.empty, np.zeros])
def test_out_of_memory_gains_the_verdict(make):
    pool = weir.Pool("host", limit="8MiB", name="small")
    both_messages = r"(?s)shape \(2097152,\).*small"
    with pytest.raises(MemoryError, match=both_messages) as caught, weir.numpy.use(pool):
        make(2 * MiB)
    assert caught.value.verdict.requested_bytes == 16 * MiB


def test_other_memory_errors_are_left_alone():
    error = MemoryError("not the pool's")
    with pytest.raises(MemoryError) as caught, weir.numpy.use(weir.Pool("host")):
        raise error
    assert caught.value is error


def test_an_array_keeps_its_pool_alive():
    gc.collect()
    before = weir.device_stats("host").reserved_bytes
    with weir.numpy.use(weir.Pool("host")):
        array = np.full(MiB, 5)
    gc.collect()
    array.resize(2 * MiB, refcheck=False)
    assert array.sum() == 5 * MiB
    del array
    assert weir.device_stats("host").reserved_bytes == before


def test_threads_and_tasks_choose_for_themselves():
    pool = weir.Pool("host")
    with ThreadPoolExecutor(4, initializer=weir.numpy.install, initargs=[pool]) as workers:
        arrays = list(workers.map(lambda n: np.sort(np.arange(n)[::-1]), range(1, 400)))
    assert pool.stats().allocated_bytes == sum(array.nbytes for array in arrays)

    async def inside():
        with weir.numpy.use(pool):
            await asyncio.sleep(0)
            return get_handler_name()

    async def outside():
        return get_handler_name()

    async def both():
        return await asyncio.gather(inside(), outside())

    assert asyncio.run(both()) == ["weir", "default_allocator"]


def test_memory_that_the_host_cannot_touch_is_refused():
    with pytest.raises(ValueError, match="virtual"):
        weir.numpy.install(weir.Pool("virtual"))
    with pytest.raises(TypeError, match="Pool"):
        weir.numpy.install("host")


@pytest.mark.isolated(gpu="driver")
def test_a_pinned_array_may_be_dropped_during_a_copy(sim):
    sim.enter(0)
    stream, target = sim.stream(), weir.Pool("cuda:0").empty(MiB, "uint8")
    size, result = ctypes.c_size_t(MiB), np.empty(MiB, "uint8")
    on_gpu = ctypes.c_void_p(target.ptr)
    with weir.numpy.use(weir.Pool("pinned")):
        source = np.full(MiB, 7, "uint8")
        sim.hold(stream)
        address = ctypes.c_void_p(source.ctypes.data)
        sim.call("cuMemcpyHtoDAsync_v2", on_gpu, address, size, ctypes.c_void_p(stream))
        del source
        scribbles = [np.full(MiB, 9, "uint8") for _ in range(4)]
    sim.finish()
    sim.call("cuMemcpyDtoH_v2", ctypes.c_void_p(result.ctypes.data), on_gpu, size)
    assert (result == 7).all()
    assert all((scribble == 9).all() for scribble in scribbles)


@pytest.mark.isolated
def test_arrays_are_charged_to_their_task():
    import asyncio

    pool = weir.Pool("host", limit="64MiB")
    weir.numpy.install(pool)

    async def request(name, size):
        with weir.tag(name):
            await asyncio.sleep(0)
            return np.empty(size, "uint8")

    async def serve():
        return await asyncio.gather(request("a", 100), request("b", 2000))

    arrays = asyncio.run(serve())
    assert [pool.tag_stats(tag).allocated_bytes for tag in "ab"] == [a.nbytes for a in arrays]
