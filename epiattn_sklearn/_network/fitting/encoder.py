"""The way of a table through the encoder's `fit`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..._glm.objectives.pairs import contrast_blocks, has_both_pairs
from ...nn._ambient import plain_torch
from ..models.siamese import SiameseModel
from ..training import Settings, couples, train
from ..training.schedule import plan_couples
from .columns import learn_schema
from .data import Fitted, TrainingData
from .rows import hold_out


def fit_encoder(
    data: TrainingData, validation: None, settings: Settings, accept: Callable[[], None]
) -> Fitted:
    """Do as `fit_table` for the encoder, which trains on pairs of rows."""
    schema, roles = learn_schema(data.rows, settings)
    values, labels = schema.encode(data.rows), data.target.values

    rng, generator = settings.randomness()
    options = int(settings.n_components), float(settings.sparsity)
    with plain_torch(building=True):
        model, inputs = SiameseModel.start(schema, values, roles, generator, *options)
    block = contrast_blocks(labels, model.context_levels(inputs))
    trains, validates = _sides(data, settings, rng)
    rows = couples(inputs, labels, block, trains, rng)
    held = None if validates is None else couples(inputs, labels, block, validates, rng)
    schedule = plan_couples(settings, rows.n_rows)
    accept()

    trained = train(model.network, data.objective, rows, held, schedule, generator)
    return Fitted(model, rows.n_rows, trained.n_epochs, data.is_whole_in(rows))


def _sides(
    data: TrainingData, settings: Settings, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return masks of the rows to train on and, if any, of those to stop on."""
    strata = labels = data.target.values
    every, groups = np.ones(len(labels), dtype=bool), data.groups
    if not settings.early_stopping:
        return every, None
    if settings.splitter is None:
        if groups is not None and not groups.any():
            raise ValueError(
                "groups holds a single group, so none can be held out for early "
                "stopping. Drop groups, or set early_stopping=False."
            )
        size = np.median(np.bincount(labels))
        if groups is None and size * settings.validation_fraction < 2:
            # A share of each small label would hold no pair: take whole labels.
            groups = labels
        if groups is not None:
            # Unlike a classifier, an encoder need not train on every label.
            strata = np.zeros_like(labels)
    trains, validates = hold_out(replace(data, groups=groups), strata, 1, settings, rng)
    if validates is not None:
        sides = trains[:, 0], validates[:, 0]
        if all(has_both_pairs(labels[side]) for side in sides):
            return sides
    if settings.splitter is not None:
        raise ValueError(
            "Each side of the last split of cv needs two rows with one label and a row "
            "with another. Choose larger splits, or drop cv."
        )
    return every, None
