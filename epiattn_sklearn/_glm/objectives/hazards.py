"""A time to an event: its piecewise-constant hazard's likelihood, and concordance."""

import math
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from scipy.special import exprel
from torch import Tensor

from ..._data.events import Events
from .base import Prediction, Quadratic, Target, Weighing
from .quantities import Quantities

#: The curvature of the loss of a fair label, which has an `information` of 1.
_FAIR = 0.25
#: Risk scores that differ by no more are tied.
_TIED = 1e-8


@dataclass
class Hazards(Quantities):
    """A row is one subject in one period, and its output is the log of a hazard.

    The target is (rows, 2): the baseline that the row outlasted, negated if it then had
    the event; and the baseline's jump there, if many events are tied. The loss is
    Poisson's, and for a jump that of a complementary log-log link. Under it the rows of
    a subject are independent. `unit` is the hazard that an output of 0 stands for.
    """

    quantile: float | None = None
    power: float = 1.0
    is_constant: bool = False

    constant_name = "one survival curve for all"
    prediction_name = "the hazard"
    row_name = "person-period"

    def read(self, y: Any, n_rows: int, argument: str) -> NoReturn:
        """Refuse a y, since no row has an outcome at one moment."""
        raise TypeError(
            "The hazard at one time cannot be set against y. Pass the survival model "
            "itself to model_report, relevance_evidence or contrast."
        )

    def decode(self, target: np.ndarray) -> NoReturn:
        """Refuse to let a callback score person-periods as if they were subjects."""
        raise ValueError(
            "A scoring callback cannot score a survival model, which trains on periods "
            "of follow-up. Watch 'valid_loss' instead."
        )

    def weigh(self, target: Target, *, whole: bool) -> Weighing:
        """Weigh all rows alike. They tell as much as the events among them."""
        rate = np.average(self.strata(target.values), weights=target.weight)
        self.information = float(np.clip(rate / _FAIR, 1e-3, 1))
        return Weighing()

    def exposures(self, target: np.ndarray) -> np.ndarray:
        """Return the events that the baseline expects in each row."""
        return np.abs(target[:, 0]) + target[:, 1] / 2

    def strata(self, target: np.ndarray) -> np.ndarray:
        """Return 1 for an event, and else 0, also of subjects' exits."""
        return (target.reshape(len(target), -1)[:, 0] < 0).astype(int)

    def best_shift(
        self, outputs: np.ndarray, target: np.ndarray, weight: np.ndarray
    ) -> float:
        """Return the log of the events seen over those expected."""
        expected = weight @ (self.exposures(target) * np.exp(outputs))
        return math.log(weight @ self.strata(target) / expected)

    def _deviances(self, outputs: Tensor, target: Tensor, reach: float) -> Tensor:
        # The constant of a true deviance would be huge for an event with no exposure.
        log, (exposure, jump) = outputs.clamp(-reach, reach), target.unbind(-2)
        factor = log.exp()
        hazard = (jump * factor).clamp(min=1e-12)
        within = (-(-hazard).expm1() / hazard).log()
        return 2 * (exposure.abs() * factor - (exposure < 0) * (log + within))

    def _row_deviances(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        return super()._row_deviances(outputs, target.T)

    def loss(self, outputs: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        """Return the negative log likelihood, in nats a row."""
        return self._mean_deviance(outputs, target, weight) / 2

    def quadratic(self, outputs: np.ndarray, target: Target) -> Quadratic:
        """Return the loss near these outputs."""
        y, factor = target.values, self.as_target(outputs)
        expected, hazard = np.abs(y[:, :1]) * factor, y[:, 1:] * factor
        seen = (y[:, :1] < 0) / exprel(hazard)
        curvature = expected + seen * (seen + hazard - 1).clip(0)
        return Quadratic(
            seen - expected,
            curvature[:, 0],
            lambda v: curvature * v,
            lambda change: self._row_deviances((outputs + change)[:, 0], y) / 2,
        )

    # There is no dispersion to estimate, or to follow in training.
    dispersion, training_loss = Prediction.dispersion, Prediction.training_loss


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
