"""The validation report's measures, for any model's predictions."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._base.arguments import COUNT, FLAG, SHARE
from .._base.estimates import Weights
from . import _ranking as ranking
from ._arrays import read_means, read_outcomes, read_predictions
from ._balance import Partitions, balance
from ._calibration import intercept_of, slope_of, smooth_curve
from ._cells import cut_frame
from ._ranking import THRESHOLDS, by_measure, differences, net_benefit, scores_of


def calibration_line(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    loss: str = "log_loss",
    power: float = 1.5,
    sample_weight: ArrayLike | None = None,
    frequency_weights: bool = False,
) -> pd.DataFrame:
    """Return the calibration intercept and slope, which should be 0 and 1.

    Both come from the GLM of y on the prediction's log-odds, its log or, for squared
    error, itself. The intercept is fitted with the slope held at 1, and is positive
    where predictions are too low. A slope under 1 means that they are too extreme.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,)
        Numbers, or labels of two classes, of which the greater is the event.
    y_pred : array-like of shape (n_rows,) or (n_rows, 2)
        Predicted means, or the event's probabilities, or all of `predict_proba`.
    loss : {"log_loss", "squared_error", "poisson", "gamma", "tweedie"}
        The kind of outcome. The default is for two classes.
    power : float, default=1.5
        The power of the Tweedie loss, from 1 to 2.
    sample_weight : array-like of shape (n_rows,), optional
        Weights or exposures. With exposures, y and the predictions are rates.
    frequency_weights : bool, default=False
        Whether a weight of k counts as k rows. Otherwise only ratios matter.

    Returns
    -------
    line : DataFrame of shape (2, 3)
        The `value` of `intercept` and `slope`, and the `low` and `high` ends of its 95%
        interval. They are NaN where the rows give no finite estimate.

    Examples
    --------
    >>> y = [0, 0, 0, 1, 0, 1, 1, 1]
    >>> line = calibration_line(y, [0.1] * 4 + [0.9] * 4)
    >>> round(float(line.loc["slope", "value"]), 2)
    0.5
    """
    outcomes, _ = read_outcomes(
        y_true, y_pred, loss, power, sample_weight, frequency_weights
    )
    line = {"intercept": intercept_of(outcomes), "slope": slope_of(outcomes)}
    return by_measure(line)


def smooth_calibration_curve(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    loss: str = "log_loss",
    power: float = 1.5,
    sample_weight: ArrayLike | None = None,
    frequency_weights: bool = False,
) -> pd.DataFrame:
    """Return the mean outcome as a restricted cubic spline of the prediction.

    The parameters are those of `calibration_line`.

    Returns
    -------
    curve : DataFrame of shape (100, 4)
        `prediction`, `observed` and its pointwise 95% interval, `low` and `high`, short
        of the extreme 1% of predictions. It is empty where no curve can be fitted.

    Examples
    --------
    >>> y = [0, 0, 0, 1, 0, 1, 1, 1]
    >>> curve = smooth_calibration_curve(y, [0.1] * 4 + [0.9] * 4)
    >>> curve["observed"].iloc[[0, -1]].round(2).tolist()
    [0.25, 0.75]
    """
    outcomes, _ = read_outcomes(
        y_true, y_pred, loss, power, sample_weight, frequency_weights
    )
    return smooth_curve(outcomes)


def actual_vs_expected(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    by: Any,
    *,
    loss: str = "log_loss",
    power: float = 1.5,
    sample_weight: ArrayLike | None = None,
    frequency_weights: bool = False,
) -> pd.DataFrame:
    """Compare outcomes with predictions in each level or range of some columns.

    Parameters
    ----------
    y_true, y_pred, loss, power, sample_weight, frequency_weights
        As in `calibration_line`.
    by : frame of shape (n_rows, n_columns), or array-like of shape (n_rows,)
        The columns. Numbers and dates with over 12 values are cut at quantiles.

    Returns
    -------
    table : DataFrame
        Indexed by `column` and `value`. It has the `rows`, the `expected` and `actual`
        means and their `ratio`. `low` and `high` bound the true mean, in all the lines
        together with 95% confidence, and `flagged` says that they exclude `expected`.
        A level or range of under five rows has no line.

    Examples
    --------
    >>> y, region = [1] * 30 + [0, 1] * 15, ["north"] * 30 + ["south"] * 30
    >>> table = actual_vs_expected(y, [0.5] * 60, region)
    >>> table["ratio"].tolist(), table["flagged"].tolist()
    ([2.0, 1.0], [True, False])
    """
    outcomes, kept = read_outcomes(
        y_true, y_pred, loss, power, sample_weight, frequency_weights
    )
    return balance(outcomes, Partitions(cut_frame(by, kept)), 0.95)


def paired_differences(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    y_rival: ArrayLike,
    *,
    loss: str = "log_loss",
    power: float = 1.5,
    sample_weight: ArrayLike | None = None,
    frequency_weights: bool = False,
) -> pd.DataFrame:
    """Return one model's scores less another's on the same rows.

    Parameters
    ----------
    y_true, y_pred, loss, power, sample_weight, frequency_weights
        As in `calibration_line`.
    y_rival : array-like of the shape of `y_pred`
        The other model's predictions.

    Returns
    -------
    table : DataFrame of shape (n_measures, 3)
        The `difference` in each measure, with its 95% interval, `low` and `high`. A
        negative one favours `y_pred`, except in AUC and Gini.

    Examples
    --------
    >>> table = paired_differences([0, 1, 0, 1], [0.2, 0.8, 0.4, 0.6], [0.5] * 4)
    >>> table["difference"].round(2).to_dict()
    {'log loss': -0.33, 'Brier score': -0.15, 'AUC': 0.5}
    """
    outcomes, kept = read_outcomes(
        y_true, y_pred, loss, power, sample_weight, frequency_weights
    )
    objective, ours = outcomes.objective, outcomes.predicted
    theirs = read_means(y_rival, kept, "y_rival", objective)
    if objective is None:
        ours, theirs = (np.column_stack([1 - p, p]) for p in (ours, theirs))
    truth, weights = outcomes.observed, outcomes.weights
    own, other = (scores_of(p, truth, weights, objective) for p in (ours, theirs))
    return by_measure(differences(own, other, weights), "difference")


def decision_curve(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    thresholds: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> pd.DataFrame:
    """Return the net benefit of acting where the probability reaches each threshold.

    It is the share of rows that are true positives, less that of false positives times
    the threshold's odds. Acting on no row has a net benefit of 0.

    Parameters
    ----------
    y_true, y_pred, sample_weight
        As in `calibration_line`, for two classes.
    thresholds : array-like of shape (n_thresholds,), optional
        Probabilities above 0 and below 1; by default 0.01, 0.02, ..., 0.99.

    Returns
    -------
    curve : DataFrame of shape (n_thresholds, 3)
        `threshold`, `net_benefit`, and `treat_all`: that of acting on every row.

    Examples
    --------
    >>> decision_curve([0, 0, 1, 1], [0.1, 0.6, 0.7, 0.9], thresholds=[0.5])
       threshold  net_benefit  treat_all
    0        0.5         0.25        0.0
    """
    outcomes, _ = read_outcomes(y_true, y_pred, "log_loss", sample_weight=sample_weight)
    places = np.ravel(THRESHOLDS if thresholds is None else thresholds)
    for place in places.tolist():
        SHARE.check(place, "Each of thresholds")
    event = outcomes.observed == 1
    return net_benefit(outcomes.predicted, event, outcomes.weights, places)


def lift_curve(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    y_rival: ArrayLike | None = None,
    *,
    n_bins: int = 10,
    sample_weight: ArrayLike | None = None,
    frequency_weights: bool = False,
) -> pd.DataFrame:
    """Return predicted and observed rates or amounts, in bins of equal exposure.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,)
        Outcomes of at least 0, and predictions above 0, by which the rows are sorted.
    y_rival : array-like of shape (n_rows,), optional
        Another model's predictions. The rows are then sorted by `y_pred` over these,
        which gives a double lift chart.
    n_bins : int, default=10
        The number of bins. There are fewer where many predictions are equal.
    sample_weight, frequency_weights
        As in `calibration_line`.

    Returns
    -------
    curve : DataFrame
        Each bin's `rows`, `share` of the weight, mean `prediction`, mean `rival` if
        there is one, and what was `observed`, with its 95% interval, `low` and `high`.

    Examples
    --------
    >>> lift_curve([0, 2, 3, 5], [1, 2, 3, 4], n_bins=2)["observed"].tolist()
    [1.0, 4.0]
    """
    COUNT.check(n_bins, "n_bins")
    outcomes, kept = read_outcomes(
        y_true, y_pred, "poisson", 1, sample_weight, frequency_weights
    )
    rival = None
    if y_rival is not None:
        rival = read_means(y_rival, kept, "y_rival", outcomes.objective)
    return ranking.lift(outcomes, n_bins, rival)


def gini_coefficient(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    normalize: bool = False,
) -> float:
    """Return twice the area between the diagonal and the Lorenz curve of a score.

    The curve gives the share of the total of y against the share of the weight, with
    the rows in the order of the score. A constant scores 0.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,)
        Rates or amounts of at least 0, or whether an event occurred.
    y_score : array-like of shape (n_rows,)
        Predictions, or anything that is higher where y should be.
    sample_weight : array-like of shape (n_rows,), optional
        Weights or exposures.
    normalize : bool, default=False
        Whether to divide by the Gini of a perfect order. For two classes that gives
        the Gini of credit scoring, which is twice the AUC less 1.

    Returns
    -------
    gini : float
        From -1 to 1; NaN if y is all 0 or, with `normalize`, has one value.

    Examples
    --------
    >>> gini_coefficient([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9], normalize=True)
    0.5
    """
    FLAG.check(normalize, "normalize")
    score, amount, weights = _ranked(y_true, y_score, "poisson", sample_weight)
    found = ranking.gini(score, amount, weights).value
    if not normalize:
        return found
    best = ranking.gini(amount, amount, weights).value if np.ptp(amount) else np.nan
    return found / best


def ks_statistic(
    y_true: ArrayLike, y_score: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """Return the widest gap between two classes' distributions of a score.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,)
        Labels of two classes.
    y_score : array-like of shape (n_rows,)
        A probability or any other score.
    sample_weight : array-like of shape (n_rows,), optional
        Weights, of which only the ratios matter.

    Returns
    -------
    ks : float
        Kolmogorov and Smirnov's statistic, from 0 to 1; NaN if a class has no rows.

    Examples
    --------
    >>> ks_statistic([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9])
    0.5
    """
    score, event, weights = _ranked(y_true, y_score, "log_loss", sample_weight)
    return ranking.ks_of(score, event == 1, weights).value


def _ranked(
    y_true: Any, y_score: Any, loss: str, sample_weight: Any
) -> tuple[np.ndarray, np.ndarray, Weights]:
    """Return the scores, outcomes and weights of the rows of positive weight."""
    ones = np.ones(np.shape(y_true))
    outcomes, kept = read_outcomes(y_true, ones, loss, sample_weight=sample_weight)
    score = read_predictions(y_score, kept.n_given, "y_score", None)
    return score[kept.origin], outcomes.observed, kept.weights
