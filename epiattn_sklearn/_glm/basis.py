"""The basis of a GLM: a few functions of each column, as tables on a grid's slots."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._base.disclosure import MIN_ROWS
from .._data.grid import Grid

#: A column's bends are its square, and the first cosines of its ranks.
_N_BENDS = 6
#: A line is straight within this many standard deviations, and a logarithm beyond.
_STRAIGHT = 4.0
#: It stays straight if that adds this to its squared z, or two lines correlate so well.
_EVIDENCE, _NEAR_COPY = 2.0, 0.99
#: An end of a curve may bend on its own, over about this share of the rows.
_END = 0.02
#: A term is scaled down below this Gini impurity, that of two even levels. The prior
#: on a difference between two levels is then the same however rare one of them is.
_VARIED = 0.5


class Term(NamedTuple):
    """Functions of one column that share a prior variance."""

    column: int
    #: A number's "line", "bends" or "end", the "levels", or a "flag" for any one slot.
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
        self.is_bend = np.isin(self.kind, ["bends", "end"])
        self.is_flag = self.kind == "flag"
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


def straight_columns(
    grid: Grid, mass: np.ndarray, reader: sparse.csr_array, score: np.ndarray
) -> list[int]:
    """Return the columns whose lines should not draw their far numbers in.

    `score`, (rows, outputs), is each row's residual in standard errors of their sum.
    """
    lines = []
    for column, knots, share in _numbers(grid, mass):
        both = [_line(grid.knots[knots], share, v) for v in (np.inf, _STRAIGHT)]
        if not np.allclose(both[0], both[1]):
            lines.append(Term(column, "line", knots, np.column_stack(both)))
    design = Basis(grid, lines).design(reader)
    design = (design - design.mean(axis=0)) / design.std(axis=0).clip(1e-150)
    straight, drawn_in = np.square(design.T @ score).sum(axis=1).reshape(-1, 2).T
    is_straight = straight > drawn_in + _EVIDENCE
    if len(lines) < len(design):
        # Drawn in, near copies would differ by more than they do.
        correlations = design[:, ::2].T @ design[:, ::2] / len(design)
        is_straight |= (np.abs(correlations) > _NEAR_COPY).sum(axis=1) > 1
    return [term.column for term in compress(lines, is_straight)]


def pilot_terms(
    grid: Grid, mass: np.ndarray, column: int, max_levels: int, is_straight: bool
) -> Iterator[Term]:
    """Yield a column's terms, uncorrelated under `mass`, the rows at each slot."""
    for term in _standardised_terms(grid, mass, column, max_levels, is_straight):
        # Standardised, a term that varies in a few rows would be huge in them.
        share = mass[term.slots]
        if term.kind == "flag":
            share = np.bincount(term.table[:, 0] > 0, share)
        impurity = 1 - np.square(share / share.sum()).sum()
        yield term._replace(table=term.table * min(1.0, impurity / _VARIED) ** 0.5)


def _standardised_terms(
    grid: Grid, mass: np.ndarray, column: int, max_levels: int, is_straight: bool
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
        line = _line(grid.knots[knots], share, np.inf if is_straight else _STRAIGHT)
        yield Term(column, "line", knots, line[:, None])
        order = np.arange(1, _N_BENDS + 1)
        # Under a prior on these alike, the curve is a random walk in the ranks.
        bends = _cosines(share, order) / order
        square = _line(grid.knots[knots], share) ** 2 - 1
        bends = np.c_[bends, 0.3 * square / np.sqrt(share @ square**2).clip(1)]
        bends = _uncorrelated(_less_line(bends, line, share), share)[:, :_N_BENDS]
        if bends.size:
            yield Term(column, "bends", knots, bends)
        for end in _less_line(_ends(share, mass[knots].sum()), line, share).T:
            yield Term(column, "end", knots, _uncorrelated(end[:, None], share))
    apart = np.setdiff1d(held, knots)
    for slot in apart[len(apart) == len(held) :]:
        flag = (held == slot)[:, None] * 1.0
        yield Term(column, "flag", held, _uncorrelated(flag, mass[held]))


def covariance_terms(grid: Grid, mass: np.ndarray, n_rows: float) -> list[Term]:
    """Return all the flags, then each number's line and bends, and then their ends.

    A saved covariance refers to them by position, so new functions must come last.
    """
    is_flag, owner = ~grid.is_knot & (mass > 0) & (mass < 1 - 1e-7), grid.column_of_slot
    is_flag[0], one = False, np.ones((1, 1))
    terms = [Term(owner[s[0]], "flag", s, one) for s in np.argwhere(is_flag)]
    order, ends = np.arange(1, _N_BENDS), []
    for column, knots, share in _numbers(grid, mass):
        line = _line(grid.knots[knots], share)
        square = line**2 / np.sqrt(share @ line**4)
        waves = _cosines(share, order) * 2 / order.clip(2)
        bends = np.c_[square, waves][:, : np.count_nonzero(share) - 2]
        terms.append(Term(column, "line", knots, line[:, None]))
        terms.append(Term(column, "bends", knots, _less_line(bends, line, share)))
        table, straight = _ends(share, n_rows), _line(grid.knots[knots], share, np.inf)
        if not np.allclose(straight, line):
            table = np.c_[table, straight]
        ends.append(Term(column, "end", knots, _less_line(table, line, share)))
    return terms + ends


def _numbers(
    grid: Grid, mass: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield each column of numbers that vary, its knots' slots and their shares."""
    for column in np.setdiff1d(np.flatnonzero(grid.numeric), grid.offsets).tolist():
        knots = np.r_[grid.slots_of(column)]
        if np.count_nonzero(mass[knots]) > 1:
            yield column, knots, mass[knots] / mass[knots].sum()


def _less_line(table: np.ndarray, line: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Return functions less their means and their parts in a standardised line."""
    return np.asarray(table - share @ table - np.outer(line, (share * line) @ table))


def _cosines(share: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return cosines of the knots' mid-ranks, (knots, orders)."""
    return np.cos(np.pi * np.outer(share.cumsum() - share / 2, order))


def _ends(share: np.ndarray, n_rows: float) -> np.ndarray:
    """Return a function that fades from each end of few ties, (knots, ends)."""
    rank = share.cumsum() - share / 2
    distance = np.c_[rank, 1 - rank] / _END
    # None may single out a few rows, and a few values' bends take any shape already.
    is_needed = _END * n_rows >= MIN_ROWS and np.count_nonzero(share) > _N_BENDS + 2
    return np.exp(-distance[:, is_needed & (distance.min(axis=0) < 1)])


def _line(knots: np.ndarray, share: np.ndarray, reach: float = _STRAIGHT) -> np.ndarray:
    """Return standardised knots, with those beyond `reach` drawn in."""
    # Squares of the raw numbers could overflow.
    line = knots / np.abs(knots).max()
    for _ in range(2):
        line = line - share @ line
        line = line / np.sqrt(share @ line**2).clip(1e-150)
        beyond = (np.abs(line) - reach).clip(0)
        line = line.clip(-reach, reach) + np.sign(line) * np.log1p(beyond)
    return _uncorrelated(line[:, None], share)[:, 0]


def _uncorrelated(table: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Centre and rotate functions, largest first, to variances that add up to 1."""
    share = mass / mass.sum()
    table = table - share @ table
    variances, axes = np.linalg.eigh((table.T * share) @ table)
    kept = np.flatnonzero(variances > 1e-20 + 1e-9 * variances[-1])[::-1]
    return np.asarray(table @ axes[:, kept] / np.sqrt(variances[kept].sum()))
