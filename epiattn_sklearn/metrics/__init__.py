"""Scores for classifiers that may abstain, and measures that validate any model.

Functions take plain arrays, matched by position, so they serve any model. The
``*_scorer`` functions go straight into the `scoring` of a search.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array, check_consistent_length, column_or_1d

from .._base.arguments import COUNT
from .._data.grouping import read_grouping
from .._data.tables.cells import as_objects
from .._estimators.abstention.labels import as_labels, is_wrong, label_and_probability
from .._explain.methods import answers
from ._arrays import read_predictions
from ._measures import (
    actual_vs_expected,
    calibration_line,
    decision_curve,
    gini_coefficient,
    ks_statistic,
    lift_curve,
    paired_differences,
    smooth_calibration_curve,
)
from ._ranking import risks_by_confidence

__all__ = [
    "abstention_report",
    "actual_vs_expected",
    "area_under_risk_coverage",
    "calibration_line",
    "coverage",
    "coverage_scorer",
    "decision_curve",
    "expected_calibration_error",
    "gini_coefficient",
    "ks_statistic",
    "lift_curve",
    "neg_aurc_scorer",
    "neg_ece_scorer",
    "neg_selective_error_scorer",
    "paired_differences",
    "reliability_curve",
    "risk_coverage_curve",
    "selective_error",
    "smooth_calibration_curve",
]


def coverage(withheld: ArrayLike) -> float:
    """Return the share of rows answered.

    Parameters
    ----------
    withheld : array-like of bool, shape (n_rows,)
        The mask from ``predict_with_abstain(X, return_mask=True)``.

    Examples
    --------
    >>> coverage([False, True, False, False])
    0.75
    """
    return float(1 - _mask(withheld).mean())


def selective_error(y_true: ArrayLike, y_pred: ArrayLike, withheld: ArrayLike) -> float:
    """Return the share of answered rows that are wrong; NaN if none is answered.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,)
        True labels, and those of `predict` or `predict_with_abstain`.
    withheld : array-like of bool, shape (n_rows,)
        True where the model does not answer.

    Examples
    --------
    >>> selective_error([0, 1, 1], [0, -1, 0], [False, True, False])
    0.5
    """
    check_consistent_length(y_true, y_pred, withheld)
    answered = ~_mask(withheld)
    if not answered.any():
        return float("nan")
    truth, predicted = (as_objects(y)[answered] for y in (y_true, y_pred))
    return float(is_wrong(truth, predicted).mean())


def risk_coverage_curve(
    y_true: ArrayLike, y_pred: ArrayLike, confidence: ArrayLike
) -> pd.DataFrame:
    """Return the error among answered rows at every threshold on `confidence`.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,)
        True labels, and those of `predict`.
    confidence : array-like of shape (n_rows,)
        Higher is answered first: the top probability, or an uncertainty negated.

    Returns
    -------
    curve : DataFrame
        `threshold`, `coverage` and `risk` for each distinct confidence, falling.

    Examples
    --------
    >>> risk_coverage_curve([0, 1, 1, 0], [0, 1, 0, 0], [0.9, 0.8, 0.6, 0.6])
       threshold  coverage  risk
    0        0.9      0.25  0.00
    1        0.8      0.50  0.00
    2        0.6      1.00  0.25
    """
    check_consistent_length(y_true, y_pred, confidence)
    values = check_array(confidence, ensure_2d=False, input_name="confidence")
    if values.ndim != 1:
        raise ValueError(
            f"confidence must be one number a row, got shape {values.shape}. For "
            "probabilities, pass proba.max(axis=1)."
        )
    return risks_by_confidence(is_wrong(y_true, y_pred), values)


def area_under_risk_coverage(
    y_true: ArrayLike, y_pred: ArrayLike, confidence: ArrayLike
) -> float:
    """Return the mean risk as rows are answered one by one; lower is better.

    Tied rows count as if taken in random order, so a constant confidence scores
    the error rate. The parameters are those of `risk_coverage_curve`.

    Examples
    --------
    >>> area_under_risk_coverage([0, 1], [0, 0], [0.9, 0.6])
    0.25
    """
    _, ends, risks = risk_coverage_curve(y_true, y_pred, confidence).to_numpy().T
    shares = np.linspace(0, 1, np.size(confidence) + 1)[1:]
    expected = np.interp(shares, np.append(0, ends), np.append(0, ends * risks))
    return float(np.mean(expected / shares))


def reliability_curve(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    n_bins: int = 10,
) -> pd.DataFrame:
    """Compare stated probabilities with observed frequencies, in equal-width bins.

    With two classes the event is the second class; with more, that the most
    probable class is right.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,)
        True labels.
    y_proba : array-like of shape (n_rows, n_classes) or (n_rows,)
        The output of `predict_proba`, or the second of two classes' column.
    labels : array-like of shape (n_classes,), default=None
        The class of each column (`classes_`); by default y_true's labels, sorted.
    n_bins : int, default=10
        The number of bins between 0 and 1.

    Returns
    -------
    curve : DataFrame
        Mean `probability`, observed `frequency` and `rows` of each bin that has any.

    Examples
    --------
    >>> reliability_curve([0, 1, 1, 1], [0.2, 0.2, 0.9, 0.9])
       probability  frequency  rows
    0          0.2        0.5     2
    1          0.9        1.0     2
    """
    COUNT.check(n_bins, "n_bins")
    truth, shape = as_labels(y_true, "y_true"), np.shape(y_proba)
    proba = read_predictions(y_proba, len(truth), "y_proba", max([2, *shape[1:]]))
    classes = np.unique(truth) if labels is None else as_labels(labels, "labels")
    if len(classes) != proba.shape[1] or set(truth) - set(classes):
        raise ValueError(
            f"y_proba has {proba.shape[1]} classes, and y_true has the labels "
            f"{pd.unique(truth)[:10].tolist()}. Pass labels=model.classes_, which "
            "must hold them all."
        )
    column = np.ones(len(proba), dtype=int) if len(classes) == 2 else proba.argmax(1)
    stated = proba[np.arange(len(proba)), column]
    frame = pd.DataFrame({"probability": stated, "frequency": truth == classes[column]})
    bins = frame.groupby(np.searchsorted(np.linspace(0, 1, n_bins + 1)[1:-1], stated))
    return bins.mean().assign(rows=bins.size()).reset_index(drop=True)


def expected_calibration_error(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    n_bins: int = 10,
) -> float:
    """Return the mean gap between stated probability and observed frequency.

    The mean is over the bins of `reliability_curve`, whose parameters it takes,
    weighted by their rows. Chance alone keeps it above 0 on a finite sample.

    Examples
    --------
    >>> round(expected_calibration_error([0, 1, 1, 1], [0.2, 0.2, 0.9, 0.9]), 3)
    0.2
    """
    curve = reliability_curve(y_true, y_proba, labels=labels, n_bins=n_bins)
    errors = (curve["probability"] - curve["frequency"]).abs()
    return float(np.average(errors, weights=curve["rows"]))


def abstention_report(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    withheld: ArrayLike,
    *,
    groups: ArrayLike | None = None,
) -> pd.DataFrame:
    """Tell who is answered, how well, and what the withheld rows would have been.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,)
        True labels.
    y_pred : array-like of shape (n_rows,)
        The labels of `predict`, which answers the withheld rows too.
    withheld : array-like of bool, shape (n_rows,)
        True where the model does not answer.
    groups : array-like of shape (n_rows,), default=None
        Report each group apart, such as each hospital. Missing values form a group.

    Returns
    -------
    report : DataFrame
        One line a class, or a (group, class) pair, with the columns:

        - `rows` of that true class, and their `coverage`;
        - `miss`, the share of them that got a wrong answer;
        - `answers` given as that class, and the `error` among those;
        - `withheld_tp`, `withheld_fp`, `withheld_fn` and `withheld_tn`: counts of
          the withheld rows that would have been true or false positives or
          negatives, taking that class as the positive one.

    Examples
    --------
    >>> report = abstention_report([0, 0, 1, 1], [0, 0, 0, 1], [0, 0, 1, 0])
    >>> report[["rows", "coverage", "withheld_fn"]]
           rows  coverage  withheld_fn
    class
    0         2       1.0            0
    1         2       0.5            1
    """
    check_consistent_length(y_true, y_pred, withheld, groups)
    truth, held = as_labels(y_true, "y_true"), _mask(withheld)
    predicted = as_labels(y_pred, "y_pred")
    marks = set(predicted[held])
    known = set(truth) | set(predicted[~held])
    if len(marks) == 1 and marks - known and marks & {-1, "abstain"}:
        raise ValueError(
            f"y_pred holds {marks.pop()!r} in the withheld rows. Pass the labels of "
            "predict, which tell what those rows would have been."
        )
    wrong = is_wrong(truth, predicted)
    group, names = read_grouping(groups, None, len(truth))
    names = names.infer_objects()

    def count(rows: np.ndarray) -> pd.Series:
        return pd.Series(np.bincount(group[rows], minlength=len(names)), index=names)

    lines = {}
    for label in sorted(known | marks):
        is_true, is_said = truth == label, predicted == label
        lines[label] = pd.DataFrame(
            {
                "rows": count(is_true),
                "coverage": count(is_true & ~held) / count(is_true),
                "miss": count(is_true & ~held & wrong) / count(is_true),
                "answers": count(is_said & ~held),
                "error": count(is_said & ~held & wrong) / count(is_said & ~held),
                "withheld_tp": count(held & is_said & is_true),
                "withheld_fp": count(held & is_said & ~is_true),
                "withheld_fn": count(held & ~is_said & is_true),
                "withheld_tn": count(held & ~is_said & ~is_true),
            }
        )
    report = pd.concat(lines, names=["class", "group"])
    if groups is None:
        return report.droplevel("group")
    by_group = np.arange(len(report)).reshape(len(lines), -1).T.ravel()
    return report.iloc[by_group].swaplevel()


def neg_aurc_scorer(estimator: Any, X: Any, y: ArrayLike) -> float:
    """Score any classifier by minus `area_under_risk_coverage` of its probability.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import cross_val_score
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_iris(return_X_y=True)
    >>> cross_val_score(GaussianNB(), X, y, scoring=neg_aurc_scorer).shape
    (5,)
    """
    return -area_under_risk_coverage(y, *label_and_probability(estimator, X))


def neg_ece_scorer(estimator: Any, X: Any, y: ArrayLike) -> float:
    """Score any classifier by minus its `expected_calibration_error`.

    Examples
    --------
    $naive_bayes
    >>> -0.1 < neg_ece_scorer(model, X[1::2], y[1::2]) < 0
    True
    """
    proba = estimator.predict_proba(X)
    return -expected_calibration_error(y, proba, labels=estimator.classes_)


def coverage_scorer(estimator: Any, X: Any, y: ArrayLike | None = None) -> float:
    """Score a model that can abstain, bare or wrapped, by its `coverage`.

    Examples
    --------
    $selective
    >>> coverage_scorer(model, X[2000:]) > 0.5
    True
    """
    return coverage(answers(estimator, X, {})[1])


def neg_selective_error_scorer(estimator: Any, X: Any, y: ArrayLike) -> float:
    """Score a model with `predict_with_abstain` by minus its `selective_error`.

    A model that answers nothing gets the worst score, -1.

    Examples
    --------
    $selective
    >>> neg_selective_error_scorer(model, X[2000:], y[2000:]) > -0.1
    True
    """
    error = selective_error(y, *answers(estimator, X, {}))
    return -1.0 if np.isnan(error) else -error


def _mask(withheld: ArrayLike) -> np.ndarray:
    mask = column_or_1d(withheld)
    if not len(mask) or not np.isin(mask, [0, 1]).all():
        raise ValueError(
            "withheld must be the boolean mask of predict_with_abstain(X, "
            f"return_mask=True), with at least one row; got {mask[:5].tolist()}."
        )
    return mask.astype(bool)
