"""How well predictions order the outcomes: AUC, concordance, KS, Gini and lift."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from scipy.stats import kstwobign
from sklearn.metrics import roc_curve

from .._base.estimates import UNKNOWN, Estimate, Weights
from .._data.events import Events
from .._data.ranges import cut
from .._glm.objectives.concordance import concordant_pairs
from ._balance import by_part
from ._calibration import Outcomes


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
    order = predicted if rival is None else predicted / rival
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
