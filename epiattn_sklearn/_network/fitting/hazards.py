"""The fit of a time to an event: the table's stages, on a row a subject and period."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..._glm.objectives.periods import Periods
from ..models.hazards import (
    HazardModel,
    in_periods,
    learn_covariance,
    log_factors,
    of_period,
    with_time,
)
from ..modules.narrowing import make_proportional
from ..training import Settings
from . import summaries
from .cells import learn_row_model
from .changes import restore_changes
from .columns import encode_table, screen_columns
from .data import Fitted, Given, HeldOut, TrainingData
from .network import choose_schedule, start_members, start_model, train_model
from .rows import encode_and_merge, split_rows

#: A share of the subjects is shuffled in each period, and fewer in a wide table.
_IMPORTANCE_CELLS = 100_000


def fit_hazards(
    periods: Periods,
    subjects: TrainingData,
    validation: Given | None,
    settings: Settings,
    accept: Callable[[], None],
) -> tuple[Fitted, Periods]:
    """Do as `fit_table` for subjects whose target is their exit from `periods`.

    The periods come back with the baseline hazard that suits the model.
    """
    subjects = encode_and_merge(subjects, encode_table, validation, settings)
    data = screen_columns(_person_periods(subjects, periods), settings)

    rng, generator = settings.randomness()
    model = start_model(HazardModel, data, settings, generator)
    given = validation and _encode_validation(model, subjects, validation, periods)
    split = split_rows(model, data, data.columns.inputs, given, settings, rng)
    schedule = choose_schedule(data, split.training, settings)
    accept()

    start_members(model, data, split.training)
    n_epochs = train_model(model, data.screening, split, schedule, generator)
    if data.screening and data.screening.additive[-1] > 0.5 and settings.sparsity != 0:
        make_proportional(model.network)
    elif data.screening and model.is_context[-1] and periods.n_periods > 1:
        periods = restore_changes(model, subjects, periods)

    held_out = split.held_out and split.held_out.sample(rng)
    factors = np.exp(log_factors(model, subjects.values))
    periods = periods.fitted(*subjects.weighted[:2], factors)

    is_whole = data.is_whole_in(split.training)
    fitted = Fitted(model, subjects.n_observed, n_epochs, is_whole)
    fitted.importances = _describe_columns(model, subjects, periods.n_periods, rng)
    model.row_model = learn_row_model(of_period(model, 0), fitted, subjects, settings)
    if settings.store_relevance:
        views = model.by_period()
        each = (summaries.training_relevance(view, subjects) for view in views)
        fitted.relevance = np.divide(sum(each), len(views))
    summaries.measure_slopes(model, data.values)
    rows = _person_periods(subjects, periods)
    model.covariance = learn_covariance(
        model, rows.values, rows.counted, rows.subject, rows.row_groups
    )
    summaries.warn_if_useless(model, data, held_out)
    return fitted, periods


def _person_periods(subjects: TrainingData, periods: Periods) -> TrainingData:
    """Return a row for each subject and period, with the period as a last column."""
    subject, period, exposure = periods.at_risk(subjects.target.values)
    target = subjects.target.take(subject)._replace(values=exposure)
    values = in_periods(subjects.values[subject], period)
    columns = with_time(subjects.columns, periods.n_periods, subjects.rows.n_columns)
    growth = target.weight.sum() / subjects.target.weight.sum()
    return replace(
        subjects,
        origin=subjects.origin[subject],
        target=target,
        weighing=subjects.objective.weigh(target, whole=True),
        n_observed=round(subjects.n_observed * growth),
        values=values,
        columns=columns._replace(inputs=columns.grid.locate_all(values)),
        expanded=(subjects, subject),
    )


def _encode_validation(
    model: HazardModel, subjects: TrainingData, validation: Given, periods: Periods
) -> HeldOut:
    exits = periods.exits(validation.kept.events(validation.y, "y_val"))
    subject, period, exposure = periods.at_risk(exits)
    values = subjects.columns.schema.encode(validation.rows)[subject]
    target = subjects.weigh(validation.target(model.objective, exits)).take(subject)
    return HeldOut.by_all(
        model, in_periods(values, period), target._replace(values=exposure)
    )


def _describe_columns(
    model: HazardModel, subjects: TrainingData, n_periods: int, rng: np.random.Generator
) -> np.ndarray:
    """Set the scale of relevance, and return the importances, over all periods."""
    sample = subjects.values[subjects.sample(rng)][: summaries.SCALE_ROWS]
    model.scale_relevance(in_periods(sample, np.arange(len(sample)) % n_periods))
    share = -(-len(sample) // n_periods)
    size = max(32, min(_IMPORTANCE_CELLS // sample.shape[1] ** 2, share))
    n_columns = subjects.rows.n_columns
    return summaries.importances_of(model.by_period(), sample[:size], n_columns, rng)
