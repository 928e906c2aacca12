"""How a report scores a survival model: on its risk of the event by some time."""

from typing import Any

import numpy as np
import pandas as pd

from .._base.arguments import POSITIVE
from .._base.estimates import Estimate
from .._data.events import Events
from .._data.rows import WeightedRows
from .._estimators.survival import periods_of
from .._estimators.wrappers import Resolved, resolve
from ..metrics._arrays import read_predictions
from ..metrics._censoring import Censored
from ..metrics._ranking import Scores, auc, harrell
from ..metrics._recalibration import slope_of
from .rows import Scored
from .text import between, number

#: A horizon needs this many subjects on each side.
_FEWEST_SUBJECTS = 5


class AtHorizon(Scored):
    """Subjects, whose classes are whether the event happens by the horizon.

    `fitted` is the model at that time. A prediction has a third column, the risk score.
    """

    outcomes: Censored

    def __init__(
        self,
        model: Resolved,
        kept: WeightedRows,
        y: Any,
        horizon: Any,
        threshold: float | None,
    ) -> None:
        (estimator, rows), events = model.reached, kept.events(y)
        self.horizon = horizon = _read_horizon(horizon, estimator, events)
        super().__init__(resolve(estimator.at(horizon), rows), kept)
        risk = 1 - estimator.predict_survival_function(rows, [horizon])[:, 0]
        self.prediction = np.column_stack([1 - risk, risk, estimator.predict(rows)])
        self.outcomes = Censored(risk, events, horizon, self.weights)
        _check_informative(self.outcomes)
        self.classes, self.truth = [False, True], self.outcomes.seen.astype(int)
        self.threshold, self.offset = threshold, np.zeros(len(risk))
        self.event_words = f"the event by time {horizon:,g}"
        self.aim = f"the risk of {self.event_words}"

    def constant(self) -> np.ndarray:
        """Return Kaplan and Meier's estimate, with no offset."""
        risk = self.outcomes.share().value
        return np.tile([1 - risk, risk, 0], (len(self.truth), 1))

    def scores(self, prediction: np.ndarray) -> Scores:
        """Return Graf's Brier score, the AUC by the horizon, and the concordance."""
        outcomes, (_, risk, score) = self.outcomes, prediction.T
        rankings = {
            "AUC": auc(risk, outcomes.seen, outcomes.known),
            "concordance": harrell(outcomes.events, score, self.weights),
        }
        squares = outcomes.inverse * np.square(outcomes.seen - risk)
        return Scores({"Brier score": squares}, rankings)

    def in_group(self, rows: np.ndarray, is_mixed: bool) -> dict[str, Estimate]:
        """Return the concordance and the calibration slope."""
        own = self.outcomes[rows]
        ranking = harrell(own.events, self.prediction[rows, 2], own.weights)
        return {"concordance": ranking.as_share(), "calibration slope": slope_of(own)}

    def predict(self, rival: Any, X: Any, name: str) -> np.ndarray:
        """Return the prediction of a model like scikit-survival's."""
        # A Pipeline or a search does not pass this method on.
        rival, X = resolve(rival, X, need="fitted").reached
        predict = getattr(rival, "predict_survival_function", None)
        if predict is None or not isinstance(curves := predict(X), np.ndarray | list):
            raise TypeError(
                f"{name} has no predict_survival_function like scikit-survival's. Pass "
                "its risk of the event by the horizon for each row instead."
            )
        risk = [1 - curve(self.horizon) for curve in curves]
        chances = read_predictions(risk, len(self.truth), name, 2)
        return np.column_stack([chances, rival.predict(X)])

    def read(self, stated: Any, name: str) -> np.ndarray:
        """Read risks of the event, which are their own risk score."""
        found = super().read(stated, name)
        if auc(found[:, 1], self.event, self.outcomes.known).estimate(0.99).high < 0.5:
            raise ValueError(
                f"{name} is read as risks of the event, but is higher for those who "
                "stay free of it. If it holds chances of survival, pass 1 less them."
            )
        return found[:, [0, 1, 1]]

    def remarks(self, scores: pd.DataFrame) -> list[str]:
        """Say how much is known at the horizon, and how well the model ranks."""
        n_seen = self.weights[self.outcomes.seen].n_rows
        n_lost = self.weights[self.outcomes.inverse == 0].n_rows
        concordance = Estimate(*scores.loc["concordance"].iloc[:3])
        return [
            f"By the horizon {n_seen:,} had the event and {n_lost:,} were censored, "
            "which the scores allow for. Its concordance over the whole follow-up is "
            f"{between(concordance, number)}."
        ]


def _check_informative(outcomes: Censored) -> None:
    """Refuse a horizon at which a handful of subjects would decide every verdict."""
    weights, horizon, seen = outcomes.weights, outcomes.horizon, outcomes.seen
    n_expected = weights.count @ outcomes.predicted
    if weights[(outcomes.events.time >= horizon) & ~seen].n_rows < _FEWEST_SUBJECTS:
        cause = "are followed so long without the event. Choose an earlier horizon"
    elif max(weights[seen].n_rows, n_expected) < _FEWEST_SUBJECTS:
        cause = "have the event by then, or are expected to. Choose a later horizon"
    else:
        return
    raise ValueError(
        f"horizon={horizon:g} cannot be scored: fewer than {_FEWEST_SUBJECTS} subjects "
        f"{cause}, in the unit of y, or pass more rows."
    )


def _read_horizon(horizon: Any, estimator: Any, y: Events) -> float:
    """Check that both the model and these rows reach the horizon."""
    if horizon is None:
        raise ValueError(
            "A survival model is scored on its risk of the event by some time. Pass "
            "that time as horizon, in the unit of y."
        )
    POSITIVE.check(horizon, "horizon")
    periods_of(estimator).read_times(horizon, "horizon")
    if not ((y.time > horizon) | ((y.time == horizon) & ~y.event)).any():
        raise ValueError(
            f"No subject in y is followed past horizon={horizon:g}: the longest time "
            f"is {y.time.max():g}. Choose an earlier horizon, in the unit of y."
        )
    return float(horizon)
