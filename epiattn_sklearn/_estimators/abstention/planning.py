"""Choose which thresholds to test, in what order, from rows set aside for that.

Nothing here needs to be right for the guarantee to hold, since the tests use other
rows. A poor plan only costs coverage.

The plan starts where a rule should answer enough rows, with few enough errors, to pass.
That start gets most of the allowed failure probability, and eight others share a fifth
if rows are plentiful. `risk` describes the tests.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, pdtr
from scipy.stats import nbinom

from ..._base.disclosure import summary
from ..._base.messages import progress
from ..._glm.objectives import Classes, Target
from ..._glm.solver import fit_glm

_N_STEPS = 250
_N_SCENARIOS = 32
# Head starts, in log-odds, tried for a class whose misses are bounded.
_HEAD_STARTS = (0.75, 1.5, 2.5, 4.0, 30.0)
# More such classes than this get their head start together, not each in turn.
_MAX_APART = 4
# The share of the error probability kept for other starts, in case the plan is bad.
_RESERVE = 0.2
_N_RESTARTS = 8


@dataclass(frozen=True)
class Predictions:
    """Predictions and truth, with classes as column positions in `proba`."""

    proba: np.ndarray
    predicted: np.ndarray
    truth: np.ndarray

    @property
    def score(self) -> np.ndarray:
        """The probability of each row's predicted class."""
        return self.proba[np.arange(len(self.proba)), self.predicted]

    @property
    def wrong(self) -> np.ndarray:
        """Whether each row's prediction is wrong."""
        return self.predicted != self.truth

    def take(self, index: np.ndarray) -> "Predictions":
        """Return the rows at `index`."""
        return Predictions(self.proba[index], self.predicted[index], self.truth[index])


def allowed_errors(n_rows: np.ndarray | int, bound: float, level: float) -> np.ndarray:
    """Return the most errors in `n_rows` that pass the binomial test; -1 if none."""
    errors = np.arange(int(np.max(n_rows) * bound) + 2)
    needed = nbinom.isf(level, errors + 1, bound) + errors + 1
    return np.searchsorted(needed, n_rows, side="right") - 1


class Planner:
    """A rough model of which rows are wrong, with its own uncertainty.

    The log-odds of an error is a line in the log-odds that the classifier states,
    with an offset for each predicted class. The prior is a calibrated classifier.
    """

    def __init__(self, rows: Predictions, n_tested: int) -> None:
        self.rows = rows
        n_rows, n_classes = rows.proba.shape
        self._stated = _error_log_odds(rows.score)
        design = np.column_stack(
            [self._stated, np.ones(n_rows), np.eye(n_classes)[rows.predicted]]
        )
        variance = np.r_[0.35, 0.5, np.full(n_classes, 0.6)] ** 2
        # As the offset, the stated log-odds centre the slope's prior on 1.
        target = Target(rows.wrong * 1, np.ones(n_rows), self._stated)
        fit = fit_glm(
            design, Classes(np.arange(2)), target, variance, weight=target.weight
        )
        mean, covariance = fit.coefficients[:, 0], fit.last.covariance
        mean[0] += 1
        self._slope = max(mean[0], 0.05)
        self._offsets = mean[1] + mean[2:]
        rng = np.random.default_rng(0)
        draws = rng.multivariate_normal(
            mean, covariance, _N_SCENARIOS, method="cholesky"
        )
        # By scenario: each row's chance of an error, and the tested rows it stands for.
        self._error = expit(draws @ design.T)
        # Observed errors count too, since the surest rows can be wrong in a way that
        # no line describes.
        trust = rng.random((_N_SCENARIOS, 1)) * n_rows / (n_rows + 30)
        self._error += trust * (rows.wrong - self._error)
        mass = rng.exponential(size=(_N_SCENARIOS, n_rows + 1))
        self._mass = n_tested * mass[:, 1:] / mass.sum(axis=1, keepdims=True)

    def plan(
        self,
        max_error: float,
        max_miss: dict[int, float],
        level: float,
        only: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return thresholds (steps, classes), ever looser, and each step's level.

        The levels sum to `level`. With `only`, no other class is ever answered.
        """
        n_classes = len(self._offsets)
        shifts: list[np.ndarray] = [np.zeros(n_classes)]
        teams = [[k] for k in max_miss]
        if len(teams) > _MAX_APART:
            teams = [list(max_miss)] * (len(max_miss) < n_classes)
        shifts += [
            -head * np.isin(np.arange(n_classes), team)
            for team in teams
            for head in _HEAD_STARTS
        ]
        plans = [
            self._forecast(self._offsets + shift, max_error, max_miss, level, only)
            for shift in progress(shifts, "Planning thresholds")
        ]
        _, path, start, has_slack = max(plans, key=lambda plan: plan[0])
        reserve = _RESERVE if has_slack else 0.0
        restarts = np.linspace(0, len(path) - 1, _N_RESTARTS + 1)[1:].astype(int)
        levels = np.bincount(restarts) * level * reserve / _N_RESTARTS
        levels[start] += level * (1 - reserve)
        if only is not None:
            path[:, np.arange(n_classes) != only] = np.inf
        return path, levels

    def _forecast(
        self,
        offsets: np.ndarray,
        max_error: float,
        max_miss: dict[int, float],
        level: float,
        only: int | None,
    ) -> tuple[float, np.ndarray, int, bool]:
        """Return a path's expected yield, thresholds, best start, and slack there."""
        rows = self.rows
        key = self._slope * self._stated + offsets[rows.predicted]
        order = np.argsort(key)
        if only is not None:
            order = order[rows.predicted[order] == only]
        if not len(order):
            return 0.0, np.zeros((1, len(offsets))), 0, False
        # The margin keeps tied rows on the answered side in spite of rounding.
        steps = np.quantile(summary(key[order]), np.linspace(0, 1, _N_STEPS))
        steps = np.unique(steps[steps >= key[order[0]]]) + 1e-6
        tail = steps[-1] + np.array([0.25, 0.5, 1.0, np.inf])
        steps = np.concatenate([steps, tail])
        last = np.searchsorted(key[order], steps) - 1

        def along_path(values: np.ndarray) -> np.ndarray:
            return np.cumsum((self._mass * values)[:, order], axis=1)[:, last]

        answered = along_path(np.ones(len(key)))
        tests = [(along_path(self._error), answered, max_error)]
        for k, bound in max_miss.items():
            is_k = rows.predicted == k
            share = rows.proba[:, k] + 1e-12
            share /= np.maximum(1 - rows.score, 0) + 1e-12 * (len(offsets) - 1)
            missed = self._error * np.where(is_k, 0, np.minimum(share, 1))
            members = self._mass * np.where(is_k, 1 - self._error, missed)
            tests.append(
                (along_path(missed), members.sum(axis=1, keepdims=True), bound)
            )

        chance, spare = np.ones_like(answered), np.full(len(steps), np.inf)
        for errors, trials, bound in progress(tests, "Forecasting each bound"):
            allowed = allowed_errors(trials, bound, level)
            chance *= np.where(allowed < 0, 1e-3, 1) * pdtr(allowed.clip(0), errors)
            spare = np.minimum(spare, allowed.mean(axis=0))
        mean_chance = chance.mean(axis=0)
        # Of the starts that are about as safe, a late one leaves fewer steps to fail
        # at, but the very last is on the edge of too many errors.
        safe = np.flatnonzero(mean_chance >= 0.93 * mean_chance.max())
        start = int(safe[(len(safe) - 1) * 3 // 4])
        if not spare[-1] > 0 and not max_miss:
            start = int(safe[-1])
        reached = np.minimum.accumulate(chance[:, start:], axis=1)
        gains = np.diff(answered[:, start:], axis=1, prepend=0)
        path = np.minimum.accumulate(_score((steps[:, None] - offsets) / self._slope))
        return float((reached * gains).sum()), path, start, bool(spare[start] >= 1)


def _error_log_odds(score: np.ndarray) -> np.ndarray:
    """Return the stated log-odds of an error, damped where models overstate it."""
    return 5 * np.arcsinh(-logit(np.clip(score, 1e-15, 1 - 1e-15)) / 5)


def _score(log_odds: np.ndarray) -> np.ndarray:
    """Invert `_error_log_odds`."""
    return expit(-5 * np.sinh(np.clip(log_odds, -100, 100) / 5))
