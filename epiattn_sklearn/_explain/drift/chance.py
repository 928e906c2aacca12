"""How far histograms or scores differ, and how often chance takes them that far."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, rel_entr
from scipy.stats import chi2

from ..._base.estimates import Weights
from ..._data.grouping import range_ends
from ..._data.support import Support
from .histograms import Histogram

#: A curve's running sum is compared in about this many places.
_CUTS = 20
_PSI_BINS = 10
#: A level with fewer rows, in training and now together, is only tested alone.
_LEAST_ROWS = 5
#: For the PSI, levels with a smaller share of the training rows are pooled.
_RARE = 0.02
#: The running shares are compared at these quantiles of both samples together.
_PLACES = np.array([0.01, 0.025, *np.arange(1, 20) / 20, 0.975, 0.99])
_DECILES = np.arange(1, 10) / 10

Sample = tuple[np.ndarray, Weights]


def excess(
    then: ArrayLike, n_then: ArrayLike, now: ArrayLike, n_now: ArrayLike
) -> np.ndarray:
    """Return by how many standard errors a share has risen, allowing for both sizes.

    It is the signed root of the G statistic, with Yates's correction: unlike a plain
    z-score it holds for rare events, and unlike Fisher's test for parts of rows.
    """
    p, n, q, m = np.broadcast_arrays(np.clip(then, 0, 1), n_then, now, n_now)
    q = q.clip(0, 1)
    pooled = (n * p + m * q) / (n + m)
    rows = m * (q - pooled)
    rows = np.sign(rows) * (np.abs(rows) - 0.5).clip(0)
    pooled = pooled.clip(1e-15, 1 - 1e-15)
    g = np.zeros(p.shape)
    for size, share in ((n, pooled - rows / n), (m, pooled + rows / m)):
        share = share.clip(0, 1)
        g += 2 * size * (rel_entr(share, pooled) + rel_entr(1 - share, 1 - pooled))
    return np.asarray(np.sign(rows) * np.sqrt(g.clip(0)))


def design_effects(training: Support, group_size: float, alike: Any) -> np.ndarray:
    """Return how groups raise each column's variance then and now, (2, columns).

    `alike` has the batch's correlations. Where neither side can tell, it takes 1.
    """
    if training.correlations is not None:
        alike = np.fmax(alike, training.correlations)
    sizes = np.array([training.group_size or group_size, group_size])
    return np.asarray(1 + np.outer(sizes - 1, np.nan_to_num(alike, nan=1)))


def n_independent(numbers: np.ndarray, weights: Weights) -> float:
    """Return how many independent rows would tell as much of how numbers are spread."""
    alike = np.nan_to_num(weights.correlations(numbers[:, None] * 1.0)[0], nan=1)
    return float(weights.effective / (1 + (weights.group_size - 1) * alike))


def p_value(then: Histogram, now: Histogram, *, pooled: bool) -> float:
    """Bound the chance that two samples of one population differ this much.

    With `pooled`, the column's rare levels count as missing.
    """
    families = [_of_kinds(then, now, pooled)]
    if then.numbers and now.numbers:
        families.append(_of_numbers(then, now))
    p_values = [2 * len(scores) * ndtr(-np.abs(scores).max()) for scores in families]
    if len(then.shares) > 4:
        p_values.append(_of_all_levels(then, now))
    return min(1.0, len(p_values) * float(min(p_values)))


def _of_all_levels(then: Histogram, now: Histogram) -> float:
    """Test the levels together, for many small changes that none shows alone."""
    counts = np.array([h.shares[2:] * h.n_rows for h in (then, now)])
    counts = counts[:, counts.sum(axis=0) >= _LEAST_ROWS]
    if counts.shape[1] < 2 or counts.sum(axis=1).min() < _LEAST_ROWS:
        return 1.0
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    # Where few rows are expected, Pearson's statistic varies more than a chi-square.
    variance = 2 * (counts.shape[1] - 1) + (1 / expected.min(axis=0)).sum()
    scale = variance / (2 * (counts.shape[1] - 1))
    statistic = (np.square(counts - expected) / expected).sum()
    return float(chi2.sf(statistic / scale, (counts.shape[1] - 1) / scale))


def _of_kinds(then: Histogram, now: Histogram, pooled: bool) -> np.ndarray:
    """Score the shares of missing, unseen and special values, and of each level."""
    scores = excess(then.shares, then.n_rows, now.shares, now.n_rows)
    levels = then.shares[2:]
    if len(levels) and not len(then.knots):
        # Training chose the levels, so its own rows never miss them. New rows do, about
        # as often as training rows had a level that only just got in.
        rarest = levels.min() if pooled else 1 / then.n_rows
        marginal = levels[levels < rarest + 1.5 / then.n_rows].sum()
        at = 0 if pooled else 1
        more = excess(
            then.shares[at] + marginal, then.n_rows, now.shares[at], now.n_rows
        )
        scores[at] = min(scores[at], max(more.item(), 0))
    return scores


def _of_numbers(then: Histogram, now: Histogram) -> np.ndarray:
    """Score the share beyond the range, and the share below some of the knots."""
    n, m = then.n_rows * then.numbers, now.n_rows * now.numbers
    before, after = (np.cumsum(h.knot_shares)[:-1] / h.numbers for h in (then, now))
    scores = [excess([0], n, now.beyond / now.numbers, m)]
    if then.moments and now.moments:
        mean, variance = then.moments
        # A share's variance, p(1 - p), is far above that of numbers within a range.
        widest = max(mean * (1 - mean), 1e-12)
        factor = max(1.0, widest / max(variance, now.moments[1]))
        scores.append(excess(before, n * factor, after, m * factor))
        # A wider spread shows beyond the range, and a narrower one here.
        square = min(variance, now.moments[1] + (now.moments[0] - mean) ** 2)
        farthest = max(mean, 1 - mean) ** 2
        scores.append(excess([variance / farthest], n, square / farthest, m))
    else:
        cuts = _cuts(before, _CUTS)
        scores.append(excess(before[cuts], n, after[cuts], m))
    return np.concatenate(scores)


def _cuts(running: np.ndarray, n_bins: int) -> np.ndarray:
    """Return the places in a running sum that lie on either side of even steps."""
    if len(running) < n_bins:
        return np.arange(len(running))
    steps = (np.arange(n_bins - 1) + 1) / n_bins
    above = running.searchsorted(steps).clip(max=len(running) - 1)
    # Where one value has many rows, the steps on it would all fall after it.
    places, counts = np.unique(above, return_counts=True)
    return np.union1d(places, (places[counts > 1] - 1).clip(0))


def stability_index(then: Histogram, now: Histogram) -> float:
    """Return the PSI over deciles of the numbers, and the commoner other values."""
    running = np.cumsum(then.knot_shares)[:-1] / (then.numbers or 1)
    starts = np.append(0, _cuts(running, _PSI_BINS) + 1)[: len(then.knots)]
    is_rare = then.shares < _RARE
    is_rare[:2] = False
    p, q = (
        np.r_[
            h.shares[~is_rare],
            h.shares[is_rare].sum(),
            np.add.reduceat(h.knot_shares, starts),
        ]
        for h in (then, now)
    )
    return psi(p, q, max(then.n_rows, now.n_rows))


def psi(then: np.ndarray, now: np.ndarray, n_rows: float) -> float:
    """Return the population stability index of two sets of shares."""
    # An empty bin would make it infinite, so it counts as half a row.
    p, q = then.clip(0.5 / n_rows), now.clip(0.5 / n_rows)
    return float((q - p) @ np.log(q / p))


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
    errors = excess(before, n_independent(*then), after, n_independent(*now))
    return float(2 * len(edges) * ndtr(-np.abs(errors).max()))


def _stability_index(then: Sample, now: Sample) -> float:
    edges = range_ends(then[0], _DECILES, then[1])
    n_rows = max(then[1].effective, now[1].effective)
    return psi(_shares(then, edges), _shares(now, edges), n_rows)
