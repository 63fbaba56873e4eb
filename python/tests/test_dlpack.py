import ctypes
import gc
import threading

import numpy as np
import pytest
from support import MiB, python

import weir

NUMPY_TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]


def held_from_the_host():
    gc.collect()
    return weir.device_stats("host").reserved_bytes


class Unversioned:
    """Makes NumPy fall back to DLPack 0.x."""

    def __init__(self, tensor):
        self.__dlpack_device__ = tensor.__dlpack_device__
        self.__dlpack__ = lambda stream=None: tensor.__dlpack__(stream=stream)


@pytest.mark.parametrize("dtype", [*map(np.dtype, NUMPY_TYPES), np.longlong, np.bool_, float, int])
def test_numpy_sees_the_same_memory(dtype):
    tensor = weir.Pool("host").empty((2, 3, 4), dtype)
    array = np.from_dlpack(tensor)
    assert (array.shape, array.dtype, array.nbytes) == ((2, 3, 4), dtype, tensor.nbytes)
    assert (array.ctypes.data, array.flags.c_contiguous) == (tensor.ptr, True)
    array[...] = 1
    assert np.asarray(tensor).sum() == 24


@pytest.mark.parametrize("shape", [(), 0, 5, (3, 0, 2), [2, np.int64(3)], np.array([1, 2])])
def test_shapes_are_as_numpy_takes_them(shape):
    assert np.from_dlpack(weir.Pool("host").empty(shape)).shape == np.empty(shape).shape


def test_a_foreign_byte_order_is_refused():
    with pytest.raises(ValueError, match="f4"):
        weir.Pool("host").empty(1, np.dtype("float32").newbyteorder())


@pytest.mark.parametrize("wrap", [lambda tensor: tensor, Unversioned])
def test_an_array_keeps_its_block_and_pool_alive(wrap):
    before, pool = held_from_the_host(), weir.Pool("host")
    tensor = pool.empty(MiB, "uint8")
    np.from_dlpack(tensor)[:] = 7
    view = np.from_dlpack(wrap(tensor))[5:]
    del pool, tensor
    assert held_from_the_host() > before
    assert (view == 7).all()
    del view
    assert held_from_the_host() == before


@pytest.mark.parametrize("max_version", [None, (1, 0)])
def test_a_capsule_that_nobody_takes_frees_its_block(max_version):
    pool = weir.Pool("host")
    capsule = pool.empty(10).__dlpack__(max_version=max_version)
    assert pool.stats().live_blocks == 1
    del capsule
    assert pool.stats().live_blocks == 0


def test_the_deleter_needs_no_gil():
    before = held_from_the_host()
    capsule = weir.Pool("host").empty(10).__dlpack__(max_version=(1, 3))
    take = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = take(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    ctypes.pythonapi.PyCapsule_SetName(ctypes.py_object(capsule), None)
    deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p).from_address(tensor + 16)
    deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(ctypes.cast(deleter, ctypes.c_void_p).value)
    thread = threading.Thread(target=deleter, args=[tensor])
    thread.start()
    thread.join()
    assert held_from_the_host() == before


def test_a_copy_is_separate():
    tensor = weir.Pool("host").empty(4, "int32")
    np.from_dlpack(tensor)[:] = [1, 2, 3, 4]
    for twin in (np.from_dlpack(tensor, copy=True), np.array(tensor)):
        assert twin.tolist() == [1, 2, 3, 4]
        twin[:] = 0
    assert np.from_dlpack(tensor).sum() == 10


def test_what_cannot_be_exported_is_a_buffer_error():
    with pytest.raises(BufferError, match="virtual"):
        np.from_dlpack(weir.Pool("virtual").empty(1))
    with pytest.raises(BufferError, match="cannot move"):
        weir.Pool("host").empty(1).__dlpack__(dl_device=(2, 0))


def test_exit_with_live_arrays_handlers_and_threads():
    done = python("""
        import threading, numpy as np, weir
        pool, started = weir.Pool("host", limit="32MiB"), threading.Event()
        pool.on_oom(lambda _: False)
        profiler = weir.Profiler("host")
        np.kept = [np.from_dlpack(pool.empty(100)), pool.empty(1).__dlpack__(), profiler]
        np.kept.append(np.kept)

        def churn():
            weir.numpy.install(pool)
            while True:
                with profiler.span("churn"):
                    np.ones(1000) + np.from_dlpack(pool.empty(1000, "int8"))
                started.set()

        threading.Thread(target=churn, daemon=True).start()
        started.wait()
        weir.numpy.install(pool)
        last = np.zeros(10)
    """)
    assert not done.stderr


@pytest.mark.isolated(gpu="driver")
def test_gpu_and_pinned_tensors_name_their_devices(sim):
    on_gpu, pinned = weir.Pool("cuda:1").empty(4), weir.Pool("pinned:1").empty(4)
    assert (on_gpu.__dlpack_device__(), pinned.__dlpack_device__()) == ((2, 1), (3, 0))
    np.from_dlpack(pinned)[:] = 2
    assert np.from_dlpack(pinned, device="cpu").sum() == 8
    with pytest.raises(BufferError, match="copy"):
        on_gpu.__dlpack__(copy=True)


@pytest.mark.isolated(gpu="driver")
def test_a_tensor_may_be_dropped_while_any_stream_uses_it(sim):
    sim.enter(0)
    pool = weir.Pool("cuda:0", limit="2MiB")
    for _ in range(3):
        stream, tensor = sim.stream(), pool.empty(2 * MiB, "uint8")
        sim.hold(stream)
        sim.write(stream, tensor.ptr, tensor.nbytes)
        del tensor


def test_exit_after_the_driver_has_shut_down():
    source = "import weir; kept = weir.Pool('cuda').empty(10).__dlpack__(), weir.Profiler('cuda')"
    assert not python(source, gpu="driver", SIMCUDA_TEARDOWN=1).stderr
