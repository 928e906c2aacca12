"""Whether a model's predictions are spread as they were on earlier rows."""

from typing import Any

import numpy as np
from scipy.special import ndtr

from ..._base.estimates import Weights
from ..._data.ranges import range_ends
from .chance import excess, psi

#: The running shares are compared at these quantiles of both samples together.
_PLACES = np.array([0.01, 0.025, *np.arange(1, 20) / 20, 0.975, 0.99])
_DECILES = np.arange(1, 10) / 10

Sample = tuple[np.ndarray, Weights]


def score_drift(then: Sample, now: Sample, false_alarms: float) -> dict[str, Any]:
    """Compare two samples of scores, (rows, outputs). The worst output speaks."""
    p_values, indices, shifts = [], [], []
    for before, after in zip(then[0].T, now[0].T, strict=True):
        samples = (before, then[1]), (after, now[1])
        p_values.append(_p_value(*samples))
        indices.append(_stability_index(*samples))
        shifts.append(now[1].mean(after) - then[1].mean(before))
    return {
        "score_psi": max(indices),
        "score_shift": shifts[0] if len(shifts) == 1 else max(map(abs, shifts)),
        "score_drifted": bool(min(p_values) * len(p_values) <= false_alarms),
    }


def _shares(sample: Sample, edges: np.ndarray) -> np.ndarray:
    """Return the share of the weight up to each edge in turn, and beyond the last."""
    score, weight = sample[0], sample[1].weight
    return np.bincount(edges.searchsorted(score), weight, len(edges) + 1) / weight.sum()


def _p_value(then: Sample, now: Sample) -> float:
    scores = np.concatenate([then[0], now[0]])
    mass = [w.weight / w.weight.sum() * w.effective for _, w in (then, now)]
    edges = range_ends(scores, _PLACES, Weights.of(np.concatenate(mass)))
    before, after = (_shares(sample, edges).cumsum()[:-1] for sample in (then, now))
    errors = excess(before, then[1].effective, after, now[1].effective)
    return float(2 * len(edges) * ndtr(-np.abs(errors).max()))


def _stability_index(then: Sample, now: Sample) -> float:
    edges = range_ends(then[0], _DECILES, then[1])
    n_rows = max(then[1].effective, now[1].effective)
    return psi(_shares(then, edges), _shares(now, edges), n_rows)
