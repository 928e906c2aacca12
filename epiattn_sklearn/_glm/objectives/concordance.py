"""Harrell's concordance, in time that grows as n log² n."""

import numpy as np

from ..._data.events import Events

#: Risk scores that differ by no more are tied.
_TIED = 1e-8


def concordant_pairs(
    events: Events, risk: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight of each subject's concordant partners, and of all of them.

    Two subjects are partners if one had the event while the other was still followed.
    They are concordant if the first has the higher risk, and half so if the risks tie.
    """
    event = events.event
    # At one time, an event comes before a censoring.
    turn = 2 * np.unique(events.time, return_inverse=True)[1] + ~event
    as_first = _later_and_lower(turn, risk, weight) * event
    as_second = _later_and_lower(turn.max() - turn, -risk, weight * event)
    concordant, partners = as_first + as_second
    return concordant, partners


def concordance(events: Events, risk: np.ndarray, weight: np.ndarray) -> float:
    """Return the share of pairs that are concordant, or NaN if there is no pair."""
    concordant, partners = (weight @ v for v in concordant_pairs(events, risk, weight))
    return float(concordant / partners) if partners else np.nan


def _later_and_lower(
    turn: np.ndarray, risk: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Return (2, subjects): the weight that is later and lower, and all later."""
    distinct, rank = np.unique(risk, return_inverse=True)
    below = distinct.searchsorted(risk - _TIED)
    limits = np.stack([below, distinct.searchsorted(risk + _TIED, "right")])
    span, lower = turn.max() + 1, np.zeros(len(turn))
    # The ranks below a limit are a few blocks, one for each of the limit's bits.
    for bit in range(len(distinct).bit_length()):
        keys = (rank >> bit) * span + turn
        order = keys.argsort()
        keys, totals = keys[order], np.append(0, weight[order].cumsum())
        for limit in limits >> bit:
            own = np.flatnonzero(limit & 1)
            first = keys.searchsorted((limit[own] - 1) * span + turn[own], "right")
            lower[own] += totals[keys.searchsorted(limit[own] * span)] - totals[first]
    from_here = np.append(np.bincount(turn, weight)[::-1].cumsum()[::-1], 0)
    return np.stack([lower / 2, from_here[turn + 1]])
