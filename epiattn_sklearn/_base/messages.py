"""What the user is told: the wording of errors, warnings and progress bars."""

import inspect
import reprlib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

_LIBRARIES = {"contextlib", __name__.partition(".")[0], "sklearn", "joblib"}
#: Seconds before a progress bar appears.
_PATIENCE = 5.0
_SAID: ContextVar[set[str] | None] = ContextVar("said", default=None)
_MUTED: ContextVar[type | None] = ContextVar("muted", default=None)
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 60


class InputWarning(UserWarning):
    """A guess was made about how to read the input, or it looks like a mistake.

    Examples
    --------
    >>> import warnings
    >>> from epiattn_sklearn import InputWarning
    >>> with warnings.catch_warnings(action="error", category=InputWarning):
    ...     pass  # Fit or predict here.
    """


class UnseenWarning(UserWarning):
    """New rows hold what training never saw, such as a level or an emptied column.

    Examples
    --------
    >>> import warnings
    >>> from epiattn_sklearn import UnseenWarning
    >>> with warnings.catch_warnings(action="ignore", category=UnseenWarning):
    ...     pass  # Fit or predict here.
    """


class ReliabilityWarning(UserWarning):
    """A fit, an interval or a certified bound should not be relied on.

    Examples
    --------
    >>> import warnings
    >>> from epiattn_sklearn import ReliabilityWarning
    >>> with warnings.catch_warnings(action="error", category=ReliabilityWarning):
    ...     pass  # Fit or predict here.
    """


def show(value: Any) -> str:
    """Quote a value, shortened if it is long."""
    return _SHORT.repr(value)


def some(values: Sequence[Any], limit: int = 3) -> str:
    """Quote the first few values and count the rest."""
    shown = ", ".join(show(value) for value in values[:limit])
    rest = len(values) - limit
    return f"{shown} and {rest:,} more" if rest > 0 else shown


def listed(names: list[str], word: str = "and") -> str:
    """Join names as a sentence does."""
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def counted(n: int, noun: str) -> str:
    """Write a count with its noun, as in '1 row' and '2 rows'."""
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def warn(message: str, category: type[UserWarning] = InputWarning) -> None:
    """Issue a warning that points at the user's own line."""
    if category is _MUTED.get():
        return
    if (said := _SAID.get()) is not None:
        if message in said:
            return
        said.add(message)
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in _LIBRARIES:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def each_warning_once() -> Iterator[None]:
    """Keep `warn` from repeating itself in a call that reads the same rows again."""
    said = _SAID.get()
    token = _SAID.set(set() if said is None else said)
    try:
        yield
    finally:
        _SAID.reset(token)


@contextmanager
def quiet_of_unseen() -> Iterator[None]:
    """Issue no `UnseenWarning`, and leave the filters, which all threads share."""
    token = _MUTED.set(UnseenWarning)
    try:
        yield
    finally:
        _MUTED.reset(token)


def progress(steps: Iterable[Any], label: str, total: int | None = None) -> Any:
    """Iterate, with a progress bar if that turns out to take long."""
    return tqdm(steps, desc=label, total=total, delay=_PATIENCE, leave=False)
