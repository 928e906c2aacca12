"""Decide from the training rows what a column is."""

import math
import re
from collections import Counter

import numpy as np

from ..._base.messages import counted, show, some
from . import text
from .cells import CellError, Cells, Value, is_blank, kind_of, kind_of_array, to_floats
from .columns import INFINITY, QUANTITIES, Column
from .spellings import is_bin, spelled_value

MAX_LEVELS = 50_000
# An identifier, or a column past that limit, keeps the levels with this many rows.
_COMMON = 10
# More one-off values than this, in over half the rows, make an identifier.
_FEW_ONE_OFFS = 30
_WHOLE = re.compile(r"-?\d+(?:\.0)?")
#: What `astype(str)` makes of a missing value, or `read_csv` makes one of.
_WRITTEN_MISSING = ("None", "nan", "NaN", "<NA>", "NaT", "NA", "N/A", "null", "NULL")


def infer_column(cells: Cells, *, named: bool) -> tuple[Column, str]:
    """Learn a column's rule, and any note for the user to follow "Column 'name'".

    A column is `named` if `categorical_features` selects it. Its cells are `Coded`.
    """
    if isinstance(cells, np.ndarray):
        empty = np.isnan(to_floats(cells)).all()
        return Column("empty" if empty else kind_of_array(cells)), ""
    rows: Counter[Value] = Counter()
    for value, n in zip(cells.values, cells.counts().tolist(), strict=True):
        if value is not None:
            rows[value] += n
    if math.inf in rows or -math.inf in rows:
        raise CellError(INFINITY)
    if not named and all(is_blank(value) for value in rows):
        return Column("empty"), ""
    if not named and not cells.is_category and (quantity := _as_quantity(rows)):
        return quantity
    counts = _level_counts(rows)
    column, note = (_named_levels(counts), "") if named else _inferred_levels(counts)
    # Where no cell was missing, those that are so later were written as this text.
    word, levels = max(_WRITTEN_MISSING, key=counts.__getitem__), column.levels or []
    if counts.total() == len(cells.codes) and word in levels:
        column.missing_level = levels.index(word)
    return column, note


def _as_quantity(rows: Counter[Value]) -> tuple[Column, str] | None:
    """Find the rule for numbers, dates or spans, if that is what the values are."""
    texts = [value for value in rows if isinstance(value, str)]
    others = [value for value in rows if not isinstance(value, str)]
    kinds = {kind_of(value) for value in others}
    if len(kinds) > 1:
        examples = {kind_of(value): value for value in others}
        raise CellError(
            f"mixes values that have no common scale, such as "
            f"{some([*examples.values()])}. Convert the column to one type."
        )
    if others and all(isinstance(value, bool) for value in others):
        return None
    if not texts:
        return Column(kinds.pop()), ""
    marks = sorted(word for word in texts if text.marks_missing(word))
    words = [word for word in texts if not text.marks_missing(word)]
    if not words:
        found = (min(kinds), "plain", "") if kinds else None
    elif not marks and not others and _are_short_codes(words, rows.total()):
        found = None
    else:
        found = text.find_notation(words, len(others))
    if found is None or kinds - {found[0]}:
        return None
    column = Column(*found)
    return column, _text_note(column, words, marks, sum(rows[m] for m in marks))


def _are_short_codes(words: list[str], n_rows: int) -> bool:
    """Recognise what astype(str) makes of a few integer codes."""
    few = len(words) <= min(text.FEW_LEVELS, n_rows / 2)
    return few and all(map(_WHOLE.fullmatch, words))


def _text_note(column: Column, words: list[str], marks: list[str], n_blank: int) -> str:
    causes, options = [], []
    if marks:
        cells = counted(n_blank, "blank cell")
        causes.append(f"{cells} ({some(marks)}), taken as missing")
        options.append(f"na_values={marks[:3]}")
    if column.notation == "decimal comma":
        causes.append("a decimal comma or points between thousands")
        options.append("decimal=',', thousands='.'")
    elif column.notation == "thousands comma":
        causes.append("a thousands separator")
        options.append("thousands=','")
    if column.unit:
        causes.append(f"the sign {column.unit!r}, which is dropped")
    what = QUANTITIES[column.kind]
    if column.kind == "date":
        options.append("parse_dates")
        if column.notation != "plain":
            causes.append(f"the format {column.notation!r}")
    example = f", such as {show(max(words))}" if words else ""
    cause = f", with {' and '.join(causes)}" if causes else ""
    how = f" (in pandas.read_csv: {', '.join(options)})" if options else ""
    return (
        f"holds {what} as text{example}{cause}. It is read as {what}. To silence "
        f"this warning, convert the column first{how}. {text.KEEP_AS_LEVELS}"
    )


def _level_counts(rows: Counter[Value]) -> Counter[Value]:
    """Drop blanks, and join 1 to '1': read_csv can give both in a long column."""
    counts = Counter({value: n for value, n in rows.items() if not is_blank(value)})
    words = [value for value in counts if isinstance(value, str)]
    # Bins are text already, so they alone can have a twin in a column of text.
    for word in sorted(words if len(words) < len(counts) else filter(is_bin, words)):
        if (twin := spelled_value(word)) != word and twin in counts:
            counts[word] += counts.pop(twin)
    return counts


def _order(level: Value) -> tuple[str, Value]:
    return kind_of(level), level


def _named_levels(counts: Counter[Value]) -> Column:
    if len(counts) > MAX_LEVELS:
        raise CellError(
            f"has {len(counts):,} levels; the limit is {MAX_LEVELS:,}. Group the rare "
            "ones, or take the column out of categorical_features."
        )
    return Column("level", levels=sorted(counts, key=_order))


def _padding_note(levels: list[Value]) -> str:
    seen: dict[str, str] = {}
    for level in levels:
        if not isinstance(level, str):
            continue
        twin = seen.setdefault(" ".join(level.split()), level)
        if twin != level:
            return (
                f"has the separate levels {show(twin)} and {show(level)}, which "
                "differ only in spaces. Join them with "
                f"column.str.split().str.join(' '). {text.KEEP_AS_LEVELS}"
            )
    return ""


def _inferred_levels(counts: Counter[Value]) -> tuple[Column, str]:
    n_rows = counts.total()
    one_offs = sum(n == 1 for n in counts.values())
    is_identifier = one_offs > max(_FEW_ONE_OFFS, n_rows / 2)
    if not is_identifier and len(counts) <= MAX_LEVELS:
        levels = sorted(counts, key=_order)
        return Column("level", levels=levels), _padding_note(levels)
    common = sorted((level for level, n in counts.items() if n >= _COMMON), key=_order)
    kept = sorted(common, key=counts.__getitem__, reverse=True)[:MAX_LEVELS]
    if kept:
        column = Column("level", levels=sorted(kept, key=_order), pooled=True)
        outcome = (
            f"It keeps the {counted(len(kept), 'most common value')}, and the others "
            "count as missing"
        )
    else:
        column, outcome = Column("ignored"), "It is ignored"
    return column, (
        f"has {len(counts):,} distinct values in {n_rows:,} rows, like an ID or free "
        f"text. {outcome}. Drop or encode the column first, or name it in "
        "categorical_features to keep every value as a level."
    )
