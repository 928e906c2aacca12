"""How far a classifier's members and draws disagree about each row."""

from typing import Any

import numpy as np
from scipy.special import entr

#: The measures by which rows may be withheld.
CRITERIA = ("probability", "epistemic", "std")


def measure_uncertainty(model: Any, draws: np.ndarray) -> dict[str, np.ndarray]:
    """Return each measure, and the "predicted" class with its "top" probability.

    Every measure grows with uncertainty, so "probability" is one minus the top one.
    """
    each, probability = model.objective.predict_each(draws), model.combine(draws)
    aleatoric = entr(each).sum(axis=2).mean(axis=0)
    epistemic = np.maximum(entr(each.mean(axis=0)).sum(axis=1) - aleatoric, 0)
    predicted = probability.argmax(axis=1)
    return {
        "aleatoric": aleatoric,
        "epistemic": epistemic,
        "total": aleatoric + epistemic,
        "std": each[:, np.arange(len(predicted)), predicted].std(axis=0),
        # Summing the others keeps apart rows whose top probability rounds to 1.
        "probability": np.sort(probability, axis=1)[:, :-1].sum(axis=1),
        "predicted": predicted,
        "top": probability.max(axis=1),
    }
