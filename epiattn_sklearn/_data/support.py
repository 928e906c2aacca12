"""Where the training rows' numbers lay, to tell when a new one is unlike them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._base.disclosure import MIN_ROWS, blur
from .._base.estimates import Weights
from .grid import Grid

#: A column's numbers fall into at most this many runs.
_RUNS = 5
#: Runs lie at least this many typical spans apart.
_VOID = 5.0
#: A curve's slope at an end is measured over this share of the rows.
_END = 0.2
#: No trend is followed further than this, in the network's unit.
FARTHEST_TREND = 1e12


@dataclass(frozen=True)
class Support:
    """The stretches of each column in which a number is no surprise.

    One range would not do: a few stray values such as -999 would stretch it too far.
    """

    #: (columns, runs) the ends of each stretch, and NaN for those not needed.
    low: np.ndarray
    high: np.ndarray
    #: Whether some training row had no value at all.
    has_empty_rows: bool
    #: The effective number of rows behind a table's histograms.
    n_rows: float = 0.0
    #: Whether those rows' weights differed.
    is_weighted: bool = False
    #: (2, columns) how fast the output moved at each column's lower and upper end.
    slopes: np.ndarray | None = None
    #: The columns with so many levels of one row that new levels are to be expected.
    open_columns: Sequence[int] = ()
    #: If `fit` had groups: their size, and how alike their cells were in each column.
    group_size: float | None = None
    correlations: np.ndarray | None = None

    @classmethod
    def learn(
        cls, cells: np.ndarray, has_empty_rows: bool, weight: np.ndarray | None = None
    ) -> "Support":
        """Find the stretches of (readings, columns), with NaN where missing."""
        ends = np.full((2, cells.shape[1], _RUNS), np.nan)
        for column, numbers in enumerate(cells.T):
            found = _stretches(numbers[~np.isnan(numbers)])
            ends[:, column, : found.shape[1]] = found
        used = max(1, (~np.isnan(ends[0])).sum(axis=1).max())
        low, high = ends[0, :, :used].copy(), ends[1, :, :used].copy()
        if weight is None:
            return cls(low, high, has_empty_rows)
        n_rows = Weights.of(weight).effective
        return cls(low, high, has_empty_rows, n_rows, bool(np.ptp(weight)))

    @classmethod
    def around(cls, grid: Grid, margin: float) -> "Support":
        """Take the range of each column's knots, and `margin` of it either side."""
        low, high = past_rounding(*grid.limits())[:, :, None]
        with np.errstate(over="ignore"):
            reach = margin * high - margin * low
            return cls(low - reach, high + reach, has_empty_rows=True)

    def narrowed(
        self, grid: Grid, mass: np.ndarray, curves: np.ndarray, tolerance: float
    ) -> "Support":
        """End the stretches where a curve, had it gone on, would be `tolerance` away.

        A model keeps `curves`, (slots, outputs), flat beyond the training rows. That is
        safe only as far as they had levelled off. `mass` is each slot's share of rows.
        """
        low, high = self.low.copy(), self.high.copy()
        is_curved = grid.numeric & (np.diff(grid.starts) > 2)
        for column in np.flatnonzero(is_curved).tolist():
            slots = grid.slots_of(column)
            for way, ends in (1, low), (-1, high):
                knots, curve, share = (
                    v[slots][::way] for v in (grid.knots, curves, mass)
                )
                inner = inner_knot(share)
                # A smooth fit leaves a slight slope even where the truth is level.
                if (rise := np.abs(curve[0] - curve[inner]).max() - tolerance) > 0:
                    with np.errstate(over="ignore"):
                        end = knots[0] + (knots[0] - knots[inner]) * (tolerance / rise)
                    ends[column] = way * np.maximum(way * ends[column], way * end)
        return replace(self, low=low, high=high)

    def trend(self, grid: Grid, numbers: np.ndarray, columns: Any = ...) -> np.ndarray:
        """Return how far each row's output could be, had the curves gone on, (rows,).

        `numbers`, (rows, `columns`), are NaN where a value is missing or special.
        """
        if self.slopes is None:
            return np.zeros(len(numbers))
        (low, high), slopes = grid.limits()[:, columns], self.slopes[:, None, columns]
        with np.errstate(over="ignore", invalid="ignore"):
            moves = np.stack([low - numbers, numbers - high]) * slopes
            moves = np.where(moves > 0, moves, 0).sum(axis=(0, 2))
        return np.asarray(moves.clip(max=FARTHEST_TREND))

    def closed(self, grid: Grid) -> np.ndarray:
        """Flag the columns in which an unseen level is a surprise."""
        return ~grid.numeric & ~np.isin(range(len(grid.numeric)), self.open_columns)

    def outside(self, values: np.ndarray) -> np.ndarray:
        """Flag the numbers in (..., columns) that lie in no stretch."""
        each = values[..., None]
        inside = ((each >= self.low) & (each <= self.high)).any(axis=-1)
        return np.asarray(~inside & ~np.isnan(values))

    def novel(self, values: np.ndarray, odd: np.ndarray) -> np.ndarray:
        """Flag the rows that have an `odd` cell, or are the first to be empty."""
        cells = tuple(range(1, values.ndim))
        empty = np.isnan(values).all(axis=cells) & (not self.has_empty_rows)
        return np.asarray(odd.any(axis=cells) | empty)


def past_rounding(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the ends of ranges, (2, ranges), wide enough for a cast to float32."""
    # Far from 0, as dates are, a range limits how far its ends may move.
    most = np.where(high > low, high / 1000 - low / 1000, np.inf)
    slack = np.minimum(2**-23 * np.abs([low, high]), most)
    with np.errstate(over="ignore"):
        return np.array([low - slack[0], high + slack[1]])


def inner_knot(share: np.ndarray) -> int:
    """Return the knot, counted from an end, to which that end's slope is measured."""
    return max(1, int(share.cumsum().searchsorted(_END * share.sum())))


def _stretches(numbers: np.ndarray) -> np.ndarray:
    """Return (2, runs): each run of numbers, widened by half a range.

    A few strays make no run, whose ends would give them away.
    """
    distinct, counts = np.unique(numbers, return_counts=True)
    if len(distinct) < 2:
        return past_rounding(blur(distinct, numbers, -1), blur(distinct, numbers))
    # Halved, the difference of any two finite numbers is finite.
    steps = np.diff(distinct / 2)
    with np.errstate(over="ignore"):
        span = np.quantile(steps, 0.5, method="lower") * len(distinct)
        widest = np.argsort(steps)[-(_RUNS - 1) :]
        cuts = np.sort(widest[steps[widest] > _VOID * span])
        first, last = np.append(0, cuts + 1), np.append(cuts, len(distinct) - 1)
        n_rows = np.add.reduceat(counts, first)
        first, last = np.array([first, last])[:, n_rows >= min(MIN_ROWS, n_rows.max())]
        low, high = blur(distinct[[first, last]], numbers, [[-1], [1]])
        reach = high / 2 - low / 2
        reach = np.maximum(reach, reach[np.argmax(last - first)])
        return np.array([low - reach, high + reach])
