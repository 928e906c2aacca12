"""What is new in a column, given those that tell most about it.

A model can use a near copy of a column to make up for its errors in the original, and
held-out rows then bear the copy out. But the part of the copy that the original does
not predict is unrelated to those errors, whatever their shape. Finding it takes no y,
so it can use the training rows too, and curves much finer than a fold could correct.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.stats import chi2

from ..._base.estimates import Weights
from .fold import VALUES_A_KNOT, Points

#: The chance that a column gets a neighbour that tells nothing about it.
_LEVEL = 0.01
_MAX_NEIGHBOURS = 12


class Neighbours:
    """The dependence among columns, in some weighted rows of `values`.

    `bases` has each column's points, and `fine` a basis that has those and more.
    """

    def __init__(
        self,
        values: np.ndarray,
        weights: Weights,
        bases: Sequence[Points],
        fine: Sequence[Points],
    ) -> None:
        self.values, self.share = values, weights.weight / weights.weight.sum()
        alike = np.nan_to_num(weights.correlations(values))
        #: For each column, how many independent rows these are worth.
        self.n_rows = weights.effective / (1 + (weights.group_size - 1) * alike)
        self.bases = bases
        self.n_values = np.array([len(np.unique(cells)) for cells in values.T])
        ends = np.cumsum([len(basis.points) for basis in fine])
        self.places = np.split(np.arange(ends[-1]), ends[:-1])
        self.design = np.hstack([*map(Points.weights, fine, values.T)])
        self.design -= self.share @ self.design
        self.covariance = (self.design.T * self.share) @ self.design
        # For each column, (fine points, points): its coarse curves as fine ones.
        coarse = [b.weights(f.points) for b, f in zip(bases, fine, strict=True)]

        axes = [
            own @ whitener(own.T @ self.covariance[np.ix_(at, at)] @ own)
            for own, at in zip(coarse, self.places, strict=True)
        ]
        half = np.vstack(
            [a.T @ self.covariance[at] for a, at in zip(axes, self.places, strict=True)]
        )
        #: Between the coarse curves of all columns, each column's made uncorrelated.
        self.correlation = np.hstack(
            [half[:, at] @ a for a, at in zip(axes, self.places, strict=True)]
        )
        self.sizes = np.array([a.shape[1] for a in axes])
        self.owner = np.repeat(np.arange(len(axes)), self.sizes)

    def of(self, column: int, among: Iterable[int]) -> list[int]:
        """Choose, one by one, the columns `among` these that tell most of `column`."""
        left, own = sorted(set(among) - {column}), self.owner == column
        found: list[int] = []
        cross, n_rows = self.correlation[:, own], self.n_rows[column]
        while left and own.any() and len(found) < _MAX_NEIGHBOURS:
            used = np.isin(self.owner, found)
            slopes = _solve(self.correlation[np.ix_(used, used)], cross[used])
            partial = cross - self.correlation[:, used] @ slopes
            axes = whitener(partial[own], 1.0)
            squares = np.square(partial @ axes).sum(axis=1)
            scores = n_rows * np.bincount(self.owner, squares, len(self.sizes))
            freedom = (self.sizes[left] * axes.shape[1]).clip(1)
            excess = scores[left] / chi2.isf(_LEVEL / len(left), freedom)
            best = left.pop(int(excess.argmax()))
            n_knots = sum(len(self.places[j]) for j in (*found, best))
            room = min(n_rows, self.n_values[[column, *found, best]].max())
            if excess.max() < 1 or (found and VALUES_A_KNOT * n_knots > room):
                break
            found.append(best)
        return found

    def new(self, column: int, among: Iterable[int]) -> np.ndarray:
        """Return a column's weights, less what its neighbours `among` these tell."""
        own = self.bases[column].weights(self.values[:, column])
        return self.beyond(own, self.of(column, among))

    def beyond(self, table: np.ndarray, columns: Iterable[int]) -> np.ndarray:
        """Take off a table, (rows, any), all that curves in these columns tell."""
        at = np.concatenate([np.empty(0, int), *(self.places[j] for j in columns)])
        design, covariance = self.design[:, at], self.covariance[np.ix_(at, at)]
        slopes = _solve(covariance, (design.T * self.share) @ table)
        return np.asarray(table - design @ slopes)


def _solve(covariance: np.ndarray, cross: np.ndarray) -> np.ndarray:
    axes = whitener(covariance)
    return np.asarray(axes @ (axes.T @ cross))


def whitener(covariance: np.ndarray, scale: float = 1e-3) -> np.ndarray:
    """Return axes that are uncorrelated and of variance 1, without the empty ones."""
    variances, axes = np.linalg.eigh(covariance)
    kept = variances > 1e-7 * scale
    return np.asarray(axes[:, kept] / np.sqrt(variances[kept]))
