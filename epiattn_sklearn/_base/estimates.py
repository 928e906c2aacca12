"""Weighted shares and means, with intervals that rest on the effective rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.stats import beta, mode, norm, rankdata, t


class Estimate(NamedTuple):
    """A figure and the ends of its interval, which are NaN if the rows are too few."""

    value: float
    low: float
    high: float

    @classmethod
    def normal(cls, value: float, error: float, level: float = 0.95) -> "Estimate":
        """Return Wald's interval."""
        half = norm.isf((1 - level) / 2) * error
        return cls(value, value - half, value + half)

    def excludes(self, value: float) -> bool:
        """Tell whether the interval is known, and `value` outside it."""
        return bool(value < self.low or value > self.high)


UNKNOWN = Estimate(np.nan, np.nan, np.nan)
#: So many rows are enough for `Weights.correlations`.
CORRELATED_ROWS = 10_000


@dataclass(frozen=True)
class Weights:
    """Positive weights, and how many independent rows each stands for."""

    weight: np.ndarray
    count: np.ndarray
    #: Indices that are equal among dependent rows, if there are any.
    group: np.ndarray | None = None

    @classmethod
    def of(
        cls, weight: np.ndarray, are_counts: bool = False, group: Any = None
    ) -> "Weights":
        """Read weights as a model with this `frequency_weights` does."""
        count = weight if are_counts else np.ones(len(weight))
        return cls(weight / weight.max(initial=0), count, group)

    def __getitem__(self, rows: Any) -> "Weights":
        group = None if self.group is None else self.group[rows]
        return Weights(self.weight[rows], self.count[rows], group)

    @property
    def squares(self) -> np.ndarray:
        """What multiplies each row's variance in that of a weighted sum."""
        return self.weight**2 / self.count

    @property
    def n_rows(self) -> int:
        """The number of rows that they stand for."""
        return round(self.count.sum())

    @property
    def effective(self) -> float:
        """How many rows of equal weight would measure a share as closely."""
        if not self.weight.any():
            return 0.0
        share = self.weight / self.weight.max()
        return float(share.sum() ** 2 / (np.square(share) / self.count).sum())

    @property
    def group_size(self) -> float:
        """The size of a typical row's group, which is 1 without groups."""
        if self.group is None:
            return 1.0
        totals = np.bincount(self.group, self.weight)
        return float(totals @ totals / self.squares.sum())

    def correlations(self, values: np.ndarray) -> np.ndarray:
        """Return how alike a group's cells are, from 0 to 1, in each column.

        It is the greatest intraclass correlation of their ranks, of their spread, of
        being missing and of being the commonest. NaN says that the rows cannot tell.
        """
        if (size := self.group_size) < 1 + 1e-9:
            return np.full(values.shape[1], np.nan)
        effects = []
        for cells in values.T:
            ranks = rankdata(np.nan_to_num(cells, nan=np.inf)) / len(cells)
            views = ranks, abs(ranks - 0.5), np.isnan(cells), ranks == mode(ranks).mode
            found = [self.design_effect(v, 0.99) for v in views if len(set(v)) > 1]
            effects.append(max(found, default=np.nan))
        return ((np.array(effects) - 1) / (size - 1)).clip(0, 1)

    def mean(self, numbers: np.ndarray) -> float:
        """Return the weighted mean."""
        return float(np.average(numbers, weights=self.weight))

    def error(self, influence: np.ndarray, level: float = 0.95) -> float:
        """Return the standard error of a statistic with this influence function."""
        share = self.weight / self.weight.sum()
        error = np.linalg.norm(share * influence / np.sqrt(self.count))
        return float(error * self.design_effect(influence, level) ** 0.5)

    def design_effect(self, numbers: Any, level: Any, members: Any = None) -> Any:
        """Return the factor by which groups raise the variance of a mean of `numbers`.

        It includes Student's allowance for few groups at this `level`, and is NaN for
        one. With `members`, (cells, rows), each cell has its own. A cell may hold too
        few groups to tell, so it gets at least what the whole's correlation implies.
        """
        if self.group is None or not self.weight.any():
            return 1.0
        whole, size, n_groups = self._clustering(numbers, np.ones((1, len(numbers))))
        if n_groups[0] < 1.5:
            return np.nan
        found = whole[0]
        if members is not None:
            own, sizes, _ = self._clustering(numbers, members)
            correlation = (whole - 1) / (size - 1).clip(1e-9)
            found = np.maximum(own, 1 + (sizes - 1) * correlation)
        tail, freedom = (1 - level) / 2, n_groups[0] - 1
        few = (t.isf(tail, freedom) / norm.isf(tail)) ** 2
        return np.maximum(found * (1 + 1 / freedom), 1) * few

    def _clustering(self, numbers: Any, members: Any) -> tuple[np.ndarray, ...]:
        """Return each cell's design effect, size of a group, and number of groups."""
        assert self.group is not None
        cell, row = members.nonzero()
        weight, count, places = self.weight[row], self.count[row], self.group[row]

        def squares(each: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            sums = sparse.csr_array((each, (cell, places)))
            return sums.power(2).sum(axis=1), np.bincount(cell, each**2 / count)

        total, (by_group, by_row) = np.bincount(cell, weight), squares(weight)
        mean = np.bincount(cell, weight * numbers[row]) / total
        dependent, alone = squares(weight * (numbers[row] - mean[cell]))
        # Numbers that never vary may be wholly dependent.
        size = by_group / by_row
        effect = np.divide(dependent, alone, out=size.copy(), where=alone > 0)
        return effect, size, total**2 / by_group

    def quantiles(self, numbers: np.ndarray, places: Any) -> np.ndarray:
        """Return the numbers below which these shares of the weight lie."""
        return np.quantile(numbers, places, weights=self.weight, method="inverted_cdf")

    def by_rows(self) -> "Weights":
        """Return the weights under which every row counts alike."""
        return Weights(self.count, self.count, self.group)


def share_of(flags: np.ndarray, weights: Weights, level: float = 0.95) -> Estimate:
    """Return the share of true `flags`, with Clopper and Pearson's interval."""
    if not weights.weight.any():
        return UNKNOWN
    share = weights.mean(flags)
    n_rows = weights.effective / weights.design_effect(flags, level)
    return Estimate(share, *map(float, binomial(share, n_rows, level)))


def binomial(share: Any, n_rows: Any, level: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends of Clopper and Pearson's interval, for parts of rows too."""
    hits, misses, tail = share * n_rows, (1 - share) * n_rows, (1 - level) / 2
    return (
        np.where(hits > 0, beta.ppf(tail, hits, misses + 1), 0.0),
        np.where(misses > 0, beta.isf(tail, hits + 1, misses), 1.0),
    )


def mean_of(
    numbers: np.ndarray, weights: Weights, level: float = 0.95, least: float = 0.0
) -> Estimate:
    """Return the mean with Student's interval, on an error of `least` or more."""
    if not len(numbers):
        return UNKNOWN
    mean, half, n_rows = weights.mean(numbers), np.nan, weights.effective
    if n_rows > 1.5:
        error = weights.error(numbers - mean, level) * (1 - 1 / n_rows) ** -0.5
        half = t.isf((1 - level) / 2, n_rows - 1) * max(error, least)
    return Estimate(mean, mean - half, mean + half)
