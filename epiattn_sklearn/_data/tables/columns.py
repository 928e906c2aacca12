"""How one column's cells become numbers, once `fit` has seen it."""

import math
from bisect import bisect
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pandas as pd

from ..._base.messages import show, some
from . import text
from .cells import (
    CellError,
    Cells,
    Coded,
    Value,
    from_seconds,
    is_blank,
    kind_of,
    kind_of_array,
    plain_value,
    to_float,
    to_floats,
)
from .spellings import is_printed, same_number, spelled_value

UNSEEN = -1.0
INFINITY = (
    "holds infinity, or a number too large for float64. Replace it with a finite "
    "number, or with NaN for a missing value."
)
#: The kinds of column that have no levels, and their names in messages.
QUANTITIES = {"number": "numbers", "date": "dates", "span": "time spans"}


@dataclass
class Column:
    """The rule for one column.

    Attributes
    ----------
    kind : {'number', 'date', 'span', 'level', 'empty', 'ignored'}
        The last two hold no information, and every cell is encoded as missing.
    notation, unit : str
        How text in a column of numbers or dates is read.
    levels : list or None
        The sorted levels, for the kind 'level'.
    pooled : bool
        Whether values outside `levels` are expected, and count as missing.
    order : list of int or None
        The positions in `levels` as an ordered category has them, for display.
    missing_level : int or None
        The position of the level, such as 'None', that a missing value is read as.
    """

    kind: str
    notation: str = "plain"
    unit: str = ""
    levels: list[Value] | None = None
    pooled: bool = False
    order: list[int] | None = None
    missing_level: int | None = None
    _codes: dict[Value, float] = field(init=False, repr=False, compare=False)
    _respelled: dict[Value, float] = field(init=False, repr=False, compare=False)
    _fractions: tuple[float, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self._codes = {level: float(i) for i, level in enumerate(self.levels or [])}
        self._respelled = {}
        for level, code in self._codes.items():
            if isinstance(level, str) and (value := spelled_value(level)) is not None:
                # With both '01' and '1' among the levels, the number 1 is neither.
                self._respelled[value] = UNSEEN if value in self._respelled else code
        known = {*self._codes, *self._respelled}
        self._fractions = tuple(sorted(v for v in known if isinstance(v, float)))

    def encode(
        self,
        cells: Cells,
        unseen: Counter[Value],
        ruled_out: dict[str, str] | None = None,
    ) -> np.ndarray:
        """Encode the cells, and add the rows of each unknown value to `unseen`.

        The parts of one column share `ruled_out`, so that they keep to one notation.
        """
        if isinstance(cells, np.ndarray):
            return self._encode_array(cells)
        if self.kind in QUANTITIES:
            ruled_out = {} if ruled_out is None else ruled_out
            return cells.spread(self._quantities(cells.values, ruled_out), math.nan)
        codes = [self._code(value) for value in cells.values]
        if UNSEEN in codes:
            for value, code, n in zip(cells.values, codes, cells.counts(), strict=True):
                if code == UNSEEN:
                    unseen[value] += int(n)
        if self.kind == "empty":
            codes = [math.nan] * len(codes)
        return cells.spread(codes, self._code(None))

    def encode_values(self, values: list[Value | None]) -> np.ndarray:
        """Encode a few plain values, and keep no count of the unseen ones."""
        return self.encode(Coded(np.arange(len(values)), values), Counter())

    def _encode_array(self, array: np.ndarray) -> np.ndarray:
        floats = to_floats(array)
        if kind_of_array(array) != self.kind and not np.isnan(floats).all():
            raise self._unreadable([plain_value(array[~np.isnan(floats)][0])])
        return floats

    def _quantities(
        self, values: list[Value | None], ruled_out: dict[str, str]
    ) -> np.ndarray:
        floats = np.full(len(values), np.nan)
        texts = {}
        for i, value in enumerate(values):
            if isinstance(value, str):
                if not text.marks_missing(value):
                    texts[i] = value
            elif value is not None:
                if kind_of(value) != self.kind:
                    raise self._unreadable([value])
                floats[i] = to_float(value)
        if texts:
            parsed = text.parse(
                [*texts.values()], self.kind, self.notation, self.unit, ruled_out
            )
            if np.isnan(parsed).any():
                pairs = zip(texts.values(), np.isnan(parsed), strict=True)
                raise self._unreadable(sorted({cell for cell, bad in pairs if bad}))
            floats[list(texts)] = parsed
        return floats

    def _unreadable(self, values: list[Any]) -> CellError:
        function = {"date": "to_datetime", "span": "to_timedelta"}
        return CellError(
            f"held {QUANTITIES[self.kind]} in fit, but now has {some(values)}, which "
            "cannot be read as such without a guess. Correct those cells, or convert "
            f"the column with pandas.{function.get(self.kind, 'to_numeric')}."
        )

    def _code(self, value: Value | None) -> float:
        if value in self._codes:
            return self._codes[value]
        if value is None or is_blank(value):
            return math.nan if self.missing_level is None else self.missing_level
        if value in (math.inf, -math.inf):
            raise CellError(INFINITY)
        # A file reader guesses types from the rows at hand: '1' in fit may be 1 now.
        code = self._match_text(value) if isinstance(value, str) else self._match(value)
        return math.nan if self.pooled and code == UNSEEN else code

    def _match(self, value: Value) -> float:
        """Find the level that stands for the same thing as a value."""
        if isinstance(value, float) and value not in self._respelled:
            at = bisect(self._fractions, value)
            beside = self._fractions[max(at - 2, 0) : at + 2]
            twins = [level for level in beside if same_number(value, level)]
            value = twins[0] if len(twins) == 1 else value
        return self._codes.get(value, self._respelled.get(value, UNSEEN))

    def _match_text(self, word: str) -> float:
        value = spelled_value(word)
        if value is None:
            return UNSEEN
        if value in self._codes:
            return self._codes[value]
        code = self._match(value)
        if code == UNSEEN or not self.levels:
            return UNSEEN
        # Two texts are two codes, such as '1.1' and '1.10', unless printing made both.
        level = self.levels[int(code)]
        same = not isinstance(level, str) or (is_printed(level) and is_printed(word))
        return code if same else UNSEEN

    def lookalike(self, values: Iterable[Value]) -> str:
        """Point to a level that one of the values misses only by case or spaces."""
        known = {_fold(v): v for v in self.levels or [] if isinstance(v, str)}
        for value in values:
            if isinstance(value, str) and _fold(value) in known:
                return (
                    f"{show(value)} differs from the known level "
                    f"{show(known[_fold(value)])} only in case or spaces"
                )
        return ""

    def decode(self, values: np.ndarray) -> Any:
        """Turn encoded values back into cells. An unseen level becomes missing."""
        if self.levels is not None:
            codes = np.nan_to_num(values, nan=UNSEEN).astype(np.intp)
            cells = np.array([*self.levels, None], dtype=object)
            return pd.Series(cells[codes], dtype=object)
        if self.kind in ("date", "span"):
            return from_seconds(values, self.kind)
        return values

    def to_state(self) -> dict[str, Any]:
        """Describe the rule in strict JSON types."""
        levels = None if self.levels is None else [_dump(v) for v in self.levels]
        state = {f.name: getattr(self, f.name) for f in fields(self) if f.init}
        return state | {"levels": levels}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Column":
        """Undo `to_state`."""
        levels = state["levels"]
        if levels is not None:
            levels = [_load(level) for level in levels]
        return cls(**{**state, "levels": levels})


def _fold(word: str) -> str:
    return "".join(word.split()).casefold()


def _dump(level: Value) -> Any:
    if isinstance(level, pd.Timestamp | pd.Timedelta):
        ticks = int(level.to_numpy().view(np.int64))
        return {"kind": kind_of(level), "ticks": ticks, "unit": level.unit}
    return level


def _load(level: Any) -> Value:
    if not isinstance(level, dict):
        return level
    scalar = np.datetime64 if level["kind"] == "date" else np.timedelta64
    return plain_value(scalar(level["ticks"], level["unit"]))
