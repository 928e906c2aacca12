"""The textbook test of each column: its line or levels, in a GLM on all the rows.

Held-out rows can test any shape that a model has learned, but they pay for the learning
with half the information. A line needs no learning.
"""

import numpy as np
import pandas as pd

from ..._glm.objectives import Target
from ..._network.models.table import TableModel
from .fold import Points
from .neighbours import Neighbours, whitener
from .scores import ScoreTest
from .trial import LEAST_NEW, UNKNOWNS, Sample, choose_bases, offset_of

#: With fewer rows for each line and level, the test's p-values are too small.
_ROWS_A_TERM = 10
#: Functions of this size hardly feel the ridge, which only keeps their slopes finite.
_SIZE = 10.0
#: A column is a near copy if others predict all but this share of its variance.
_COPY = 0.2


def regress(model: TableModel, rows: Sample, *, tests: bool) -> pd.DataFrame:
    """Return each column's ``p_value``, ``strength``, and whether it ``is_copy``.

    The first two are NaN without `tests`, or if the rows are too few for the GLM.
    """
    step, share = model.objective.step, rows.weight / rows.weight.sum()
    bases, fine = choose_bases(model, rows.values)
    neighbours = Neighbours(rows.values, rows.weights, bases, fine)
    tested = [j for j in range(len(bases)) if j not in model.roles.offsets]
    test, found = _fit(model, rows, bases) if tests else None, {}
    for j in tested:
        own = bases[j].lines(rows.values[:, j])
        own -= share @ own
        # The GLM misses other columns' bends, so all that those predict must go.
        new = neighbours.beyond(own, neighbours.of(j, tested))
        axes = whitener((own.T * share) @ own)
        left, turn = np.linalg.eigh(axes.T @ (new.T * share) @ new @ axes)
        axes = axes @ turn[:, left > LEAST_NEW**2]
        p_value = strength = np.nan
        if test is not None:
            p_value, slopes = test.judge_together(new @ axes, j)
            strength = step * np.sqrt(np.square(slopes).sum(axis=0).mean())
        is_copy = bool(len(left)) and left.mean() < _COPY
        found[model.schema.names[j]] = p_value, strength, is_copy
    return pd.DataFrame(found.values(), list(found), ["p_value", "strength", "is_copy"])


def _fit(model: TableModel, rows: Sample, bases: list[Points]) -> ScoreTest | None:
    """Fit a line in each number and a term for each level, if the rows are enough."""
    objective = model.objective.unscaled()
    # Any level may confound, so each needs its term.
    bases = [
        basis if basis.numeric else Points.of_levels(cells, len(cells))
        for basis, cells in zip(bases, rows.values.T, strict=True)
    ]
    n_terms = sum(1 if b.numeric else len(b.points) - 1 for b in bases)
    n_terms *= max(1, objective.n_outputs - 1)
    n_rows = rows.weights.effective * objective.information
    if n_terms > min(n_rows / _ROWS_A_TERM, UNKNOWNS / 3):
        return None
    lines = [_SIZE * b.lines(v) for b, v in zip(bases, rows.values.T, strict=True)]
    for j in model.roles.offsets:
        lines[j] = lines[j][:, :0]
    target = Target(rows.y, rows.weight, offset_of(model, rows.values))
    output = objective.baseline(target, len(rows.y)) + target.offset[:, None]
    return ScoreTest(objective, output, target, lines, rows.groups)
