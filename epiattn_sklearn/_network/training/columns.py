"""Start a model from its pilot, and train it on the columns that screening kept."""

import copy
from typing import Any

import numpy as np
import torch
from scipy.special import ndtr

from ..._base.batches import fixed_sample
from ..._glm.objectives import Objective
from ..._glm.screening import Screening
from ...nn._ambient import plain_torch
from ..models.table import TableModel
from ..modules.departure import keep_departure, loosen
from ..modules.narrowing import Narrowing
from ..modules.table import CHANCE, TableNetwork
from .batches import OwnRows, Rows
from .data import FitState, TrainingData
from .trainer import train

#: At most this many rows judge a network against its pilot, so many at a time.
_JUDGING_ROWS, _BATCH_ROWS = 8192, 512
#: The squared z that held-out rows give by chance, to the best of many epochs.
_CHANCE_Z2 = 2.0
#: A row is novel if a trend, had it gone on, would move it by this share of the noise.
_MISSED = 0.25


def start_members(model: TableModel, data: TrainingData, rows: Rows) -> None:
    """Start each member from a pilot of its own rows, so that the rest can judge it."""
    if found := data.screening:
        used = rows.inputs["weight"].numpy()[found.rows] > 0
        tables, intercepts = map(
            np.array, zip(*map(found.pilot.refit, used.T), strict=True)
        )
        model.start_from(tables, intercepts, found.additive)
        noise = min(CHANCE, found.pilot.by_row.mean() ** -0.5)
        model.support = model.support.narrowed(
            model.grid, model.histograms, tables.mean(axis=0), _MISSED * noise
        )
        # They are the largest arrays of a fit, and nothing reads them again.
        del found.pilot.design, found.pilot.reader


def train_model(network: Any, objective: Objective, fit: FitState) -> int:
    """Train `network` in place, and return the number of epochs."""
    (rows, validation, _), found = fit.split, fit.data.screening
    part = start = None
    with plain_torch(building=True):
        if found and found.kept:
            part = Narrowing(network, found.kept, fit.generator)
            network, rows = part.network, rows.mapped(part.inputs)
            validation = validation and validation.mapped(part.inputs)
        if found and network.pilot is not None:
            start = copy.deepcopy(network)
            loosen(network, fit.generator)
    trained = train(network, objective, rows, validation, fit.schedule, fit.generator)
    is_ours = fit.schedule.patience is not None and not trained.is_overruled
    if found and start and is_ours and network.recipe.effect_prior:
        share = _earned_share(start, network, objective, validation or rows, found)
        keep_departure(network, start, share)
    if part is not None:
        part.widen()
    return trained.n_epochs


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
    start.freeze()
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
    worth_starting, worth_finishing = (
        v.sum() / max(v.std() * len(v) ** 0.5, 1e-300) for v in (first, first + last)
    )
    # Screening saw the held-out rows, which therefore flatter the columns that it kept.
    chance = (
        _CHANCE_Z2 * (len(found.additive) / len(found.kept or found.additive)) ** 0.5
    )
    doubt = found.additive.min() * (chance**0.5 / max(worth_starting, chance**0.5)) ** 2
    return float((1 - doubt) * ndtr(worth_finishing + 3))
