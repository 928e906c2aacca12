"""The rows that a report is about, with all that the model says of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV

from .._base.arguments import POSITIVE, SHARE
from .._base.estimates import Weights
from .._base.messages import show
from .._data.events import Events, read_events
from .._data.grouping import names_column, read_grouping
from .._data.tables.labels import as_objects, find_labels
from .._data.tables.table import take_rows
from .._data.vectors import encode_labels, read_vector, read_weights
from .._estimators.base import model_of, read_rows
from .._estimators.selective import SelectiveClassifier
from .._estimators.survival import SurvivalEstimator, periods_of
from .._estimators.wrappers import THRESHOLDS, find_calibrator, reach_table, walk
from .._network.models.interface import AdditiveModel
from ..metrics._calibration import Outcomes
from ..metrics._censoring import Censored

_MAX_GROUPS = 50

#: By name, each row's group as a code, and the groups.
Groupings = dict[str, tuple[np.ndarray, pd.Index]]

#: A horizon needs this many subjects on each side.
_FEWEST_SUBJECTS = 5


@dataclass(kw_only=True)
class Scored:
    """The rows of positive weight."""

    fitted: AdditiveModel
    #: Their positions among the `n_given` rows of X.
    kept: np.ndarray
    n_given: int
    values: np.ndarray
    #: Whether earlier steps changed the columns on their way to the model.
    is_transformed: bool
    target_name: str | None
    #: Numbers in y's units, or the position of each class.
    truth: np.ndarray
    answer: np.ndarray
    outcomes: Outcomes
    #: None for a regressor.
    classes: list[Any] | None = None
    probability: Any = None
    #: The wrapper whose probabilities those are, if they are not the network's.
    calibrator: CalibratedClassifierCV | None = None
    #: The threshold asked for, or else that of the outermost threshold classifier.
    threshold: float | None = None
    #: The position of the class on whose probability it lies.
    positive: int = 1
    #: The wrapper with a certified rule, and the rows that it leaves unanswered.
    selective: SelectiveClassifier | None = None
    withheld: Any = None
    #: Whether a threshold classifier round that wrapper changes its answers.
    is_overruled: bool = False
    #: Where an uncertain regressor's 90% interval holds y.
    covered: Any = None
    #: A survival model's risk scores. Its classes are whether the event happens by the
    #: horizon, and `fitted` is its model at that time.
    risk_score: Any = None

    @property
    def censored(self) -> Censored | None:
        """The outcomes of a survival model."""
        return self.outcomes if isinstance(self.outcomes, Censored) else None

    @property
    def in_logs(self) -> bool:
        """Whether the model has a log link."""
        return self.fitted.objective.has_log_link

    @property
    def weights(self) -> Weights:
        """The weights, read as the model reads them."""
        return self.outcomes.weights

    @property
    def is_binary(self) -> bool:
        """Whether there are two classes."""
        return self.classes is not None and len(self.classes) == 2

    @property
    def in_shares(self) -> bool:
        """Whether calibration is about how often something happens."""
        return self.classes is not None or self.outcomes.quantile is not None

    @property
    def is_amount(self) -> bool:
        """Whether the model predicts the mean of a rate or of a positive amount."""
        return self.in_logs and self.classes is None and bool(self.truth.any())

    @property
    def event(self) -> np.ndarray:
        """Which rows are of the positive class."""
        return np.asarray(self.truth == self.positive)

    @property
    def event_name(self) -> Any:
        """The positive class."""
        return self.classes and self.classes[self.positive]

    @property
    def event_words(self) -> str:
        """What a probability is of."""
        if self.censored is None:
            return f"class {self.event_name}"
        return f"the event by time {self.censored.horizon:,g}"


def read_scored(
    model: Any, X: Any, y: Any, sample_weight: Any, threshold: Any, horizon: Any
) -> Scored:
    """Check the rows, and predict them."""
    n_given = X.shape[0] if hasattr(X, "shape") else len(X)
    if n_given < 2:
        raise ValueError(f"A report needs at least 2 rows, and X has {n_given}.")
    weight, name = read_weights(sample_weight, n_given), getattr(y, "name", None)
    if len(kept := np.flatnonzero(weight)) < n_given:
        X = take_rows(X, kept)
    estimator, rows = reach_table(model, X, calibrated=True)
    survival = estimator if isinstance(estimator, SurvivalEstimator) else None
    if survival is not None:
        y = read_events(y, n_given, "y", kept)
        estimator = survival.at(horizon := _read_horizon(horizon, survival, y))
    elif horizon is not None:
        raise ValueError(
            "horizon is a time of follow-up, and this is no survival model. Omit it."
        )
    elif len(kept) < n_given:
        y = read_vector(y, n_given, "y")[kept]
    fitted = model_of(estimator)
    if threshold is not None:
        SHARE.check(threshold, "threshold")
        if len(getattr(estimator, "classes_", ())) != 2 and survival is None:
            raise ValueError(
                "threshold is a probability of the second of two classes, and this "
                "model does not have two. Omit it."
            )
    weights = Weights.of(weight[kept], estimator.frequency_weights)
    values, objective = fitted.encode(read_rows(estimator, rows)), fitted.objective
    shared = {
        "fitted": fitted,
        "kept": kept,
        "n_given": n_given,
        "values": values,
        "is_transformed": rows is not X,
        "target_name": name if isinstance(name, str) else None,
    }
    if survival is not None:
        risk = 1 - survival.predict_survival_function(rows, [horizon])[:, 0]
        _check_informative(y, risk, horizon, weights)
        return Scored(
            **shared,
            truth=(y.event & (y.time <= horizon)).astype(int),
            answer=(risk >= (threshold or 0.5)).astype(int),
            outcomes=Censored(risk, y, horizon, weights),
            classes=[False, True],
            probability=np.column_stack([1 - risk, risk]),
            threshold=threshold and float(threshold),
            risk_score=survival.predict(rows),
        )
    if not hasattr(estimator, "classes_"):
        truth, covered = objective.read(y, len(kept), "y"), None
        if hasattr(estimator, "predict_interval"):
            low, high = estimator.predict_interval(rows, 0.9).T
            covered = (low <= truth) & (truth <= high)
        predicted = fitted.predict(values)
        return Scored(
            **shared,
            truth=truth,
            answer=predicted,
            outcomes=Outcomes(predicted, truth, weights, objective),
            covered=covered,
        )

    calibrator, reached = find_calibrator(model, X)
    classes = (estimator if calibrator is None else calibrator).classes_
    predicted = (
        fitted.predict(values)
        if calibrator is None
        else calibrator.predict_proba(reached)
    )
    truth, best = encode_labels(y, classes, len(kept), "y"), predicted.argmax(axis=1)
    event = (predicted.max(axis=1), truth == best)
    if predicted.shape[1] == 2:
        event = (predicted[:, 1], truth == 1)
    scored = Scored(
        **shared,
        truth=truth,
        answer=best,
        outcomes=Outcomes(*event, weights, None),
        classes=as_objects(classes).tolist(),
        probability=predicted,
        calibrator=calibrator,
    )
    _apply_rules(model, X, scored)
    if threshold is not None:
        scored.threshold, scored.positive = float(threshold), 1
        # A certified bound is about the wrapper's own answers.
        if scored.selective is None:
            scored.answer = (predicted[:, 1] >= threshold).astype(int)
    return scored


def _check_informative(
    y: Events, risk: np.ndarray, horizon: float, weights: Weights
) -> None:
    """Refuse a horizon at which a handful of subjects would decide every verdict."""
    has_event = y.event & (y.time <= horizon)
    if weights[(y.time >= horizon) & ~has_event].n_rows < _FEWEST_SUBJECTS:
        cause = "are followed so long without the event. Choose an earlier horizon"
    elif max(weights[has_event].n_rows, weights.count @ risk) < _FEWEST_SUBJECTS:
        cause = "have the event by then, or are expected to. Choose a later horizon"
    else:
        return
    raise ValueError(
        f"horizon={horizon:g} cannot be scored: fewer than {_FEWEST_SUBJECTS} subjects "
        f"{cause}, in the unit of y, or pass more rows."
    )


def _read_horizon(horizon: Any, estimator: SurvivalEstimator, y: Events) -> float:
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


def _apply_rules(model: Any, X: Any, scored: Scored) -> None:
    """Take the answers of the wrappers. Those inside a calibrator have no say."""
    for layer, reached in walk(model, X):
        if isinstance(layer, THRESHOLDS) and scored.threshold is None:
            labels = as_objects(layer.predict(reached))
            scored.answer = np.array(find_labels(labels, scored.classes))
            tuned = hasattr(layer, "best_threshold_")
            stated = layer.best_threshold_ if tuned else layer.threshold
            scored.threshold = 0.5 if stated == "auto" else float(stated)
            if (label := getattr(layer, "pos_label", None)) is not None:
                (scored.positive,) = find_labels([label], scored.classes)
            else:
                # A tuned threshold's class is in its scorer, but shows in its answers.
                flagged = scored.probability >= scored.threshold
                misfits = (flagged != (scored.answer[:, None] == [0, 1])).sum(axis=0)
                scored.positive = int(misfits[1] <= misfits[0])
        elif isinstance(layer, SelectiveClassifier) and scored.selective is None:
            scored.selective, scored.is_overruled = layer, scored.threshold is not None
            _, scored.withheld = layer.predict_with_abstain(
                reached, abstain_label=None, return_mask=True
            )


def read_groupings(by: Any, X: Any, scored: Scored) -> Groupings:
    """Return the groupings that the user asked for, after those of every report."""
    found = {"": (np.zeros_like(scored.kept), pd.Index(["all rows"]))}
    if scored.classes is not None and scored.censored is None:
        found["true class"] = scored.truth, pd.Index(scored.classes, dtype=object)
    are_names = isinstance(by, list) and len(by) < min(scored.n_given, _MAX_GROUPS)
    for each in () if by is None else by if are_names else [by]:
        codes, groups = read_grouping(each, X, scored.n_given)
        label = each if names_column(each, X) else getattr(each, "name", None)
        name = "group" if label is None else str(label)
        if len(groups) > _MAX_GROUPS:
            raise ValueError(
                f"by={show(name)} makes {len(groups):,} groups; the limit is "
                f"{_MAX_GROUPS}. Bin a quantity first, for example with pandas.qcut."
            )
        found[f"{name} (given)" if name in found else name] = codes[scored.kept], groups
    return found
