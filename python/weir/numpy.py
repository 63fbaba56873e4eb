"""NumPy's arrays from a host or pinned pool."""

import ctypes
import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy

from weir import _errors
from weir._native import capsules
from weir._pool import Pool, kind_of
from weir._scope import Scope

__all__ = ["install", "use"]

_SET_HANDLER_SLOT = 304  # PyDataMem_SetHandler, in NumPy's C API


def _find_set_handler() -> Callable[[object], object]:
    version = numpy.lib.NumpyVersion(numpy.__version__)
    if version < "1.22.0":
        raise ImportError(f"weir.numpy needs NumPy 1.22 or later, not {numpy.__version__}")
    core = "numpy._core" if version.major >= 2 else "numpy.core"
    table = importlib.import_module(f"{core}._multiarray_umath")._ARRAY_API
    open_capsule = ctypes.PYFUNCTYPE(
        ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )(("PyCapsule_GetPointer", ctypes.pythonapi))
    address = open_capsule(table, None)[_SET_HANDLER_SLOT]
    return ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(address)


_set_handler = _find_set_handler()  # Returns the handler before it.


def _handler_for(pool: Pool) -> object:
    if kind_of(pool) not in ("host", "pinned"):
        raise _errors.InvalidArgumentError(
            f'NumPy needs a "host" or "pinned" pool, not one on "{pool.device}"'
        )
    return capsules.weir_py_numpy_handler(pool._owner)


def install(pool: Pool) -> None:
    """Make NumPy allocate from `pool` from now on, in this thread or asyncio task."""
    _set_handler(_handler_for(pool))


def use(pool: Pool) -> Scope[Pool]:
    """Make NumPy allocate from `pool` within a `with` block, in this thread or asyncio task.

    The arrays stay valid afterwards, and keep the pool alive. NumPy's own MemoryError has no room
    for a reason, so it gains the verdict as it leaves the block.
    """
    handler = _handler_for(pool)
    return Scope("weir.numpy.use", lambda: _using(pool, handler))


@contextmanager
def _using(pool: Pool, handler: object) -> Iterator[Pool]:
    refusals = pool.stats().oom_count
    outer = _set_handler(handler)
    try:
        yield pool
    except MemoryError as error:
        verdict = _errors.last_message()
        if isinstance(error, _errors.Error) or pool.stats().oom_count == refusals:
            raise
        raise _errors.out_of_memory(f"{error}\n{verdict}") from error
    finally:
        _set_handler(outer)
