"""What follows from acting on the rows whose probability reaches a threshold."""

import numpy as np
import pandas as pd

from .._base.estimates import Estimate, Weights, mean_of, share_of

THRESHOLDS = np.arange(1, 100) / 100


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
