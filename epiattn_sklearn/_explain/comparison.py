"""How far relevance and contributions agree with SHAP values."""

from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from .._estimators.base import model_of
from .._estimators.explanation import (
    Explanation,
    of_class,
    predicted_classes,
    values_of,
)
from .._estimators.wrappers import resolve
from .._network.models.interface import AdditiveModel
from .games import read_background, shapley_values

_TOP = 3
_DISAGREEMENTS = 10
_MEASURES = ["spearman", "top_overlap", "sign_agreement"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ShapComparison:
    """The result of `compare_with_shap`.

    Attributes
    ----------
    summary, per_row, ranking, disagreements, shap : DataFrame
        As that function describes them.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier, compare_with_shap
    >>> X, y = load_iris(return_X_y=True)
    >>> model = SelfEpiAttentionClassifier(max_iter=2, random_state=0).fit(X, y)
    >>> compare_with_shap(model, X[:2]).shap.shape
    (2, 4)
    """

    summary: pd.DataFrame
    per_row: pd.DataFrame
    ranking: pd.DataFrame
    disagreements: pd.DataFrame
    shap: pd.DataFrame

    def __repr__(self) -> str:
        table = self.summary.round(3).to_string()
        return f"Agreement with SHAP on {len(self.per_row)} rows\n{table}"

    def _repr_html_(self) -> str:
        title = f"<p>Agreement with SHAP on {len(self.per_row)} rows</p>"
        return title + self.summary.round(3).to_html()


def compare_with_shap(model: Any, X: Any, *, background: Any = None) -> ShapComparison:
    """Measure how far relevance and contributions agree with SHAP values.

    Sizes are compared, over the feature columns: only they have a relevance. For
    three or more classes, each row's terms are those of its predicted class.

    Parameters
    ----------
    model : estimator
        A fitted table estimator, bare or wrapped, as for `feature_relevance`.
    X : array-like of shape (rows, columns)
        Rows as `model` takes them. SHAP is slow, and a few hundred are enough.
    background : array-like of shape (background rows, columns), optional
        As in `shap_values`.

    Returns
    -------
    ShapComparison
        An object of frames, which `plotting.plot_shap_comparison` draws.

        per_row
            With the index of `X`. Under ``relevance`` and under ``contributions``:
            ``spearman``, the rank correlation with the absolute SHAP values (NaN
            where either side is all ties); ``top_overlap``, the share of SHAP's top
            3 features that are in the method's top 3 (fewer under 6 features); and
            ``sign_agreement``, the share of features with SHAP's sign (NaN for
            relevance, which has none).
        summary
            A line for each method and for ``shap``: the means of those measures,
            ``global_spearman`` between the rankings below, and ``seconds`` taken.
        ranking
            For each feature, its mean absolute value and rank under each method.
        disagreements
            The 10 rows whose contributions agree least, with each method's
            correlation and first feature, and the number of ``inferred`` cells. Those
            have no relevance, but do have a contribution and a SHAP value.
        shap
            The SHAP values of the feature columns.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier, compare_with_shap
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = SelfEpiAttentionClassifier(max_iter=2, random_state=0).fit(X, y)
    >>> list(compare_with_shap(model, X[:5], background=X[::5]).summary)
    ['spearman', 'top_overlap', 'sign_agreement', 'global_spearman', 'seconds']
    """
    estimator, rows = resolve(model, X, gates_for="compare_with_shap").reached
    fitted, reference = model_of(estimator), read_background(model, background)
    clock = [perf_counter()]
    relevance = estimator.feature_relevance(rows)
    clock.append(perf_counter())
    explanation = estimator.explain(rows)
    clock.append(perf_counter())
    shapley, _ = shapley_values(fitted, values_of(explanation), reference)
    clock.append(perf_counter())

    terms = terms_by_method(fitted, explanation, shapley)
    methods, index, names = list(terms)[:2], relevance.index, relevance.columns
    scores = {m: _agreement(terms[m], terms["shap"], index) for m in methods}
    scores["relevance"]["sign_agreement"] = np.nan

    sizes = pd.DataFrame({m: np.abs(t).mean(axis=0) for m, t in terms.items()}, names)
    ranks = sizes.rank(ascending=False, method="min").astype(int).add_suffix("_rank")
    ranking = sizes.join(ranks).sort_values("shap_rank", kind="stable")

    summary = pd.DataFrame({m: scores[m].mean() for m in methods}).T.reindex([*terms])
    summary["global_spearman"] = pd.Series(
        {m: spearman(sizes[m], sizes["shap"]).item() for m in methods}
    )
    summary["seconds"] = np.diff(clock)

    details = pd.DataFrame(
        {f"{m}_spearman": scores[m]["spearman"].to_numpy() for m in methods}
        | {f"{m}_first": names[np.abs(t).argmax(axis=1)] for m, t in terms.items()}
        | {"inferred": explanation.inferred.to_numpy().sum(axis=1)}
    ).set_axis(index)
    worst = details.sort_values("contributions_spearman", kind="stable")
    return ShapComparison(
        summary=summary,
        per_row=pd.concat(scores, axis=1),
        ranking=ranking.rename_axis("feature"),
        disagreements=worst.head(_DISAGREEMENTS),
        shap=pd.DataFrame(terms["shap"], index, names),
    )


def terms_by_method(
    fitted: AdditiveModel, explanation: Explanation, shapley: np.ndarray
) -> dict[str, np.ndarray]:
    """Return each method's terms, (rows, features), for the rows' predicted classes."""
    features, predicted = list(fitted.roles.features), predicted_classes(explanation)
    return {
        "relevance": explanation.relevance.to_numpy(),
        "contributions": of_class(explanation.contributions, predicted)[:, features],
        "shap": of_class(shapley, predicted)[:, features],
    }


def _agreement(terms: np.ndarray, shapley: np.ndarray, index: pd.Index) -> pd.DataFrame:
    # With a top that held most of the features, any two methods would overlap.
    top = int(np.clip(terms.shape[1] // 2, 1, _TOP))
    shared = (places(terms) < top) & (places(shapley) < top)
    measures = [
        spearman(terms, shapley),
        shared.sum(axis=1) / top,
        (np.sign(terms) == np.sign(shapley)).mean(axis=1),
    ]
    return pd.DataFrame(np.column_stack(measures), index, _MEASURES)


def pearson(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Correlate along the last axis. A constant gives NaN, and no warning."""
    a, b = (v - v.mean(axis=-1, keepdims=True) for v in (first, second))
    with np.errstate(invalid="ignore"):
        return (a * b).sum(axis=-1) / np.sqrt((a**2).sum(-1) * (b**2).sum(-1))


def spearman(first: Any, second: Any) -> np.ndarray:
    """Correlate the ranks of absolute values along the last axis."""
    return pearson(rankdata(np.abs(first), axis=-1), rankdata(np.abs(second), axis=-1))


def places(terms: np.ndarray) -> np.ndarray:
    """Return each term's place in its row by size, from 0 for the largest."""
    return rankdata(-np.abs(terms), method="ordinal", axis=1) - 1
