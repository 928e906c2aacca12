"""The stages that size a table network, start it from its pilot and train it."""

import copy
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch
from scipy.special import ndtr
from torch import Generator

from ..._base.batches import fixed_sample
from ..._base.estimates import CORRELATED_ROWS, Weights
from ..._data.support import Support
from ..._glm.objectives import Objective
from ..._glm.screening import Screening
from ...nn._ambient import plain_torch
from ..models.table import TableModel
from ..modules.departure import hold_huge_curves, keep_departure, loosen
from ..modules.narrowing import Narrowing
from ..modules.recipe import PAPER, Recipe, tuned
from ..modules.table import CHANCE, TableNetwork
from ..training import OwnRows, Rows, Schedule, Settings, train
from ..training.schedule import plan_table
from .cells import let_dates_move_on
from .data import Split, TrainingData
from .residuals import are_noise

_Model = TypeVar("_Model", bound=TableModel)
#: An unseen level makes no row novel where this share of rows will have one.
_OPEN_SHARE = 0.02
#: At most this many rows judge a network against its pilot, so many at a time.
_JUDGING_ROWS, _BATCH_ROWS = 8192, 512
#: The squared z that held-out rows give by chance, to the best of many epochs.
_CHANCE_Z2 = 2.0
#: A row is novel if a trend, had it gone on, would move it by this share of the noise.
_MISSED = 0.25


def choose_recipe(data: TrainingData, settings: Settings) -> Recipe:
    """Return the architecture's sizes and penalties, amended by the arguments."""
    recipe, objective, roles = PAPER, data.objective, data.columns.roles
    if found := data.screening:
        n_columns, n_outputs = len(found.kept or roles.directions), objective.n_outputs
        shape = data.n_observed, data.subjects.n_observed, n_columns, n_outputs
        recipe = tuned(*shape, roles.features_are_context, objective.information)
        if _is_precise(data, settings):
            recipe = replace(recipe, n_gates=4)
    if not isinstance(settings.n_estimators, str):
        recipe = replace(recipe, n_members=int(settings.n_estimators))
    if not isinstance(settings.sparsity, str):
        recipe = replace(recipe, sparsity=float(settings.sparsity))
    if settings.sparsity == 0:
        recipe = replace(recipe, effect_prior=0.0)
    if settings.variant is not None:
        each = -(-int(settings.n_draws) // recipe.n_members)
        recipe = replace(recipe, variant=str(settings.variant), n_draws=each)
    scale = 1 / (objective.step or 1)
    return replace(recipe, dropout=float(settings.dropout), offset_scale=scale)


def choose_schedule(data: TrainingData, rows: Rows, settings: Settings) -> Schedule:
    """Return the batches and the stopping rule for training on `rows`."""
    objective, precise = data.objective, _is_precise(data, settings)
    schedule = plan_table(settings, rows.n_rows, objective.n_outputs, precise=precise)
    tolerance = objective.information * schedule.tolerance
    schedule = replace(schedule, tolerance=tolerance, n_rows=data.observed_in(rows))
    # Random gates must learn their noise in any case.
    may_stop = settings.n_iter_no_change == "auto" and settings.variant is None
    if may_stop and data.screening and schedule.patience and settings.sparsity != 0:
        keeps_pilot = are_noise(data.screening, data.columns.inputs)
        schedule = replace(schedule, keeps_pilot=keeps_pilot)
    return schedule


def _is_precise(data: TrainingData, settings: Settings) -> bool:
    """Tell whether more gates and longer training pay, for the last of the error."""
    # Draws of random gates, and a second network, already double the time of a fit.
    return data.objective.link_name == "identity" and settings.variant is None


@plain_torch(building=True)
def start_model(
    kind: type[_Model], data: TrainingData, settings: Settings, generator: Generator
) -> _Model:
    """Return an untrained model at the best constant."""
    (schema, roles, grid, inputs), objective = data.columns, data.objective
    values, subjects = grid.plain(data.values), data.subjects
    has_empty_rows = bool(np.isnan(subjects.values).all(axis=1).any())
    support = Support.learn(values, has_empty_rows, subjects.target.weight)
    # Good and Turing: new levels will be as frequent as those of one row were.
    n_lone = np.bincount(grid.column_of_slot, data.is_lone) * ~grid.numeric
    is_open = n_lone >= max(5, _OPEN_SHARE * len(subjects.values))
    # Merged copies have weights that the user never gave.
    support = replace(
        support,
        is_weighted=data.is_weighted,
        open_columns=np.flatnonzero(is_open).tolist(),
    )
    if subjects.groups is not None:
        weights = Weights.of(subjects.target.weight, group=subjects.row_groups)
        rows = fixed_sample(len(subjects.values), CORRELATED_ROWS)
        alike = weights[rows].correlations(subjects.values[rows])
        support = replace(support, group_size=weights.group_size, correlations=alike)
    recipe = choose_recipe(data, settings)
    network = TableNetwork(grid, roles, recipe, objective.n_outputs, generator)
    # The histograms describe the subjects, however many rows each one has.
    weight = data.target.weight / np.bincount(data.subject)[data.subject]
    spikes = data.screening.spikes if data.screening else None
    network.basis.measure(
        grid, weight=weight, is_lone=data.is_lone, spikes=spikes, **inputs
    )
    model = kind(schema, grid, network, objective, support)
    model.start_at(data.baseline)
    let_dates_move_on(model)
    return model


def start_members(model: TableModel, data: TrainingData, rows: Rows) -> None:
    """Start each member from a pilot of its own rows, so that the rest can judge it."""
    if found := data.screening:
        used = rows.inputs["weight"].numpy()[found.rows] > 0
        tables, intercepts = map(
            np.array, zip(*map(found.pilot.refit, used.T), strict=True)
        )
        model.start_from(tables, intercepts, found.additive)
        hold_huge_curves(model.network)
        noise = min(CHANCE, found.pilot.by_row.mean() ** -0.5)
        model.support = model.support.narrowed(
            model.grid, model.histograms, tables.mean(axis=0), _MISSED * noise
        )
        # They are the largest arrays of a fit, and nothing reads them again.
        del found.pilot.design, found.pilot.reader


def train_model(
    model: TableModel,
    found: Screening | None,
    split: Split,
    schedule: Schedule,
    generator: Generator,
) -> int:
    """Train in place, on the columns that screening kept, and count the epochs."""
    network, objective, (rows, validation, _) = model.network, model.objective, split
    if schedule.keeps_pilot and not schedule.callbacks:
        network.freeze()
        return 1
    part = start = None
    with plain_torch(building=True):
        if found and found.kept:
            part = Narrowing(network, found.kept, generator)
            network, rows = part.network, rows.mapped(part.inputs)
            validation = validation and validation.mapped(part.inputs)
        if found and network.pilot is not None:
            start = copy.deepcopy(network)
            loosen(network, generator)
    trained = train(network, objective, rows, validation, schedule, generator)
    is_ours = schedule.patience is not None and not trained.is_overruled
    if found and start and is_ours and network.recipe.effect_prior:
        start.freeze()
        share = 0.0
        if not schedule.keeps_pilot:
            share = _earned_share(start, network, objective, validation or rows, found)
        keep_departure(network, start, share)
    if part is not None:
        part.widen()
    return trained.n_epochs


def train_chunk(
    model: TableModel, rows: Rows, schedule: Schedule, generator: Generator, start: Any
) -> dict[str, np.ndarray]:
    """Train in place from Adam's state at the `start`, and return its new state."""
    network, objective = model.network, model.objective
    return train(network, objective, rows, None, schedule, generator, start).progress


def _earned_share(
    start: TableNetwork,
    trained: TableNetwork,
    objective: Objective,
    rows: Rows,
    found: Screening,
) -> float:
    """Return how much of its departure from the pilot a network keeps, from 0 to 1.

    It keeps what is beyond chance on held-out rows, or all if the pilot's residuals
    showed an interaction. It keeps none if it is clearly worse than the pilot.
    """
    chosen = torch.from_numpy(fixed_sample(len(rows), _JUDGING_ROWS))
    gains = []
    for inputs, target in map(rows.__getitem__, chosen.split(_BATCH_ROWS)):
        inputs = {
            k: v.double() if v.is_floating_point() else v for k, v in inputs.items()
        }
        weight = inputs.pop("weight")
        ends = [
            net(**inputs).logits.mean(dim=0, keepdim=True) for net in (start, trained)
        ]
        step = ends[1] - ends[0]
        with torch.enable_grad():
            losses = [
                objective.loss(v.requires_grad_(), target, weight) * len(target)
                for v in ends
            ]
            slopes = torch.stack(torch.autograd.grad(losses, ends))
        # Each row's first-order gain along the step, at its start and at its end.
        gain = -(slopes * step).sum(dim=(1, 3))
        gains.append(gain.flatten(1) if isinstance(rows, OwnRows) else gain.sum(dim=1))
    first, last = torch.cat(gains, dim=1).numpy()
    z_start, z_whole = (
        v.sum() / max(v.std() * len(v) ** 0.5, 1e-300) for v in (first, first + last)
    )
    # Screening saw the held-out rows, which therefore flatter the columns that it kept.
    chance = (
        _CHANCE_Z2 * (len(found.additive) / len(found.kept or found.additive)) ** 0.5
    )
    chance *= found.design_effect
    by_chance = found.additive.min() * (chance**0.5 / max(z_start, chance**0.5)) ** 2
    return float((1 - by_chance) * ndtr(z_whole + 3))
