"""The way of sequences through `fit`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...nn._ambient import plain_torch
from ..models.sequence import SequenceModel
from ..modules.retain import PAPER, TUNED, Design
from ..training import Settings, train
from ..training.schedule import plan
from .data import Fitted, Given, TrainingData
from .rows import encode_and_merge, encode_validation, split_rows
from .summaries import keep_uncertainties, warn_if_useless


def fit_sequences(
    data: TrainingData,
    validation: Given | None,
    settings: Settings,
    accept: Callable[[], None],
) -> Fitted:
    """Do as `fit_table` for sequences, which have no pilot."""
    data = encode_and_merge(data, _encode, validation, settings)

    rng, generator = settings.randomness()
    design = _choose_design(settings)
    with plain_torch(building=True):
        model = SequenceModel.start(data.values, design, data.objective, generator)
        model.start_at(data.baseline)
    given = encode_validation(model, data, validation)
    split = split_rows(model, data, model.inputs(data.values), given, settings, rng)
    schedule = plan(settings, split.training.n_rows)
    accept()

    rows, stop_on, _ = split
    trained = train(model.network, data.objective, rows, stop_on, schedule, generator)
    if design.variable_dropout and not trained.is_overruled:
        # Hiding variables in training distorts the probabilities.
        if split.held_out is not None:
            own = split.held_out.sample(rng)
            model.sharpen(np.concatenate([*own.draws(model)], axis=2), own.target)
        sample = data.sample(rng)
        model.match_shares(data.values[sample], data.weighted.take(sample))

    fitted = Fitted(model, schedule.n_rows, trained.n_epochs, data.is_whole_in(rows))
    held_out = split.held_out and split.held_out.sample(rng)
    keep_uncertainties(fitted, data, held_out, rng)
    warn_if_useless(model, data, held_out)
    return fitted


def _encode(data: TrainingData, settings: Settings) -> TrainingData:
    values = data.rows.values.astype(float, copy=False)
    if np.isnan(values).all():
        raise ValueError(
            "X holds no reading: every cell of the training rows is NaN. Check the "
            "step that made it."
        )
    return replace(data, values=values)


def _choose_design(settings: Settings) -> Design:
    design = PAPER if settings.architecture == "paper" else TUNED
    if not isinstance(settings.n_estimators, str):
        design = replace(design, n_members=int(settings.n_estimators))
    return replace(
        design,
        variant=str(settings.variant),
        width=int(settings.hidden_size),
        dropout=float(settings.dropout),
        n_draws=-(-int(settings.n_draws) // design.n_members),
    )
