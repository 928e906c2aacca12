"""The last steps of a fit: whole points, and what the rows say of each cell."""

from typing import Any

import numpy as np
from scipy import linalg, sparse, stats

from .._base.disclosure import is_thin
from .._network.fitting.data import TrainingData
from .._network.models.covariance import has_ties, raw_outputs
from .bins import Term, by_bin
from .glm import in_steps
from .model import PointScale, ScorecardModel

#: A prior variance too wide to matter, except between tables that say the same.
_VAGUE = 100.0


def finish(
    model: ScorecardModel, data: TrainingData, scale: PointScale | None, kept: Any = ()
) -> None:
    """Round a model to the whole points of any scale, and store its `statistics`."""
    model.scale = scale
    if scale:
        _round_to_points(model, scale, kept)
    values, (y, weight, _) = data.values, data.target
    predicted = model.predict(values)
    if model.objective.classes is None:
        y = data.objective.decode(y)
    else:
        predicted = predicted[:, 1]
    whole = Term((), model.intercept[None], model.tables[0].rows.sum()[None])
    tables, found = [whole, *model.tables], []
    for table, ends in zip(tables, _intervals(model, tables, data), strict=True):
        cells = _cells(table, values)
        total = np.bincount(cells, weight, table.rows.size)
        share = weight / total[cells]
        means = [np.bincount(cells, share * v, len(total)) for v in (y, predicted)]
        own = np.column_stack([*ends, total, *means])
        own[total == 0] = [np.nan, np.nan, 0, np.nan, np.nan]
        own[_withheld(table.rows).ravel()] = np.nan
        found.append(own.reshape(*table.rows.shape, -1))
    model.statistics = found


def _round_to_points(model: ScorecardModel, scale: PointScale, kept: Any) -> None:
    """Keep the constraints, and let the intercept take up the mean of the rounding."""
    whole = in_steps(model.tables, scale.unit, model.roles.directions, kept)
    tables = [t._replace(effect=t.effect * scale.unit + 0.0) for t in whole]
    intercept = model.intercept
    for old, new in zip(model.tables, tables, strict=True):
        change = np.average(old.effect - new.effect, weights=old.rows)
        intercept = intercept + change * (() not in kept)
    model.intercept = scale.effect(scale.whole(intercept, total=True), total=True)
    model.tables = tables


def _cells(table: Term, values: np.ndarray) -> np.ndarray:
    """Return each row's position in the flattened table."""
    index = table.locate(values) or (np.zeros(len(values), dtype=int),)
    return np.asarray(np.ravel_multi_index(index, table.rows.shape))


def _withheld(rows: np.ndarray) -> np.ndarray:
    """Flag the cells of a few rows, and others until no total gives those away."""
    counts, index = rows.ravel(), np.arange(rows.size).reshape(rows.shape)
    sums = [index.ravel(), *(v for k in range(rows.ndim) for v in by_bin(index, k))]
    hidden = is_thin(counts)
    while True:
        # A total gives away a lone hidden cell, and that one may give away the next.
        own = [
            v for v in sums if hidden[v].sum() == 1 or is_thin(counts[v] @ hidden[v])
        ]
        if not (shown := [k for v in own for k in v if counts[k] and not hidden[k]]):
            return hidden.reshape(rows.shape)
        hidden[np.lexsort((counts, -np.bincount(shown, minlength=len(counts))))[0]] = (
            True
        )


def _intervals(
    model: ScorecardModel, tables: list[Term], data: TrainingData
) -> list[np.ndarray]:
    """Return the 95% interval of each table's effects, (2, cells).

    It is that of an unpenalised GLM on these cells, one Newton step away, by the wider
    of the model's variance and the sandwich's. It is stretched to hold the effect.
    """
    objective, target = model.objective, data.counted
    outputs, weight = raw_outputs(model, data.values), target.weight
    found = [np.full((2, table.effect.size), np.nan) for table in tables]
    if has_ties(objective, outputs, target):
        return found
    kept = [k for k, table in enumerate(tables) if not k or table.effect.any()]
    rows, flags, free = np.arange(len(weight)), [], []
    for table in (tables[k] for k in kept):
        at, size = (rows, _cells(table, data.values)), table.rows.size
        flags.append(sparse.csr_array((np.ones(len(rows)), at), (len(rows), size)))
        # A column's effects average 0, and a pair's do so along either column.
        index = np.indices(table.rows.shape) * (len(table.bins) == 2)
        sums = np.vstack([np.eye(v.max() + 1)[:, v.ravel()] for v in index])
        free.append(linalg.null_space(sums * table.rows.ravel() * bool(table.bins)))
    design, basis = sparse.hstack(flags, format="csr"), linalg.block_diag(*free)

    def gram(values: np.ndarray, units: np.ndarray) -> np.ndarray:
        sums = sparse.csr_array((values, (units, rows))) @ design
        return np.asarray(basis.T @ ((sums.T @ sums) @ basis))

    groups = rows if data.groups is None else data.groups[data.origin]
    near, prior = objective.quadratic(outputs, target), np.eye(len(basis.T)) / _VAGUE
    weighed = weight * weight.mean() / objective.dispersion(near, weight, len(prior))
    scores = weighed * near.residual[:, 0]
    inverse = basis @ linalg.inv(gram((weighed * near.curvature) ** 0.5, rows) + prior)
    sandwich = inverse @ (gram(scores / weight.mean() ** 0.5, groups) + prior)
    variance = np.maximum((inverse * basis).sum(1), (sandwich * inverse).sum(1))
    reach = stats.t.ppf(0.975, max(len(np.unique(groups)) - 1, 1)) * variance**0.5
    shift = inverse @ (scores @ design @ basis)
    ends = objective.step * np.array(
        [np.fmin(shift - reach, 0), (shift + reach).clip(0)]
    )
    starts = np.cumsum([len(each) for each in free])
    for k, own in zip(kept, np.split(ends, starts, axis=1), strict=False):
        found[k] = tables[k].effect.ravel() + own
    return found
