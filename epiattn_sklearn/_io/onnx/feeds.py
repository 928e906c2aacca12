"""How each column is fed to an ONNX file, and what becomes of each thing fed."""

import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._base.messages import show
from ..._data.tables import Schema
from ..._data.tables.cells import Value, kind_of, plain_value, to_float
from ..._data.tables.columns import QUANTITIES, UNSEEN, Column

_UNITS = {
    "date": "seconds since 1970-01-01 00:00 UTC; a date without a zone counts as UTC",
    "span": "seconds",
}
_EXACT_INTEGERS = 2**53


@dataclass(frozen=True)
class Feed:
    """One input. Without `keys`, its numbers are the model's values as they are."""

    name: str
    #: For the file's metadata.
    description: dict[str, Any]
    #: The text or the numbers that are known, and the value of each.
    keys: np.ndarray | None = None
    values: np.ndarray | None = None
    #: The value of anything else.
    otherwise: float = np.nan

    @property
    def is_text(self) -> bool:
        """Whether the input takes strings."""
        return self.keys is not None and self.keys.dtype == object


def feeds(schema: Schema) -> list[Feed]:
    """Return the input of each used column."""
    return list(map(_feed, schema.names, schema.columns))


def _feed(name: str, column: Column) -> Feed:
    levels = column.levels or []
    is_text = column.kind in ("level", "ignored") and not _fit_in_floats(levels)
    about: dict[str, Any] = {
        "name": name,
        "kind": "ignored" if column.kind == "empty" else column.kind,
        "type": "string" if is_text else "float64",
        "gap": "" if is_text else "NaN",
    }
    kind = kind_of(levels[0]) if levels and not is_text else column.kind
    if kind in _UNITS:
        about["unit"] = _UNITS[kind]
    elif column.unit:
        about["unit"] = f"the number as written, without its sign {column.unit}"
    if column.kind in QUANTITIES:
        return Feed(name, about)

    # The column's own rule says what each spelling means, so the two cannot disagree.
    cells = _texts(name, levels) if is_text else _numbers(levels)
    keys = np.array([*cells], dtype=object if is_text else float)
    values = column.encode_values([*cells.values()])
    if column.kind != "level":
        return Feed(name, about, keys, np.full(len(keys), np.nan))
    about["levels"] = [str(v) if is_text else to_float(v) for v in levels]
    about["others"] = "gap" if column.pooled else "unseen"
    return Feed(name, about, keys, values, np.nan if column.pooled else UNSEEN)


def _fit_in_floats(levels: list[Value]) -> bool:
    """Tell whether the levels are quantities of one kind that float64 keeps apart."""
    kinds = set(map(kind_of, levels))
    if len(kinds) != 1 or "text" in kinds:
        return False
    if any(isinstance(v, int) and abs(v) > _EXACT_INTEGERS for v in levels):
        return False
    return len(set(map(to_float, levels))) == len(levels)


def _texts(name: str, levels: list[Value]) -> dict[Any, Value | None]:
    """Return the cell that each known string stands for."""
    own = {str(level): level for level in levels}
    for word in own:
        if "\0" in word or word.encode(errors="replace").decode() != word:
            raise ValueError(
                f"Column {name!r} has the level {show(word)}, with a character that "
                "ONNX text cannot carry. Clean the column, and fit again."
            )
    others = [" ", *(unicodedata.normalize("NFD", word) for word in own)]
    return {"": None} | {word: plain_value(word) for word in others} | own


def _numbers(levels: list[Value]) -> dict[Any, Value | None]:
    """Return the cell that each known number stands for."""
    fractions = np.array([level for level in levels if isinstance(level, float)])
    with np.errstate(over="ignore"):
        narrow = fractions.astype(np.float32)
    others = {v: plain_value(v) for v in narrow[np.isfinite(narrow)].tolist()}
    return {np.nan: None} | others | {to_float(level): level for level in levels}
