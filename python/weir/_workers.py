"""Workers that `multiprocessing` starts afresh, which would otherwise escape the install."""

import multiprocessing
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from weir._errors import WrongStateError


@dataclass(frozen=True)
class _Bequest:
    """Unpickling it repeats a call."""

    install: Callable[..., None]
    keywords: Mapping[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (self.install, self.keywords)


def _inherit(install: Callable[..., None], keywords: Mapping[str, Any]) -> _Bequest:
    try:
        install(**keywords)
    except WrongStateError as error:  # The main module has chosen otherwise, as it was imported.
        warnings.warn(f"this worker does not inherit Weir: {error}", RuntimeWarning, 2)
    return _Bequest(install, keywords)


def bequeath(name: str, install: Callable[..., None], keywords: Mapping[str, Any]) -> None:
    """Have `install(**keywords)` run in each such worker, before its arguments are unpickled."""
    # A new process gets a copy of these settings, and hands them on in turn.
    settings = vars(multiprocessing.current_process())["_config"]
    settings.setdefault(f"weir.{name}", _Bequest(install, keywords))
