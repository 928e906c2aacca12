"""Which pairs of columns get a table, and how each is cut."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from .bins import Bins, segment
from .glm import TableFit, margins

Pair = tuple[int, int]

#: After the first round only this many pairs are looked at.
_SHORTLIST = 120


class PairSearch:
    """Looks at a fit's residuals, on the bins from which pairs choose theirs."""

    def __init__(
        self, fit: TableFit, bins: Mapping[int, Bins], limit: int, cost: float
    ) -> None:
        """Take the most bins of a pair's column, and the nats that a cell must gain."""
        self.fit, self.bins, self.limit, self.cost = fit, bins, limit, cost
        self._index = cache(lambda j: bins[j].locate(fit.values[:, j]))
        self.look()

    def look(self) -> None:
        """Take the fit's residuals anew."""
        curvature, residual = self.fit.working()
        self._by_row = curvature, residual, residual**2

    def _sums(self, pair: Pair) -> list[np.ndarray]:
        shape = tuple(self.bins[j].n_bins for j in pair)
        cells = self._index(pair[0]) * shape[1] + self._index(pair[1])
        size = np.prod(shape)
        return [np.bincount(cells, v, size).reshape(shape) for v in self._by_row]

    def ranked(self, pairs: Sequence[Pair]) -> list[Pair]:
        """Return the most promising pairs, the best first, by a quick measure."""

        def promise(pair: Pair) -> float:
            weight, total, own = self._sums(pair)
            for axis in (0, 1):
                sums, weights = (v.sum(axis, keepdims=True) for v in (total, weight))
                total = total - weight * sums / weights.clip(1e-300)
            # A row's agreement with itself is no sign of a pattern.
            return float(((total**2 - own) / (weight + 1)).sum())

        return sorted(pairs, key=promise, reverse=True)[:_SHORTLIST]

    def cut(self, pair: Pair) -> tuple[float, tuple[Bins, ...]]:
        """Cut each column in turn. Return the nats gained beyond the cost, and bins."""
        weight, total, squares = self._sums(pair)
        total = _beyond_margins(weight, total)
        bins = [self.bins[j] for j in pair]
        groups = [np.arange(each.n_plain) for each in bins]
        for axis in (0, 1) * 3:
            across = _joining(bins[1 - axis], groups[1 - axis])
            own, sums = (
                (np.moveaxis(v, axis, 0) @ across)[: bins[axis].n_plain]
                for v in (weight, total)
            )
            if len(own):
                order = _order(bins[axis], own, sums)
                price = self.cost * min(int(own.any(axis=0).sum()), self.limit)
                found = segment(own[order], sums[order], self.limit, price)
                if not found.any():
                    # One bin would leave the other column nothing to interact with.
                    found = segment(own[order], sums[order], 2, -1.0)
                groups[axis][order] = found
        down, across = map(_joining, bins, groups)
        weight, total, squares = (down.T @ v @ across for v in (weight, total, squares))
        # One large residual must not pass for a pattern.
        spread = np.maximum(weight, squares).clip(1e-300)
        gain = (_beyond_margins(weight, total) ** 2 / spread).sum() / 2
        gain -= self.cost * np.count_nonzero(weight)
        return float(gain), tuple(map(Bins.merged, bins, groups))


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
