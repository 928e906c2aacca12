"""Intervals from the covariance that `fit` stored."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax

from .._base.arguments import SHARE
from .._base.batches import stack_array
from .._estimators.base import fitted_of
from .._estimators.survival import SurvivalEstimator, read_horizon
from .._estimators.wrappers import resolve
from .._glm.objectives import Prediction
from .._network.models.covariance import TIES
from .._network.models.interface import AdditiveModel
from .._scorecard.model import ScorecardModel
from .effects import Bands, effect_tables, join_tables, points_of
from .over_time import OverTime


def effects(model: Any, X: Any, *, confidence_level: float = 0.95) -> pd.DataFrame:
    """Return what each value of each column does to the output, with an interval.

    An effect is the mean output over the rows of `X` with the column set to the value,
    less the mean of those, weighted by ``rows``. It is on the scale of `explain`, so
    under a log link, or for two classes, ``numpy.exp`` turns it into a factor.

    The effect is the model's, and so is shrunk. The interval is centred on an estimate
    with that shrinkage undone, and always holds the effect. It is for one value at a
    time: among many, about ``1 - confidence_level`` miss the truth. A scorecard's
    interval also allows for what its bins lose, and an edited one's is NaN.

    Parameters
    ----------
    $model
    X : array-like of shape (rows, columns)
        Rows as `model` takes them, usually the training rows. Of many, a fixed sample
        is averaged over, and the intervals allow for that.
    $confidence_level

    Returns
    -------
    DataFrame of shape (values, 6)
        ``column`` and ``value``; the ``rows`` of `X` that are nearest to the value;
        ``effect``, ``low`` and ``high``. There is a line for every level, special value
        and missing value, and for up to 40 numbers from the least to the greatest.
        With three or more classes each line is repeated for every ``label``.

    Raises
    ------
    ValueError
        If the model has no intervals, as after `partial_fit`.

    Examples
    --------
    $diabetes
    >>> from epiattn_sklearn import effects
    >>> sex = effects(model, X).query("column == 'sex'")
    >>> sex["value"].tolist(), sex["rows"].tolist(), (sex["low"] > 0).tolist()
    ([1.0, 2.0], [235, 207], [True, False])
    """
    bands, values = _read(model, X, confidence_level)
    fitted = bands.model
    points = {j: points_of(fitted, values, j) for j in range(values.shape[1])}
    table = join_tables(fitted, effect_tables(bands, values, points))
    if fitted.objective.n_outputs > 1:
        table["label"] = np.take(fitted.objective.classes, table["output"].to_numpy())
    return table.filter(["column", "value", "label", "rows", "effect", "low", "high"])


def confidence_interval(
    model: Any, X: Any, *, horizon: Any = None, confidence_level: float = 0.95
) -> np.ndarray:
    """Return a range for each row that should hold its true risk, or its true mean.

    That is not a range for the outcome, which `predict_interval` gives. Beyond the
    training range it widens, to hold a trend that goes on. Where a cell is inferred, it
    widens to hold the truth for the cell's real value.

    Parameters
    ----------
    $model
    $rows
    horizon : float, optional
        For a survival model, which needs it: the time by which the event's risk is
        wanted. The range includes the uncertainty of the baseline hazard.
    $confidence_level

    Returns
    -------
    ndarray of shape (rows, 2) or (rows, classes, 2)
        The lower and upper ends round a regressor's prediction, round the probability
        of ``classes_[1]``, or round that of each of three or more classes. For a
        survival model they are round that risk, and for its view round the hazard.

    Raises
    ------
    ValueError
        As `effects` does, and for an edited scorecard or under `class_weight`.

    Examples
    --------
    $iris
    >>> from epiattn_sklearn import confidence_interval
    >>> confidence_interval(model, X[:4], confidence_level=0.9).shape
    (4, 3, 2)
    """
    estimator = resolve(model).estimator
    if horizon is not None or isinstance(estimator, SurvivalEstimator):
        horizon = read_horizon(estimator, horizon)
        SHARE.check(confidence_level, "confidence_level")
        return _risk_intervals(OverTime(model, X, confidence_level), horizon)
    bands, values = _read(model, X, confidence_level)
    if has_class_weights(estimator):
        raise ValueError(
            "class_weight moves the probabilities away from the true risks, so no "
            "interval round them holds those. Fit without it, and move the threshold "
            "with FixedThresholdClassifier."
        )
    if bands.covariance is None:
        raise ValueError(
            "confidence_interval has no meaning for an edited scorecard, since no rows "
            "vouch for an edit. Pass the scorecard as it was fitted."
        )
    return _in_pieces(partial(row_intervals, bands), values)


def _in_pieces(function: Any, values: np.ndarray) -> np.ndarray:
    pieces = np.array_split(values, min(len(values), 1 + values.size // 2**15))
    return stack_array(map(function, pieces), len(values))


def has_class_weights(estimator: Any) -> bool:
    """Tell whether a network, or that of a scorecard, was fitted with them."""
    network = resolve(getattr(estimator, "estimator", estimator), need="nothing")
    return getattr(network.estimator, "class_weight", None) is not None


def row_intervals(bands: Bands, values: np.ndarray) -> np.ndarray:
    """Do as `confidence_interval` for encoded rows."""
    fitted, objective = bands.model, bands.model.objective
    predicted, each = fitted.predict(values), fitted.completed(values, fitted.output)
    values = _filled(fitted, values)
    # The members differ in what the covariance does not span, such as interactions.
    spread = (
        fitted.member_terms(values).sum(axis=2).var(axis=1).reshape(len(values), -1)
    )
    several = predicted if objective.n_outputs > 1 else None
    band = bands.of_rows(values, spread, several)
    if several is None:
        band = band[..., 0]
        predicted = predicted if objective.classes is None else predicted[:, 1]
    else:
        each = _log_odds(softmax(each, axis=2))
    link, inverse = _link(objective)
    # Under a curved link, the mean prediction lies off the middle of what could be.
    centre = np.where(np.ptp(each, axis=1) > 0, each.mean(axis=1), link(predicted))
    return _ends(predicted, centre, band, bands.quantile * each.std(axis=1), inverse)


def _risk_intervals(view: OverTime, horizon: float) -> np.ndarray:
    """Do as `confidence_interval`, on the scale of the log cumulative hazard."""
    if horizon < (first := view.periods.ends[0]):
        # The first step's events may lie anywhere in it, and so all before or after.
        return np.asarray(_risk_intervals(view, first) * [0, 1])
    bands, times, models = view.bands, np.array([horizon]), view.whole.by_period()
    (parts,) = view.periods.cumulative(times)

    def risk(log_hazard: np.ndarray) -> np.ndarray:
        return np.asarray(-np.expm1(-np.exp(log_hazard)))

    def piece(values: np.ndarray) -> np.ndarray:
        each = np.log(np.exp(bands.model.completed(values, view.log_factors)) @ parts)
        values = _filled(bands.model, values)
        shares = np.exp(view.log_factors(values)) * parts
        shares /= shares.sum(axis=1, keepdims=True)
        members = np.array([own.member_terms(values).sum(axis=2) for own in models])
        variance = (shares.T[:, :, None] * members).sum(axis=0).var(axis=1)
        variance += view.periods.variance_within(times, shares)
        band = bands.of_rows(values, variance[:, None], None, shares)[..., 0]
        spread = bands.quantile * each.std(axis=1)
        return _ends(risk(each).mean(axis=1), each.mean(axis=1), band, spread, risk)

    return _in_pieces(piece, view.values)


def _filled(fitted: AdditiveModel, values: np.ndarray) -> np.ndarray:
    """Fill inferred cells in, but leave a new level or a far number its wide prior."""
    first, last = fitted.grid.limits()
    is_far = (values < first) | (values > last)
    is_new = np.where(fitted.grid.numeric, is_far, values < 0)
    return np.where(is_new, values, fitted.filled(values).values)


def _ends(
    predicted: np.ndarray,
    centre: np.ndarray,
    band: np.ndarray,
    spread: np.ndarray,
    inverse: Any,
) -> np.ndarray:
    """Widen a band by the `spread` of inferred cells, and make it hold `predicted`."""
    centre, reach = (
        centre + band.mean(axis=0),
        np.hypot(np.ptp(band, axis=0) / 2, spread),
    )
    with np.errstate(over="ignore"):
        low, high = inverse(centre - reach), inverse(centre + reach)
    return np.stack([np.minimum(low, predicted), np.maximum(high, predicted)], axis=-1)


def _link(objective: Prediction) -> tuple[Any, Any]:
    """Return the function from predictions to the intervals' scale, and its inverse."""
    if objective.classes is not None:
        return _log_odds, expit
    if objective.has_log_link:
        return lambda mean: np.log(mean.clip(1e-300)), np.exp
    return np.asarray, np.asarray


def _log_odds(probability: np.ndarray) -> np.ndarray:
    return np.asarray(logit(probability.clip(1e-300, 1 - 1e-16)))


def _read(model: Any, X: Any, level: float) -> tuple[Bands, np.ndarray]:
    SHARE.check(level, "confidence_level")
    found = resolve(model, X)
    fitted, values = found.fitted, found.values
    found.check_groups()
    is_card = isinstance(fitted, ScorecardModel)
    if fitted.covariance is None and not (is_card and fitted.original):
        cause = "was saved by a release that stored no covariance"
        if not is_card and fitted_of(found.estimator).progress is not None:
            cause = "was trained by partial_fit, which keeps no covariance"
        elif is_card or fitted.support.slopes is not None:
            raise ValueError(f"This model has no confidence intervals. {TIES}")
        raise ValueError(
            f"This model {cause}, so it has no confidence intervals. It needs a new "
            "fit, on all its rows. contrast works without one."
        )
    return Bands(fitted, level), values
