"""From a fitted network and its training rows to a whole scorecard."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._data.rows import means_counts
from .._data.tables import Schema
from .._estimators.base import model_of
from .._network.fitting.data import TrainingData
from .._network.models.covariance import Covariance
from .bins import Term
from .distil import Distiller, Request
from .model import Misfit, ScorecardModel


def build(
    estimator: Any, data: TrainingData, request: Request, rng: np.random.Generator
) -> ScorecardModel:
    """Fit the tables, and measure what intervals need."""
    network, values, target = model_of(estimator), data.values, data.counted
    are_counts = means_counts(estimator.frequency_weights)
    counts = data.target.weight if are_counts else np.ones(len(values))
    importance = estimator.feature_importances_[network.schema.positions]
    # The importances come from a sample, which may miss a rare level.
    importance = (importance + 1e-30) * ((importance > 0) | ~network.screened)
    distiller = Distiller(network, importance, values, target, counts, request, rng)
    tables, intercept = distiller.run()
    model = ScorecardModel(
        _tabulate_missing(network.schema, tables),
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
    by_bin = [np.empty(0)] * values.shape[1]
    for table in tables[: len(distiller.whole)]:
        (bins,) = table.bins
        fine = distiller.fine.get(bins.column, bins)
        index = fine.locate(values[:, bins.column])
        rows = np.bincount(index, weight, fine.n_bins)
        sums = np.bincount(index, weight * lost, fine.n_bins)
        # The mean square, in each bin, of the means of the finest bins within it.
        places = fine.places_in(bins)
        squares = np.bincount(places, sums**2 / rows.clip(1e-300))
        by_bin[bins.column] = squares / np.bincount(places, rows).clip(1e-300)
    model.misfit = Misfit(float(total), by_bin)
    model.covariance = Covariance.learn(model, values, target, data.row_groups)
    return model


def _tabulate_missing(schema: Schema, tables: list[Term]) -> Schema:
    """Give the bin of missing values the effect of a level that they are read as.

    Return a schema that sends them to that bin, so that the tables say all.
    """
    for table in tables:
        for axis, bins in enumerate(table.bins):
            level = schema.columns[bins.column].missing_level
            if bins.pools is not None and level is not None:
                effect = table.effect.swapaxes(0, axis)
                effect[-1] = effect[bins.pools[level]]
    columns = [replace(column, missing_level=None) for column in schema.columns]
    return schema.with_columns(schema.positions, schema.names, columns)
