"""What `tag`, `span` and `numpy.use` return."""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Generic, ParamSpec, TypeVar, cast

from weir._errors import WrongStateError

Value = TypeVar("Value")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

_RUN_LATER = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)


def is_being_compiled() -> bool:
    """Whether torch.compile is tracing the caller, whose Python will then not run again."""
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.compiler.is_dynamo_compiling())


class Untraced:
    """Stands in for a `Scope` there. Compiled kernels are fused and reordered across its edges."""

    def __enter__(self) -> None:
        return None

    def __exit__(self, *error: object) -> None:
        return None

    def __call__(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        return function


def untraced() -> "Scope[None]":
    return cast("Scope[None]", Untraced())


class Scope(Generic[Value]):
    """A `with` block or a decorator. Unlike contextlib's, it objects when it would do nothing."""

    def __init__(self, name: str, make: Callable[[], AbstractContextManager[Value]]) -> None:
        self._name, self._make, self._used = name, make, False
        self._open: AbstractContextManager[Value] | None = None

    def __enter__(self) -> Value:
        if self._open:
            raise WrongStateError(f"this {self._name}() is open already: call it for each block")
        self._used = True
        block = self._make()
        value = block.__enter__()
        self._open = block
        return value

    def __exit__(self, *error: Any) -> None:
        block, self._open = self._open, None
        if block:
            block.__exit__(*error)

    def __call__(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        self._used = True
        if any(test(function) for test in _RUN_LATER):
            raise TypeError(
                f"{self._name}() cannot decorate a generator or an async function, whose body runs "
                "after the call has returned: put a `with` block inside it"
            )

        @functools.wraps(function)
        def scoped(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            if is_being_compiled():
                return function(*arguments, **keywords)
            with self._make():
                return function(*arguments, **keywords)

        return scoped

    def __del__(self, warn: Callable[..., None] = warnings.warn) -> None:
        if not self._used:
            warn(f"{self._name}() does nothing outside a `with` block", RuntimeWarning, 2)
