"""Which exact values of a number may have a term of their own."""

import numpy as np

from .._data.grid import Grid
from .score_tests import Scores

#: Fewer rows than this can show no spike.
_LEAST_ROWS = 5
#: Standard errors by which a value must stand out from the rows on each side of it.
#: Under a smooth truth, about one value in 50,000 does.
_TWO_SIDES = 3.5
#: The same for the least and the greatest value, which have one side.
_ONE_SIDE = 4.5
#: The same in each half of the rows alone, so that it recurs in rows held out from one.
_EACH_HALF = 1.5
#: A column with this many such values is made of them, like an amount from a tariff.
_MANY = 3


def find_spikes(
    grid: Grid, slot: np.ndarray, fraction: np.ndarray, scores: Scores
) -> np.ndarray:
    """Flag, (slots,), the knots whose rows' residuals are unlike their neighbours'."""
    found = np.zeros(len(grid.knots), dtype=bool)
    # By row: the score, its expected variance and its square.
    sums = np.stack([*scores, scores.score**2], axis=1)
    # Not a seed that a user may have drawn the rows with.
    half = np.random.default_rng(731_904_217).integers(2, size=len(slot))
    for column in np.flatnonzero(grid.numeric).tolist():
        knots = grid.slots_of(column)
        knot, part = slot[:, column] - knots.start, fraction[:, column]
        n_knots = knots.stop - knots.start
        rows = (knot >= 0) & (knot < n_knots)
        # Even cells are the knots, and odd ones the stretches between them.
        cell = (2 * knot + (part > 0) + (part == 1))[rows]
        sizes = np.bincount(cell, minlength=2 * n_knots)
        if n_knots > 2 and sizes[::2].max() >= _LEAST_ROWS:
            flat = sums[rows].reshape(len(cell), -1).T
            by_cell = [np.bincount(2 * cell + half[rows], v, 4 * n_knots) for v in flat]
            found[knots] = _stand_out(
                sizes, np.transpose(by_cell).reshape(2 * n_knots, 2, 3, -1)
            )
    return found


def _stand_out(sizes: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Flag knots by each cell's rows and its sums, (cells, halves, 3, outputs)."""
    ends, totals = sizes.cumsum(), sums.cumsum(axis=0)

    def before(n_rows: np.ndarray) -> np.ndarray:
        """Sum over the first `n_rows` in order, splitting a cell evenly."""
        n_rows = n_rows.clip(0, ends[-1])
        last = ends.searchsorted(n_rows)
        unused = (ends[last] - n_rows) / sizes[last].clip(1)
        return np.asarray(totals[last] - unused[:, None, None, None] * sums[last])

    own, stop = sums[::2], ends[::2]
    start, reach = stop - sizes[::2], np.maximum(2 * sizes[::2], 30)
    sides = before(start) - before(start - reach), before(stop + reach) - before(stop)
    left, right = (_contrast(own.sum(axis=1), side.sum(axis=1)) for side in sides)
    halves = _contrast(own, sides[0] + sides[1]) * np.sign(left + right)[:, None]
    frequent = sizes[::2] >= _LEAST_ROWS
    recurs = frequent[:, None] & (halves > _EACH_HALF).all(axis=1)
    # Each further output is a further chance to stand out.
    allowance = 2 * np.log(sums.shape[-1])
    weaker = np.minimum(left**2, right**2) * (left * right > 0)
    inner = (recurs & (weaker > _TWO_SIDES**2 + allowance)).any(axis=1)
    if inner.sum() >= _MANY:
        return frequent
    is_end = (start == 0) | (stop == ends[-1])
    apart = (recurs & ((left + right) ** 2 > _ONE_SIDE**2 + allowance)).any(axis=1)
    return np.asarray(inner | (is_end & apart))


def _contrast(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compare the mean residuals of two sets of rows, in standard errors."""
    difference = variance = np.zeros(())
    for sign, sums in ((1, first), (-1, second)):
        score, expected, seen = np.moveaxis(sums, -2, 0)
        information = expected.clip(1e-100)
        difference = difference + sign * score / information
        own = np.maximum(information, (information + seen) / 2)
        variance = variance + own / information**2
    return np.asarray(difference / np.sqrt(variance))
