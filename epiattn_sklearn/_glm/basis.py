"""A few functions of each column, as tables on the slots of a grid."""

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
    """Functions of one column that share a prior variance.

    Over the training rows they are centred and uncorrelated.
    """

    column: int
    #: A number's "line" or "bends", the "levels", or a "flag" for a gap or a code.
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


def terms_of(
    grid: Grid, mass: np.ndarray, column: int, max_levels: int
) -> Iterator[Term]:
    """Yield a column's terms. `mass` is each slot's share of the rows."""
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
    every = np.r_[grid.starts[column], grid.slots_of(column), grid.code_slots(column)]
    held = every[mass[every] > 0]
    if not grid.numeric[column]:
        if len(held) > 1:
            commonest = np.argsort(-mass[held], kind="stable")[:max_levels]
            flags = np.arange(len(held))[:, None] == commonest
            table = _uncorrelated(flags * 1.0, mass[held])
            yield Term(
                column,
                "levels",
                held,
                table * table.shape[1] ** 0.5,
                np.delete(held, commonest),
            )
        return
    knots = np.r_[grid.slots_of(column)]
    if np.count_nonzero(mass[knots]) > 1:
        share = mass[knots] / mass[knots].sum()
        line = line_of(grid.knots[knots], share)
        yield Term(column, "line", knots, line[:, None])
        order = np.arange(1, _N_BENDS + 1)
        # Under a prior on these alike, the curve is a random walk in the ranks.
        bends = np.cos(np.pi * np.outer(share.cumsum() - share / 2, order)) / order
        square = line**2 - 1
        bends = np.c_[bends, 0.3 * square / np.sqrt(share @ square**2).clip(1)]
        bends -= np.outer(line, (share * line) @ bends)
        if (bends := _uncorrelated(bends, share)[:, :_N_BENDS]).size:
            yield Term(column, "bends", knots, bends)
    apart = np.setdiff1d(held, knots)
    for slot in apart[len(apart) == len(held) :]:
        yield Term(
            column,
            "flag",
            held,
            _uncorrelated((held == slot)[:, None] * 1.0, mass[held]),
        )


def stack(terms: Sequence[Term], n_slots: int) -> sparse.csr_array:
    """Return the terms' tables side by side, (slots, functions)."""
    ends = np.cumsum([0, *(term.size for term in terms)])
    entries = [(np.empty(0), np.empty(0, int), np.empty(0, int))]
    for term, start in zip(terms, ends, strict=False):
        row, place = np.indices(term.table.shape).reshape(2, -1)
        entries.append((term.table.ravel(), term.slots[row], start + place))
    values, rows, places = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_array((values, (rows, places)), shape=(n_slots, ends[-1]))


def design(reader: sparse.csr_array, terms: Sequence[Term]) -> np.ndarray:
    """Return the terms in the rows of an `interpolation`, (rows, functions)."""
    tables = stack(terms, reader.shape[1])
    found = np.empty((reader.shape[0], tables.shape[1]))
    size = max(1, 2**22 // max(1, tables.shape[1]))
    for start in range(0, len(found), size):
        found[start : start + size] = (reader[start : start + size] @ tables).toarray()
    return found


def line_of(knots: np.ndarray, share: np.ndarray) -> np.ndarray:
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
