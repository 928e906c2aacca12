"""The stages that deal with rows: merging copies, and holding some out."""

from collections.abc import Callable

import numpy as np

from ..._base.arguments import is_integer
from ..._base.copies import find_copies, looks_counted
from ..._base.messages import warn
from ..._base.splits import validation_masks
from ..models.base import Predictor
from ..training import OwnRows, Rows, Settings
from ..training.batches import Inputs
from .data import Given, HeldOut, Split, TrainingData


def encode_and_merge(
    data: TrainingData,
    encode: Callable[[TrainingData, Settings], TrainingData],
    validation: Given | None,
    settings: Settings,
) -> TrainingData:
    """Encode the rows. Merge copies, which reward overfitting if a split parts them."""
    data = encode(data, settings)
    y, weight, _ = data.target
    if settings.frequency_weights is False and looks_counted(data.values, y, weight):
        warn(
            f"sample_weight looks like counts: {len(y):,} distinct rows that stand for "
            f"{weight.sum():,.0f}. By default only the weights' ratios matter, so the "
            "fit is as cautious as on few rows. If they are counts, set "
            "frequency_weights=True; if not, divide them by their mean to silence this "
            "warning."
        )
    own_split = settings.cv is None or is_integer(settings.cv)
    at_random = validation is None and settings.early_stopping and own_split
    if not at_random or settings.frequency_weights:
        return data
    copies = find_copies(data.values, y)
    return data if copies is None else encode(data.merged(copies), settings)


def encode_validation(
    model: Predictor, data: TrainingData, validation: Given | None
) -> HeldOut | None:
    """Encode and weigh the user's validation rows, if any, as the training rows are."""
    if validation is None:
        return None
    y = validation.encoded(data.objective, "y_val")
    target = data.weigh(validation.target(data.objective, y))
    return HeldOut.by_all(model, model.encode(validation.rows), target)


def split_rows(
    model: Predictor,
    data: TrainingData,
    inputs: Inputs,
    given: HeldOut | None,
    settings: Settings,
    rng: np.random.Generator,
) -> Split:
    """Choose the rows to stop on: those `given`, or else some subjects a member."""
    y, weight, _ = target = data.weighted
    n_members = model.n_members
    if given is not None or not settings.early_stopping:
        training = Rows.for_all(inputs, y, weight, n_members)
        if given is None:
            return Split(training)
        inputs, (y, weight, _) = model.training_inputs(given.values), given.target
        return Split(training, Rows.for_all(inputs, y, weight, n_members), given)
    strata = data.objective.strata(data.subjects.target.values)
    trains, validates = hold_out(data.subjects, strata, n_members, settings, rng)
    training = Rows(inputs, y, trains[data.subject] * weight[:, None])
    if validates is None:
        return Split(training)
    unseen = validates[data.subject]
    kind = OwnRows if model.network.takes_own_rows else Rows
    validation = kind(inputs, y, unseen * weight[:, None])
    return Split(training, validation, HeldOut(data.values, target, unseen))


def hold_out(
    data: TrainingData,
    strata: np.ndarray,
    n_members: int,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return (rows, members) masks of training rows and of any validation rows."""
    return validation_masks(
        strata,
        data.weighted.weight,
        data.groups,
        n_members=n_members,
        fraction=settings.validation_fraction,
        cv=settings.cv,
        X=data.X,
        origin=data.origin,
        rng=rng,
    )
