"""The simulated driver's controls."""

import ctypes
from ctypes import byref, c_size_t, c_uint64, c_void_p

STATS = {"physical_bytes": 0, "syncs": 21}  # Places in simcuda_stats.


class Simulator:
    def __init__(self):
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.driver.simcuda_last_violation.restype = ctypes.c_char_p

    def call(self, function, *arguments):
        assert getattr(self.driver, function)(*arguments) == 0, function

    def make(self, function, *arguments):
        handle = c_void_p()
        self.call(function, byref(handle), *arguments)
        return handle.value

    def enter(self, gpu):
        self.call("cuInit", 0)
        self.call("cuCtxSetCurrent", c_void_p(self.make("cuDevicePrimaryCtxRetain", gpu)))

    def stream(self):
        return self.make("cuStreamCreate", 1)  # Non-blocking.

    def write(self, stream, address, size, ns=1000):
        """Queue a kernel that writes a range."""
        where = (c_uint64(address), c_size_t(size))
        self.call("simcuda_kernel", c_void_p(stream), None, c_uint64(ns), *where)

    def hold(self, stream):
        self.call("simcuda_hold", c_void_p(stream))

    def finish(self):
        self.call("simcuda_release_all")
        self.call("cuCtxSynchronize")
        self.call("simcuda_drain")

    def stat(self, name):
        row = (c_uint64 * 64)()
        self.call("simcuda_get_stats", -1, row)
        return row[STATS[name]]

    def contexts(self, gpu):
        return self.driver.simcuda_contexts(gpu)

    def violations(self):
        return self.driver.simcuda_violations()

    def last_violation(self):
        return self.driver.simcuda_last_violation().decode()
