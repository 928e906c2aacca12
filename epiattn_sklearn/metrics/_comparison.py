"""Each row's losses, and paired differences between two models on the same rows."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from .._base.estimates import Estimate, Weights, mean_of
from .._glm.objectives.quantities import Quantities
from ._ranking import Statistic, auc, gini


class Scores(NamedTuple):
    """One model's results, in a form that can be paired with another's."""

    #: Each row's losses, with the one that the model minimises first.
    losses: dict[str, np.ndarray]
    rankings: dict[str, Statistic]


def scores_of(
    prediction: np.ndarray,
    truth: np.ndarray,
    weights: Weights,
    objective: Quantities | None,
) -> Scores:
    """Score numbers or, with no `objective`, probabilities of the classes `truth`."""
    losses, rankings = {}, {}
    if objective is None:
        is_true = truth[:, None] == np.arange(prediction.shape[1])
        squares = np.square(prediction - is_true).sum(axis=1)
        losses["log loss"] = -np.log(prediction[is_true].clip(np.finfo(float).eps))
        losses["Brier score"] = squares
        if prediction.shape[1] == 2:
            losses["Brier score"] = squares / 2
            rankings["AUC"] = auc(prediction[:, 1], truth == 1, weights)
        return Scores(losses, rankings)
    if objective.has_log_link or objective.quantile not in (None, 0.5):
        own = objective.row_losses(prediction, objective.scale(truth))
        name = "deviance" if objective.has_log_link else "pinball loss"
        losses[name] = own * objective.loss_unit
    if objective.has_log_link:
        rankings["Gini"] = gini(prediction, truth, weights)
        if prediction.min() <= 0:
            losses["deviance"] = np.full(len(truth), np.nan)
    both = {
        "squared error": np.square(truth - prediction),
        "mean absolute error": np.abs(truth - prediction),
    }
    losses |= reversed(both.items()) if objective.quantile else both.items()
    return Scores(losses, rankings)


def differences(
    ours: Scores, theirs: Scores, weights: Weights, level: float = 0.95
) -> dict[str, Estimate]:
    """Return our measures less theirs."""
    found = {}
    for name, own in ours.losses.items():
        if name == "squared error":
            roots = _root(own, weights) - _root(theirs.losses[name], weights)
            found["root mean squared error"] = roots.estimate(level)
        else:
            found[name] = mean_of(own - theirs.losses[name], weights, level)
    for name, ranking in ours.rankings.items():
        found[name] = (ranking - theirs.rankings[name]).estimate(level)
    return found


def _root(squares: np.ndarray, weights: Weights) -> Statistic:
    mean = weights.mean(squares)
    return Statistic(mean**0.5, (squares - mean) / (2 * mean**0.5 or 1), weights)


def as_frame(found: dict[str, Estimate], first: str = "value") -> pd.DataFrame:
    """Return estimates with a line for each measure."""
    index = pd.Index(list(found), name="measure")
    return pd.DataFrame(list(found.values()), index, [first, "low", "high"], float)
