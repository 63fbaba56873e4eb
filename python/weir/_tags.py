"""Tags. One that is opened in an asyncio task belongs to that task, and any other to its thread."""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from weir import _convert
from weir._errors import check
from weir._native import api, capsules, hooks
from weir._scope import Scope, is_being_compiled, untraced


@dataclass(eq=False)
class _OpenTag:
    outer: bytes


class _Thread(threading.local):
    def __init__(self) -> None:
        self.open_tags: list[_OpenTag] = []


_thread = _Thread()
_task_tags = ContextVar[tuple[object, ...]]("weir.task_tags", default=())
_innermost = ContextVar[object]("weir.innermost_task_tag")  # Read by native/task_tags.c.
if not capsules.weir_py_task_tags_start(_innermost):
    raise ImportError("weir needs one key for thread-specific data, and the process has none left")


def tag(name: str | None) -> Scope[None]:
    """Charge what this thread or task allocates in a `with` block, or a function, to `name`.

    The innermost tag counts, and None is no tag. A slash makes a hierarchy, as in "model/kv".
    """
    if is_being_compiled():
        return untraced()
    label = b"" if name is None else _convert.text(name, "a tag")
    return Scope("weir.tag", lambda: _tagged(label))


def current_tag() -> str:
    """Return this task's or thread's tag, or "" if it has none."""
    hooks.weir_py_follow_task()
    name: bytes = api.weir_tag_get()
    return name.decode(errors="surrogateescape")


def _tagged(label: bytes) -> AbstractContextManager[None]:
    hooks.weir_py_note_tags()
    asyncio = sys.modules.get("asyncio.events")
    in_task = _task_tags.get() or (asyncio and asyncio._get_running_loop())
    return _for_task(label) if in_task else _for_thread(label)


@contextmanager
def _for_task(label: bytes) -> Iterator[None]:
    mine = capsules.weir_py_task_tag(label)
    _set_task_tags((*_task_tags.get(), mine))
    try:
        yield
    finally:
        _set_task_tags(tuple(tag for tag in _task_tags.get() if tag is not mine))


def _set_task_tags(tags: tuple[object, ...]) -> None:
    _task_tags.set(tags)
    _innermost.set(tags[-1] if tags else None)
    hooks.weir_py_follow_task()


@contextmanager
def _for_thread(label: bytes) -> Iterator[None]:
    hooks.weir_py_follow_task()
    mine, opened = _OpenTag(outer=api.weir_tag_get()), _thread.open_tags
    check(api.weir_tag_set(label))
    opened.append(mine)
    try:
        yield
    finally:
        # Generators close tags out of order. The next one then restores this one's outer.
        place = opened.index(mine)
        del opened[place]
        if place < len(opened):
            opened[place].outer = mine.outer
        else:
            hooks.weir_py_follow_task()
            check(api.weir_tag_set(mine.outer))
