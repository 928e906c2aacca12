"""The stages that teach a regressor how far it errs in each row.

A second network learns the size of the errors. Its members hold out the same rows as
the first one's. So such a row has a prediction and a spread that were both made without
it, and sets the intervals.
"""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Generator

from ..models.spread import Errors, error_sizes, measure_errors, start_spread
from ..models.table import TableModel
from ..training import Rows, Schedule, Settings
from ..training.schedule import plan_chunk
from .data import Fitted, HeldOut, Split, TrainingData
from .network import train_chunk, train_model

#: With no rows to stop on, longer training would learn the errors by heart.
_BLIND_EPOCHS = 15
#: A stream's intervals rest on its last chunk, and on at least this many rows.
_STREAM_ROWS = 1000
#: Each member holds out one in this many of a stream's rows.
_FOLDS = 10


def train_spread(
    model: TableModel,
    data: TrainingData,
    split: Split,
    schedule: Schedule,
    generator: Generator,
) -> TableModel:
    """Return a trained model of the size of `model`'s errors."""
    rows, validation, held_out = split
    is_own = held_out is not None and held_out.values is data.values
    unseen = held_out.unseen if held_out and is_own else None
    sizes = error_sizes(model, data.values, data.target.values, unseen)
    spread = start_spread(model, sizes, data.weighted.weight, generator)
    rows, schedule = _retarget(rows, spread, sizes), replace(schedule, callbacks=())
    if validation is None or held_out is None:
        schedule = replace(schedule, max_epochs=min(schedule.max_epochs, _BLIND_EPOCHS))
    else:
        if not is_own:
            sizes = error_sizes(model, held_out.values, held_out.target.values, None)
        validation = _retarget(validation, spread, sizes)
    train_model(spread, data.screening, Split(rows, validation), schedule, generator)
    return spread


def _retarget(rows: Rows, spread: TableModel, sizes: np.ndarray) -> Rows:
    rows, target = copy.copy(rows), spread.objective.encode(sizes, len(sizes), "")
    rows.target = torch.from_numpy(target).float()
    return rows


def split_chunk(model: TableModel, data: TrainingData) -> tuple[np.ndarray, np.ndarray]:
    """Return (rows, members) masks of the rows that train, and of those that test.

    A row's cells decide which member holds it out, so that a stream may repeat it. Rows
    that are alike in a chunk are hard to learn by heart, and do both for all members.
    """
    slot = model.training_inputs(data.values)["slot"]
    key = slot @ np.random.default_rng(0).integers(2**62, size=slot.shape[1]) >> 16
    is_single = ~pd.Series(key).duplicated(keep=False).to_numpy()[:, None]
    held = key[:, None] % _FOLDS == np.arange(model.n_members) % _FOLDS
    # In a tiny chunk, each member needs a row to train on and some must test.
    is_single &= bool((held & is_single).any() and not held.all(axis=0).any())
    return ~(held & is_single), held | ~is_single


def train_spread_on_chunk(
    fitted: Fitted, data: TrainingData, settings: Settings, rng: np.random.Generator
) -> None:
    """Train the model of errors for one epoch on a chunk of a stream."""
    model, spread, n_rows = fitted.model, fitted.spread, fitted.n_rows_seen
    generator = Generator().manual_seed(int(rng.integers(2**63)))
    trains, tests = split_chunk(model, data)
    sizes = error_sizes(model, data.values, data.target.values, tests)
    if spread is not None and spread.objective.step:
        spread = spread.continued(n_rows, copy.copy(spread.objective))
    else:
        spread = start_spread(model, sizes, data.weighted.weight, generator)
    inputs = model.training_inputs(data.values)
    rows = Rows.for_all(
        inputs, sizes, data.weighted.weight, model.n_members, trains=trains
    )
    schedule = plan_chunk(settings, rows.n_rows, max(0, n_rows - rows.n_rows))
    schedule = replace(schedule, n_rows=n_rows, callbacks=(), verbose=False)
    rows, progress = _retarget(rows, spread, sizes), fitted.spread_progress
    fitted.spread = spread
    fitted.spread_progress = train_chunk(spread, rows, schedule, generator, progress)


def keep_errors(
    fitted: Fitted,
    data: TrainingData,
    held_out: HeldOut | None,
    rng: np.random.Generator,
) -> None:
    """Keep the errors on held-out rows or, for want of any, on the training rows."""
    if held_out is not None:
        fitted.errors = measure_errors(fitted.model, fitted.spread, *held_out)
        fitted.errors_are_held_out = True
    elif fitted.errors is None:
        fitted.errors, fitted.errors_are_held_out = _errors_on(fitted, data, rng), False


def keep_errors_of_chunk(
    fitted: Fitted, data: TrainingData, settings: Settings
) -> None:
    """Test on the next chunk of a stream, before it trains."""
    if not fitted.model.objective.step:
        # Until y varied, there were no errors to learn from.
        fitted.spread = fitted.spread_progress = fitted.errors = None
        return
    errors = _errors_on(fitted, data, settings.randomness(fitted.n_rows_seen)[0])
    if fitted.errors and fitted.errors_are_held_out:
        errors = errors.before(fitted.errors, _STREAM_ROWS)
    fitted.errors, fitted.errors_are_held_out = errors, True


def _errors_on(fitted: Fitted, data: TrainingData, rng: np.random.Generator) -> Errors:
    tests = split_chunk(fitted.model, data)[1]
    sample = HeldOut(data.values, data.weighted, tests).sample(rng)
    return measure_errors(fitted.model, fitted.spread, *sample)
