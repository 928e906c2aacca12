"""Histograms of the training rows and of a batch, on the slots of a model's grid.

A number between two knots is shared between them by its distance. So a running sum
over the knots is the mean of a ramp that falls from 1 to 0 between two of them.
"""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ..._data.support import past_rounding
from ..._network.models.interface import AdditiveModel


@dataclass(frozen=True)
class Histogram:
    """How some rows are spread over one column. All shares are of all the rows."""

    #: The values off a curve: missing, unseen, then levels or special ones.
    kinds: np.ndarray
    shares: np.ndarray
    knots: np.ndarray
    knot_shares: np.ndarray
    #: The share of numbers below the first knot or above the last.
    beyond: float
    #: The numbers' mean and variance, in widths of the training range from its start.
    #: Only a straight line has them, since its two knots say little.
    moments: tuple[float, float] | None
    #: The effective number of rows.
    n_rows: float

    @property
    def numbers(self) -> float:
        """The share of plain numbers."""
        return float(self.knot_shares.sum())

    def discounted(self, design_effect: float) -> "Histogram":
        """Return the same, as if from so many times fewer rows."""
        return replace(self, n_rows=self.n_rows / design_effect)


def of_training(model: AdditiveModel, n_rows: float) -> list[Histogram]:
    """Return each used column's stored histogram."""
    mass, zeros = model.histograms, np.zeros(len(model.schema.names))
    moments: list[tuple[float, float] | None] = [None] * len(zeros)
    for column in _straight(model):
        knots = model.grid.slots_of(column)
        mean = mass[knots][1] / mass[knots].sum()
        moments[column] = mean, model.line_slopes[knots][1] ** -2
    return _by_column(model, mass, zeros, zeros, moments, n_rows)


def of_batch(
    model: AdditiveModel,
    chunks: Iterable[np.ndarray],
    weight: np.ndarray,
    n_rows: float,
) -> list[Histogram]:
    """Count the values of a batch as the training rows were counted."""
    grid, share = model.grid, weight / weight.max()
    share, n_slots, start = share / share.sum(), len(grid.knots), 0
    low, high = past_rounding(*grid.limits())
    mass, straight = np.zeros(n_slots + 1), _straight(model)
    unseen, beyond = np.zeros((2, len(low)))
    sums = np.zeros((2, len(straight)))
    for values in chunks:
        own = share[start : start + len(values)]
        start += len(values)
        slot, fraction = grid.locate(values)
        upper = own[:, None] * fraction.clip(0, 1)
        mass += np.bincount(slot.ravel(), (own[:, None] - upper).ravel(), len(mass))
        mass += np.bincount(slot.ravel() + 1, upper.ravel(), len(mass))
        unseen += own @ (slot == 0)
        is_far = (values < low) | (values > high)
        beyond += own @ (is_far & grid.numeric & (slot < grid.starts[-1]))
        sums += own @ fraction[:, straight], own @ fraction[:, straight] ** 2
    moments: list[tuple[float, float] | None] = [None] * len(low)
    for column, both in zip(straight, sums.T, strict=True):
        mean, square = both / (mass[grid.slots_of(column)].sum() or 1)
        moments[column] = mean, max(0, square - mean**2)
    return _by_column(model, mass, unseen, beyond, moments, n_rows)


def _straight(model: AdditiveModel) -> np.ndarray:
    grid = model.grid
    return np.flatnonzero(grid.numeric & (np.diff(grid.starts) == 3) & grid.extrapolate)


def _by_column(
    model: AdditiveModel,
    mass: np.ndarray,
    unseen: np.ndarray,
    beyond: np.ndarray,
    moments: list[tuple[float, float] | None],
    n_rows: float,
) -> list[Histogram]:
    grid, found = model.grid, []
    for column, start in enumerate(grid.starts[:-1]):
        knots, others = grid.slots_of(column), grid.special_slots(column)
        kinds, stranger = grid.knots[others], sys.float_info.max
        if not grid.numeric[column]:
            knots, others = slice(0), knots
            kinds, stranger = np.arange(others.stop - others.start), -1.0
        found.append(
            Histogram(
                kinds=np.append([np.nan, stranger], kinds),
                shares=np.append([mass[start], unseen[column]], mass[others]),
                knots=grid.knots[knots],
                knot_shares=mass[knots],
                beyond=beyond[column],
                moments=moments[column],
                n_rows=n_rows,
            )
        )
    return found
