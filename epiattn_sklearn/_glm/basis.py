"""The basis of a GLM: a few functions of each column, as tables on a grid's slots."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._data.grid import Grid

#: A column's bends are its square, and the first cosines of its ranks.
_N_BENDS = 6
#: A line is straight within this many standard deviations, and a logarithm beyond.
_STRAIGHT = 4.0
#: A term is scaled down below this Gini impurity, that of two even levels. The prior
#: on a difference between two levels is then the same however rare one of them is.
_VARIED = 0.5


class Term(NamedTuple):
    """Functions of one column that share a prior variance."""

    column: int
    #: A number's "line" or "bends", the "levels", or a "flag" for any one slot.
    kind: str
    slots: np.ndarray
    #: (slots, functions).
    table: np.ndarray
    #: The slots of the levels that are too many to have a function each.
    rare: np.ndarray = np.empty(0, dtype=int)

    @property
    def size(self) -> int:
        """The number of functions."""
        return self.table.shape[1]


class Basis:
    """Terms side by side. The arrays have an entry for each function."""

    def __init__(self, grid: Grid, terms: Sequence[Term]) -> None:
        self.grid, self.terms = grid, terms
        #: (terms,) how many functions each has, and where they start.
        self.sizes = np.array([term.size for term in terms], dtype=int)
        self.starts = self.sizes.cumsum() - self.sizes
        self.column = np.array([t.column for t in terms], dtype=int).repeat(self.sizes)
        self.kind = np.array([t.kind for t in terms], dtype=str).repeat(self.sizes)
        self.is_bend, self.is_flag = self.kind == "bends", self.kind == "flag"
        slots = [np.empty(0, int), *(t.slots for t in terms for _ in range(t.size))]
        values = np.concatenate([[], *(t.table.T.ravel() for t in terms)])
        #: (slots, functions).
        self.tables = sparse.csc_array(
            (values, np.concatenate(slots), np.cumsum([*map(len, slots)])),
            shape=(len(grid.knots), len(self.column)),
        ).tocsr()

    def design(self, reader: sparse.csr_array) -> np.ndarray:
        """Return the functions in the rows of an `interpolation`, (rows, functions)."""
        found = np.empty((reader.shape[0], len(self.column)))
        size = max(1, 2**22 // max(1, len(self.column)))
        for start in range(0, len(found), size):
            rows = slice(start, start + size)
            found[rows] = (reader[rows] @ self.tables).toarray()
        return found

    def at(self, values: np.ndarray) -> sparse.csr_array:
        """Return the functions in some encoded rows, (rows, functions)."""
        return interpolation(self.grid, *self.grid.locate(values)) @ self.tables


def interpolation(
    grid: Grid, slot: np.ndarray, fraction: np.ndarray
) -> sparse.csr_array:
    """Return the matrix, (rows, slots), that reads a table at located cells."""
    n_rows, width = len(slot), 2 * slot.shape[1]
    shares = np.stack([1 - fraction, fraction], axis=2, dtype=float)
    slots = np.stack([slot, slot + (fraction != 0)], axis=2)
    matrix = sparse.csr_array(
        (shares.ravel(), slots.ravel(), np.arange(n_rows + 1) * width),
        shape=(n_rows, len(grid.knots)),
    )
    matrix.eliminate_zeros()
    return matrix


def pilot_terms(
    grid: Grid, mass: np.ndarray, column: int, max_levels: int
) -> Iterator[Term]:
    """Yield a column's terms, uncorrelated under `mass`, each slot's share of rows."""
    for term in _standardised_terms(grid, mass, column, max_levels):
        # Standardised, a term that varies in a few rows would be huge in them.
        share = mass[term.slots]
        if term.kind == "flag":
            share = np.bincount(term.table[:, 0] > 0, share)
        impurity = 1 - np.square(share / share.sum()).sum()
        yield term._replace(table=term.table * min(1.0, impurity / _VARIED) ** 0.5)


def _standardised_terms(
    grid: Grid, mass: np.ndarray, column: int, max_levels: int
) -> Iterator[Term]:
    every = np.r_[
        grid.starts[column], grid.slots_of(column), grid.special_slots(column)
    ]
    held = every[mass[every] > 0]
    if not grid.numeric[column]:
        if len(held) > 1:
            commonest = np.argsort(-mass[held], kind="stable")[:max_levels]
            flags = np.arange(len(held))[:, None] == commonest
            table = _uncorrelated(flags * 1.0, mass[held])
            rare = np.delete(held, commonest)
            yield Term(column, "levels", held, table * table.shape[1] ** 0.5, rare)
        return
    knots = np.r_[grid.slots_of(column)]
    if np.count_nonzero(mass[knots]) > 1:
        share = mass[knots] / mass[knots].sum()
        line = _line(grid.knots[knots], share)
        yield Term(column, "line", knots, line[:, None])
        order = np.arange(1, _N_BENDS + 1)
        # Under a prior on these alike, the curve is a random walk in the ranks.
        bends = _cosines(share, order) / order
        square = line**2 - 1
        bends = np.c_[bends, 0.3 * square / np.sqrt(share @ square**2).clip(1)]
        bends -= np.outer(line, (share * line) @ bends)
        if (bends := _uncorrelated(bends, share)[:, :_N_BENDS]).size:
            yield Term(column, "bends", knots, bends)
    apart = np.setdiff1d(held, knots)
    for slot in apart[len(apart) == len(held) :]:
        flag = (held == slot)[:, None] * 1.0
        yield Term(column, "flag", held, _uncorrelated(flag, mass[held]))


def covariance_terms(grid: Grid, mass: np.ndarray) -> Iterator[Term]:
    """Yield all the flags, and then each number's line and bends.

    A saved covariance refers to them by position, so a change here needs a new format.
    """
    is_flag, owner = ~grid.is_knot & (mass > 0) & (mass < 1 - 1e-7), grid.column_of_slot
    is_flag[0], one = False, np.ones((1, 1))
    for slots in np.argwhere(is_flag):
        yield Term(owner[slots[0]], "flag", slots, one)
    order = np.arange(1, _N_BENDS)
    for column in np.setdiff1d(np.flatnonzero(grid.numeric), grid.offsets).tolist():
        knots = np.r_[grid.slots_of(column)]
        if (n_held := np.count_nonzero(mass[knots])) > 1:
            share = mass[knots] / mass[knots].sum()
            line = _line(grid.knots[knots], share)
            square = line**2 / np.sqrt(share @ line**4)
            waves = _cosines(share, order) * 2 / order.clip(2)
            bends = np.c_[square, waves][:, : n_held - 2]
            bends -= share @ bends + np.outer(line, (share * line) @ bends)
            yield Term(column, "line", knots, line[:, None])
            yield Term(column, "bends", knots, bends)


def _cosines(share: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return cosines of the knots' mid-ranks, (knots, orders)."""
    return np.cos(np.pi * np.outer(share.cumsum() - share / 2, order))


def _line(knots: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Return standardised knots, with far ones drawn in lest they set the slope."""
    # Squares of the raw numbers could overflow.
    line = knots / np.abs(knots).max()
    for _ in range(2):
        line = line - share @ line
        line = line / np.sqrt(share @ line**2).clip(1e-150)
        beyond = (np.abs(line) - _STRAIGHT).clip(0)
        line = line.clip(-_STRAIGHT, _STRAIGHT) + np.sign(line) * np.log1p(beyond)
    return _uncorrelated(line[:, None], share)[:, 0]


def _uncorrelated(table: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Centre and rotate functions, largest first, to variances that add up to 1."""
    share = mass / mass.sum()
    table = table - share @ table
    variances, axes = np.linalg.eigh((table.T * share) @ table)
    kept = np.flatnonzero(variances > 1e-20 + 1e-9 * variances[-1])[::-1]
    return np.asarray(table @ axes[:, kept] / np.sqrt(variances[kept].sum()))
