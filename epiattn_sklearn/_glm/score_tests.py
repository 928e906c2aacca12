"""Score tests of terms, and of pairs of them, against a fit's residuals."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.stats import chi2

from .._data.tables.roles import Roles
from .basis import Basis
from .objectives import Quadratic

#: Pairs are tested on this many functions of a term, by its kind.
_PAIR_FUNCTIONS = {"line": 1, "flag": 1, "bends": 2, "levels": 6}
#: At most this many functions are paired, on as many rows as this many products allow.
_MAX_PAIRED, _MAX_PRODUCTS = 1500, 5e9
#: Of many classes, the residuals of this many are tested.
_MAX_OUTPUTS = 4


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
) -> np.ndarray:
    """Test whether each used column interacts with some other that a gate could join.

    `order` puts the likeliest terms first, since a wide table's last are left out.
    """
    found = np.ones(len(roles.directions))
    terms = [basis.terms[place] for place in order]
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
        z2 = z2 + total**2 / ((squares.T * variance) @ squares + 1e-20)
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
