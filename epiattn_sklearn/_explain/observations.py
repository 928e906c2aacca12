"""A user's rows and outcomes, as the rows on which a fitted model has its loss."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from .._data.events import Events
from .._data.rows import WeightedRows
from .._data.vectors import learn_classes, read_quantities
from .._estimators.base import model_of, read_rows
from .._estimators.survival import SurvivalEstimator, periods_of, subject_values
from .._network.models.hazards import in_periods, on_clock


class Expanded(NamedTuple):
    """Rows of a table model. A subject of a survival model has one for each period."""

    model: Any
    values: np.ndarray
    #: As the model's objective encodes it.
    target: np.ndarray
    #: Each row's position among those of X.
    subject: np.ndarray
    #: The scale of the model's output.
    link: str


def encode(estimator: Any, X: Any) -> np.ndarray:
    """Check rows, and return the values of X's own columns."""
    if isinstance(estimator, SurvivalEstimator):
        return subject_values(estimator, X)
    return np.asarray(model_of(estimator).encode(read_rows(estimator, X)))


def expand(estimator: Any, X: Any, y: Any, kept: WeightedRows) -> Expanded:
    """Check the `kept` rows, to which X is already cut, and their part of y."""
    model, values = model_of(estimator), encode(estimator, X)
    if isinstance(estimator, SurvivalEstimator):
        periods = periods_of(estimator)
        subject, period, exposure = periods.at_risk(periods.exits(kept.events(y)))
        model, times = on_clock(model, periods)
        values = in_periods(values[subject], times[period])
        return Expanded(model, values, exposure, subject, "hazard")
    target = model.objective.encode(kept.target(y), len(values), "y")
    subject = np.arange(len(values))
    return Expanded(model, values, target, subject, model.objective.link_name)


def expand_until(
    estimator: SurvivalEstimator, X: Any, y: Any, kept: WeightedRows, horizon: float
) -> tuple[Expanded, np.ndarray]:
    """Do as `expand` up to a time, and also return each period's baseline until then.

    A subject has rows of no exposure for the periods that it did not enter.
    """
    periods, values = periods_of(estimator), subject_values(estimator, X)
    event, time = kept.events(y)
    if time.max() < horizon:
        raise ValueError(
            f"No subject in y was followed to horizon={horizon:.12g}, so the risk by "
            f"then is unknown. Choose a time up to {time.max():.12g}, the longest in "
            "y, or pass the subjects with their whole follow-up."
        )
    if not (event := event & (time <= horizon)).any():
        raise ValueError(
            f"y has no event by horizon={horizon:g}, so there are no risks to compare. "
            "Choose a later time."
        )
    whole = periods.at_risk(periods.exits(Events(np.r_[False], np.r_[horizon])))
    rows = periods.at_risk(periods.exits(Events(event, time.clip(max=horizon))))
    target = np.tile([1e-9, 0], (len(values), len(whole.period), 1))
    target[rows.subject, rows.period] = rows.target
    subject, period = np.indices(target.shape[:2]).reshape(2, -1)
    model, times = on_clock(model_of(estimator), periods)
    values = in_periods(values[subject], times[period])
    found = Expanded(model, values, target.reshape(-1, 2), subject, "hazard")
    return found, whole.target[:, 0]


def stratified(estimator: Any, y: Any, kept: WeightedRows) -> tuple[np.ndarray, ...]:
    """Check the `kept` part of y before any fit, and return it with its strata."""
    if isinstance(estimator, SurvivalEstimator):
        events = kept.events(y)
        records = np.rec.fromarrays(events, formats="?,f8", names="event,time")
        return records, events.event.astype(int)
    y, n_rows = kept.target(y), len(kept.origin)
    if not is_classifier(estimator):
        return read_quantities(y, n_rows), np.zeros(n_rows, dtype=int)
    classes, strata = learn_classes(y, n_rows)
    return classes[strata], strata


def n_own_columns(estimator: Any) -> int:
    """Count the columns of a model that are X's. Time, which is not, comes last."""
    positions = model_of(estimator).schema.positions
    return int(np.less(positions, estimator.n_features_in_).sum())
