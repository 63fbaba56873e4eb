"""Python functions as out-of-memory handlers."""

import atexit
import ctypes
import traceback
import weakref
from collections.abc import Callable

from weir._errors import check
from weir._native import OomCallback, api


class Handler:
    """Calls `make_room` for a pool, for as long as the pool's Python object holds on to this."""

    def __init__(self, pool: int, guard: object, make_room: Callable[[int], object] | None) -> None:
        self.pool, self.make_room = pool, make_room
        self._guard = guard  # Keeps the handle valid for _remove_all.
        _handlers[pool] = self
        check(api.weir_pool_on_oom(pool, None if make_room is None else _dispatch, None))


_handlers: weakref.WeakValueDictionary[int, Handler] = weakref.WeakValueDictionary()


def _call_handler(pool: int, requested_bytes: int, _user: object) -> bool:
    handler = _handlers.get(pool)
    try:
        return bool(handler and handler.make_room and handler.make_room(requested_bytes))
    except BaseException as error:
        # No exception can cross the library, and ctypes would return an undefined value.
        traceback.print_exception(error)
        return False


_dispatch = OomCallback(_call_handler)
# A pool can outlive its Python object and this module, still pointing at the callback.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_dispatch))


@atexit.register
def _remove_all() -> None:
    """Native threads go on allocating while the interpreter shuts down, and must not enter it."""
    for handler in list(_handlers.values()):
        api.weir_pool_on_oom(handler.pool, None, None)
