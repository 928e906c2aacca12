"""From a fitted network and its training rows to a whole scorecard."""

from typing import Any

import numpy as np

from .._estimators.base import model_of
from .._network.fitting.data import TrainingData
from .._network.models.covariance import Covariance
from .distil import Distiller, Request
from .model import Misfit, ScorecardModel


def build(
    estimator: Any, data: TrainingData, request: Request, rng: np.random.Generator
) -> ScorecardModel:
    """Fit the tables, and measure what intervals need."""
    network, values, target = model_of(estimator), data.values, data.counted
    counts = np.ones(len(values))
    if estimator.frequency_weights:
        counts = data.target.weight
    importance = estimator.feature_importances_[network.schema.positions]
    # The importances come from a sample, which may miss a rare level.
    importance = (importance + 1e-30) * ((importance > 0) | ~network.screened)
    distiller = Distiller(network, importance, values, target, counts, request, rng)
    tables, intercept = distiller.run()
    model = ScorecardModel(
        network.schema,
        network.grid,
        network.roles._replace(
            features=sorted(distiller.whole), context=(), unpenalized=()
        ),
        network.objective,
        network.support,
        network.histograms.copy(),
        network.line_slopes.copy(),
        intercept,
        tables,
    )
    goal, weight = distiller.teacher_output, data.target.weight
    weight = weight / weight.max()
    lost = goal - model.output(values)
    goal = goal - values[:, list(network.roles.offsets)].sum(axis=1)
    # In the network's unit, since squares of y's could overflow.
    step = network.objective.step or 1
    lost, goal = lost / step, (goal - np.average(goal, weights=weight)) / step
    total, variance = (np.average(v**2, weights=weight) for v in (lost, goal))
    model.fidelity = float(1 - total / variance) if variance > 1e-16 else 1.0
    by_line = [np.empty(0)] * values.shape[1]
    for table in tables[: len(distiller.whole)]:
        (bins,) = table.bins
        fine = distiller.fine.get(bins.column, bins)
        lines = fine.locate(values[:, bins.column])
        rows, sums = (
            np.bincount(lines, v, fine.n_lines) for v in (weight, weight * lost)
        )
        by_line[bins.column] = _variances(fine.lines_in(bins), rows, sums)
    model.misfit = Misfit(float(total), by_line)
    model.covariance = Covariance.learn(model, values, target, data.row_groups)
    return model


def _variances(lines: np.ndarray, rows: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Return the mean square of some parts' means, in each line that they make up."""
    squares = np.bincount(lines, sums**2 / rows.clip(1e-300))
    return np.asarray(squares / np.bincount(lines, rows).clip(1e-300))
