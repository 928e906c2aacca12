"""Whether the pilot's residuals hold anything for a network to learn."""

import numpy as np
from scipy import sparse
from scipy.stats import rankdata
from sklearn.neighbors import kneighbors_graph

from ..._glm.score_tests import Scores
from ..._glm.screening import Screening
from ..training.batches import Inputs

#: From more rows than this, a network finds what these tests cannot.
_MAX_ROWS = 4000
#: The `additive` of a pair whose false discovery rate is 20%.
_NO_PAIR = 0.84
#: A pilot that leaves less of the loss has misfits that matter, yet pass the tests.
_UNEXPLAINED = 0.45
_NEIGHBOURS = 10
#: Limits on z for rows near in all columns, and in any one. They are low, since a
#: false alarm only costs time, and the pilot's own fit lowers each z by about 1.
_NEAR_Z, _COLUMN_Z = 1.0, 2.5


def are_noise(found: Screening, inputs: Inputs) -> bool:
    """Tell whether no pair interacts, and rows that are alike have unlike residuals.

    Nearest neighbours show what several columns do together. Rows between the same
    knots show what the pilot's curves are too smooth for.
    """
    pilot, n_rows = found.pilot, len(found.rows)
    if not _NEIGHBOURS < n_rows <= _MAX_ROWS or found.additive.min() < _NO_PAIR:
        return False
    quadratic, target = pilot.quadratic(), pilot.target
    constant = target.offset[:, None] + pilot.objective.baseline(target, n_rows)
    own, plain = (
        target.weight @ each.loss(np.zeros_like(constant))
        for each in (quadratic, pilot.objective.quadratic(constant, target))
    )
    if own < _UNEXPLAINED * plain:
        return False
    score = Scores.of(quadratic, target.weight).score
    score = score / np.abs(score).max(initial=1e-300)
    slot, fraction = (
        inputs[name][found.rows][:, found.kept or slice(None)]
        for name in ("slot", "fraction")
    )
    if max(_within_z(score, cells) for cells in slot.T) > _COLUMN_Z:
        return False
    ranks = rankdata(slot + fraction, axis=0)
    graph = kneighbors_graph(ranks / ranks.std(axis=0).clip(1), _NEIGHBOURS)
    return _moran_z(score, sparse.triu(graph + graph.T)) < _NEAR_Z


def _moran_z(score: np.ndarray, pairs: sparse.coo_matrix) -> float:
    """Test whether paired rows' scores agree, allowing for uneven variances."""
    products = pairs.data * (score[pairs.row] * score[pairs.col]).sum(axis=1)
    return float(products.sum() / max(np.linalg.norm(products), 1e-300))


def _within_z(score: np.ndarray, cells: np.ndarray) -> float:
    """Do as `_moran_z` for all pairs of rows in one cell, without listing them."""
    total, squares, fourths = (
        np.array([np.bincount(cells, v**power) for v in score.T]) for power in (1, 2, 4)
    )
    variance = 2 * (squares**2 - fourths).sum()
    return float((total**2 - squares).sum() / max(variance, 1e-12) ** 0.5)
