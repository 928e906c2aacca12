"""The stages that deal with a table's columns: their roles, encoding and screening."""

from dataclasses import replace

import numpy as np

from ..._base.disclosure import MIN_ROWS
from ..._base.messages import UnseenWarning, some, warn
from ..._data.grid import Grid
from ..._data.tables import Schema, Table, categorical_positions, resolve_columns
from ..._data.tables.roles import (
    Roles,
    assign_roles,
    check_roles,
    find_offset,
    read_directions,
    read_unpenalized,
)
from ..._data.tables.special_values import check_special_values, read_special_values
from ..._glm.screening import screen
from ..models.table import Columns, TableModel
from ..modules.recipe import max_knots
from ..training import Settings
from .cells import read_impute
from .data import TrainingData
from .rows import refuse_counts, refuse_summed


def _features_and_context(
    table: Table, settings: Settings
) -> tuple[list[int], list[int]]:
    """Follow the specs, or else the estimator's default."""
    every, default = list(range(table.n_columns)), settings.default_context
    context, features = settings.context_columns, settings.feature_columns
    if context is not None:
        context = resolve_columns(context, table, "context_columns")
    if features is not None:
        features = resolve_columns(features, table, "feature_columns")
    elif context is None:
        if default != "categorical":
            return every, [] if default == "none" else every
        context = categorical_positions(table, settings.categorical_features)
        if len(context) in (0, len(every)):
            warn(
                "Found no context: every column of X is "
                f"{'categorical' if context else 'numeric'}, so each is gated by all "
                "the others, as in SelfEpiAttentionClassifier. Name the context in "
                "context_columns. A ColumnTransformer in front drops names and types "
                'unless you call set_output(transform="pandas").'
            )
            return every, every
    if features is None:
        features = sorted(set(every) - set(context))
    if context is None:
        context = features if default == "features" else sorted({*every} - {*features})
    return features, context


def learn_schema(table: Table, settings: Settings) -> tuple[Schema, Roles]:
    """Return how the used columns are read, and what each one does."""
    used, roles = assign_roles(
        table,
        *_features_and_context(table, settings),
        settings.monotonic_cst,
        context_is_named=settings.context_columns is not None,
        offsets=find_offset(settings.offset_column, table),
    )
    schema = Schema.learn(table, used, settings.categorical_features)
    unpenalized = read_unpenalized(settings.unpenalized_columns, table, used)
    return schema, roles._replace(unpenalized=unpenalized)


def _special_values(
    table: Table, schema: Schema, roles: Roles, settings: Settings
) -> list[np.ndarray]:
    found = read_special_values(settings.special_values, table, schema)
    return [own[:0] if j in roles.offsets else own for j, own in enumerate(found)]


def encode_table(data: TrainingData, settings: Settings) -> TrainingData:
    """Learn the columns' roles, levels and knots, and turn the cells into floats."""
    schema, roles = learn_schema(data.rows, settings)
    check_roles(schema, roles, data.objective.n_outputs)
    read_impute(data, settings)
    special = _special_values(data.rows, schema, roles, settings)
    schema.special_values = {j: own for j, own in enumerate(special) if len(own)}
    values = schema.encode(data.rows)
    constrained = {j: values[:, j] for j in np.flatnonzero(roles.directions).tolist()}
    check_special_values(settings.special_values, data.rows, schema, constrained)
    if settings.frequency_weights == "auto":
        refuse_counts(data, values)
        for j in (j for j, levels in enumerate(schema.levels) if levels):
            refuse_summed(schema.names[j], values[:, j], data.target.weight, 2)
    n_levels = [None if levels is None else len(levels) for levels in schema.levels]
    is_paper = settings.architecture == "paper"
    # Two knots make a straight line.
    n_knots = 2 if is_paper else max_knots(data.n_observed)
    grid = Grid.learn(
        values, n_levels, n_knots, is_paper, special, roles.offsets, _trusted(data)
    )
    columns = Columns(schema, roles, grid, grid.locate_all(values))
    return replace(data, values=values, columns=columns)


def _trusted(data: TrainingData) -> np.ndarray:
    """Flag the rows that hold no stray: those of great weight, or of a far y."""
    y, weight, _ = data.target
    weight = weight / weight.max()
    is_heavy = weight >= max(MIN_ROWS * weight.mean(), 0.05 * weight.sum())
    if data.objective.classes is not None or y.ndim > 1:
        return np.asarray(is_heavy)
    low, high = np.sort(y).take([MIN_ROWS - 1, len(y) - MIN_ROWS], mode="clip")
    return np.asarray(is_heavy | (np.abs(y - (low + high) / 2) > high - low))


def encode_chunk(
    model: TableModel, data: TrainingData, settings: Settings
) -> TrainingData:
    """Encode a later chunk of a stream, by the first one's rules."""
    table, schema, roles, grid = data.rows, model.schema, model.roles, model.grid

    def require(is_same: bool, argument: str) -> None:
        if not is_same:
            raise ValueError(
                f"{argument} has changed to {getattr(settings, argument)!r} since "
                "training began. Set it back, or start again with fit or a clone."
            )

    directions = np.zeros(table.n_columns, dtype=int)
    directions[schema.positions] = roles.directions
    asked = read_directions(settings.monotonic_cst, table)
    require(np.array_equal(asked, directions), "monotonic_cst")
    offsets = [schema.positions[j] for j in roles.offsets]
    require(find_offset(settings.offset_column, table) == offsets, "offset_column")
    special = _special_values(table, schema, roles, settings)
    known = map(grid.special_values, range(len(special)))
    require(all(map(np.array_equal, special, known)), "special_values")
    values = schema.encode(table)
    if columns := model.outgrown(values[data.weighted.weight > 0]):
        warn(
            f"These rows outgrow the first training rows in {some(columns)}: they have "
            "missing values, special values or numbers outside the knots that the "
            "model has no place to learn. Start again from rows that cover the whole "
            "range.",
            UnseenWarning,
        )
    return replace(data, values=values)


def screen_columns(
    data: TrainingData, settings: Settings, *, selects: bool = True
) -> TrainingData:
    """Fit the pilot GLM and, if it `selects`, choose the columns for the network."""
    if settings.architecture == "paper":
        return data
    schema, roles, grid, inputs = data.columns
    selects = selects and settings.sparsity != 0
    target, groups = data.counted, data.row_groups
    is_named = not (settings.context_columns is settings.feature_columns is None)
    is_default = settings.default_context == "categorical" and not is_named
    found = screen(
        grid,
        inputs,
        data.is_lone,
        roles,
        target,
        data.objective,
        groups,
        selects=selects,
        adds_context=is_default and not roles.features_are_context,
    )
    if settings.by_content:
        kept = found.kept or range(len(schema.names))
        found = found._replace(kept=sorted(kept, key=schema.names.__getitem__))
    columns = data.columns._replace(roles=found.roles)
    return replace(data, screening=found, columns=columns)
