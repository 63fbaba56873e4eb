"""What the package declares to ctypes is what the header says."""

import ctypes
import re

from support import ROOT, run

from weir._native import api

SCALARS = {
    "void": None,
    "char *": ctypes.c_char_p,
    "size_t": ctypes.c_size_t,
    "int64_t": ctypes.c_int64,
    "uint32_t": ctypes.c_uint32,
    "weir_span": ctypes.c_uint64,
    **dict.fromkeys(
        ["weir_status", "weir_dtype", "weir_format", "weir_alloc_flags", "weir_sleep_mode"],
        ctypes.c_uint32,
    ),
    **dict.fromkeys(
        ["void *", "weir_stream", "weir_oom_handler", "weir_range_visitor", "weir_source_finder"],
        ctypes.c_void_p,
    ),
}


def in_ctypes(declared):
    kind = declared.replace("const ", "").strip()
    if kind in SCALARS:
        return SCALARS[kind]
    if re.fullmatch(r"struct \w+ \*", kind):
        return ctypes.c_void_p
    return ctypes.POINTER(in_ctypes(kind.removesuffix("*")))


def header():
    table = run([ROOT / "c_tests/harness/list_api.sh", ROOT / "include/weir.h"]).stdout
    for result, name, parameters in re.findall(
        r"^\w+\((?:([^,(]*), )?(\w+), \((.*?)\)", table, re.M
    ):
        kinds = [re.sub(r"\w+$", "", one) for one in parameters.split(", ") if one != "void"]
        yield name, (in_ctypes(result or "void"), list(map(in_ctypes, kinds)))


def test_every_function_that_the_package_calls_is_declared_as_in_the_header():
    prototypes = dict(header())
    source = "".join(path.read_text() for path in (ROOT / "python/weir").glob("*.py"))
    called = set(re.findall(r"\bapi\.(weir_\w+)", source))
    assert len(called) > 30
    for name in called:
        function = getattr(api, name)
        assert (name, function.restype, function.argtypes) == (name, *prototypes[name])
