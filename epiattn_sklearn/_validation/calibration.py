"""Predictions beside outcomes: weighted means, shares and quantiles with intervals."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import beta, t

from .._models.support import effective_rows
from .._objectives.quantities import Quantities


class Estimate(NamedTuple):
    """A figure and the ends of its interval, which are NaN if the rows are too few."""

    value: float
    low: float
    high: float


_UNKNOWN = Estimate(np.nan, np.nan, np.nan)


def share_of(flags: np.ndarray, weight: np.ndarray, level: float = 0.95) -> Estimate:
    """Return the share of true `flags`, with Clopper and Pearson's interval."""
    if not len(flags):
        return _UNKNOWN
    share = float(np.average(flags, weights=weight))
    return Estimate(share, *_binomial(share, effective_rows(weight), level))


def _binomial(share: float, n_rows: float, level: float) -> tuple[float, float]:
    hits, misses, tail = share * n_rows, (1 - share) * n_rows, (1 - level) / 2
    return (
        float(beta.ppf(tail, hits, misses + 1)) if hits > 0 else 0.0,
        float(beta.isf(tail, hits + 1, misses)) if misses > 0 else 1.0,
    )


def mean_of(
    numbers: np.ndarray, weight: np.ndarray, level: float = 0.95, least: float = 0.0
) -> Estimate:
    """Return the mean with Student's interval, on an error of `least` or more."""
    if not len(numbers):
        return _UNKNOWN
    share, n_rows = weight / weight.sum(), effective_rows(weight)
    mean, half = float(share @ numbers), np.nan
    if n_rows > 1.5:
        error = np.linalg.norm(share * (numbers - mean)) * (1 - 1 / n_rows) ** -0.5
        half = t.isf((1 - level) / 2, n_rows - 1) * max(error, least)
    return Estimate(mean, mean - half, mean + half)


class Outcomes:
    """What was predicted for each row, and what happened.

    For a classifier, `predicted` is the probability of an event, `observed` is whether
    it occurred, and `objective` is None.
    """

    def __init__(
        self,
        predicted: np.ndarray,
        observed: np.ndarray,
        weight: np.ndarray,
        objective: Quantities | None,
    ) -> None:
        self.predicted, self.observed = predicted, observed
        self.weight, self.objective = weight, objective
        #: Under a log link, the variance of y over the power of its mean.
        self.dispersion = 0.0
        if objective is not None and objective.has_log_link:
            squares = weight * (observed - predicted) ** 2
            self.dispersion = squares.sum() / (predicted**objective.power).sum()

    def compare(self, rows: Any, level: float = 0.95) -> tuple[float, Estimate]:
        """Return the mean prediction in some rows, and what it should have been."""
        weight, objective = self.weight[rows], self.objective
        stated = float(np.average(self.predicted[rows], weights=weight))
        if objective is None:
            return stated, share_of(self.observed[rows], weight, level)
        errors = self.observed[rows] - self.predicted[rows]
        if objective.quantile is None:
            # A few rows with no claim at all would otherwise seem certain.
            least = (self.dispersion * stated**objective.power / weight.sum()) ** 0.5
            found = stated + np.array(mean_of(errors, weight, level, least))
            return stated, Estimate(*(found.clip(0) if objective.power else found))
        ends = _binomial(objective.quantile, effective_rows(weight), level)
        places = [objective.quantile, *ends]
        found = np.quantile(errors, places, weights=weight, method="inverted_cdf")
        if (
            max(objective.quantile, 1 - objective.quantile) ** len(errors)
            > (1 - level) / 2
        ):
            found[1:] = np.nan
        return stated, Estimate(*(stated + found))

    def by_bin(self, n_bins: int, level: float = 0.95) -> pd.DataFrame:
        """Do as `compare` in bins of the prediction that hold equally many rows."""
        edges = np.quantile(self.predicted, np.arange(1, n_bins) / n_bins)
        bins, lines = edges.searchsorted(self.predicted), []
        for each in np.unique(bins):
            stated, found = self.compare(bins == each, level)
            lines.append((stated, *found, (bins == each).sum()))
        return pd.DataFrame(
            lines, columns=["prediction", "observed", "low", "high", "rows"]
        )
