"""Wording shared by errors and warnings."""

import inspect
import reprlib
import warnings
from collections.abc import Sequence
from typing import Any

_LIBRARIES = {__name__.partition(".")[0], "sklearn", "joblib"}
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 60


def show(value: Any) -> str:
    """Quote a value, shortened if it is long."""
    return _SHORT.repr(value)


def some(values: Sequence[Any], limit: int = 3) -> str:
    """Quote the first few values and count the rest."""
    shown = ", ".join(show(value) for value in values[:limit])
    rest = len(values) - limit
    return f"{shown} and {rest:,} more" if rest > 0 else shown


def counted(n: int, noun: str) -> str:
    """Write a count with its noun, as in '1 row' and '2 rows'."""
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def warn(message: str) -> None:
    """Issue a UserWarning that points at the user's own line."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in _LIBRARIES:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, UserWarning, stacklevel=level)
