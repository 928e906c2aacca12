"""From a fitted network, its rows and the user's bins and pairs to a scorecard."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .._base.messages import show, some, warn
from .._data.rows import means_counts
from .._data.tables import Schema, Table
from .._data.tables.specs import resolve_keys
from .._estimators.base import model_of
from .._network.fitting.data import TrainingData
from .._network.models.covariance import Covariance
from .._network.models.interface import AdditiveModel
from .bins import Bins, Term
from .distil import Distiller, Request
from .model import Misfit, PointScale, ScorecardModel
from .pairs import Pair
from .sheet import finish
from .wording import Wording


def build(
    estimator: Any,
    data: TrainingData,
    request: Request,
    scale: PointScale | None,
    rng: np.random.Generator,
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
    finish(model, data, scale)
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


def _used(keys: list[Any], table: Table, model: AdditiveModel, name: str) -> list[int]:
    """Return the places of some columns of X among those that may have a table."""
    positions, found = model.schema.positions, []
    offsets = [positions[j] for j in model.roles.offsets]
    for position in resolve_keys(keys, table, name):
        if position not in positions or position in offsets:
            raise ValueError(
                f"{name} names {table.names[position]!r}, which the estimator does not "
                "read, or adds as an offset. Take it out."
            )
        found.append(positions.index(position))
    return found


def read_pairs(pairs: Any, table: Table, model: AdditiveModel) -> list[Pair] | None:
    """Return each pair's columns, in the order given."""
    if pairs is None:
        return None
    found: list[Pair] = []
    for pair in pairs:
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise ValueError(
                f"pairs must be a list such as [('age', 'sex')], and holds "
                f"{show(pair)}."
            )
        a, b = _used(list(pair), table, model, "pairs")
        if a == b or (a, b) in found or (b, a) in found:
            raise ValueError(
                f"pairs holds {show(pair)}, which repeats a column or an earlier pair. "
                "Take it out."
            )
        found.append((a, b))
    return found


def read_bins(
    bins: Mapping[Any, Any] | None, table: Table, model: AdditiveModel
) -> dict[int, Bins]:
    """Return the bins of each column named."""
    if not bins:
        return {}
    found, schema, wording = {}, model.schema, Wording(model.schema)
    every = Bins.wholes(schema)
    columns = _used(list(bins), table, model, "bins")
    for j, own in zip(columns, bins.values(), strict=True):
        name, whole = f"bins[{schema.names[j]!r}]", every[j]
        if not pd.api.types.is_list_like(own):
            raise ValueError(
                f"{name} must be a list of edges, or of lists of levels, got "
                f"{show(own)}."
            )
        if whole.pools is None:
            try:
                edges = np.array([wording.read_edge(whole, v, "edge") for v in own])
            except ValueError as error:
                raise ValueError(f"{name} is refused: {error}") from None
            if not (edges[1:] > edges[:-1]).all():
                raise ValueError(f"{name} must be rising edges, got {show(own)}.")
            found[j] = replace(whole, edges=edges[np.isfinite(edges)])
            continue
        # Levels that are not listed share a last bin.
        pools = np.full(len(whole.pools), -1)
        for place, pool in enumerate(own):
            levels = list(pool) if pd.api.types.is_list_like(pool) else [pool]
            index = schema.encode_cells(j, levels)
            # It is no error, since a fold of a search may lack a level.
            known = index[index >= 0].astype(int)
            if (pools[known] >= 0).any():
                raise ValueError(f"{name} lists a level of {show(pool)} twice.")
            if len(known) < len(levels):
                absent = [v for v, k in zip(levels, index, strict=True) if not k >= 0]
                warn(f"{name} lists {some(absent)}, which no training row has.")
            pools[known] = place
        found[j] = replace(whole, pools=np.arange(len(pools))).merged(pools)
    return found
