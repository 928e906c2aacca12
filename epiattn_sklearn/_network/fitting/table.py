"""The way of a table through `fit` and `partial_fit`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..models.covariance import Covariance
from ..models.table import TableModel
from ..training import Rows, Settings
from ..training.schedule import plan_chunk
from . import spread, summaries
from .cells import learn_row_model
from .columns import encode_chunk, encode_table, screen_columns
from .data import Fitted, Given, TrainingData
from .network import (
    choose_schedule,
    start_members,
    start_model,
    train_chunk,
    train_model,
)
from .rows import encode_and_merge, encode_validation, learns_errors, split_rows


def fit_table(
    data: TrainingData,
    validation: Given | None,
    settings: Settings,
    accept: Callable[[], None],
) -> Fitted:
    """Fit a table network. `accept` is called once no input can be refused any more."""
    # 1. Learn how to read the columns, and merge copied rows.
    data = encode_and_merge(data, encode_table, validation, settings)

    # 2. Fit the pilot GLM, and choose the columns for the network.
    data = screen_columns(data, settings)

    # 3. Build the network, hold rows out, and plan the batches and the stopping rule.
    rng, generator = settings.randomness()
    model = start_model(TableModel, data, settings, generator)
    given = encode_validation(model, data, validation)
    split = split_rows(model, data, data.columns.inputs, given, settings, rng)
    schedule = choose_schedule(data, split.training, settings)
    accept()

    # 4. Train each member from its own pilot, and then any network for the errors.
    start_members(model, data, split.training)
    n_epochs = train_model(model, data.screening, split, schedule, generator)
    fitted = Fitted(model, schedule.n_rows, n_epochs, data.is_whole_in(split.training))
    if learns_errors(data, settings):
        fitted.spread = spread.train_spread(model, data, split, schedule, generator)

    # 5. Calibrate: a classifier's thresholds for abstaining, or a regressor's level.
    held_out = split.held_out and split.held_out.sample(rng)
    if data.objective.classes is not None:
        summaries.keep_uncertainties(fitted, data, held_out, rng)
    else:
        summaries.warn_of_dominant_row(data)
    if data.objective.has_log_link:
        summaries.match_total(model, data)

    # 6. Measure relevance and importances, model the rows, and prepare the intervals.
    summaries.describe_columns(fitted, data, rng)
    model.row_model = learn_row_model(model, fitted, data, settings)
    if settings.store_relevance:
        fitted.relevance = summaries.training_relevance(model, data)
    summaries.measure_slopes(model, data.values)
    target, groups = data.counted, data.row_groups
    model.covariance = Covariance.learn(model, data.values, target, groups)
    if fitted.spread:
        spread.keep_errors(fitted, data, held_out, rng)
    summaries.warn_if_useless(model, data, held_out)
    return fitted


def fit_chunk(data: TrainingData, earlier: Fitted | None, settings: Settings) -> Fitted:
    """Train for one epoch on a chunk of a stream, on all its rows and columns.

    The `earlier` fit, if there is one, stays as it is.
    """
    seen = earlier.n_rows_seen if earlier else 0
    rng, generator = settings.randomness(stream=seen)
    if earlier is None:
        data = screen_columns(encode_table(data, settings), settings, selects=False)
        model = start_model(TableModel, data, settings, generator)
        fitted, inputs = Fitted(model, 0, 0), data.columns.inputs
    else:
        data = encode_chunk(earlier.model, data, settings)
        fitted = replace(earlier, relevance=None)
        if fitted.spread:
            spread.keep_errors_of_chunk(fitted, data, settings)
        model = earlier.model.continued(seen + data.n_observed, data.objective)
        fitted.model, inputs = model, model.training_inputs(data.values)
        model.admit(inputs["slot"])

    # Scaled to 1 in each call, class weights would vanish from calls of one.
    y, weight, _ = data.target
    factor = np.average(data.weighing(y), weights=weight / weight.max())
    factor /= data.weighing.typical
    trains = not learns_errors(data, settings) or spread.split_chunk(model, data)[0]
    rows = Rows.for_all(
        inputs, y, data.weighted.weight, model.n_members, factor, trains=trains
    )
    fitted.n_rows_seen = n_rows = seen + max(1, data.observed_in(rows))
    schedule = replace(plan_chunk(settings, rows.n_rows, seen), n_rows=n_rows)
    start_members(model, data, rows)
    fitted.progress = train_chunk(model, rows, schedule, generator, fitted.progress)
    fitted.n_iter += 1

    if data.objective.classes is not None:
        summaries.keep_uncertainties(fitted, data, None, rng)
    else:
        summaries.warn_of_dominant_row(data)
    summaries.describe_columns(fitted, data, rng, least_rows=min(256, n_rows))
    model.row_model = learn_row_model(model, fitted, data, settings)
    if learns_errors(data, settings):
        if earlier is None or model.support.slopes is not None:
            summaries.measure_slopes(model, data.values)
        spread.train_spread_on_chunk(fitted, data, settings, rng)
        spread.keep_errors(fitted, data, None, rng)
    return fitted
