"""The functions of a row along which intervals let the truth differ from a model.

They follow from a model's grid and histograms alone. A saved covariance refers to them
by position, so a change here needs a new format.
"""

from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from .._data.grid import Grid
from .basis import interpolation, line_of
from .shrinkage import FLAT

#: Prior standard deviations: of a standardised line or a level, of the first bend, and
#: of the product of two lines.
LINE_SD, BEND_SD, PAIR_SD = 0.5, 0.1, 0.1
_N_COSINES = 5
#: Products are formed among this many functions, with at most this many a column.
_PAIRED, _PAIRED_LEVELS = 8, 2


class Functions(NamedTuple):
    """A constant, each column's line, bends and flags, and some products of two."""

    grid: Grid
    #: (slots, functions) the functions of one column.
    tables: sparse.csc_array
    #: (functions,) each one's column, whether it bends, and its mean square.
    column: np.ndarray
    is_bend: np.ndarray
    is_flag: np.ndarray
    mean_square: np.ndarray

    @classmethod
    def of(cls, grid: Grid, mass: np.ndarray) -> Self:
        """Return the functions for slots that hold these shares of the rows."""
        owner, is_flag = grid.column_of_slot, np.arange(len(mass)) > 0
        blocks = []
        for column in np.flatnonzero(grid.numeric).tolist():
            knots = np.r_[grid.slots_of(column)]
            is_flag[knots] = False
            if (
                n_held := np.count_nonzero(mass[knots])
            ) > 1 and column not in grid.offsets:
                share = mass[knots] / mass[knots].sum()
                line = line_of(grid.knots[knots], share)
                order = np.arange(1, _N_COSINES + 1)
                waves = np.cos(np.pi * np.outer(share.cumsum() - share / 2, order))
                square = line**2 / np.sqrt(share @ line**4)
                bends = np.c_[square, waves * 2 / order.clip(2)][:, : n_held - 2]
                bends -= share @ bends + np.outer(line, (share * line) @ bends)
                blocks.append((column, knots, np.c_[line, bends]))
        flags = np.flatnonzero(is_flag & (mass > 0) & (mass < 1 - 1e-7))
        entries, first = (
            [(np.ones(len(flags)), flags, np.arange(len(flags)))],
            len(flags),
        )
        column_of, place = [owner[flags]], [np.full(len(flags), -1)]
        for column, knots, table in blocks:
            row, own = np.indices(table.shape).reshape(2, -1)
            entries.append((table.ravel(), knots[row], first + own))
            column_of.append(np.full(table.shape[1], column))
            place.append(np.arange(table.shape[1]))
            first += table.shape[1]
        values, slots, functions = map(np.concatenate, zip(*entries, strict=True))
        tables = sparse.csc_array((values, (slots, functions)), (len(mass), first))
        places = np.concatenate(place)
        return cls(
            grid,
            tables,
            np.concatenate(column_of),
            places > 0,
            places < 0,
            mass @ tables.power(2),
        )

    def choose(
        self, importance: np.ndarray, interacts: np.ndarray, limit: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return at most `limit` functions to fit jointly, and pairs to multiply.

        The arguments are by column. The pairs, (pairs, 2), are places among the first.
        """
        rank = np.argsort(np.lexsort((-importance, importance == 0)))[self.column]
        # Each column's commonest levels come before any column's rare ones.
        by_share = np.lexsort((-self.mean_square, self.is_bend, self.column))
        place = np.empty(len(rank), dtype=int)
        place[by_share] = np.arange(len(rank)) - self.column[by_share].searchsorted(
            self.column[by_share]
        )
        is_idle = importance[self.column] == 0
        stage = np.where(self.is_bend, 1, 2 * (place >= 30)) + 1.5 * is_idle
        n_paired = min(_PAIRED, int((limit / 5) ** 0.5))
        joint = np.lexsort((place, rank, stage))[: max(0, limit - 1 - n_paired**2 // 2)]
        joint = joint[~(self.is_bend & is_idle)[joint]]

        n_own = np.bincount(self.column[~self.is_bend], minlength=len(importance))[
            self.column
        ]
        # Of two levels, either one says it all.
        is_first = place < np.where(self.is_flag & (n_own > 2), _PAIRED_LEVELS, 1)
        able = np.flatnonzero((is_first & ~self.is_bend & ~is_idle)[joint])
        own = joint[able]
        able = able[np.lexsort((rank[own], interacts[self.column[own]] < 0.5))][
            :n_paired
        ]
        pairs = [
            (a, b)
            for a, b in combinations(able, 2)
            if self.column[joint[a]] != self.column[joint[b]]
        ]
        return joint, np.array(pairs, dtype=int).reshape(-1, 2)

    def at(self, values: np.ndarray) -> sparse.csr_array:
        """Return the functions of one column in these rows, (rows, functions)."""
        return sparse.csr_array(
            interpolation(self.grid, *self.grid.locate(values)) @ self.tables
        )

    def variances(self, sizes: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """Return each function's prior variance.

        `sizes` has the size of each column's term, and `fitted` that of each function.
        """
        sd = np.maximum(LINE_SD, np.maximum(sizes[self.column], fitted))
        return np.asarray(np.where(self.is_bend, sd * BEND_SD / LINE_SD, sd) ** 2)

    def flag_rows(self, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return copies of a row that between them raise every flag, and which does."""
        grid, column = self.grid, self.column[self.is_flag]
        slot = self.tables[:, : len(column)].indices
        cell = np.where(
            slot < grid.starts[-1], slot - grid.starts[column] - 1, grid.knots[slot]
        )
        place = pd.Series(column).groupby(column).cumcount().to_numpy()
        rows = np.repeat(row[None], place.max(initial=0) + 1, axis=0)
        rows[place, column] = np.where(slot == grid.starts[column], np.nan, cell)
        return rows, place


def with_products(singles: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return a design: a constant, the functions of one column, and their products."""
    products = singles[:, pairs[:, 0]] * singles[:, pairs[:, 1]]
    return np.column_stack([np.ones(len(singles)), singles, products])


def with_pair_variances(variances: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the prior variances for `with_products`."""
    return np.concatenate([[FLAT], variances, np.full(len(pairs), PAIR_SD**2)])
