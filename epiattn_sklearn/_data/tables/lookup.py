"""The one lookup of a column, by name, label or position."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..._base.messages import show, some


def find_columns(
    keys: Iterable[Any],
    names: Sequence[str],
    argument: str,
    *,
    among: str = "a column of X",
    remedy: str = "",
) -> list[int]:
    """Return the position in `names` of each key. A label is found by its text.

    `argument` held the keys, and `among` says what the names are, for the error.
    """
    positions = {name: j for j, name in enumerate(names)}
    texts = [str(key) if str(key) in positions else _text(key) for key in keys]
    for text in texts:
        if text not in positions:
            advice = f"{_suggest(text, names)} {remedy}".strip()
            raise ValueError(
                f"{argument} names {show(text)}, which is not {among}. {advice}"
            )
    return [positions[text] for text in texts]


def _text(key: Any) -> str:
    # A MultiIndex hands out tuples of NumPy's numbers, which print their type.
    if isinstance(key, tuple):
        key = tuple(
            part.item() if isinstance(part, np.generic) else part for part in key
        )
    return str(key)


def from_position(key: int, names: Sequence[str], argument: str) -> int:
    """Return the column at position `key`, which may count from the end."""
    n = len(names)
    if not -n <= key < n:
        hint = ""
        if str(key) in names:
            hint = f" For the column labelled {key}, write '{key}'."
        raise ValueError(
            f"{argument} has the position {key}, but X has {n} columns. Use "
            f"positions from 0 to {n - 1}.{hint}"
        )
    return int(key) % n


def _suggest(key: str, names: Sequence[str]) -> str:
    folded = {name.casefold(): name for name in names}
    # A ColumnTransformer puts its step's name in front of each column's.
    near = [name for name in names if name.endswith(f"__{key}")] or [
        folded[name] for name in difflib.get_close_matches(key.casefold(), folded, 1)
    ]
    if near:
        return f"Did you mean {near[0]!r}?"
    return f"Choose from {some(names, 10)}." if names else "There is none."
