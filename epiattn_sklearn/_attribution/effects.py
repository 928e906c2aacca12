"""What a column does to the output as its value varies and the other cells stay."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from .._models.interface import AdditiveModel
from .._models.members import member_terms
from .._splits.samples import fixed_sample

_POINTS = 40
_CONTEXTS = 100
#: A view of all the columns has fewer points, and in a wide table fewer rows.
_OVERVIEW_POINTS, _OVERVIEW_CELLS = 20, 4_000
_MAX_CODES = 8


class Profile(NamedTuple):
    """One column's effect over the rows given."""

    column: int
    #: By point: ``kind`` ("value", "code" or "gap"), ``share`` of the rows nearest to
    #: it, ``contribution``, ``effect``, and the members' ``low`` and ``high``.
    table: pd.DataFrame
    #: The same points as levels, dates or numbers.
    cells: pd.Series
    #: The standard deviation of the effect over the rows.
    size: float
    #: How many levels and codes that the rows hold have no point.
    n_left_out: int


def codes_of(fitted: AdditiveModel, column: int) -> np.ndarray:
    """Return a column's special values."""
    return fitted.grid.knots[fitted.grid.code_slots(column)]


def effect_curve(
    fitted: AdditiveModel, values: np.ndarray, column: int, code: int
) -> pd.DataFrame:
    """Return a column's mean ``contribution`` in these rows, at each ``value``.

    The values are those that the rows hold: their commonest levels, or their numbers
    short of the extreme 1% at each end, and then their special values, for which
    ``is_code`` is true. `code` picks one of three or more classes.
    """
    plain, codes, _ = _points(fitted, values[:, column], column, _POINTS)
    points = np.append(plain, codes)
    rows, means = values[fixed_sample(len(values), _CONTEXTS)], []
    for point in points:
        rows[:, column] = point
        mean = fitted.contributions(rows)[:, column].mean(axis=0)
        means.append(mean[code] if mean.ndim else mean)
    return pd.DataFrame(
        {
            "value": _decoded(fitted, column, points),
            "contribution": np.array(means, dtype=float),
            "is_code": np.arange(len(points)) >= len(plain),
        }
    )


def profiles(
    fitted: AdditiveModel, values: np.ndarray, columns: np.ndarray, code: int, sign: int
) -> list[Profile]:
    """Return the profile of each of `columns`, the largest first.

    An effect is the column's own term plus what setting it does to all other terms.
    """
    n_rows = np.clip(_OVERVIEW_CELLS // values.shape[1], 16, _CONTEXTS)
    rows = values[fixed_sample(len(values), n_rows)]

    def mean_terms(rows: np.ndarray) -> np.ndarray:
        terms = sign * member_terms(fitted, rows).mean(axis=0)
        return terms[..., code] if terms.ndim == 3 else terms

    before, found = mean_terms(rows), []
    for column in columns:
        cells, changed = values[:, column], rows.copy()
        plain, codes, n_left = _points(fitted, cells, column, _OVERVIEW_POINTS)
        gap = [np.nan] * bool(np.isnan(cells).any())
        points = np.concatenate([plain, codes, gap])
        own, effect = np.empty((2, len(points), len(before)))
        for at, point in enumerate(points):
            changed[:, column] = point
            after = mean_terms(changed)
            own[at] = after[:, column]
            effect[at] = (after - before).sum(axis=1) + before[:, column]
        share = np.concatenate(
            [
                _nearest(fitted, cells, column, plain),
                [(cells == each).mean() for each in codes],
                [np.isnan(cells).mean()] * len(gap),
            ]
        )
        mean, weight = effect.mean(axis=1), share / (share.sum() or 1)
        table = pd.DataFrame(
            {
                "kind": ["value"] * len(plain)
                + ["code"] * len(codes)
                + ["gap"] * len(gap),
                "share": share,
                "contribution": own.mean(axis=1),
                "effect": mean,
                "low": effect.min(axis=1),
                "high": effect.max(axis=1),
            }
        )
        size = float(np.sqrt(weight @ (mean - weight @ mean) ** 2))
        shown = _decoded(fitted, column, points)
        found.append(Profile(int(column), table, shown, size, n_left))
    return sorted(found, key=lambda profile: -profile.size)


def _points(
    fitted: AdditiveModel, cells: np.ndarray, column: int, limit: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the points of a curve, the codes, and how many of either are left out."""
    is_code = np.isin(cells, codes_of(fitted, column))
    codes, n_left = _commonest(cells[is_code], _MAX_CODES)
    seen = cells[~np.isnan(cells) & ~is_code]
    if fitted.schema.levels[column] is not None:
        points, n_left = _commonest(seen[seen >= 0], limit)
    elif len(points := np.unique(seen)) > limit:
        quantiles = np.quantile(seen, np.linspace(0.01, 0.99, limit))
        if quantiles[0] == quantiles[-1]:
            quantiles = np.quantile(points, np.linspace(0, 1, limit))
        points = np.union1d(quantiles, np.linspace(quantiles[0], quantiles[-1], limit))
        points = points[~np.isin(points, codes_of(fitted, column))]
    return points, codes, n_left


def _commonest(cells: np.ndarray, limit: int) -> tuple[np.ndarray, int]:
    distinct, counts = np.unique(cells, return_counts=True)
    kept = np.sort(distinct[np.argsort(-counts, kind="stable")][:limit])
    return kept, len(distinct) - len(kept)


def _nearest(
    fitted: AdditiveModel, cells: np.ndarray, column: int, points: np.ndarray
) -> np.ndarray:
    """Return the share of the cells that each point of a curve stands for."""
    if fitted.schema.levels[column] is not None or not len(points):
        return np.array([(cells == point).mean() for point in points])
    seen = cells[~np.isnan(cells) & ~np.isin(cells, codes_of(fitted, column))]
    places = (points[1:] / 2 + points[:-1] / 2).searchsorted(seen)
    return np.bincount(places, minlength=len(points)) / len(cells)


def _decoded(fitted: AdditiveModel, column: int, points: np.ndarray) -> pd.Series:
    rows = np.full((len(points), len(fitted.schema.names)), np.nan)
    rows[:, column] = points
    return fitted.schema.decode(rows).iloc[:, column]
