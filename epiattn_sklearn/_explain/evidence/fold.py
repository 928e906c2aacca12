"""What one refitted model claims at a few points of each column, and the verdicts."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.stats import zscore

from ..._base.migrations import stamp, stamp_fold, upgrade
from ..._network.models.table import TableModel
from ...nn._ambient import plain_torch

#: A rarer level gets no point.
_LEVEL_ROWS = 3
#: Fine curves have one knot for so many distinct values at most.
VALUES_A_KNOT = 4


@dataclass(frozen=True)
class Points:
    """A column's commonest levels, or knots with straight lines between them."""

    knots: np.ndarray
    numeric: bool
    #: Whether missing values have a point.
    has_gaps: bool
    #: The special values, which lie on no line, and those of them with a point.
    special: tuple[float, ...] = ()
    codes: tuple[float, ...] = ()

    @classmethod
    def of_levels(cls, cells: np.ndarray, size: int) -> Self:
        """Choose at most `size` levels."""
        levels = commonest(cells[cells >= 0], size, _LEVEL_ROWS)
        return cls(levels, False, bool(np.isnan(cells).any()) or not len(levels))

    @classmethod
    def of_numbers(
        cls, cells: np.ndarray, size: int, special: Any = (), n_special: int = 0
    ) -> Self:
        """Choose at most `size` knots, and `n_special` of the `special` values."""
        is_special, is_missing = np.isin(cells, special), np.isnan(cells)
        knots = np.unique(seen := cells[~is_special & ~is_missing])
        if len(knots) > size:
            places = np.linspace(0.01, 0.99, size)
            by_row = np.unique(np.quantile(seen, places, method="nearest"))
            # A column of mostly zeros gets few knots from its rows' quantiles.
            others = np.setdiff1d(knots, by_row)
            spare = np.linspace(0, 1, size - len(by_row) + 2)[1:-1]
            knots = np.union1d(by_row, np.quantile(others, spare, method="nearest"))
        chosen = tuple(commonest(cells[is_special], n_special, _LEVEL_ROWS))
        has_missing = bool(is_missing.any()) or not len(knots)
        return cls(knots, True, has_missing, tuple(special), chosen)

    def refined(self, cells: np.ndarray, size: int) -> Self:
        """Add the extremes and further knots, to about `size` in all."""
        seen = cells[~np.isnan(cells) & ~np.isin(cells, self.special)]
        # With a knot at each value, a clinic's size would tell all else about it.
        n_more = min(size - len(self.knots), len(np.unique(seen)) // VALUES_A_KNOT)
        if not self.numeric or n_more < 2:
            return self
        more = np.quantile(seen, np.linspace(0, 1, n_more), method="nearest")
        return replace(self, knots=np.union1d(self.knots, more))

    @property
    def points(self) -> np.ndarray:
        """The knots, the special values, and then NaN for any missing value."""
        return np.append(self.knots, [*self.codes, *[np.nan] * self.has_gaps])

    def weights(self, cells: np.ndarray) -> np.ndarray:
        """Return (rows, points). A row sums to 1, or to 0 if no point stands for it."""
        is_missing, size = np.isnan(cells), len(self.knots)
        weights, end = np.zeros((len(cells), len(self.points))), size + len(self.codes)
        weights[:, size:end] = cells[:, None] == np.array(self.codes)
        weights[:, end:] = is_missing[:, None]
        if self.numeric and size:
            plain = ~is_missing & ~np.isin(cells, self.special)
            # Halved, the difference of any two finite numbers is finite.
            place = np.interp(cells[plain] / 2, self.knots / 2, np.arange(size))
            weights[plain, :size] = (1 - abs(place[:, None] - np.arange(size))).clip(0)
        else:
            weights[:, :size] = cells[:, None] == self.knots
        return weights

    def lines(self, cells: np.ndarray) -> np.ndarray:
        """Return (rows, functions): a flag for each level, or a line over the knots."""
        weights, size = self.weights(cells), len(self.knots)
        if not self.numeric:
            return weights
        if size < 2:
            return weights[:, :0]
        return (
            weights[:, :size] @ zscore(self.knots / np.abs(self.knots).max())[:, None]
        )

    def with_bends(self, weights: np.ndarray) -> np.ndarray:
        """Add to `weights` a parabola between each two knots."""
        lines = weights[:, : len(self.knots) * self.numeric]
        return np.hstack([weights, 4 * lines[:, 1:] * lines[:, :-1]])


def commonest(cells: np.ndarray, limit: int, least: int = 1) -> np.ndarray:
    """Return, sorted, at most `limit` values that each fill `least` cells or more."""
    values, counts = np.unique(cells, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:limit]
    return np.sort(values[order[counts[order] >= least]])


class Claim(NamedTuple):
    """An effect in one fold."""

    strength: float
    #: NaN if it was not tested.
    z: float
    #: How many times the effect the held-out rows call for.
    factor: float = 1.0


class Amendment(NamedTuple):
    """What held-out rows would add to a model's surface for a pair of columns."""

    #: By the names of the two columns.
    bases: dict[str, Points]
    #: (first's points, second's points, outputs).
    surface: np.ndarray

    def at(self, cells: dict[str, np.ndarray]) -> np.ndarray:
        """Return it at cells of the two columns, (rows, outputs)."""
        first, second = (b.weights(cells[name]) for name, b in self.bases.items())
        return read_surface(self.surface, first, second)


@dataclass(frozen=True)
class Fold:
    """One refitted model, with the values of its held-out rows and their verdicts."""

    model: TableModel
    values: np.ndarray
    #: The z of the model's output as a whole.
    overall: float
    columns: dict[str, Claim]
    pairs: dict[frozenset[str], Claim]
    #: By (context, feature), the part of a pair's strength that is in that gate.
    gating: dict[tuple[str, str], float]
    #: The weight of each held-out row.
    weight: np.ndarray
    amendments: tuple[Amendment, ...]

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        model = state.pop("model")
        state |= {"_model_type": type(model), "_objective": model.objective}
        return stamp(state | {"_model": model.to_state()})

    @plain_torch(building=True)
    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgrade(stamp_fold(state), type(self))
        parts = state.pop("_model"), state.pop("_objective")
        model = state.pop("_model_type").from_state(*parts)
        vars(self).update(state, model=model)

    def amended_for(self, pairs: Iterable[frozenset[str]]) -> Self:
        """Keep the amendments of these pairs alone. The others would add noise."""
        kept = set(pairs)
        own = tuple(a for a in self.amendments if frozenset(a.bases) in kept)
        return replace(self, amendments=own)


def read_surface(
    surface: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Read a surface at each row, from the two columns' weights."""
    return np.einsum("ibo,ib->io", np.tensordot(first, surface, 1), second)
