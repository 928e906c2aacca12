"""Actual against expected outcomes in cells, with intervals that hold together."""

from collections.abc import Mapping
from functools import singledispatch
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import beta, gamma, norm, t

from .._base.disclosure import MIN_ROWS
from .._base.estimates import binomial
from ._calibration import SUREST, Outcomes, recalibrated, slope_of, varies
from ._cells import Partition

#: A cell's own variance counts as much as the pooled one at this many large residuals.
_POOLED_RESIDUALS = 20.0
#: A y this near its predicted quantile, in mean absolute errors, lies on either side.
_TIE = 0.02
#: How often each test may flag a calibrated model. They add up to 7%. Overfitting is
#: the commonest fault of a small table, so the slope gets the most.
FALSE_ALARMS = {"slope": 0.035, "total": 0.005, "bins": 0.005, "cells": 0.025}
#: The slope of skewed numbers errs several times as often as it should.
_SLOPE_OF_NUMBERS = 0.01
#: To pass, a slope or total must be shown to lie within this factor of its aim.
_CLOSE = 4 / 3
#: A cell is well measured if its interval rules out an error of this factor.
_LARGE = 2.0


class Partitions:
    """Several ways to divide the same rows, by name."""

    def __init__(self, columns: Mapping[Any, Partition]) -> None:
        sizes = [len(cells.labels) for cells in columns.values()]
        starts = np.cumsum([0, *sizes])
        indices = np.column_stack([cells.indices for cells in columns.values()])
        #: (cells, rows), so that a product with it sums within each cell.
        self.members = sparse.csc_array(
            (
                np.ones(indices.size),
                (indices + starts[:-1]).ravel(),
                np.arange(len(indices) + 1) * len(columns),
            ),
            shape=(starts[-1], len(indices)),
        )
        #: Bonferroni's shares. Columns get equal ones, however many levels one has.
        self.shares = 1 / (len(columns) * np.repeat(sizes, sizes))
        self.index = pd.MultiIndex.from_tuples(
            [(name, label) for name, own in columns.items() for label in own.labels],
            names=["column", "value"],
        )

    @classmethod
    def of(cls, indices: np.ndarray) -> "Partitions":
        """Return one partition, into the cells 0, 1 and so on."""
        return cls({"": Partition(indices, list(map(str, range(indices.max() + 1))))})


def balance(outcomes: Outcomes, cells: Partitions, level: float) -> pd.DataFrame:
    """Return each cell's rows, its expected and actual mean, and the latter's interval.

    ``flagged`` says that the interval excludes what was expected. For a quantile, the
    outcome is whether y lay below its prediction. Cells of too few rows are left out.
    """
    weights, members = outcomes.weights, cells.members
    levels = 1 - (1 - level) * cells.shares
    found = cell_means(outcomes, members, levels)
    table = pd.DataFrame(
        dict(zip(["expected", "actual", "low", "high"], found, strict=True)),
        cells.index,
    )
    table.insert(0, "rows", (members @ weights.count).round().astype(int))
    expected, actual, low, high = found
    is_off = (expected < low) | (expected > high)
    # Of numbers that may be negative, a ratio means nothing.
    ratio = _ratio(actual, expected * (actual >= 0), np.nan)
    flagged = is_off & ~np.isclose(actual, expected, rtol=1e-12, atol=0)
    return table.assign(ratio=ratio, flagged=flagged)[table["rows"] >= MIN_ROWS]


def by_part(outcomes: Outcomes, indices: np.ndarray) -> pd.DataFrame:
    """Return each part's mean prediction, and what it should have been.

    The index holds the distinct `indices`. Each interval stands alone, at 95%.
    """
    distinct, indices = np.unique(indices, return_inverse=True)
    parts = Partitions.of(indices)
    weights, members = outcomes.weights, parts.members
    stated = (
        members @ (weights.weight * outcomes.predicted) / (members @ weights.weight)
    )
    each = (outcomes[indices == index] for index in range(len(distinct)))
    found: Any
    if outcomes.objective is None:
        found = [part.share() for part in each]
    elif outcomes.quantile is not None:
        found = stated[:, None] + [_quantile_of_errors(part) for part in each]
    else:
        _, *columns = _of_numbers(outcomes, members, np.full(len(distinct), 0.95))
        found = np.transpose(columns)
    table = pd.DataFrame(found, distinct)
    table.columns = ["observed", "low", "high"]
    table.insert(0, "prediction", stated)
    return table.assign(rows=(members @ weights.count).round().astype(int))


def _quantile_of_errors(outcomes: Outcomes) -> np.ndarray:
    weights, quantile = outcomes.weights, outcomes.quantile
    assert quantile is not None
    errors = outcomes.observed - outcomes.predicted
    n_rows = weights.effective / weights.design_effect(errors < 0, 0.95)
    found = weights.quantiles(errors, [quantile, *binomial(quantile, n_rows, 0.95)])
    if not max(quantile, 1 - quantile) ** n_rows <= 0.025:
        found[1:] = np.nan
    return found


def by_surprise(table: pd.DataFrame) -> pd.DataFrame:
    """Sort a result of `balance` by how many half-intervals its lines miss."""
    miss = table["expected"] - table["actual"]
    reach = table["high"].where(miss > 0, table["low"]) - table["actual"]
    misses = (miss / reach).abs().fillna(0)
    return table.iloc[np.lexsort((-misses, ~table["flagged"]))]


@singledispatch
def cell_means(
    outcomes: Outcomes, members: Any, levels: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return each cell's expected and actual mean, and the ends round the latter."""
    if outcomes.quantile is not None:
        return _of_quantile(outcomes, members, levels)
    estimate = _of_events if outcomes.objective is None else _of_numbers
    return estimate(outcomes, members, levels)


def _of_events(
    outcomes: Outcomes, members: Any, levels: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Use Jeffreys's interval, on the effective number of rows."""
    weights, y = outcomes.weights, outcomes.observed
    weight, p = weights.weight, outcomes.predicted.clip(SUREST, 1 - SUREST)
    total = members @ weight
    expected, actual = (members @ (weight * each) / total for each in (p, y))
    squares = (y - p) ** 2
    # The weight of a typical residual. It allows for weights that depend on y.
    own = members @ (weights.squares * squares) / (members @ (weight * squares))
    pooled = weights.squares @ squares / (weight @ squares)
    assumed = members @ (weight * p * (1 - p))
    unit = _shrunk(own, pooled, assumed / (weight @ (p * (1 - p))), outcomes, y - p)
    n_rows = expected * (1 - expected) * total**2 / (unit * assumed)
    # Among sure predictions, one surprise must not pass for many rows' worth.
    seen = _scatter(outcomes, members, y - p, np.ones(len(y)))
    spread = actual * (1 - actual) * total**2
    is_mixed = (actual > 1e-12) & (actual < 1 - 1e-12) & (seen > 0)
    n_rows = np.minimum(n_rows, _ratio(spread, seen * is_mixed, np.inf))
    n_rows /= weights.design_effect(y - p, levels, members)
    # An exact interval, on top of Bonferroni's rule, would miss too much.
    shapes = actual * n_rows + 0.5, (1 - actual) * n_rows + 0.5
    low, high = beta.ppf((1 - levels) / 2, *shapes), beta.isf((1 - levels) / 2, *shapes)
    return expected, actual, np.minimum(low, actual), np.maximum(high, actual)


def _of_quantile(
    outcomes: Outcomes, members: Any, levels: np.ndarray
) -> tuple[np.ndarray, ...]:
    weights, errors = outcomes.weights, outcomes.observed - outcomes.predicted
    total, tie = members @ weights.weight, _TIE * weights.mean(np.abs(errors))
    least, most = (
        members @ (weights.weight * flags) / total
        for flags in (errors < -tie, errors <= tie)
    )
    expected = np.full(len(total), outcomes.quantile)
    actual = expected.clip(least, most)
    n_rows = total**2 / (members @ weights.squares)
    n_rows /= weights.design_effect(errors < 0, levels, members)
    return expected, actual, *binomial(actual, n_rows, levels)


def _of_numbers(
    outcomes: Outcomes, members: Any, levels: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Use Student's interval or, for skewed totals, Fay and Feuer's gamma interval."""
    weights, y, mean = outcomes.weights, outcomes.observed, outcomes.predicted
    weight, tail = weights.weight, (1 - levels) / 2
    total = members @ weight
    expected, actual = (members @ (weight * each) for each in (mean, y))
    shape = mean if outcomes.in_logs else np.ones(len(y))
    own = _scatter(outcomes, members, y - mean, shape)
    # A fault that all the rows share is no noise.
    shift = weights.mean(y - mean) / weights.mean(shape)
    assert outcomes.objective is not None
    residuals, variance = y - mean - shift * shape, mean**outcomes.objective.power
    # Weights may be exposures, which lower a row's variance, or may leave it as it is.
    share = np.maximum(
        *(members @ (w * variance) / (w @ variance) for w in (weight, weights.squares))
    )
    pooled = share * (weights.squares @ residuals**2)
    n_rows = total**2 / (members @ weights.squares)
    freedom = np.where(n_rows > 1.5, n_rows - 1, np.nan)
    few = (t.isf(tail, freedom) / norm.isf(tail)) ** 2 * n_rows / freedom
    few *= weights.design_effect(residuals, levels, members)
    if not outcomes.in_logs:
        error = np.sqrt(few * _shrunk(own, pooled, share, outcomes, residuals))
        half = norm.isf(tail) * error
        ends = actual - half, actual + half
    else:
        # The variance over the total is the size of a typical claim.
        own = _ratio(own, actual, 0)
        pooled = _ratio(pooled, expected * (1 + shift), 0)
        size = few * _shrunk(own, pooled, share, outcomes, residuals)
        # With no event at all, nothing shows how large one is.
        size *= 1 if y.any() else np.nan
        size = size.clip(1e-24 * expected)
        low = gamma.ppf(tail, actual / size, scale=size)
        high = gamma.isf(tail, actual / size + 1, scale=size)
        ends = np.where(actual > 0, low, 0 * size), high
    return tuple(each / total for each in (expected, actual, *ends))


def _scatter(
    outcomes: Outcomes, members: Any, residuals: np.ndarray, shape: np.ndarray
) -> np.ndarray:
    """Return the variance of each cell's total, about its best multiple of `shape`."""
    weight, squares = outcomes.weights.weight, outcomes.weights.squares
    shift = members @ (weight * residuals) / (members @ (weight * shape))
    first, second, third = (
        members @ (squares * each)
        for each in (residuals**2, residuals * shape, shape**2)
    )
    return np.asarray(first - 2 * shift * second + shift**2 * third).clip(0)


def _shrunk(
    own: np.ndarray,
    pooled: Any,
    share: np.ndarray,
    outcomes: Outcomes,
    residuals: np.ndarray,
) -> np.ndarray:
    """Raise a cell's low variance towards the pooled one, unless it is well known.

    A cell that happens to lack a large claim looks both cheap and certain. How many
    large residuals it should hold follows from Satterthwaite's degrees of freedom.
    """
    weights = outcomes.weights
    squares = weights.squares * residuals**2
    squares = squares / (squares.sum() or 1)
    freedom = share / ((squares**2 / weights.count).sum() or np.inf)
    trust = np.where(own > 1e-9 * pooled, freedom / (freedom + _POOLED_RESIDUALS), 0)
    return np.asarray(np.maximum(own, own**trust * pooled ** (1 - trust)))


def _ratio(above: np.ndarray, below: np.ndarray, otherwise: float) -> np.ndarray:
    return np.divide(
        above, below, out=np.full(len(above), otherwise * 1.0), where=below > 0
    )


class Audit:
    """Tests of the slope, the total, bins of the prediction, and cells of `columns`.

    The tables are those of `balance`, at the levels of `FALSE_ALARMS`. Of several
    classes, each has cells of its own, with a third level in the index.
    """

    def __init__(
        self,
        outcomes: Outcomes,
        columns: Mapping[str, Partition],
        n_bins: int,
        by_class: Mapping[Any, Outcomes] | None = None,
    ) -> None:
        levels = {name: 1 - rate for name, rate in FALSE_ALARMS.items()}
        if outcomes.objective is not None:
            levels["slope"] = 1 - _SLOPE_OF_NUMBERS
        everything = Partition(np.zeros(len(outcomes.observed), int), ["all rows"])
        whole = Partitions.of(everything.indices)
        self.slope = slope_of(outcomes, levels["slope"])
        self.total = balance(outcomes, whole, levels["total"])
        faults = self.total["flagged"].any(), self.slope.excludes(1)
        if by_class:
            parts, tables = Partitions({**columns, "": everything}), {}
            level = 1 - FALSE_ALARMS["cells"] / len(by_class)
            for name, own in by_class.items():
                is_shifted = balance(own, whole, levels["total"])["flagged"].any()
                table = tables[name] = _marked(own, parts, level, is_shifted, faults[1])
                # The last line is that of all the rows.
                table.iloc[-1, -1] = table["flagged"].iloc[-1]
            cells = pd.concat(tables, names=["class"]).reorder_levels([1, 2, 0])
            cells = cells.iloc[np.arange(len(cells)).reshape(len(tables), -1).T.ravel()]
        else:
            parts = Partitions(columns or {"": everything})
            cells = _marked(outcomes, parts, levels["cells"], *faults)
            cells = cells if columns else cells[:0]
        ranges = Partitions.of(outcomes.bins(n_bins))
        bins = _marked(outcomes, ranges, levels["bins"], *faults)
        self.bins, self.cells = (v.drop(columns="is_odd") for v in (bins, cells))
        #: The flagged ones that would stay so, were a wrong total or slope mended.
        self.odd_bins, self.odd_cells = bins[bins["is_odd"]], cells[cells["is_odd"]]
        #: How many of the cells could hide a large error.
        self.n_unsure = int((~_within(outcomes, cells, _LARGE)).sum())
        is_close = _within(outcomes, balance(outcomes, whole, 0.95), _CLOSE).all()
        if outcomes.quantile is None and varies(outcomes):
            _, low, high = slope_of(outcomes)
            is_close &= low > 1 / _CLOSE and high < _CLOSE
        #: Whether the rows rule out a slope or a total that is far off.
        self.is_conclusive = bool(is_close)


def _marked(
    outcomes: Outcomes,
    cells: Partitions,
    level: float,
    is_shifted: bool,
    is_tilted: bool,
) -> pd.DataFrame:
    """Do as `balance`, and mark the faults that no wrong total or slope explains."""
    table = balance(outcomes, cells, level)
    is_odd = table["flagged"].to_numpy()
    if is_odd.any() and (is_shifted or is_tilted):
        mended = recalibrated(outcomes, slope=is_tilted and varies(outcomes))
        is_odd = is_odd & (
            balance(mended, cells, level)["flagged"].to_numpy() if mended else False
        )
    return table.assign(is_odd=is_odd)


def _within(outcomes: Outcomes, table: pd.DataFrame, factor: float) -> np.ndarray:
    """Flag the intervals that lie within a factor of the expected odds or mean."""
    means = table[["expected", "low", "high"]].to_numpy().T
    if outcomes.quantile is not None:
        outcomes = Outcomes(
            outcomes.predicted, outcomes.observed, outcomes.weights, None
        )
    expected, *ends = outcomes.link(means)
    limit = np.log(factor)
    if outcomes.objective is not None and not outcomes.in_logs:
        # One log-odds moves a fair label by half its standard deviation.
        y, weights = outcomes.observed, outcomes.weights
        limit *= weights.mean((y - weights.mean(y)) ** 2) ** 0.5 / 2
    return np.asarray((np.abs(ends - expected) <= limit).all(axis=0))
