"""A table model's terms in each member of its ensemble."""

import numpy as np

from .interface import AdditiveModel
from .table import TableModel


def member_terms(model: AdditiveModel, values: np.ndarray) -> np.ndarray:
    """Return each member's contributions, (rows, members, columns[, classes])."""
    if not isinstance(model, TableModel):
        return model.contributions(values)[:, None]
    network, noise, found = model.network, model.network.fixed_noise, []
    for piece in model.split(values):
        parts = network.parts(**model.tensors(piece), noise=noise)
        gates = network.attention.attend(parts.queries, parts.keys, noise.gates)
        gated = (gates.mean(dim=0).unsqueeze(3) * parts.values).sum(dim=2)
        terms = gated.new_empty(len(gated), values.shape[1], *gated.shape[2:])
        terms[:, list(model.roles.features)] = gated
        terms[:, network.context_only] = parts.direct
        found.append(model.objective.by_row(terms.numpy()))
    return np.concatenate(found)
