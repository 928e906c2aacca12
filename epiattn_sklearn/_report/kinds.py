"""How a report scores a regressor, a classifier and a survival model."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV

from .._base.disclosure import MIN_ROWS
from .._base.estimates import Estimate, mean_of, share_of
from .._base.messages import some
from .._data.rows import WeightedRows
from .._data.tables.cells import as_objects, find_labels
from .._data.vectors import encode_labels
from .._estimators.regressors import shortfall
from .._estimators.selective import SelectiveClassifier
from .._estimators.survival import periods_of, read_horizon
from .._estimators.wrappers import THRESHOLDS, Resolved, resolve, threshold_of
from .._glm.objectives import Target
from ..metrics._arrays import read_predictions
from ..metrics._calibration import Outcomes, slope_of
from ..metrics._censoring import Censored, KaplanMeier
from ..metrics._ranking import Scores, auc, gini, harrell
from .rows import Groupings, Scored
from .scores import floored, n_bins
from .text import between, number

#: A horizon needs this many subjects on each side.
_FEWEST_SUBJECTS = 5
_BY_RISK = {2: ["lower half", "upper half"], 3: ["lowest", "middle", "highest"]}


class OfNumbers(Scored):
    """A regressor's rows."""

    def __init__(
        self, model: Resolved, kept: WeightedRows, y: Any, name: str | None
    ) -> None:
        super().__init__(model, kept)
        objective = self.fitted.objective
        self.truth = objective.read(kept.target(y), len(self.values), "y")
        self.prediction = self.answer = self.fitted.predict(self.values)
        offset = objective.step * self.offset
        self.outcomes = Outcomes(
            self.answer, self.truth, self.weights, objective, offset
        )
        what = f"{objective.quantile:g} quantile" if objective.quantile else "mean"
        self.aim = f"the {what} of {name or 'y'}"
        has_spread = hasattr(model.estimator, "predict_interval")
        if has_spread and not shortfall(model.estimator, 0.9):
            low, high = model.estimator.predict_interval(model.rows, 0.9).T
            self.covered = (low <= self.truth) & (self.truth <= high)

    def constant(self) -> np.ndarray:
        """Return the number with the least loss, plus any offset."""
        objective = self.fitted.objective
        target = Target(objective.scale(self.truth), self.weights.weight, self.offset)
        best = objective.baseline(target, len(self.truth))[0] + self.offset
        return np.asarray(objective.link(objective.origin + objective.step * best))

    def scores(self, prediction: np.ndarray) -> Scores:
        """Score a prediction. Its Gini takes an offset as the log of an exposure."""
        found = super().scores(prediction)
        if self.in_logs and np.ptp(self.offset):
            exposure = np.exp(self.outcomes.offset - self.outcomes.offset.max())
            weights = replace(self.weights, weight=self.weights.weight * exposure)
            rate = (prediction / exposure).astype(np.float32)
            found.rankings["Gini"] = gini(rate, self.truth / exposure, weights)
        return found

    def in_group(self, rows: np.ndarray, is_mixed: bool) -> dict[str, Estimate]:
        """Return the size of the errors, and how often an interval holds y."""
        errors, weights = np.abs(self.truth - self.answer)[rows], self.weights[rows]
        found = {"mean absolute error": floored(mean_of(errors, weights))}
        if self.covered is not None:
            found["within the 90% interval"] = share_of(self.covered[rows], weights)
        return found

    def predict(self, rival: Any, X: Any, name: str) -> np.ndarray:
        """Return another regressor's numbers."""
        if hasattr(rival, "__sklearn_tags__") and is_classifier(rival):
            raise TypeError(
                f"{name} is a classifier, and the model a regressor. Pass a regressor "
                "of the same y, or its predictions."
            )
        return read_predictions(rival.predict(X), len(self.truth), name, None)


class OfClasses(Scored):
    """A classifier's rows, with the answers of its wrappers."""

    classes: list[Any]
    has_labels = True

    def __init__(
        self,
        model: Resolved,
        kept: WeightedRows,
        y: Any,
        name: str | None,
        threshold: float | None,
    ) -> None:
        super().__init__(model, kept)
        self.calibrator, rows = model.outermost(CalibratedClassifierCV)
        if self.calibrator is None:
            classes, stated = model.estimator.classes_, self.fitted.predict(self.values)
        else:
            classes = self.calibrator.classes_
            stated = self.calibrator.predict_proba(rows)
        self.classes = as_objects(classes).tolist()
        self.truth = encode_labels(kept.target(y), classes, len(stated), "y")
        self.prediction, self.answer = stated, stated.argmax(axis=1)
        if self.is_binary:
            event = stated[:, 1], self.truth == 1
            what = f"that {name} is" if name else "of class"
            self.aim = f"the probability {what} {self.classes[1]}"
        else:
            event = stated.max(axis=1), self.truth == self.answer
            self.aim = f"the probabilities of {len(classes):,} classes"
            self.aim += f" of {name}" if name else ""
        # A calibrator has rescaled the offset with all else.
        offset = self.offset * (self.calibrator is None)
        self.outcomes = Outcomes(*event, self.weights, None, offset)
        self._apply_rules(model)
        if threshold is not None:
            self.threshold, self.positive = threshold, 1
            # A certified bound is about the wrapper's own answers.
            if self.selective is None:
                self.answer = (stated[:, 1] >= threshold).astype(int)
        self.event_words = f"class {self.classes[self.positive]}"

    def _apply_rules(self, model: Resolved) -> None:
        """Take the answers of the wrappers. Those inside a calibrator have no say."""
        for layer, reached in model.walk():
            if isinstance(layer, CalibratedClassifierCV):
                break
            if isinstance(layer, THRESHOLDS) and self.threshold is None:
                labels = as_objects(layer.predict(reached))
                self.answer = np.array(find_labels(labels, self.classes))
                self.positive, self.threshold = threshold_of(layer)
            elif isinstance(layer, SelectiveClassifier) and self.selective is None:
                self.selective, self.is_overruled = layer, self.threshold is not None
                _, self.withheld = layer.predict_with_abstain(
                    reached, abstain_label=None, return_mask=True
                )

    def constant(self) -> np.ndarray:
        """Return the classes' shares, moved by any offset."""
        objective, weight = self.fitted.objective, self.weights.weight
        if not self.offset.any():
            shares = np.bincount(self.truth, weight, len(self.classes))
            return np.tile(shares / shares.sum(), (len(weight), 1))
        best = objective.baseline(Target(self.truth, weight, self.offset), len(weight))
        outputs = best[None, :, None] + self.offset
        return np.asarray(objective.predict(outputs, link_first=False))

    def in_group(self, rows: np.ndarray, is_mixed: bool) -> dict[str, Estimate]:
        """Return coverage and errors and, of two classes, ranking and calibration."""

        def share(flags: np.ndarray, among: np.ndarray) -> Estimate:
            return share_of(flags[among], self.weights[among])

        wrong, answered, found = self.answer != self.truth, rows, {}
        if self.selective is not None:
            answered = rows & ~self.withheld
            found["coverage"] = share(answered, rows)
        found["error"] = share(wrong, answered)
        if is_mixed and self.is_binary:
            # As in SelectiveClassifier, a withheld row is no miss.
            for name, label in ("false positives", 0), ("false negatives", 1):
                found[name] = share(wrong & answered, rows & (self.truth == label))
            own = self.outcomes[rows]
            found["AUC"] = auc(own.predicted, own.observed == 1, own.weights).as_share()
            found["calibration slope"] = slope_of(own)
        return found

    def predict(self, rival: Any, X: Any, name: str) -> np.ndarray:
        """Return another classifier's probabilities, in the order of our classes."""
        if not hasattr(rival, "predict_proba"):
            raise TypeError(
                f"{name} has no predict_proba. Pass an array of probabilities, or wrap "
                "this classifier in CalibratedClassifierCV."
            )
        theirs = as_objects(getattr(rival, "classes_", self.classes)).tolist()
        places = find_labels(self.classes, theirs)
        if len(theirs) != len(self.classes) or min(places) < 0:
            raise ValueError(
                f"{name} has the classes {some(theirs, 10)}, and the model has "
                f"{some(self.classes, 10)}. Fit both on the same labels, or pass the "
                "rival's probabilities in the order of the model's classes_."
            )
        stated = np.asarray(rival.predict_proba(X))[:, places]
        return read_predictions(stated, len(self.truth), name, len(places))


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
        self.horizon = horizon = read_horizon(estimator, horizon)
        super().__init__(resolve(estimator.at(horizon), rows), kept)
        self._curves = partial(estimator.predict_survival_function, rows)
        #: The last time that the model knows of.
        self._reach = periods_of(estimator).ends[-1]
        risk = 1 - self._curves([horizon])[:, 0]
        self.prediction = np.column_stack([1 - risk, risk, estimator.predict(rows)])
        self.outcomes = Censored(risk, events, horizon, self.weights)
        _check_informative(self.outcomes)
        self.classes, self.truth = [False, True], self.outcomes.seen.astype(int)
        self.threshold, self.offset = threshold, np.zeros(len(risk))
        self.event_words = f"the event by time {horizon:,g}"
        self.aim = f"the risk of {self.event_words}"

    def over_time(self, groupings: Groupings) -> pd.DataFrame:
        """Return each group's risks at round times, which are no subject's own."""
        from matplotlib.ticker import MaxNLocator

        events, weights = self.outcomes.events, self.weights
        end = min(events.time.max(), self._reach)
        times = MaxNLocator(30, steps=[1, 2, 5, 10]).tick_values(0, end)
        times = times[times <= end].round(12)
        risks, lines = 1 - self._curves(times), []
        ranks, bins = pd.factorize(self.outcomes.bins(min(3, n_bins(self))), sort=True)
        if names := _BY_RISK.get(len(bins)):
            groupings = groupings | {"predicted risk": (ranks, pd.Index(names))}
        for name, (indices, groups) in groupings.items():
            for index in np.unique(indices):
                own, rows = weights[indices == index], events.take(indices == index)
                curve = KaplanMeier(rows, own)
                for time, risk in zip(times, risks[indices == index].T, strict=True):
                    if (n_at_risk := own[rows.time >= time].n_rows) >= MIN_ROWS:
                        found = own.mean(risk), *curve.risk(time), n_at_risk
                        lines.append((name, groups[index], time, *found))
        keys, means = ["by", "group", "time"], ["predicted", "observed", "low", "high"]
        table = pd.DataFrame(lines, columns=[*keys, *means, "at_risk"], dtype=object)
        types = dict.fromkeys(["time", *means], float) | {"at_risk": int}
        return table.astype(types).set_index(keys)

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
    time = outcomes.events.time
    if weights[(time >= horizon) & ~seen].n_rows < _FEWEST_SUBJECTS:
        cause = (
            "are followed so long without the event, and the longest time is "
            f"{time.max():g}. Choose an earlier horizon"
        )
    elif max(weights[seen].n_rows, n_expected) < _FEWEST_SUBJECTS:
        cause = "have the event by then, or are expected to. Choose a later horizon"
    else:
        return
    raise ValueError(
        f"horizon={horizon:g} cannot be scored: fewer than {_FEWEST_SUBJECTS} subjects "
        f"{cause}, in the unit of y, or pass more rows."
    )
