"""A model's losses, how well it ranks, and what follows from acting at a threshold."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from scipy.stats import kstwobign
from sklearn.metrics import roc_curve

from .._base.estimates import UNKNOWN, Estimate, Weights, mean_of, share_of
from .._data.events import Events
from .._data.grouping import cut
from .._glm.objectives.hazards import concordant_pairs
from .._glm.objectives.quantities import Quantities
from ._balance import by_part
from ._calibration import Outcomes

THRESHOLDS = np.arange(1, 100) / 100


class Statistic(NamedTuple):
    """A figure, and each row's influence on it, so that two of them can be paired."""

    value: float
    influence: np.ndarray
    weights: Weights

    def __sub__(self, other: "Statistic") -> "Statistic":
        return Statistic(
            self.value - other.value, self.influence - other.influence, self.weights
        )

    def estimate(self, level: float = 0.95) -> Estimate:
        """Return it with Wald's interval."""
        error = self.weights.error(self.influence, level)
        return Estimate.normal(self.value, error, level)

    def as_share(self) -> Estimate:
        """Return it with Wald's interval on the logit scale."""
        share = self.value
        if not 1e-12 < share < 1 - 1e-12:
            return Estimate(share, np.nan, np.nan)
        error = self.weights.error(self.influence) / (share * (1 - share))
        return Estimate(share, *expit(Estimate.normal(logit(share), error)[1:]))


def _share_below(score: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Return the share of `mass` below each row's score, with half of that tied."""
    place = np.unique(score, return_inverse=True)[1]
    at = np.bincount(place, mass) / mass.sum()
    return np.asarray(at.cumsum() - at / 2)[place]


def auc(score: np.ndarray, event: np.ndarray, weights: Weights) -> Statistic:
    """Return the area under the ROC curve, with DeLong's influence."""
    area, influence = np.nan, np.full(len(score), np.nan)
    if weights.weight[event].any() and weights.weight[~event].any():
        for own, sign in (~event, -1), (event, 1):
            beaten = _share_below(sign * score, weights.weight * ~own)[own]
            area, n_rows = weights[own].mean(beaten), weights[own].effective
            unbiased = (1 - 1 / n_rows) ** -0.5 if n_rows > 1.5 else np.nan
            influence[own] = (beaten - area) / weights.mean(own) * unbiased
    return Statistic(area, influence, weights)


def harrell(events: Events, risk: np.ndarray, weights: Weights) -> Statistic:
    """Return the concordance, with the influence of a ratio of U-statistics."""
    concordant, partners = concordant_pairs(events, risk, weights.weight)
    if not (mean := weights.mean(partners)):
        return Statistic(np.nan, np.full(len(risk), np.nan), weights)
    share = weights.mean(concordant) / mean
    return Statistic(share, 2 * (concordant - share * partners) / mean, weights)


def ks_of(score: np.ndarray, event: np.ndarray, weights: Weights) -> Estimate:
    """Return the widest gap between the two classes' distributions of the score."""
    if event.all() or not event.any():
        return UNKNOWN
    false, true, _ = roc_curve(event, score, sample_weight=weights.weight)
    gap = float(np.abs(true - false).max())
    # Smirnov's band allows for the choice of the widest place.
    variance = sum(
        weights[own].design_effect(score[own], 0.95) / weights[own].effective
        for own in (event, ~event)
    )
    half = kstwobign.ppf(0.95) * variance**0.5
    return Estimate(gap, max(gap - half, 0), min(gap + half, 1))


def gini(score: np.ndarray, amount: np.ndarray, weights: Weights) -> Statistic:
    """Return twice the area between the ordered Lorenz curve and the diagonal."""
    if not amount.any():
        return Statistic(np.nan, np.full(len(score), np.nan), weights)
    relative = amount / weights.mean(amount)
    below = _share_below(score, weights.weight)
    above = _share_below(-score, weights.weight * relative)
    area = weights.mean(relative * below)
    return Statistic(
        2 * area - 1, 2 * (relative * (below - area) + above - area), weights
    )


def lift(
    outcomes: Outcomes, n_bins: int, rival: np.ndarray | None = None
) -> pd.DataFrame:
    """Return means in bins of equal weight, by the prediction over any `rival`."""
    weights, predicted = outcomes.weights, outcomes.predicted
    order = outcomes.learned if rival is None else predicted / rival
    if rival is not None:
        # A rival that is a multiple of ours differs in ratio only by rounding.
        order = order.astype(np.float32)
    bins = cut(order, np.arange(n_bins) / n_bins, weights)
    table, total = by_part(outcomes, bins), np.bincount(bins, weights.weight)
    table.insert(0, "share", total / total.sum())
    table.insert(0, "rows", table.pop("rows"))
    if rival is not None:
        table.insert(3, "rival", np.bincount(bins, weights.weight * rival) / total)
    return table.set_axis(pd.RangeIndex(1, len(total) + 1, name="bin"))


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


def by_measure(found: dict[str, Estimate], first: str = "value") -> pd.DataFrame:
    """Return estimates with a line for each measure."""
    index = pd.Index(list(found), name="measure")
    return pd.DataFrame(list(found.values()), index, [first, "low", "high"], float)


def benefits(flagged: np.ndarray, event: np.ndarray, threshold: float) -> np.ndarray:
    """Return each row's net benefit: 1 for a hit, less the odds for a false alarm."""
    return flagged * np.where(event, 1, -threshold / (1 - threshold))


def at_threshold(
    flagged: np.ndarray, event: np.ndarray, weights: Weights, threshold: float
) -> dict[str, Estimate]:
    """Return the measures of a diagnostic test."""
    shares = {
        "share flagged": (flagged, event | ~event),
        "sensitivity": (flagged, event),
        "specificity": (~flagged, ~event),
        "positive predictive value": (event, flagged),
        "negative predictive value": (~event, ~flagged),
    }
    found = {
        name: share_of(flags[among], weights[among])
        for name, (flags, among) in shares.items()
    }
    if threshold < 1:
        found["net benefit"] = mean_of(benefits(flagged, event, threshold), weights)
    return found


def net_benefit(
    probability: np.ndarray, event: np.ndarray, weights: Weights, thresholds: np.ndarray
) -> pd.DataFrame:
    """Return Vickers and Elkin's decision curve, beside that of flagging every row."""
    order, share = np.argsort(probability), weights.weight / weights.weight.sum()
    first = probability[order].searchsorted(thresholds)
    hits, alarms = (
        np.append((share * flags)[order][::-1].cumsum()[::-1], 0)
        for flags in (event, ~event)
    )
    odds = thresholds / (1 - thresholds)
    return pd.DataFrame(
        {
            "threshold": thresholds,
            "net_benefit": hits[first] - odds * alarms[first],
            "treat_all": hits[0] - odds * alarms[0],
        }
    )


def risks_by_confidence(errors: np.ndarray, confidence: np.ndarray) -> pd.DataFrame:
    """Return the share of rows that reach each confidence, and their mean error."""
    each = pd.Series(errors, dtype=float).groupby(confidence).agg(["sum", "size"])[::-1]
    total, n_rows = each.cumsum().to_numpy().T
    curve = {"coverage": n_rows / len(errors), "risk": total / n_rows}
    return pd.DataFrame(curve, each.index.rename("threshold")).reset_index()
