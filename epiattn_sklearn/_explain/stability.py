"""How much of an explanation survives a change of seed."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from .._base.arguments import integer
from .._base.messages import progress
from .._estimators.table import TableEstimator
from .._estimators.wrappers import resolve
from .comparison import pearson


def relevance_stability(
    model: Any,
    X: Any,
    y: Any,
    *,
    X_test: Any = None,
    n_refits: int = 5,
    **fit_params: Any,
) -> pd.DataFrame:
    """Refit the estimator with other seeds, and correlate the explanations.

    Only the estimator is refitted, on copies: earlier steps of a Pipeline and the
    choice of a search stay as they are, and `model` is not changed.

    Parameters
    ----------
    model : estimator
        A table estimator, fitted or not, or a fitted wrapper around one.
    X, y : array-like of shape (rows, columns), and of shape (rows,)
        The training rows, as `model` takes them, and their targets.
    X_test : array-like of shape (test rows, columns), optional
        The rows to explain; by default `X`.
    n_refits : int, default=5
        The number of fits, whose ``random_state`` is 0, 1 and so on.
    **fit_params
        Passed unchanged to the estimator's ``fit``, such as ``sample_weight``.

    Returns
    -------
    DataFrame of shape (pairs of seeds, 3)
        Pearson's correlation between two fits, over all rows and columns, of
        ``relevance`` and of ``contributions``. For ``relevance_within``, each
        feature's mean is first taken off: it tells whether the fits agree on
        *which rows* a feature matters in.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier, relevance_stability
    >>> X, y = load_iris(return_X_y=True)
    >>> model = SelfEpiAttentionClassifier(max_iter=2, random_state=0)
    >>> list(relevance_stability(model, X, y, n_refits=2))
    ['relevance', 'relevance_within', 'contributions']
    """
    integer(2).check(n_refits, "n_refits")
    estimator, test = model, X if X_test is None else X_test
    if not isinstance(model, TableEstimator):
        estimator = resolve(model, gates_for="relevance_stability").estimator
        X = _as_in_fit(model, X)
        test = X if X_test is None else _as_in_fit(model, X_test)
    found = []
    for seed in progress(range(n_refits), "Refits"):
        refit = clone(estimator).set_params(random_state=seed, store_relevance=False)
        explanation = refit.fit(X, y, **fit_params).explain(test)
        relevance = explanation.relevance.to_numpy()
        found.append(
            {
                "relevance": relevance.ravel(),
                "relevance_within": np.ravel(relevance - relevance.mean(axis=0)),
                "contributions": explanation.contributions.ravel(),
            }
        )
    pairs = list(combinations(range(n_refits), 2))
    return pd.DataFrame(
        [{k: pearson(found[a][k], found[b][k]) for k in found[a]} for a, b in pairs],
        index=pd.MultiIndex.from_tuples(pairs, names=["seed", "other_seed"]),
    )


def _as_in_fit(model: Any, X: Any) -> Any:
    """Apply the earlier steps, without the names that the column specs never saw."""
    *_, (_, rows) = resolve(model, X).walk(named=False)
    return rows
