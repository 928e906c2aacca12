"""Cut a column into the levels and ranges in which outcomes are compared."""

from collections.abc import Container
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from .._base.estimates import Weights
from .._data import grouping
from .._data.grouping import blurred_ends, level_words, range_words, read_grouping
from .._data.rows import WeightedRows
from .._data.tables.cells import as_objects
from .._data.tables.table import as_table

#: A column of numbers with no more values than this has a cell for each.
_FEW_VALUES = 12
#: Of more levels than this, those with fewer rows than the second share a cell.
_MANY_LEVELS, _RARE_ROWS = 20, 20


class Partition(NamedTuple):
    """Each row's cell, numbered from 0 with none empty, and the cells in words."""

    indices: np.ndarray
    labels: list[str]


def cut(column: Any, weights: Weights, special: Any = ()) -> Partition:
    """Cut numbers and dates at quantiles. Missing and `special` values stand apart."""
    series = pd.Series(column).reset_index(drop=True)
    if series.dtype == object and not all(map(pd.api.types.is_hashable, series)):
        series = series.map(str)
    if series.dtype.kind not in "iufmM" or series.nunique() <= _FEW_VALUES:
        return of_levels(*read_grouping(series, None, len(series)), weights)
    is_plain = (series.notna() & ~series.isin(special)).to_numpy(bool)
    indices, labels = np.zeros(len(series), int), []
    if is_plain.any():
        ranks = pd.factorize(series[is_plain], sort=True)[0]
        rows = weights[is_plain].by_rows()
        found = grouping.cut(ranks, _places(rows.n_rows), rows, isolate_ties=True)
        ends = blurred_ends(series[is_plain], found, rows.count)
        indices[is_plain] = found
        labels = range_words(ends, np.arange(len(ends)) // 2)
    if not is_plain.all():
        others, groups = read_grouping(series[~is_plain], None, (~is_plain).sum())
        indices[~is_plain] = len(labels) + others
        labels += map(level_words, groups)
    return Partition(indices, labels)


def cut_frame(
    frame: Any, kept: WeightedRows, known: Container[str] = ()
) -> dict[str, Partition]:
    """Cut the `kept` rows of a table or of one column, but not the `known` columns."""
    if isinstance(frame, pd.DataFrame):
        columns = {
            name: frame.iloc[:, at] for at, name in enumerate(as_table(frame).names)
        }
    elif hasattr(frame, "columns"):
        own = nw.from_native(frame, eager_only=True)
        columns = {name: own[name].to_numpy() for name in own.columns}
    elif np.ndim(frame) == 2:
        columns = {f"x{at}": cells for at, cells in enumerate(as_objects(frame).T)}
    elif np.ndim(frame) == 1:
        columns = {str(getattr(frame, "name", None) or "by"): frame}
    else:
        columns = {}
    if {len(column) for column in columns.values()} != {kept.n_given}:
        raise ValueError(
            f"by must have one value for each of the {kept.n_given:,} rows, got shape "
            f"{np.shape(frame)}. Pass a frame or a column itself, not its name."
        )
    return {
        name: cut(pd.Series(column).iloc[kept.origin].infer_objects(), kept.weights)
        for name, column in columns.items()
        if name not in known
    }


def of_levels(indices: np.ndarray, groups: Any, weights: Weights) -> Partition:
    """Give each group that has rows a cell, but pool the rare ones among many."""
    rows = np.bincount(indices, weights.count, len(groups))
    is_own = rows >= _RARE_ROWS if (rows > 0).sum() > _MANY_LEVELS else rows > 0
    labels = [level_words(groups[at]) for at in np.flatnonzero(is_own)]
    if rows[~is_own].any():
        labels.append("a rarer level")
    return Partition(
        np.where(is_own, is_own.cumsum() - 1, is_own.sum())[indices], labels
    )


def _places(n_rows: int) -> list[float]:
    """Return where to cut. The tails, where curves are flattest, are narrow."""
    if n_rows < 600:
        return [1 / 3, 2 / 3]
    if n_rows < 5000:
        return [0.05, 0.2, 0.4, 0.6, 0.8, 0.95]
    return [0.025, *np.arange(1, 10) / 10, 0.975]
