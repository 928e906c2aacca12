"""Weigh and sample the rows that a classifier trains on."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._networks.fitted import ClassifierModel
from .._training import Rows
from .parameters import NON_NEGATIVE

#: Training rows whose doubt sets the thresholds for a `coverage`.
_REFERENCE_ROWS = 4096


def class_weights(
    class_weight: Any, classes: np.ndarray, target: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Return the weight of each class, (classes,)."""
    labels = classes.tolist()
    if class_weight is None:
        return np.ones(len(labels))
    if not isinstance(class_weight, Mapping):
        totals = np.bincount(target, weight / weight.max(), len(labels))
        return 1 / np.where(totals > 0, totals, np.inf)
    unknown = [label for label in class_weight if label not in labels]
    # A fold may lack a rare class, but then every class it has is named.
    if unknown and not all(label in class_weight for label in labels):
        raise ValueError(
            f"class_weight names {unknown}, but the classes are {labels}. Use "
            "the labels of y as its keys."
        )
    if not all(map(NON_NEGATIVE.allows, class_weight.values())):
        raise ValueError(
            f"class_weight must hold finite weights of at least 0, got {class_weight}."
        )
    return np.array([class_weight.get(label, 1) for label in labels], float)


def rows_for_all(
    model: ClassifierModel,
    inputs: Mapping[str, np.ndarray],
    target: np.ndarray,
    weight: np.ndarray,
    mean_weight: float = 1.0,
) -> Rows:
    """Return rows that every member weighs alike."""
    if not weight.any():
        raise ValueError(
            "class_weight gives every one of these rows a weight of zero. Pass rows "
            "of other classes too."
        )
    weights = np.repeat(weight[:, None], model.n_members, axis=1)
    return Rows(inputs, target, weights, mean_weight)


def sample_rows(
    values: np.ndarray, weight: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a bounded random sample of the rows that count, in random order."""
    return values[rng.permutation(np.flatnonzero(weight))[:_REFERENCE_ROWS]]
