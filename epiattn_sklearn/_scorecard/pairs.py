"""Which pairs of columns get a table, and how each is cut."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
from scipy.stats import chi2

from .bins import Bins, evenly, segment
from .glm import TableFit, margins

Pair = tuple[int, int]
PairBins = tuple[Bins, ...]

#: After the first round only this many pairs are looked at.
_SHORTLIST = 60
#: The chance that residuals of noise give any pair a table.
_FALSE_ALARMS = 0.01


class PairSearch:
    """Looks at a fit's residuals, on the bins from which pairs choose theirs."""

    def __init__(self, fit: TableFit, bins: Mapping[int, Bins], limit: int) -> None:
        self.fit, self.bins, self.limit = fit, bins, limit
        self._index = cache(lambda j: bins[j].locate(fit.values[:, j]))
        self.look()

    def look(self) -> None:
        """Take the fit's residuals anew."""
        self.curvature, self.residual = self.fit.working()

    def _sums(self, pair: Pair, *by_row: np.ndarray) -> list[np.ndarray]:
        shape = tuple(self.bins[j].n_bins for j in pair)
        cells = self._index(pair[0]) * shape[1] + self._index(pair[1])
        return [np.bincount(cells, v, np.prod(shape)).reshape(shape) for v in by_row]

    def ranked(self, pairs: Sequence[Pair]) -> list[Pair]:
        """Return the most promising pairs, the best first, by a quick measure."""
        by_row = self.curvature, self.residual, self.residual**2

        def promise(pair: Pair) -> float:
            weight, total, own = self._sums(pair, *by_row)
            for axis in (0, 1):
                sums, weights = (v.sum(axis, keepdims=True) for v in (total, weight))
                total = total - weight * sums / weights.clip(1e-300)
            # A row's agreement with itself is no sign of a pattern.
            return float(((total**2 - own) / (weight + 1)).sum())

        return sorted(pairs, key=promise, reverse=True)[:_SHORTLIST]

    def cut(self, pair: Pair, cost: float, least: int = 1) -> tuple[float, PairBins]:
        """Cut each column in turn into at least `least` bins, at `cost` a cell.

        Return the nats that they would gain beyond that cost, and the bins.
        """
        weight, total = self._sums(pair, self.curvature, self.residual)
        total = _beyond_margins(weight, total)
        bins = [self.bins[j] for j in pair]
        groups = [np.arange(each.n_plain) for each in bins]
        for axis in (0, 1, 0, 1):
            across = _joining(bins[1 - axis], groups[1 - axis])
            own, sums = (
                (np.moveaxis(v, axis, 0) @ across)[: bins[axis].n_plain]
                for v in (weight, total)
            )
            if len(own):
                order = _order(bins[axis], own, sums)
                price = cost * min(int(own.any(axis=0).sum()), self.limit)
                found = segment(own[order], sums[order], self.limit, price)
                groups[axis][order] = evenly(own[order].sum(axis=1), least, found)
        down, across = map(_joining, bins, groups)
        weight, total = down.T @ weight @ across, down.T @ total @ across
        gain = _statistic(weight, total)[0] / 2 - cost * np.count_nonzero(weight)
        return gain, tuple(map(Bins.merged, bins, groups))

    def test(self, pair: Pair, n_tests: int) -> tuple[bool, float, PairBins]:
        """Test residuals of y for an interaction, on thirds of each column.

        Return whether it is beyond chance, the variance of its cells, and their bins.
        """
        by_row = self.curvature, self.residual, self.residual**2
        weight, total, squares = self._sums(pair, *by_row)
        bins, groups = [self.bins[j] for j in pair], []
        for axis, each in enumerate(bins):
            own = weight.sum(axis=1 - axis)[: each.n_plain]
            groups.append(np.arange(len(own)))
            if each.pools is None:
                thirds = (3 * (own.cumsum() - own / 2) / (own.sum() + 1e-300)) // 1
                groups[-1] = evenly(own, 3, np.unique(thirds, return_inverse=True)[1])
        down, across = map(_joining, bins, groups)
        weight, total, squares = (down.T @ v @ across for v in (weight, total, squares))
        # One large residual must not pass for a pattern.
        statistic, freedom = _statistic(np.maximum(weight, squares), total)
        is_found = freedom > 0 and chi2.sf(statistic, freedom) < _FALSE_ALARMS / n_tests
        # Each degree of freedom adds the variance times a cell's weight.
        excess = max(statistic - freedom, 1e-6) / max(freedom, 1)
        variance = excess * np.count_nonzero(weight) / weight.sum()
        gain, chosen = self.cut(pair, 1.0)
        if not is_found or gain < statistic / 2 - np.count_nonzero(weight):
            chosen = tuple(map(Bins.merged, bins, groups))
        return bool(is_found), float(variance), chosen


def _joining(bins: Bins, groups: np.ndarray) -> np.ndarray:
    """Return the sums that join plain bins, (bins, fewer bins)."""
    n_groups = groups.max(initial=-1) + 1
    index = np.append(groups, n_groups + np.arange(bins.n_bins - bins.n_plain))
    return np.eye(index[-1] + 1)[index]


def _order(bins: Bins, weight: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Put bins next to those that they may join: levels by their main contrast."""
    if bins.pools is None:
        return np.arange(len(weight))
    pattern = np.linalg.svd(total / np.sqrt(weight + 1e-9), full_matrices=False)[0]
    return np.argsort(pattern[:, 0] / np.sqrt(weight.sum(axis=1) + 1e-9), kind="stable")


def _beyond_margins(weight: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Return the weighted residuals that no sum of two columns' tables can fit."""
    means = (total / weight.clip(1e-300)).ravel()
    down, across = (each @ means for each in margins(weight))
    return np.asarray(total - weight * (down[:, None] + across))


def _statistic(weight: np.ndarray, total: np.ndarray) -> tuple[float, int]:
    """Return the score statistic of an interaction, and its degrees of freedom."""
    left = _beyond_margins(weight, total)
    n_held = sum(np.count_nonzero(weight.any(axis=axis)) for axis in (0, 1))
    freedom = int(np.count_nonzero(weight) - n_held + 1)
    return float((left**2 / weight.clip(1e-300)).sum()), freedom
