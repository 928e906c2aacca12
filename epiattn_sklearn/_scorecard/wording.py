"""How terms and bins are written in a frame, and read back from one.

Spreadsheets and CSV readers change text such as "007", "NA", "=A1" or "Mar-1". So only
a harmless name stands as it is, and anything else is in a JSON list.
"""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._base.messages import show
from .._data.tables import Schema
from .._data.tables.cells import from_seconds, plain_value, to_float
from .._data.tables.text import SPAN
from .._estimators.shap_format import cell_text
from .bins import Bins

INTERCEPT, OFFSET = "intercept", "(offset)"
_CHANGED = re.compile(
    r"(?i)n/?a|nan|null|none|true|false|inf|infinity|intercept|.* &( .*)?"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d[\d\W]*"
)
#: A spreadsheet's cell holds 32,767 characters, so a longer pool takes several lines.
_LONGEST = 30_000
#: Spreadsheets keep 15 digits, and CSV readers may round further.
_KEPT = 1e-12


class Bin(NamedTuple):
    """One bin of a column: a range, some levels, or a special or missing value."""

    ends: tuple[float, float] | None = None
    #: In the order shown.
    levels: tuple[int, ...] = ()
    #: The position among the special values, after which comes the missing one.
    special: int | None = None


def is_blank(cell: Any) -> bool:
    """Tell whether a frame's cell is empty."""
    return not cell.strip() if isinstance(cell, str) else pd.isna(cell) is True


def read_number(cell: Any, what: str) -> float:
    """Return a cell as a number. One word in a CSV file makes text of its column."""
    if isinstance(cell, str | Real) and not isinstance(cell, bool):
        with suppress(ValueError):
            number = float(text := str(cell).replace("\N{MINUS SIGN}", "-"))
            if "_" not in text and not math.isnan(number):
                return number
    found = "empty" if is_blank(cell) else show(cell)
    raise ValueError(f"its {what} is {found}, and must be a number such as -0.25.")


def snapped(number: float, known: np.ndarray, digits: int = 15) -> float:
    """Return the known number that a file of these digits has as this one, if any."""
    if len(known) and math.isfinite(number):
        nearest = float(known[np.abs(known / 2 - number / 2).argmin()])
        for written in (nearest, float(f"{nearest:.{digits}g}")):
            if math.isclose(written, number, rel_tol=_KEPT):
                return nearest
    return number


def _json(value: Any) -> str:
    if isinstance(value, pd.Timestamp | pd.Timedelta):
        value = cell_text(0, value)
    return json.dumps(value, ensure_ascii=not str(value).isprintable())


def _written(values: list[Any]) -> str:
    (first, *others) = values
    is_word = isinstance(first, str) and first[:1].isalpha() and first.isprintable()
    if is_word and not others and first == first.strip():
        return f"[{_json(first)}]" if _CHANGED.fullmatch(first) else first
    return f"[{', '.join(map(_json, values))}]"


class Wording:
    """The text of one scorecard's terms and bins."""

    def __init__(self, schema: Schema, digits: int = 15) -> None:
        """Take the significant digits of the numbers that are to be read."""
        self.schema, self.kinds, self.digits = schema, schema.kinds, digits
        self._order = cache(schema.display_order)
        self._rank = cache(lambda j: np.argsort(self._order(j)))
        self._places = cache(
            lambda j: {_json(v): k for k, v in enumerate(schema.levels[j] or ())}
        )

    def term(self, columns: tuple[int, ...]) -> str:
        """Name a column's table or a pair's."""
        return " & ".join(_written([self.schema.names[j]]) for j in columns)

    def shown(self, bins: Bins) -> list[tuple[int, Bin]]:
        """Return a column's bins in the order shown, each with its position."""
        if bins.pools is None:
            ends = [-math.inf, *bins.edges.tolist(), math.inf]
            found = [(k, Bin((ends[k], ends[k + 1]))) for k in range(bins.n_plain)]
        else:
            pools: dict[int, list[int]] = {}
            for level in self._order(bins.column):
                pools.setdefault(int(bins.pools[level]), []).append(level)
            found = [
                (k, Bin(levels=part))
                for k, levels in pools.items()
                for part in self._parts(bins.column, levels)
            ]
        others = range(bins.n_plain, bins.n_bins)
        return found + [(k, Bin(special=k - bins.n_plain)) for k in others]

    def _parts(self, column: int, levels: list[int]) -> Iterator[tuple[int, ...]]:
        names: Any = self.schema.levels[column]
        part = np.cumsum([len(_json(names[k])) + 2 for k in levels]) // _LONGEST
        for each in np.split(levels, np.flatnonzero(np.diff(part)) + 1):
            yield tuple(each.tolist())

    def _specials(self, bins: Bins) -> list[str]:
        if bins.pools is None:
            names = [_written([plain_value(value)]) for value in bins.codes]
            return [*names, "(missing)"]
        return ["(unseen)", "(missing)"] if len(bins.codes) else ["(missing or unseen)"]

    def write(self, bins: Bins, one: Bin) -> tuple[Any, Any, str | None]:
        """Return a bin's lower edge, upper edge and level."""
        if one.ends is not None:
            lower, upper = (self.edge(bins.column, end) for end in one.ends)
            return lower, upper, None
        if one.special is not None:
            return math.nan, math.nan, self._specials(bins)[one.special]
        names: Any = self.schema.levels[bins.column]
        return math.nan, math.nan, _written([names[k] for k in one.levels])

    def edge(self, column: int, edge: float) -> Any:
        """Return an edge as a number, or as the text of a date or a time span."""
        if self.kinds[column] == "number" or math.isinf(edge):
            return edge
        moment = from_seconds(np.array([edge]), self.kinds[column])[0]
        return cell_text(edge, plain_value(moment))

    def words(self, bins: Bins, one: Bin) -> str:
        """Describe a bin for a reader."""
        if bins.pools is None and one.special in range(len(bins.codes)):
            return f"special value {plain_value(bins.codes[one.special])}"
        if one.ends is None:
            return str(self.write(bins, one)[2])
        lower, upper = (
            end if isinstance(end, str) else f"{end:,.15g}"
            for end in self.write(bins, one)[:2]
        )
        if math.isinf(one.ends[0]):
            return "any value" if math.isinf(one.ends[1]) else f"under {upper}"
        return f"from {lower}" if math.isinf(one.ends[1]) else f"{lower} to {upper}"

    def read(self, bins: Bins, lower: Any, upper: Any, level: Any) -> Bin:
        """Undo `write`. An error's message continues the name of a frame's line."""
        name = self.schema.names[bins.column]
        has_edges = not (is_blank(lower) and is_blank(upper))
        if is_blank(level) == (not has_edges) or (has_edges and bins.pools is not None):
            needs = "a level" if bins.pools is not None else "either edges or a level"
            raise ValueError(f"it needs {needs} for {name!r}, and nothing else.")
        if has_edges:
            low = self.read_edge(bins, lower, "lower edge")
            high = self.read_edge(bins, upper, "upper edge")
            if not low < high:
                raise ValueError(f"its lower edge for {name!r} is not below its upper.")
            return Bin((low, high))
        text = level if isinstance(level, str) else _written([plain_value(level)])
        if (text := text.strip()) in (specials := self._specials(bins)):
            return Bin(special=specials.index(text))
        try:
            values = json.loads(text) if text.startswith("[") else [text]
        except ValueError:
            values = []
        places = self._places(bins.column)
        keys = [_json(plain_value(v) if isinstance(v, str) else v) for v in values]
        if unknown := [key for key in keys if key not in places] or [text] * (not keys):
            raise ValueError(
                f"{name!r} has no level or special value {unknown[0][:60]}. Write it "
                'as to_frame does, and several as in ["a", "b"].'
            )
        levels = sorted(map(places.__getitem__, keys), key=self._rank(bins.column).item)
        return Bin(levels=tuple(levels))

    def read_edge(self, bins: Bins, cell: Any, what: str) -> float:
        """Undo `edge`."""
        kind, number = self.kinds[bins.column], math.nan
        if kind == "number":
            return snapped(read_number(cell, what), bins.edges, self.digits)
        if str(cell).strip().lower() in ("inf", "-inf"):
            return float(cell)
        with suppress(ValueError, TypeError):
            if isinstance(cell, str) and kind == "date":
                cell = datetime.fromisoformat(cell.strip())
            elif isinstance(cell, str) and SPAN.fullmatch(_with_clock(cell)):
                cell = pd.Timedelta(cell)
            wanted = pd.Timestamp if kind == "date" else pd.Timedelta
            if isinstance(value := plain_value(cell), wanted):
                number = to_float(value)
        if math.isnan(number):
            like = "2024-01-31" if kind == "date" else "2 days 12:00:00"
            raise ValueError(f"its {what} is {show(cell)}, and must be like {like}.")
        return snapped(number, bins.edges)


def _with_clock(span: str) -> str:
    return span.strip() + " 00:00:00" * (":" not in span)
