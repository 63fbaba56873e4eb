"""The simulated driver's controls."""

import ctypes
from ctypes import byref, c_size_t, c_uint64, c_void_p

# Places in simcuda_stats.
STATS = {
    "physical_bytes": 0,
    "event_records": 18,
    "syncs": 21,
    "capture_queries": 25,
    "stream_ids": 26,
}


class Simulator:
    def __init__(self) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.driver.simcuda_last_violation.restype = ctypes.c_char_p

    def call(self, function: str, *arguments: object) -> None:
        if status := getattr(self.driver, function)(*arguments):
            raise RuntimeError(f"{function} returned {status}")

    def make(self, function: str, *arguments: object) -> int:
        handle = c_void_p()
        self.call(function, byref(handle), *arguments)
        return handle.value or 0

    def enter(self, gpu: int) -> None:
        self.call("cuInit", 0)
        self.call("cuCtxSetCurrent", c_void_p(self.make("cuDevicePrimaryCtxRetain", gpu)))

    def has_context(self) -> bool:
        return bool(self.make("cuCtxGetCurrent"))

    def stream(self) -> int:
        return self.make("cuStreamCreate", 1)  # Non-blocking.

    def write(self, stream: int | None, address: int, size: int, ns: int = 1000) -> None:
        """Queue a kernel that writes a range."""
        self.kernel(stream, address, size, writes=True, ns=ns)

    def kernel(
        self,
        stream: int | None,
        address: int,
        size: int,
        *,
        writes: bool,
        name: str = "kernel",
        ns: int = 1000,
    ) -> None:
        function = "simcuda_kernel" if writes else "simcuda_kernel_read"
        where = (c_uint64(address), c_size_t(size))
        self.call(function, c_void_p(stream), name.encode(), c_uint64(ns), *where)

    def hold(self, stream: int | None) -> None:
        self.call("simcuda_hold", c_void_p(stream))

    def release(self) -> None:
        self.call("simcuda_release_all")

    def lag(self, steps: int) -> None:
        self.call("simcuda_set_lag", c_uint64(steps))

    def finish(self) -> None:
        self.release()
        self.call("cuCtxSynchronize")
        self.call("simcuda_drain")

    def stat(self, name: str) -> int:
        row = (c_uint64 * 64)()
        self.call("simcuda_get_stats", -1, row)
        return int(row[STATS[name]])

    def contexts(self, gpu: int) -> int:
        return int(self.driver.simcuda_contexts(gpu))

    def violations(self) -> int:
        return int(self.driver.simcuda_violations())

    def last_violation(self) -> str:
        return str(self.driver.simcuda_last_violation().decode())
