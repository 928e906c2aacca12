"""Each row's losses, and paired differences between two models on the same rows."""

import numpy as np
import pandas as pd

from .._base.estimates import UNKNOWN, Estimate, Weights, mean_of
from .._glm.objectives.quantities import Quantities
from ._censoring import Censored
from ._ranking import Statistic, auc, gini, harrell


def row_losses(
    prediction: np.ndarray, truth: np.ndarray, objective: Quantities | None
) -> dict[str, np.ndarray]:
    """Return losses by name, with the one that the model minimises first.

    With no `objective`, `prediction` is (rows, classes) and `truth` their positions.
    """
    if objective is None:
        is_true = truth[:, None] == np.arange(prediction.shape[1])
        squares = np.square(prediction - is_true).sum(axis=1)
        return {
            "log loss": -np.log(prediction[is_true].clip(np.finfo(float).eps)),
            "Brier score": squares / 2 if prediction.shape[1] == 2 else squares,
        }
    found = {}
    if objective.has_log_link or objective.quantile not in (None, 0.5):
        own = objective.row_losses(prediction, objective.scale(truth))
        name = "deviance" if objective.has_log_link else "pinball loss"
        found[name] = own * objective.loss_unit
    both = {
        "squared error": np.square(truth - prediction),
        "mean absolute error": np.abs(truth - prediction),
    }
    return found | dict(reversed(both.items()) if objective.quantile else both)


def differences(
    ours: np.ndarray,
    theirs: np.ndarray,
    truth: np.ndarray,
    weights: Weights,
    objective: Quantities | None,
    level: float = 0.95,
) -> dict[str, Estimate]:
    """Return our measures less theirs, in the order of `row_losses`."""
    own, other = (row_losses(each, truth, objective) for each in (ours, theirs))
    found = {}
    for name in own:
        if name == "squared error":
            roots = _root(own[name], weights) - _root(other[name], weights)
            found["root mean squared error"] = roots.estimate(weights, level)
        else:
            found[name] = mean_of(own[name] - other[name], weights, level)
    if objective is None and ours.shape[1] == 2:
        first, second = (auc(p[:, 1], truth == 1, weights) for p in (ours, theirs))
        found["AUC"] = (first - second).estimate(weights, level)
    elif objective is not None and objective.has_log_link:
        first, second = (gini(each, truth, weights) for each in (ours, theirs))
        found["Gini"] = (first - second).estimate(weights, level)
        if min(ours.min(), theirs.min()) <= 0:
            found["deviance"] = UNKNOWN
    return found


def differences_at_horizon(
    outcomes: Censored,
    score: np.ndarray,
    their_risk: np.ndarray,
    their_score: np.ndarray,
    level: float = 0.95,
) -> dict[str, Estimate]:
    """Do as `differences` for two survival models, given their risks and scores."""
    weights, known, risks = (
        outcomes.weights,
        outcomes.known,
        (outcomes.predicted, their_risk),
    )
    own, other = map(outcomes.squared_errors, risks)
    areas = [auc(risk, outcomes.seen, known) for risk in risks]
    orders = [harrell(outcomes.events, each, weights) for each in (score, their_score)]
    return {
        "Brier score": mean_of(own - other, weights, level),
        "AUC": (areas[0] - areas[1]).estimate(known, level),
        "concordance": (orders[0] - orders[1]).estimate(weights, level),
    }


def _root(squares: np.ndarray, weights: Weights) -> Statistic:
    mean = weights.mean(squares)
    return Statistic(mean**0.5, (squares - mean) / (2 * mean**0.5 or 1))


def as_frame(found: dict[str, Estimate], first: str = "value") -> pd.DataFrame:
    """Return estimates with a line for each measure."""
    index = pd.Index(list(found), name="measure")
    return pd.DataFrame(list(found.values()), index, [first, "low", "high"], float)
