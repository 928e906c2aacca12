"""An estimator's own methods, as functions that reach through wrappers."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from .._base.messages import ReliabilityWarning, warn
from .._estimators.abstention.labels import withhold
from .._estimators.explanation import Explanation
from .._estimators.selective import SelectiveClassifier
from .._estimators.survival import as_survival
from .._estimators.table import TableEstimator
from .._estimators.wrappers import THRESHOLDS, resolve
from .._network.models.relevance import KIND


def feature_relevance(
    model: Any, X: Any, *, kind: str = "row", return_std: bool = False
) -> Any:
    """Return how much each feature counts in each row, from 0 to 1.

    Parameters
    ----------
    model : estimator
        One of this package's estimators, fitted: bare, or inside any nesting of
        ``Pipeline``, a search, ``FrozenEstimator``, `SelectiveClassifier` and
        scikit-learn's threshold classifiers.
    $rows
    kind : {"row", "context"}, default="row"
        As in the table estimators' `feature_relevance`. The sequence classifier has
        one kind, its attention.
    return_std : bool, default=False
        Also return the standard deviation over members and draws.

    Returns
    -------
    DataFrame of shape (rows, feature columns), or a pair of them
        For the columns that the earlier steps put out, under their names.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.decomposition import PCA
    >>> from sklearn.pipeline import make_pipeline
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier, feature_relevance
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> network = SelfEpiAttentionClassifier(max_iter=2, random_state=0)
    >>> model = make_pipeline(PCA(2), network)
    >>> list(feature_relevance(model.fit(X, y), X))
    ['pca0', 'pca1']
    """
    estimator, X = resolve(model, X, need="ours", gates_for="feature_relevance").reached
    KIND.check(kind, "kind")
    chosen = {"kind": kind} if isinstance(estimator, TableEstimator) else {}
    return estimator.feature_relevance(X, return_std=return_std, **chosen)


def explain(model: Any, X: Any) -> Explanation:
    """Take each prediction apart into one exact term for each column.

    Parameters
    ----------
    model : estimator
        A fitted estimator, bare or wrapped, as for `feature_relevance`.
    $rows

    Returns
    -------
    Explanation
        For the columns that the earlier steps put out, under their names.

    Examples
    --------
    $iris
    >>> from sklearn.pipeline import make_pipeline
    >>> from epiattn_sklearn import explain
    >>> explain(make_pipeline(model), X).contributions.shape
    (150, 4, 3)
    """
    estimator, X = resolve(model, X, need="ours").reached
    return estimator.explain(X)


def predict_survival_function(model: Any, X: Any, times: Any = None) -> np.ndarray:
    """Return the chance that each row has had no event by each time.

    Parameters
    ----------
    $survival_model
    $rows
    times : array-like of shape (times,), optional
        From 0 to the estimator's `follow_up_`, in the unit of y and in any order.

    Returns
    -------
    ndarray of shape (rows, times), or of shape (rows,)
        Without `times`, a function of time for each row.

    Examples
    --------
    $wards
    >>> from sklearn.pipeline import make_pipeline
    >>> from epiattn_sklearn import predict_survival_function
    >>> predict_survival_function(make_pipeline(model), X[:3], [0.5, 1]).shape
    (3, 2)
    """
    estimator, X = resolve(model, X, need="ours").reached
    return as_survival(estimator).predict_survival_function(X, times)


def predict_with_abstain(
    model: Any,
    X: Any,
    *,
    coverage: float | None = None,
    min_probability: float | None = None,
    max_uncertainty: float | None = None,
    criterion: str = "probability",
    abstain_on_novel: bool | str = "auto",
    abstain_label: Any = "auto",
    return_mask: bool = False,
) -> Any:
    """Predict, but answer "I don't know" for the most uncertain rows.

    Parameters
    ----------
    model : estimator
        A fitted classifier or `UncertaintyAttentionRegressor`, bare or wrapped, as for
        `feature_relevance`. The labels are those of ``model.predict``.
    $rows
    coverage, min_probability, max_uncertainty, criterion, abstain_on_novel
        The rule, as in the estimator's own method. Left at their defaults, a
        `SelectiveClassifier` in `model` applies its certified rule. Otherwise that
        rule and its guarantee are set aside, with a warning.
    abstain_label : object, default="auto"
        Marks a withheld row: by default -1, or "abstain" where labels are text. A
        regressor always gives NaN.
    return_mask : bool, default=False
        Also return where the answer was withheld.

    Returns
    -------
    labels : ndarray of shape (rows,)
        In a dtype that holds the classes and `abstain_label`.
    withheld : boolean ndarray of shape (rows,)
        Only with `return_mask`.

    Examples
    --------
    $iris
    >>> from sklearn.pipeline import make_pipeline
    >>> from epiattn_sklearn import predict_with_abstain
    >>> predict_with_abstain(make_pipeline(model), X, coverage=0.8).shape
    (150,)
    """
    limits = {
        "coverage": coverage,
        "min_probability": min_probability,
        "max_uncertainty": max_uncertainty,
    }
    rule: dict[str, Any] = {k: v for k, v in limits.items() if v is not None}
    if criterion != "probability":
        rule["criterion"] = criterion
    if not (isinstance(abstain_on_novel, str) and abstain_on_novel == "auto"):
        rule["abstain_on_novel"] = abstain_on_novel
    is_regressor = isinstance(resolve(model, need="fitted").estimator, RegressorMixin)
    answer = _numbers if is_regressor else answers
    labels, withheld = answer(model, X, rule, abstain_label)
    return (labels, withheld) if return_mask else labels


def _numbers(
    model: Any, X: Any, rule: dict[str, Any], abstain_label: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Do as `answers` for a regressor."""
    regressor, rows = resolve(model, X, need="ours").reached
    if not hasattr(regressor, "predict_with_abstain"):
        raise TypeError(
            f"{type(regressor).__name__} learns no spread, so it cannot abstain. Use "
            "UncertaintyAttentionRegressor."
        )
    is_default = isinstance(abstain_label, str) and abstain_label == "auto"
    if "min_probability" in rule or not is_default:
        raise ValueError(
            "min_probability and abstain_label are for classifiers. A regressor takes "
            "coverage or max_uncertainty, and marks a withheld row with NaN."
        )
    found, withheld = regressor.predict_with_abstain(rows, return_mask=True, **rule)
    return found, withheld


def answers(
    model: Any, X: Any, rule: dict[str, Any], abstain_label: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """Apply `rule`, or else a certified rule, to the labels of ``model.predict``.

    Return them and the mask of withheld rows. None, unlike -1, is never a class.
    """
    outer = None
    for layer, rows in resolve(model, X, need="fitted").walk():
        if outer is None and isinstance(layer, THRESHOLDS):
            outer = layer.predict(rows)
        if isinstance(layer, SelectiveClassifier):
            # A certified rule takes no notice of novel rows anyway.
            rule = {} if rule == {"abstain_on_novel": False} else rule
            if not rule and outer is not None:
                raise ValueError(
                    "SelectiveClassifier's guarantee does not hold under an outer "
                    "threshold classifier. Put that inside the SelectiveClassifier."
                )
            if not rule:
                break
            warn(
                f"SelectiveClassifier's guarantee does not hold under the rule {rule}. "
                "To keep it, pass no rule.",
                ReliabilityWarning,
            )
    if isinstance(layer, RegressorMixin):
        raise TypeError(
            f"This counts wrong labels, so it needs a classifier, got "
            f"{type(layer).__name__}. Score the rows that predict_with_abstain answers "
            "with a regression metric."
        )
    if not hasattr(layer, "predict_with_abstain"):
        raise TypeError(
            f"{type(layer).__name__} cannot abstain. Wrap it in SelectiveClassifier, "
            "or score it with neg_aurc_scorer."
        )
    labels, withheld = layer.predict_with_abstain(
        rows, abstain_label=abstain_label, return_mask=True, **rule
    )
    if outer is not None:
        if (least := rule.get("min_probability")) is not None:
            # The outer label need not be the most probable one.
            stated = layer.predict_proba(rows)[layer.classes_ == outer[:, None]]
            withheld |= stated < least
        labels = withhold(outer, withheld, layer.classes_, abstain_label)
    return labels, withheld
