"""Loads the native libraries, and declares the functions that the package calls."""

import atexit
import ctypes
import os
from ctypes import (
    POINTER,
    c_bool,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
    py_object,
)
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parent

OomCallback = ctypes.CFUNCTYPE(c_bool, c_void_p, c_size_t, c_void_p)


def _load_weir() -> ctypes.CDLL:
    # A second copy would keep its own figures and its own $WEIR_GPU_LIMIT, so the copy that C code
    # has already loaded comes first. The symbols are global for the hooks and adapters to find.
    try:
        return ctypes.CDLL("libweir.so.0", os.RTLD_NOLOAD | os.RTLD_GLOBAL)
    except OSError:
        return ctypes.CDLL(str(PACKAGE / "lib/libweir.so"), os.RTLD_GLOBAL)


def _declare(library: ctypes.CDLL, result: Any, **functions: list[Any]) -> None:
    for name, arguments in functions.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments


if not (PACKAGE / "lib").is_dir():
    raise ImportError(
        f"{PACKAGE} is Weir's source, with no native libraries: run `pip install .` in the "
        "repository's root, and import weir from another folder"
    )

api = _load_weir()
"""The C API. Calls release the GIL."""

_HOOKS = str(PACKAGE / "lib/libweir_python.so")
try:
    hooks = ctypes.CDLL(_HOOKS, os.RTLD_GLOBAL)
except OSError as error:
    raise ImportError(f"is an older libweir.so.0 already loaded? {error}") from error

capsules = ctypes.PyDLL(_HOOKS)
"""The hooks that make Python objects. Calls keep the GIL."""

_Status = c_uint32
_Handle = _Stream = _Block = c_void_p
_Out = POINTER(c_void_p)
_Shape = [POINTER(c_int64), c_size_t]
_Struct = [c_void_p, c_size_t]

_declare(api, c_char_p, weir_last_error=[], weir_version=[], weir_tag_get=[])
_declare(api, None, weir_string_free=[c_char_p])
_declare(
    api,
    _Status,
    weir_tensor_bytes=[c_uint32, *_Shape, POINTER(c_size_t)],
    weir_gpu_count=[POINTER(c_uint32)],
    weir_device_stats=[c_char_p, *_Struct],
    weir_device_reset_peaks=[c_char_p],
    weir_device_account=[c_char_p, c_int64, c_int64],
    weir_system_report=[c_uint32, POINTER(c_char_p)],
    weir_metrics=[POINTER(c_char_p)],
    weir_tag_set=[c_char_p],
    weir_last_oom=_Struct,
    weir_pool_check_options=[c_char_p, c_char_p],
    weir_pool_device=[_Handle, POINTER(c_char_p)],
    weir_pool_parse_size=[_Handle, c_char_p, POINTER(c_size_t)],
    weir_pool_alloc_tensor=[_Handle, c_char_p, c_uint32, *_Shape, _Stream, _Out],
    weir_pool_free=[_Handle, _Block, _Stream],
    weir_pool_retain=[_Handle, _Block],
    weir_pool_record_stream=[_Handle, _Block, _Stream],
    weir_pool_trim=[_Handle, c_size_t],
    weir_pool_set_limit=[_Handle, c_size_t],
    weir_pool_available=[_Handle, POINTER(c_size_t)],
    weir_pool_stats=[_Handle, *_Struct],
    weir_pool_tag_stats=[_Handle, c_char_p, *_Struct],
    weir_pool_reset_peaks=[_Handle],
    weir_pool_on_oom=[_Handle, c_void_p, c_void_p],
    weir_pool_report=[_Handle, c_uint32, POINTER(c_char_p)],
    weir_pool_log_to=[_Handle, c_char_p],
    weir_pool_set_apart=[_Handle, c_char_p],
    weir_pool_sleep=[_Handle, c_char_p, c_uint32],
    weir_pool_wake=[_Handle, c_char_p],
    weir_pool_reserve=[_Handle, c_size_t, _Out],
    weir_pool_commit=[_Handle, _Block, c_size_t, c_size_t, _Stream],
    weir_pool_decommit=[_Handle, _Block, c_size_t, c_size_t, _Stream],
    weir_pool_resize=[_Handle, _Block, c_size_t, _Stream],
    weir_block_query=[_Block, *_Struct],
    weir_budget_join=[c_char_p, c_char_p, c_size_t],
    weir_budget_report=[c_char_p, c_uint32, POINTER(c_char_p)],
    weir_pool_join_arena=[_Handle, _Handle, _Stream],
    weir_arena_create=[_Handle, c_char_p, _Out],
    weir_arena_alloc=[_Handle, c_size_t, _Stream, _Out],
    weir_arena_claim=[_Handle, _Block, c_size_t],
    weir_arena_size=[_Handle, POINTER(c_size_t)],
    weir_profiler_create=[c_char_p, c_char_p, _Out],
    weir_profiler_start=[_Handle],
    weir_profiler_stop=[_Handle],
    weir_profiler_clear=[_Handle],
    weir_profiler_begin=[_Handle, c_char_p, _Stream, POINTER(c_uint64)],
    weir_profiler_end=[_Handle, c_uint64],
    weir_profiler_query=[_Handle, c_char_p, *_Struct],
    weir_profiler_query_prefix=[_Handle, c_char_p, *_Struct],
    weir_profiler_report=[_Handle, c_uint32, POINTER(c_char_p)],
)
_declare(
    hooks,
    None,
    weir_py_owner_retain=[_Handle],
    weir_py_follow_task=[],
    weir_py_note_tags=[],
    weir_py_sources_stop=[],
    weir_py_shared_need_copies=[],
)
_declare(capsules, None, weir_py_sources_start=[])
_declare(capsules, c_bool, weir_py_task_tags_start=[py_object])
_declare(hooks, c_bool, weir_py_shared_any=[])
_declare(hooks, _Handle, weir_py_shared_find=[c_int])
_declare(
    hooks,
    _Status,
    weir_py_dlpack_export=[_Handle, _Block, c_uint32, *_Shape, c_int32, c_uint64, _Out],
    weir_py_alloc=[_Handle, c_size_t, _Stream, c_uint32, _Out],
    weir_py_pool_create=[c_char_p, c_char_p, c_bool, _Out],
    weir_py_shared_open=[c_int, _Out],
    weir_py_shared_offer=[c_int, _Handle, _Out],
    weir_py_shared_set_options=[c_char_p, c_bool],
)
_declare(
    capsules,
    py_object,
    weir_py_guard_pool=[_Handle, _Out],
    weir_py_guard_block=[_Handle, _Block],
    weir_py_guard_arena=[_Handle, _Handle],
    weir_py_guard_profiler=[_Handle],
    weir_py_dlpack_versioned=[c_void_p],
    weir_py_dlpack_unversioned=[c_void_p],
    weir_py_numpy_handler=[_Handle],
    weir_py_task_tag=[c_char_p],
)

capsules.weir_py_sources_start()
atexit.register(hooks.weir_py_sources_stop)
