"""A table model's terms in each member of its ensemble."""

import numpy as np

from .interface import AdditiveModel


def member_terms(model: AdditiveModel, values: np.ndarray) -> np.ndarray:
    """Return each member's contributions, (rows, members, columns[, classes])."""
    return model.member_terms(values)
