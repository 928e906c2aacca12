"""A few points that stand for a column, and each row's place among them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

#: A rarer level gets no point.
_LEVEL_ROWS = 3
#: Fine curves have one knot for so many distinct values at most.
VALUES_A_KNOT = 4


@dataclass(frozen=True)
class Basis:
    """A column's commonest levels, or knots with straight lines between them."""

    knots: np.ndarray
    numeric: bool
    has_gaps: bool
    #: The special values, which lie on no line, and those of them with a point.
    special: tuple[float, ...] = ()
    codes: tuple[float, ...] = ()

    @classmethod
    def learn(cls, cells: np.ndarray, size: int, *, numeric: bool) -> Self:
        """Choose at most `size` points besides the gap."""
        seen = cells[~np.isnan(cells)]
        knots, counts = np.unique(seen, return_counts=True)
        if not numeric:
            usable = (counts >= _LEVEL_ROWS) & (knots >= 0)
            commonest = np.argsort(-counts[usable], kind="stable")[:size]
            knots = np.sort(knots[usable][commonest])
        elif len(knots) > size:
            places = np.linspace(0.01, 0.99, size)
            by_row = np.unique(np.quantile(seen, places, method="nearest"))
            # A column of mostly zeros gets few knots from its rows' quantiles.
            others = np.setdiff1d(knots, by_row)
            spare = np.linspace(0, 1, size - len(by_row) + 2)[1:-1]
            knots = np.union1d(by_row, np.quantile(others, spare, method="nearest"))
        return cls(knots, numeric, len(seen) < len(cells) or not len(knots))

    @classmethod
    def with_codes(
        cls, cells: np.ndarray, size: int, special: np.ndarray, n_codes: int
    ) -> Self:
        """Choose knots for a quantity, and points for its commonest special values."""
        is_code = np.isin(cells, special)
        held, counts = np.unique(cells[is_code], return_counts=True)
        order = np.argsort(-counts, kind="stable")[:n_codes]
        codes = np.sort(held[order][counts[order] >= _LEVEL_ROWS])
        plain = cls.learn(cells[~is_code], size, numeric=True)
        return replace(plain, special=tuple(special), codes=tuple(codes))

    def refined(self, cells: np.ndarray, size: int) -> Self:
        """Return a basis that also has the extremes, and about `size` knots in all."""
        seen = cells[~np.isnan(cells) & ~np.isin(cells, self.special)]
        # With a knot at each value, a clinic's size would tell all else about it.
        n_more = min(size - len(self.knots), len(np.unique(seen)) // VALUES_A_KNOT)
        if not self.numeric or n_more < 2:
            return self
        more = np.quantile(seen, np.linspace(0, 1, n_more), method="nearest")
        return replace(self, knots=np.union1d(self.knots, more))

    @property
    def points(self) -> np.ndarray:
        """The knots, the codes, and then NaN if the column has gaps."""
        return np.append(self.knots, [*self.codes, *[np.nan] * self.has_gaps])

    def weights(self, cells: np.ndarray) -> np.ndarray:
        """Return (rows, points). A row sums to 1, or to 0 if no point stands for it."""
        gaps, size = np.isnan(cells), len(self.knots)
        weights, end = np.zeros((len(cells), len(self.points))), size + len(self.codes)
        weights[:, size:end] = cells[:, None] == np.array(self.codes)
        weights[:, end:] = gaps[:, None]
        if self.numeric and size:
            plain = ~gaps & ~np.isin(cells, self.special)
            # Halved, the difference of any two finite numbers is finite.
            place = np.interp(cells[plain] / 2, self.knots / 2, np.arange(size))
            weights[plain, :size] = (1 - abs(place[:, None] - np.arange(size))).clip(0)
        else:
            weights[:, :size] = cells[:, None] == self.knots
        return weights

    def with_bends(self, weights: np.ndarray) -> np.ndarray:
        """Add to `weights` a parabola between each two knots."""
        lines = weights[:, : len(self.knots) * self.numeric]
        return np.hstack([weights, 4 * lines[:, 1:] * lines[:, :-1]])
