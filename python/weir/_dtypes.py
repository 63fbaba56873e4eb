"""Element types and shapes."""

import ctypes
import sys
from collections.abc import Iterable
from typing import SupportsIndex, TypeAlias

from weir._convert import signed
from weir._errors import InvalidArgumentError

Shape: TypeAlias = SupportsIndex | Iterable[SupportsIndex]

DTYPES = {
    "float32": 0,
    "float64": 1,
    "float16": 2,
    "uint8": 3,
    "int32": 4,
    "int8": 5,
    "int64": 6,
    "bool": 7,
    "int16": 8,
    "uint16": 9,
    "uint32": 10,
    "uint64": 11,
    "bfloat16": 12,
    "complex64": 13,
    "complex128": 14,
    "float8_e4m3fn": 15,
    "float8_e5m2": 16,
    "float4_e2m1fn": 17,
    "int4": 18,
    "uint4": 19,
}
_PYTHON_TYPES = {"float": "float64", "int": "int64", "complex": "complex128"}


def dtype_name(dtype: object) -> str:
    """Name a type given as text or as Python's, NumPy's or PyTorch's, importing neither library."""
    if isinstance(dtype, int):
        raise TypeError(f"{dtype} is not a dtype: a shape is one argument, as in empty((2, 3))")
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(dtype, type) and issubclass(dtype, numpy.generic):
        dtype = numpy.dtype(dtype)  # Some go by C's names, such as longlong.
    # A NumPy type in foreign byte order prints as ">f4", and is rightly refused.
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    name = _PYTHON_TYPES.get(name, name)
    if name not in DTYPES:
        raise InvalidArgumentError(f"unknown dtype {dtype!r}: use one of {', '.join(DTYPES)}")
    return name


def dimensions(shape: Shape) -> "ctypes.Array[ctypes.c_int64]":
    sizes = list(shape) if isinstance(shape, Iterable) else [shape]
    return (ctypes.c_int64 * len(sizes))(*(signed(size, "a dimension") for size in sizes))
