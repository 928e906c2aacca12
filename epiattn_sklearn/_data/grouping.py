"""Divide rows into the groups of a `by` or into ranges, and write those in words."""

import enum
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._base.arguments import is_integer
from .._base.disclosure import blur, counted_cells
from .._base.estimates import Weights
from .tables.cells import (
    CellError,
    CellTypeError,
    Coded,
    as_objects,
    is_blank,
    plain_value,
)
from .tables.lookup import from_position
from .tables.schema import blaming
from .tables.spellings import spelled_value
from .tables.table import as_table


def names_column(by: Any, X: Any) -> bool:
    """Tell whether `by` stands for a column of X, and not for a value in each row."""
    if isinstance(by, tuple):
        return isinstance(X, pd.DataFrame) and as_table(X).has_label(by)
    return by is not None and pd.api.types.is_scalar(by)


def grouping_name(by: Any, X: Any) -> Any:
    """Return the column that `by` stands for, or else its own name, or None."""
    return by if names_column(by, X) else getattr(by, "name", None)


def read_grouping(
    by: Any, X: Any, n_rows: int, limit: float = np.inf
) -> tuple[np.ndarray, pd.Index]:
    """Return each row's group index, and the sorted groups with a missing one last.

    Cells that would be one level in `fit` are one group. A category keeps its order.
    For None, the rows are one group, "all".
    """
    by = ["all"] * n_rows if by is None else by
    is_column = names_column(by, X)
    if is_column:
        by = _column(by, X)
    is_category = isinstance(getattr(by, "dtype", None), pd.CategoricalDtype)
    if not is_category:
        by = as_objects(by)
    if by.shape != (n_rows,):
        raise ValueError(
            f"The grouping must have one value for each of the {n_rows} rows, got "
            f"shape {by.shape}. Pass a column's name, or one list of labels."
        )
    codes, cells = pd.factorize(by, sort=is_category)
    read = [_group(cell, is_column) for cell in cells]
    if not all(isinstance(group, str | None) for group in read):
        # read_csv can give both 1 and '1' in a long column.
        words = {spelled_value(word): word for word in read if isinstance(word, str)}
        read = [None if group is None else words.get(group, group) for group in read]
    merged, groups = pd.factorize(np.fromiter(read, object), sort=not is_category)
    codes = np.append(merged, -1)[codes]
    labels = list(groups) + [np.nan] * bool((codes < 0).any())
    if len(labels) > limit:
        raise ValueError(
            f"by makes {len(labels):,} groups; the limit is {limit:,}. Bin a quantity "
            "first, for example with pandas.qcut."
        )
    index = pd.Index(labels, dtype=object, name="group", tupleize_cols=False)
    return np.where(codes < 0, len(groups), codes), index


def top_counts(counts: np.ndarray, limit: int) -> np.ndarray:
    """Return the positions, in order, of at most `limit` of the largest counts."""
    return np.sort(np.argsort(-counts, kind="stable")[:limit])


def _column(key: Any, X: Any) -> Any:
    table = as_table(X)
    if table.labels is None and is_integer(key):
        position = from_position(key, table.names, "by")
    else:
        (position,) = table.find([key], "by")
    if table.index is not None:
        series = table.data.iloc[:, position]
        if not isinstance(series.dtype, pd.ArrowDtype):
            return series
    with blaming(table.names[position]):
        cells = table.cells(position, coded=True)
    assert isinstance(cells, Coded)
    values = np.array([*cells.values, None], dtype=object)[cells.codes]
    order = table.order(position)
    return values if order is None else pd.Categorical(values, order)


def _group(cell: Any, is_column: bool) -> Any:
    """Read a cell as `fit` does, but keep the types that make better labels."""
    keeps_type = isinstance(cell, pd.Interval | pd.Period)
    if not keeps_type and (is_column or isinstance(cell, str | enum.Enum)):
        # Any value can name a group, even one that no model could read.
        with suppress(CellError, CellTypeError):
            cell = plain_value(cell)
    return None if is_blank(cell) else cell


def range_ends(
    numbers: np.ndarray,
    places: ArrayLike,
    weights: Weights | None = None,
    *,
    isolate_ties: bool = False,
) -> np.ndarray:
    """Return the upper ends of ranges, at the quantiles `places` that are above 0.

    With `isolate_ties`, a value that holds two of the places gets a range of its own,
    since it would swamp its neighbours.
    """
    if weights is None:
        ends = np.quantile(numbers, np.asarray(places), method="lower")
    else:
        ends = weights.quantiles(numbers, places)
    tied = ends[1:][(ends[1:] == ends[:-1]) & isolate_ties]
    return np.union1d(ends[np.greater(places, 0)], np.nextafter(tied, -np.inf))


def cut(
    numbers: np.ndarray,
    places: ArrayLike,
    weights: Weights | None = None,
    *,
    isolate_ties: bool = False,
) -> np.ndarray:
    """Return the index of each number's range. Ties share one, and none is empty."""
    ends = range_ends(numbers, places, weights, isolate_ties=isolate_ties)
    return np.unique(ends.searchsorted(numbers), return_inverse=True)[1]


def in_quartiles(
    member: np.ndarray, groups: pd.Index, special: Any = ()
) -> tuple[np.ndarray, pd.Index]:
    """Merge sorted groups of numbers or dates into ranges, and leave any others."""
    values = pd.Series(groups).infer_objects()
    is_plain = (values.notna() & ~values.isin(special)).to_numpy()
    if values.dtype.kind not in "iufmM" or not is_plain.any():
        return member, groups
    counts, merged = np.bincount(member)[is_plain], np.empty(len(groups), int)
    places, rows = np.arange(4) / 4, Weights.of(counts)
    merged[is_plain] = ranges = cut(np.arange(len(counts)), places, rows)
    ends = blurred_ends(values[is_plain], ranges, counts)
    labels = range_words(ends, np.arange(len(ends)) // 2)
    merged[~is_plain] = len(labels) + np.arange((~is_plain).sum())
    return merged[member], pd.Index([*labels, *groups[~is_plain]], dtype=object)


def blurred_ends(cells: pd.Series, parts: np.ndarray, counts: np.ndarray) -> pd.Series:
    """Return the least and the greatest cell of each part in turn, blurred outwards."""
    if isinstance(cells.dtype, pd.DatetimeTZDtype):
        cells = cells.dt.tz_localize(None)
    elif cells.dtype.kind == "f" and cells.abs().max() < 2**24:
        # Of a number that was cast to float32, the user means its shortest decimal.
        narrow = cells.astype("float32")
        cells = narrow.astype(str).astype(float) if (narrow == cells).all() else cells
    ends = cells.groupby(parts).agg(["min", "max"]).stack().reset_index(drop=True)
    both, day = pd.concat([ends, cells]), pd.Timedelta(days=1)
    if is_time := cells.dtype.kind in "mM":
        both = (both - np.zeros((), f"{cells.dtype.kind}8[s]")[()]) / day
    numbers, held = np.split(both.to_numpy(float), [len(ends)])
    way = np.resize([-1, 1], len(ends))
    moved = blur(numbers, counted_cells(held, counts), way, decimal=True)
    if is_time:
        return ends.mask(
            moved != numbers, (ends + (moved - numbers) * day).dt.round("s")
        )
    return ends.astype(object).mask(moved != numbers, moved)


def range_words(values: Any, ranges: Sequence[int] | np.ndarray) -> list[str]:
    """Write each range by its extreme values, in the digits that tell them apart."""
    ends = pd.Series(values).groupby(np.asarray(ranges)).agg(["min", "max"])
    cells = ends.stack().tolist()
    for digits in range(3, 18):
        words = {cell: value_words(cell, digits) for cell in cells}
        if len(set(words.values())) == len(words):
            break
    return [
        words[low] if low == high else f"{words[low]} to {words[high]}"
        for low, high in zip(cells[::2], cells[1::2], strict=True)
    ]


def level_words(level: Any) -> str:
    """Write a level, a range or a missing value as it follows 'is'."""
    if isinstance(level, pd.Interval):
        return range_words([level.left, level.right], [0, 0])[0]
    return "missing" if pd.isna(level) else value_words(level, 12)


def value_words(value: Any, digits: int) -> str:
    """Write a cell, or a number to so many digits and all its whole ones."""
    if isinstance(value, float):
        whole = len(f"{abs(value):.0f}")
        return f"{value:.{min(max(digits, whole), 17)}g}"
    if isinstance(value, pd.Timestamp | pd.Timedelta):
        return str(value).removesuffix(" 00:00:00")
    return str(value)
