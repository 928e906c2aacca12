"""Call a classifier's own methods through Pipelines, searches and other wrappers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._estimators.network_classifier import NetworkClassifier
from .._estimators.selective import SelectiveClassifier
from .._estimators.siamese import SiameseEpiAttentionEncoder
from .._estimators.table_classifier import TableClassifier
from .._explanation import Explanation
from .._rules.labels import withhold
from .._tables.messages import warn

_THRESHOLDS = (FixedThresholdClassifier, TunedThresholdClassifierCV)


def feature_relevance(model: Any, X: Any, *, return_std: bool = False) -> Any:
    """Return how far each feature's gate is open in each row.

    Parameters
    ----------
    model : estimator
        One of this package's classifiers, fitted: bare, or inside any nesting of
        ``Pipeline``, a search, ``FrozenEstimator``, `SelectiveClassifier` and
        scikit-learn's threshold classifiers.
    X : array-like of shape (rows, columns)
        Rows as `model` takes them. Earlier steps are applied.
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
    >>> model = make_pipeline(PCA(2), SelfEpiAttentionClassifier(max_iter=2))
    >>> list(feature_relevance(model.fit(X, y), X))
    ['pca0', 'pca1']
    """
    classifier, X = unwrap(model, X)
    return classifier.feature_relevance(X, return_std=return_std)


def explain(model: Any, X: Any) -> Explanation:
    """Take each prediction apart into one exact term for each column.

    Parameters
    ----------
    model : estimator
        A fitted classifier, bare or wrapped, as for `feature_relevance`.
    X : array-like of shape (rows, columns)
        Rows as `model` takes them. Earlier steps are applied.

    Returns
    -------
    Explanation
        For the columns that the earlier steps put out, under their names.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.pipeline import make_pipeline
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier, explain
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = make_pipeline(SelfEpiAttentionClassifier(max_iter=2)).fit(X, y)
    >>> explain(model, X).contributions.shape
    (150, 4, 3)
    """
    classifier, X = unwrap(model, X)
    return classifier.explain(X)


def predict_with_abstain(
    model: Any,
    X: Any,
    *,
    coverage: float | None = None,
    min_probability: float | None = None,
    max_uncertainty: float | None = None,
    criterion: str = "probability",
    abstain_on_novel: bool = False,
    abstain_label: Any = "auto",
    return_mask: bool = False,
) -> Any:
    """Predict, but answer "I don't know" for the most doubtful rows.

    Parameters
    ----------
    model : estimator
        A fitted classifier, bare or wrapped, as for `feature_relevance`. The labels
        are those of ``model.predict``.
    X : array-like of shape (rows, columns)
        Rows as `model` takes them. Earlier steps are applied.
    coverage, min_probability, max_uncertainty, criterion, abstain_on_novel
        The rule, as in the classifiers' own method. Left at their defaults, a
        `SelectiveClassifier` in `model` applies its certified rule. Otherwise that
        rule and its guarantee are set aside, with a warning.
    abstain_label : object, default="auto"
        Marks a withheld row: by default -1, or "abstain" where labels are text.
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
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.pipeline import make_pipeline
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier, predict_with_abstain
    >>> X, y = load_iris(return_X_y=True)
    >>> model = make_pipeline(SelfEpiAttentionClassifier(max_iter=2)).fit(X, y)
    >>> int((predict_with_abstain(model, X, coverage=0.8) == -1).sum())
    30
    """
    limits = {
        "coverage": coverage,
        "min_probability": min_probability,
        "max_uncertainty": max_uncertainty,
    }
    rule: dict[str, Any] = {k: v for k, v in limits.items() if v is not None}
    if criterion != "probability" or abstain_on_novel:
        rule |= {"criterion": criterion, "abstain_on_novel": abstain_on_novel}
    outer = None
    for layer, rows in _descend(model, X):
        if outer is None and isinstance(layer, _THRESHOLDS):
            outer = layer.predict(rows)
        if isinstance(layer, SelectiveClassifier):
            if rule or outer is not None:
                cause = f"the rule {rule}" if rule else "an outer threshold classifier"
                warn(
                    f"SelectiveClassifier's guarantee does not hold under {cause}. To "
                    "keep it, pass no rule, and put any threshold classifier inside."
                )
            if not rule:
                break
    labels, withheld = layer.predict_with_abstain(
        rows, abstain_label=abstain_label, return_mask=True, **rule
    )
    if outer is not None:
        if min_probability is not None:
            # The outer label need not be the most probable one.
            stated = layer.predict_proba(rows)[layer.classes_ == outer[:, None]]
            withheld |= stated < min_probability
        labels = withhold(outer, withheld, layer.classes_, abstain_label)
    return (labels, withheld) if return_mask else labels


def unwrap(model: Any, X: Any) -> tuple[Any, Any]:
    """Return the classifier inside `model`, and X as it reaches that classifier.

    Where an earlier step drops the column names or the index, they are put back.
    """
    *_, (classifier, rows) = _descend(model, X)
    return classifier, rows


def find_classifier(model: Any) -> Any:
    """Return the fitted classifier inside `model`."""
    while not isinstance(model, NetworkClassifier):
        model = _inner(model)
    check_is_fitted(model)
    return model


def _descend(model: Any, X: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each wrapper from the outside in, then the classifier, with its rows."""
    index = X.index if isinstance(X, pd.DataFrame) else None
    names, stepped = None, False
    while not isinstance(model, NetworkClassifier):
        inner = _inner(model)
        yield model, X
        for _, step in model.steps[:-1] if isinstance(model, Pipeline) else ():
            # Resamplers act in fit alone.
            if step not in (None, "passthrough") and not hasattr(step, "fit_resample"):
                X, stepped = step.transform(X), True
                names = _names_out(step, names, X)
        model = inner
    check_is_fitted(model)
    if stepped and isinstance(model, TableClassifier) and not hasattr(X, "columns"):
        rows = X.toarray() if sparse.issparse(X) else np.asarray(X)
        if not hasattr(model, "feature_names_in_"):
            if names is None or len(set(names)) != rows.shape[1]:
                names = [f"x{column}" for column in range(rows.shape[1])]
            model = model._renamed(names)
            X = pd.DataFrame(rows, index=index, columns=names)
    yield model, X


def _inner(model: Any) -> Any:
    # FrozenEstimator comes first, since it has all the attributes of what it holds.
    if isinstance(model, FrozenEstimator):
        return model.estimator
    if isinstance(model, Pipeline):
        check_is_fitted(model)
        return model.steps[-1][1]
    if isinstance(model, FixedThresholdClassifier):
        return getattr(model, "estimator_", model.estimator)
    if isinstance(model, SelectiveClassifier | TunedThresholdClassifierCV):
        check_is_fitted(model)
        return model.estimator_
    if hasattr(model, "refit") and hasattr(model, "return_train_score"):
        check_is_fitted(model)
        if not model.refit:
            raise ValueError(
                f"This {type(model).__name__} has refit=False, so it kept no fitted "
                "model. Search again with refit=True."
            )
        return model.best_estimator_
    if isinstance(model, SiameseEpiAttentionEncoder):
        raise TypeError(
            "SiameseEpiAttentionEncoder is no classifier. Call its own methods: "
            "feature_relevance, context_embedding and transform."
        )
    raise TypeError(
        f"Cannot reach an epiattn_sklearn classifier through {type(model).__name__}. "
        "Pass one bare, or inside Pipeline, a search such as GridSearchCV, "
        "FrozenEstimator, SelectiveClassifier or a threshold classifier."
    )


def _names_out(step: Any, names: list[str] | None, output: Any) -> list[str] | None:
    """Return the names of a step's output, if it can tell them."""
    if hasattr(output, "columns"):
        return [str(name) for name in output.columns]
    if hasattr(step, "feature_names_in_"):
        names = None
    try:
        return [str(name) for name in step.get_feature_names_out(names)]
    except (AttributeError, ValueError):
        return None
