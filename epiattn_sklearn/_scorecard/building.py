"""From a fitted network and some rows to a scorecard, whose effects are fitted to y."""

import copy
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from .._base.disclosure import MIN_ROWS
from .._data.rows import means_counts
from .._data.tables import Schema
from .._estimators.base import model_of
from .._glm.shrinkage import FLAT
from .._network.fitting.data import TrainingData
from .._network.fitting.rows import refuse_summed
from .._network.models.covariance import Covariance, raw_outputs
from .._network.models.interface import AdditiveModel
from .bins import Bins, Term
from .distil import Distiller
from .glm import Key, TableFit, rounded
from .model import Misfit, PointScale, ScorecardModel
from .request import Request
from .sheet import finish

#: The prior variance of a line's effect, in the network's unit: round the network's,
#: and round one that knows nothing of these outcomes.
_NEAR, _LOOSE = 0.02, 0.25
#: The same round 0, for a pair that the network cannot hold and y has shown to matter.
_TESTED = 1.0
#: A number with this share of the weight would deserve a bin.
_HEAVY = 0.02


def build(
    estimator: Any,
    data: TrainingData,
    request: Request,
    scale: PointScale | None,
    rng: np.random.Generator,
) -> ScorecardModel:
    """Choose the bins from the network, and estimate their effects on y."""
    network = model_of(estimator)
    importance = estimator.feature_importances_[network.schema.positions]
    # The importances come from a sample, which may miss a rare level.
    importance = (importance + 1e-30) * ((importance > 0) | ~network.screened)
    data = data.by_content(network.schema.names)
    outputs = raw_outputs(network, data.values)
    fit, weight = _outcomes(estimator, data, outputs), data.target.weight
    if estimator.frequency_weights == "auto":
        for j in np.setdiff1d(np.arange(len(importance)), network.roles.offsets):
            name, share = network.schema.names[j], _HEAVY * network.grid.numeric[j]
            refuse_summed(name, data.values[:, j], weight, MIN_ROWS, share)
    distiller = Distiller(network, importance, fit, weight, request, rng)
    intercept, tables = distiller.run()
    fit.shift(intercept)
    for table in tables:
        fit.put(table.bins, table.effect)
    variances = dict.fromkeys(distiller.fit.terms, _NEAR)
    for pair in distiller.from_y:
        # The network's curves have taken up what they could of the pair.
        variances |= dict.fromkeys([pair, pair[:1], pair[1:]], _TESTED)
    intercept, tables = _estimate(fit, network, variances, request.bins)
    features = [table.columns[0] for table in tables if not table.bins[1:]]
    model = ScorecardModel(
        _tabulate_missing(network.schema, tables),
        network.grid,
        network.roles._replace(features=features, context=(), unpenalized=()),
        network.objective,
        network.support,
        network.histograms.copy(),
        network.line_slopes.copy(),
        intercept,
        tables,
    )
    finish(model, data, scale)
    _measure(model, network, outputs, data)
    return model


def refit(
    old: ScorecardModel,
    estimator: Any,
    data: TrainingData,
    own: Collection[int],
    kept: Collection[Key],
) -> ScorecardModel:
    """Estimate the effects anew on y, but for those `kept` and the tables with none."""
    network, objective = model_of(estimator), old.objective
    fit = _outcomes(estimator, data, raw_outputs(old, data.values))
    fit.shift((old.intercept - objective.origin) / (objective.step or 1))
    for table in old.tables:
        fit.put(table.bins, table.effect / (objective.step or 1))
    free = [table.columns for table in old.active if table.columns not in kept]
    model, variances = copy.copy(old), dict.fromkeys(free, _LOOSE)
    intercept, tables = _estimate(fit, network, variances, own, kept)
    model.original = None
    model.intercept = old.intercept if () in kept else np.float64(intercept)
    model.tables = [
        new._replace(effect=was.effect) if new.columns in kept else new
        for new, was in zip(tables, old.tables, strict=True)
    ]
    finish(model, data, old.scale, kept)
    _measure(model, network, raw_outputs(network, data.values), data)
    return model


def _outcomes(estimator: Any, data: TrainingData, outputs: np.ndarray) -> TableFit:
    """Return a fit to y with no tables yet. Errors round `outputs` give the noise."""
    network, objective, target = model_of(estimator), data.objective, data.counted
    weight, are_counts = target.weight, means_counts(estimator.frequency_weights)
    noise = objective.dispersion(objective.quadratic(outputs, target), weight, 0)
    offset = data.values[:, list(network.roles.offsets)].sum(axis=1)
    target = target._replace(
        weight=weight / max(noise / weight.mean(), 1e-4),
        offset=offset / (objective.step or 1),
    )
    counts = data.target.weight if are_counts else np.ones(len(weight))
    return TableFit(data.values, objective, target, counts)


def _estimate(
    fit: TableFit,
    network: AdditiveModel,
    variances: dict[Key, Any],
    own: Collection[int],
    kept: Collection[Key] = (),
) -> tuple[float, list[Term]]:
    """Fit the tables to y, and return the intercept and them in the unit shown."""
    objective: Any = fit.objective
    y = fit.target.values
    for key in {(j,) for j in own} & {*variances}:
        # The user's bins balance, unless that takes an infinite effect, or gives the
        # outcomes of a few rows away.
        (bins,), _, rows = fit.terms[key]
        above, below = fit.sums(bins, y > 0, y < 1)
        is_finite = {"logit": above * below, "log": above}
        own_variance = np.where(is_finite.get(objective.link_name, 1), FLAT, 1.0)
        variances[key] = np.where(rows < MIN_ROWS, variances[key], own_variance)
    fit.solve(variances, network.roles.directions, has_intercept=() not in kept)
    if objective.classes is None:
        # The solver rounds the corner of a quantile's loss.
        fit.shift(objective.best_shift(fit.output, *fit.target[:2]))
    step = objective.step
    tables = [term._replace(effect=term.effect * step) for term in fit.terms.values()]
    intercept = float(objective.origin + step * fit.intercept)
    return rounded(tables, intercept, step or 1, network.roles.directions, kept)


def _measure(
    model: ScorecardModel, network: AdditiveModel, goal: np.ndarray, data: TrainingData
) -> None:
    """Store the fidelity to the network's raw outputs, and what intervals need."""
    values, weight = data.values, data.target.weight / data.target.weight.max()
    lost = (goal - raw_outputs(model, values))[:, 0]
    offset = values[:, list(model.roles.offsets)].sum(axis=1)
    goal = goal[:, 0] - offset / (model.objective.step or 1)
    variance = np.average(
        (goal - np.average(goal, weights=weight)) ** 2, weights=weight
    )
    total = np.average(lost**2, weights=weight)
    model.fidelity = float(1 - total / variance) if variance > 1e-16 else 1.0

    def means(bins: Bins) -> np.ndarray:
        index = bins.locate(values[:, bins.column])
        mass = np.bincount(index, weight).clip(1e-300)
        return np.asarray((np.bincount(index, weight * lost) / mass)[index])

    mains = [table.bins[0] for table in model.tables if not table.bins[1:]]
    # Where y has moved a whole bin from the network, that is no loss from binning.
    for bins in mains * 3:
        lost -= means(bins)
    by_line, is_used = [np.empty(0)] * values.shape[1], ~network.screened
    for bins in mains:
        cells = values[:, bins.column]
        if bins.pools is None:
            edges = np.union1d(bins.edges, np.sort(cells)[:: 1 + len(cells) // 64])
            fine = replace(bins, edges=edges)
        else:
            fine = replace(bins, pools=np.arange(len(bins.pools)))
        # The mean square, in each bin, of the means of finer bins within it.
        squares, mass = (
            np.bincount(bins.locate(cells), v, bins.n_bins)
            for v in (weight * means(fine) ** 2, weight)
        )
        by_line[bins.column] = squares / mass.clip(1e-300) * is_used[bins.column]
    model.misfit = Misfit(float(np.average(lost**2, weights=weight)), by_line)
    model.covariance = Covariance.learn(model, values, data.counted, data.row_groups)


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
