"""Score tests of terms, pairs of terms and exact values, against a fit's residuals."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.stats import chi2

from .._data.grid import Grid
from .._data.tables.roles import Roles
from .basis import Basis
from .objectives import Quadratic

#: Pairs are tested on this many functions of a term, by its kind. Ends are not.
_PAIR_FUNCTIONS = {"line": 1, "flag": 1, "bends": 2, "levels": 6}
#: At most this many functions are paired, on as many rows as this many products allow.
_MAX_PAIRED, _MAX_PRODUCTS = 1500, 5e9
#: Of many classes, the residuals of this many are tested.
_MAX_OUTPUTS = 4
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


class Scores(NamedTuple):
    """Each row's gradient of the log likelihood, (rows, outputs), and its variance."""

    score: np.ndarray
    variance: np.ndarray

    @classmethod
    def of(cls, quadratic: Quadratic, weight: np.ndarray) -> "Scores":
        """Weigh residuals. Of several classes, keep the ones missed most."""
        score = weight[:, None] * quadratic.residual
        squares = np.square(score).sum(axis=0)
        kept = np.argsort(-squares)[: np.clip(len(squares) - 1, 1, _MAX_OUTPUTS)]
        share = weight**2 * quadratic.curvature
        variance = np.outer(share / share.sum(), squares[kept]) + 1e-300
        return cls(score[:, kept], variance)


def term_p_values(reader: sparse.csr_array, basis: Basis, scores: Scores) -> np.ndarray:
    """Test whether each term would improve the fit."""
    tables = basis.tables.T
    total, expected, seen = (reader.T @ v for v in (*scores, scores.score**2))
    # The larger variance, lest one rare event in a rare level pass for a finding.
    variance = np.maximum(tables.power(2) @ expected, tables.power(2) @ seen)
    z2 = (np.square(tables @ total) / variance).sum(axis=1)
    sums = np.add.reduceat(z2, basis.starts)
    return np.asarray(chi2.sf(sums, basis.sizes * total.shape[1]))


def pair_p_values(
    reader: sparse.csr_array,
    basis: Basis,
    order: np.ndarray,
    scores: Scores,
    roles: Roles,
    groups: np.ndarray | None,
) -> np.ndarray:
    """Test whether each used column interacts with some other that a gate could join.

    `order` puts the likeliest terms first, since a wide table's last are left out.
    """
    found = np.ones(len(roles.directions))
    terms = [basis.terms[i] for i in order if basis.terms[i].kind in _PAIR_FUNCTIONS]
    terms = [t._replace(table=t.table[:, : _PAIR_FUNCTIONS[t.kind]]) for t in terms]
    n_terms = np.searchsorted(np.cumsum([t.size for t in terms]), _MAX_PAIRED, "right")
    basis = Basis(basis.grid, terms[:n_terms])
    sizes, starts, columns = basis.sizes, basis.starts, basis.column[basis.starts]
    is_pair = np.isin(columns, roles.features)[:, None] & np.isin(
        columns, roles.context
    )
    is_pair = (is_pair | is_pair.T) & (columns != columns[:, None])
    if not is_pair.any():
        return found
    every = int(1 + reader.shape[0] * sizes.sum() ** 2 / _MAX_PRODUCTS)
    functions = basis.design(reader[::every]).astype(np.float32)
    squares, z2 = np.square(functions), 0.0
    for score, expected in zip(*(v[::every].T for v in scores), strict=True):
        unit = np.sqrt(expected.mean())
        # Half seen and half expected, which is steady for rare events and uneven noise.
        variance = ((score / unit) ** 2 + expected / unit**2).astype(np.float32) / 2
        total = (functions.T * (score / unit).astype(np.float32)) @ functions
        spread = (squares.T * variance) @ squares + 1e-20
        if groups is not None:
            spread *= _design_effects(functions, score, groups[::every])
        z2 = z2 + total**2 / spread
    sums = np.add.reduceat(np.add.reduceat(z2, starts, axis=0), starts, axis=1)
    freedom = np.outer(sizes, sizes) * scores.score.shape[1]
    p_values = np.ones(sums.shape)
    # Only where it can matter, since the tail of a chi-square is slow.
    large = is_pair & (sums > freedom + 2 * np.sqrt(freedom))
    p_values[large] = chi2.sf(sums[large], freedom[large])
    # Bends seldom interact where lines do not, so they share a tenth of the chances.
    chances = np.where(basis.is_bend[starts], 0.1, 1)
    chances = np.outer(chances, chances)
    n_tests = np.bincount(columns, (chances * is_pair).sum(axis=1), len(found))
    least = (p_values / chances).min(axis=1) * n_tests[columns].clip(1)
    np.minimum.at(found, columns, least)
    return found


def _design_effects(
    functions: np.ndarray, score: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Return Moulton's factor on the variance of each product's score."""
    members = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    both, others = np.c_[score, functions], members.sum(axis=1)[groups] - 1
    squares = np.square(both)
    shared = (np.square(members @ both).sum(axis=0) - squares.sum(axis=0)).clip(0)
    alike = shared[1:] / (others @ squares[:, 1:] + 1e-20)
    return 1 + shared[0] / (squares[:, 0].sum() + 1e-300) * np.outer(alike, alike)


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
