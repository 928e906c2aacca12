"""Where each cell of a table falls among its column's knots or levels.

Every column owns a run of *slots* in one long lookup table: one for missing values,
then one for each knot or level. A cell is a slot and a fraction of the way to the next
slot. Slot 0 belongs to no column and is always zero; unseen levels go there. The slots
of special values come last, so that they stay out of every curve.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._base.disclosure import MIN_ROWS, blurred_knots

#: How far a straight line is followed, in widths of the training range.
FARTHEST = 1e6
#: Among fewer numbers than this, none counts as a stray.
_MANY_ROWS = 30


@dataclass(frozen=True)
class Grid:
    """The slots of all columns."""

    #: (columns + 1,) each column's slot for missing values, then the first special one.
    starts: np.ndarray
    #: (columns,) whether the column is numeric.
    numeric: np.ndarray
    #: (slots,) the value at each knot and special value, and 0 elsewhere.
    knots: np.ndarray
    #: Whether a curve goes on in a straight line past its last knot, or stays flat.
    extrapolate: bool
    #: The column of each special value.
    special_columns: np.ndarray
    #: The columns of offsets, whose lines go on for ever.
    offsets: Sequence[int]

    @classmethod
    def learn(
        cls,
        values: np.ndarray,
        n_levels: Sequence[int | None],
        max_knots: int,
        extrapolate: bool,
        special: Sequence[np.ndarray] | None = None,
        offsets: Sequence[int] = (),
        trusted: np.ndarray | None = None,
    ) -> "Grid":
        """Place knots in each column of `values` whose count of levels is None.

        They span all the `trusted` rows, but not the stray numbers of the others.
        """
        special = special or [np.empty(0)] * len(n_levels)
        runs = [np.zeros(count or 0) for count in n_levels]
        for column in (j for j, count in enumerate(n_levels) if count is None):
            cells = values[:, column]
            is_plain = ~np.isnan(cells) & ~np.isin(cells, special[column])
            ordered = np.sort(cells[is_plain])
            if trusted is not None and not extrapolate and column not in offsets:
                ordered = _without_strays(ordered, cells[is_plain & trusted])
            runs[column] = _choose_knots(ordered, max_knots)
        for column in offsets:
            if len(run := runs[column]) == 1:
                runs[column] = np.append(run, run + np.abs(run) + 1)
        knots = [np.zeros(1), *(np.append(0.0, run) for run in runs), *special]
        return cls(
            starts=np.cumsum([1] + [len(run) + 1 for run in runs]),
            numeric=np.array([count is None for count in n_levels]),
            knots=np.concatenate(knots),
            extrapolate=extrapolate,
            special_columns=np.repeat(np.arange(len(special)), list(map(len, special))),
            offsets=list(offsets),
        )

    @property
    def column_of_slot(self) -> np.ndarray:
        """The column that owns each slot, with slot 0 counted to the first."""
        columns = np.arange(len(self.numeric))
        runs = np.repeat(columns, np.diff(self.starts))
        return np.concatenate([[0], runs, self.special_columns])

    @property
    def is_knot(self) -> np.ndarray:
        """Whether each slot is a knot, and no level, missing or special value."""
        found = self.numeric[self.column_of_slot]
        found[0] = found[self.starts[:-1]] = found[self.starts[-1] :] = False
        return found

    @property
    def bounds(self) -> np.ndarray:
        """The least and the greatest fraction in each column, (2, columns)."""
        ends = (-FARTHEST, FARTHEST) if self.extrapolate else (0.0, 1.0)
        bounds = np.repeat(np.array(ends)[:, None], len(self.numeric), axis=1)
        bounds[:, list(self.offsets)] = [[-np.inf], [np.inf]]
        return bounds

    def special_slots(self, column: int) -> slice:
        """Return the slots of a column's special values."""
        first, last = self.special_columns.searchsorted([column, column + 1])
        return slice(self.starts[-1] + first, self.starts[-1] + last)

    def special_values(self, column: int) -> np.ndarray:
        """Return a column's special values."""
        return self.knots[self.special_slots(column)]

    def plain(self, values: np.ndarray) -> np.ndarray:
        """Return the values with NaN for those that are special."""
        if not len(self.special_columns):
            return values
        return np.where(self.match_special(values), np.nan, values)

    def match_special(self, values: np.ndarray) -> np.ndarray:
        """Return the slot of each special value, and 0 for the other cells."""
        found = np.zeros(values.shape, dtype=np.int64)
        for slot, column in enumerate(self.special_columns, self.starts[-1]):
            found[values[:, column] == self.knots[slot], column] = slot
        return found

    def rows_at(self, slot: np.ndarray) -> np.ndarray:
        """Count located rows at each level, missing or special value, (slots,)."""
        counts = np.bincount(slot.ravel(), minlength=len(self.knots))
        return np.append(0, np.where(self.is_knot, 0, counts)[1:])

    def slots_of(self, column: int) -> slice:
        """Return the slots of a column's knots or levels."""
        return slice(self.starts[column] + 1, self.starts[column + 1])

    def locate(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the slot and the fraction of each cell, both shaped as `values`."""
        missing = np.isnan(values)
        filled = np.where(missing, 0.0, values)
        first, last = self.starts[:-1] + 1, self.starts[1:] - 1
        curved = self.numeric & (last > first)

        level = np.where(self.numeric, 0.0, filled).astype(np.int32)
        slot = np.where((level < 0) | (last < first), 0, first + level)
        for column in np.flatnonzero(curved):
            inner = self.knots[first[column] + 1 : last[column]]
            slot[:, column] += inner.searchsorted(filled[:, column], side="right")

        low, high = self.knots[slot], self.knots.take(slot + 1, mode="clip")
        # Halved, the difference of any two finite numbers is finite.
        with np.errstate(all="ignore"):
            fraction = (filled / 2 - low / 2) / (high / 2 - low / 2)
        fraction = np.where(curved & ~missing & ~np.isnan(fraction), fraction, 0.0)
        slot = np.where(missing, self.starts[:-1], slot)
        if len(self.special_columns):
            special = self.match_special(values)
            slot = np.where(special, special, slot)
            fraction = np.where(special, 0, fraction)
        return slot, fraction.clip(*self.bounds)

    def locate_in(
        self, column: int, cells: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Do as `locate` for cells of one column, into two arrays (cells, 1)."""
        run = np.r_[self.starts[column] : self.starts[column + 1]]
        special = np.r_[self.special_slots(column)]
        slots = np.concatenate([[0], run, special])
        alone = Grid(
            np.array([1, 1 + len(run)]),
            self.numeric[[column]],
            self.knots[slots],
            self.extrapolate,
            0 * special,
            [0] * (column in self.offsets),
        )
        slot, fraction = alone.locate(cells[:, None])
        return slots[slot], fraction

    def locate_all(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return the results of `locate` in 32 bits, with no large temporary arrays."""
        slot = np.empty(values.shape, dtype=np.int32)
        fraction = np.empty(values.shape, dtype=np.float32)
        size = max(1, 2**20 // values.shape[1])
        for start in range(0, len(values), size):
            rows = slice(start, start + size)
            slot[rows], fraction[rows] = self.locate(values[rows])
        return {"slot": slot, "fraction": fraction}

    def limits(self) -> np.ndarray:
        """Return each column's first and last knot, (2, columns), or NaN for none."""
        first, last = self.starts[:-1] + 1, self.starts[1:] - 1
        ends = self.knots.take([first, last], mode="clip")
        return np.where(last < first, np.nan, ends)


def _without_strays(ordered: np.ndarray, trusted: np.ndarray) -> np.ndarray:
    """Drop the few numbers at each end that lie further out than the others span."""
    if len(ordered) < _MANY_ROWS:
        return ordered
    # Halved, the difference of any two finite numbers is finite.
    half, few = ordered / 2, MIN_ROWS - 1
    span = half[-1 - few] - half[few]
    voids = np.flatnonzero((np.diff(half) > span) & (span > 0))
    low = ordered[voids[voids < few].max(initial=-1) + 1]
    high = ordered[voids[voids > few].min(initial=len(half) - 1)]
    low, high = trusted.min(initial=low), trusted.max(initial=high)
    return ordered[(low <= ordered) & (ordered <= high)]


def _choose_knots(ordered: np.ndarray, max_knots: int) -> np.ndarray:
    """Return sorted knots that span the numbers, and are not those of a few rows.

    Half are quantiles of the rows, and the others quantiles of the distinct values:
    a column of mostly zeros would get few knots from the first kind alone. The second
    kind crowd towards the ends, where a skewed column's numbers lie far apart.
    """
    knots = distinct = np.unique(ordered)
    if len(distinct) > max_knots:
        by_row = np.unique(_at(ordered, np.linspace(0, 1, max(2, max_knots // 2))))
        others = np.setdiff1d(distinct, by_row, assume_unique=True)
        angles = np.linspace(0, np.pi / 2, max_knots - len(by_row) + 2)[1:-1]
        knots = np.union1d(by_row, _at(others, np.sin(angles) ** 2))
    return blurred_knots(knots, ordered)


def _at(ordered: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return ordered[(shares * (len(ordered) - 1)).round().astype(int)]
