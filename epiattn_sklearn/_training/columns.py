"""Train a model on the columns that screening kept."""

from typing import Any

from .._networks.narrowing import Narrowing
from .._objectives import Objective
from ..nn._ambient import plain_torch
from .data import FitState
from .trainer import train


def train_model(network: Any, objective: Objective, fit: FitState) -> int:
    """Train `network` in place, and return the number of epochs."""
    (rows, validation, _), part = fit.split, None
    if (kept := fit.data.screening.kept) is not None:
        with plain_torch(building=True):
            part = Narrowing(network, kept, fit.generator)
        network, rows = part.network, rows.mapped(part.inputs)
        validation = validation and validation.mapped(part.inputs)
    trained = train(network, objective, rows, validation, fit.schedule, fit.generator)
    if part is not None:
        part.widen()
    return trained.n_epochs
