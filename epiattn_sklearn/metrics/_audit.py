"""Every test of calibration at once, within one rate of false alarms."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._base.estimates import Estimate
from ._balance import Partitions, balance
from ._calibration import Outcomes
from ._cells import Partition
from ._recalibration import slope_of, varies

#: How often each test may flag a calibrated model. They add up to 7%. Overfitting is
#: the commonest fault of a small table, so the slope gets the most.
FALSE_ALARMS = {"slope": 0.035, "total": 0.005, "bins": 0.005, "cells": 0.025}
#: The slope of skewed numbers errs several times as often as it should.
_SLOPE_OF_NUMBERS = 0.01
#: To pass, a slope or total must be shown to lie within this factor of its aim.
_CLOSE = 4 / 3
#: A cell is well measured if its interval rules out an error of this factor.
_LARGE = 2.0


@dataclass(frozen=True)
class Audit:
    """Results of `balance`, and the slope, at the levels of `FALSE_ALARMS`."""

    slope: Estimate
    total: pd.DataFrame
    bins: pd.DataFrame
    #: Of several classes, each has lines of its own, with a third level in the index.
    cells: pd.DataFrame
    #: Whether the rows rule out a slope or a total that is far off.
    is_conclusive: bool
    #: How many of the cells could hide a large error.
    n_unsure: int


def audit(
    outcomes: Outcomes,
    columns: Mapping[str, Partition],
    n_bins: int,
    by_class: Mapping[Any, Outcomes] | None = None,
) -> Audit:
    """Test the slope, the total, bins of the prediction, and the cells of `columns`."""
    levels = {name: 1 - rate for name, rate in FALSE_ALARMS.items()}
    if outcomes.objective is not None:
        levels["slope"] = 1 - _SLOPE_OF_NUMBERS
    everything = Partition(np.zeros(len(outcomes.observed), int), ["all rows"])
    whole = Partitions.of(everything.indices)
    ranges = Partitions.of(outcomes.bins(n_bins))
    if by_class:
        parts = Partitions({**columns, "": everything})
        level = 1 - FALSE_ALARMS["cells"] / len(by_class)
        tables = {name: balance(own, parts, level) for name, own in by_class.items()}
        cells = pd.concat(tables, names=["class"]).reorder_levels([1, 2, 0])
        cells = cells.iloc[np.arange(len(cells)).reshape(len(tables), -1).T.ravel()]
    else:
        cells = balance(
            outcomes, Partitions(columns or {"": everything}), levels["cells"]
        )
        cells = cells if columns else cells[:0]
    is_conclusive = _within(outcomes, balance(outcomes, whole, 0.95), _CLOSE).all()
    if outcomes.quantile is None and varies(outcomes):
        _, low, high = slope_of(outcomes)
        is_conclusive &= low > 1 / _CLOSE and high < _CLOSE
    return Audit(
        slope=slope_of(outcomes, levels["slope"]),
        total=balance(outcomes, whole, levels["total"]),
        bins=balance(outcomes, ranges, levels["bins"]),
        cells=cells,
        is_conclusive=bool(is_conclusive),
        n_unsure=int((~_within(outcomes, cells, _LARGE)).sum()),
    )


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
