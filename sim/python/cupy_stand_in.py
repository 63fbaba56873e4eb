"""Runs the real CuPy's arrays, streams and captures on the simulated driver. It has no kernels.

CuPy links NVIDIA's runtime statically, but reaches it through one Cython module's table of C
functions. `start` replaces rows of that table, and so must run before CuPy is imported.
"""

import ctypes
import os
from collections.abc import Callable
from ctypes import byref, c_int, c_ssize_t, c_uint, c_void_p, py_object
from typing import Any

from cupy_backends.cuda.api import runtime
from simulator import Simulator

_callbacks: list[object] = []


def _replace(name: str, result: Any, arguments: list[Any], function: Callable[..., Any]) -> None:
    # `arguments` may stop short of the ones that Cython adds at the end.
    callback = ctypes.PYFUNCTYPE(result, *arguments)(function)
    _callbacks.append(callback)
    ctypes.pythonapi.PyCapsule_SetPointer(py_object(runtime.__pyx_capi__[name]), callback)


def start(sim: Simulator) -> None:
    sim.enter(0)
    if _callbacks:
        return

    def current_gpu() -> int:
        gpu = c_int()
        sim.call("cuCtxGetDevice", byref(gpu))
        return gpu.value

    def is_capturing(stream: int) -> int:
        status = c_int()
        sim.call("cuStreamIsCapturing", c_void_p(stream), byref(status))
        return status.value

    def end_capture(stream: int) -> int | None:
        graph = c_void_p()
        sim.call("cuStreamEndCapture", c_void_p(stream), byref(graph))
        return graph.value

    def create_stream(flags: int) -> int:
        return sim.make("cuStreamCreate", flags)

    def instantiate(graph: int) -> int:
        return sim.make("cuGraphInstantiateWithFlags", c_void_p(graph), ctypes.c_uint64(0))

    def forward(name: str, function: str, count: int, *extra: int) -> None:
        def call(*handles: int) -> None:
            sim.call(function, *map(c_void_p, handles), *extra)

        _replace(name, py_object, [c_ssize_t] * count, call)

    _replace("getDeviceCount", c_int, [], lambda: 2)
    _replace("getDevice", c_int, [], current_gpu)
    _replace("setDevice", py_object, [c_int], sim.enter)
    runtime.getDevice, runtime.setDevice = current_gpu, sim.enter  # As from_dlpack calls them.
    _replace("streamCreateWithFlags", c_ssize_t, [c_uint], create_stream)
    _replace("streamCreateWithPriority", c_ssize_t, [c_uint], create_stream)
    _replace("streamIsCapturing", c_int, [c_ssize_t], is_capturing)
    _replace("streamEndCapture", c_ssize_t, [c_ssize_t], end_capture)
    _replace("graphInstantiate", c_ssize_t, [c_ssize_t], instantiate)
    forward("streamDestroy", "cuStreamDestroy_v2", 1)
    forward("streamSynchronize", "cuStreamSynchronize", 1)
    forward("streamBeginCapture", "cuStreamBeginCapture_v2", 1, 0)
    forward("graphLaunch", "cuGraphLaunch", 2)
    forward("graphDestroy", "cuGraphDestroy", 1)
    forward("graphExecDestroy", "cuGraphExecDestroy", 1)

    def memset(address: int, value: int, size: int, stream: int) -> None:
        sim.call("cuMemsetD8Async", c_void_p(address), value, c_ssize_t(size), c_void_p(stream))

    _replace("memsetAsync", py_object, [c_ssize_t, c_int, c_ssize_t, c_ssize_t], memset)

    def copy(to: int, source: int, size: int, _kind: int = 0, stream: int = 0) -> None:
        ends = c_void_p(to), c_void_p(source)
        if status := sim.driver.cuMemcpyAsync(*ends, c_ssize_t(size), c_void_p(stream)):
            raise runtime.CUDARuntimeError(status)

    def can_access_peer(gpu: int, peer: int) -> int:
        return int(gpu != peer and os.environ.get("SIMCUDA_NO_PEERS") != "1")

    _replace("memcpy", py_object, [c_ssize_t] * 3, copy)
    _replace("memcpyAsync", py_object, [*[c_ssize_t] * 3, c_int, c_ssize_t], copy)
    _replace("deviceCanAccessPeer", c_int, [c_int, c_int], can_access_peer)

    def malloc(size: int) -> int | None:
        block = c_void_p()
        if status := sim.driver.cuMemAlloc_v2(byref(block), c_ssize_t(size)):
            raise runtime.CUDARuntimeError(status)
        return block.value

    def memory_info() -> tuple[int, int]:
        free, total = c_ssize_t(), c_ssize_t()
        sim.call("cuMemGetInfo_v2", byref(free), byref(total))
        return free.value, total.value

    # CuPy's own pool needs these.
    _replace("malloc", c_ssize_t, [c_ssize_t], malloc)
    _replace("memGetInfo", py_object, [], memory_info)
    forward("free", "cuMemFree_v2", 1)
