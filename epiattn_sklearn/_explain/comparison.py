"""How far explanations agree: with SHAP values, and between refits."""

from dataclasses import dataclass
from itertools import combinations
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.base import clone, is_classifier

from .._base.arguments import FLAG, integer
from .._base.messages import progress, quiet_of_unseen
from .._base.splits import validation_masks
from .._data.rows import means_counts
from .._data.vectors import read_groups, read_vector, read_weights
from .._estimators.base import model_of
from .._estimators.explanation import (
    Explanation,
    of_class,
    predicted_classes,
    values_of,
)
from .._estimators.table import TableEstimator
from .._estimators.wrappers import resolve
from .._network.models.interface import AdditiveModel
from .shapley import read_background, shapley_values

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
    $iris
    >>> from epiattn_sklearn import compare_with_shap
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
    $model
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
    $iris
    >>> from epiattn_sklearn import compare_with_shap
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


def relevance_stability(
    model: Any,
    X: Any,
    y: Any,
    *,
    X_test: Any = None,
    n_refits: int = 5,
    resample: bool = True,
    **fit_params: Any,
) -> pd.DataFrame:
    """Refit the estimator on other rows and seeds, and correlate the explanations.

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
    resample : bool, default=True
        Give each fit a random half of the rows, or of any ``groups``. Two such halves
        overlap, and differ about as two new samples of the full size would. If false,
        only the seed changes.
    **fit_params
        Passed to the estimator's ``fit``, such as ``sample_weight``.

    Returns
    -------
    DataFrame of shape (pairs of seeds, 3)
        Pearson's correlation between two fits, over all rows and columns, of
        ``relevance`` and of ``contributions``. For ``relevance_within``, each
        feature's mean is first taken off: it tells whether the fits agree on
        *which rows* a feature matters in.

    Examples
    --------
    $iris
    >>> from epiattn_sklearn import relevance_stability
    >>> list(relevance_stability(model, X, y, n_refits=2))
    ['relevance', 'relevance_within', 'contributions']
    """
    integer(2).check(n_refits, "n_refits")
    FLAG.check(resample, "resample")
    estimator, test = model, X if X_test is None else X_test
    if not isinstance(model, TableEstimator):
        estimator = resolve(model, gates_for="relevance_stability").estimator
        X = _as_in_fit(model, X)
        test = X if X_test is None else _as_in_fit(model, X_test)
    found = []
    for seed in progress(range(n_refits), "Refits"):
        refit = clone(estimator).set_params(random_state=seed, store_relevance=False)
        half = _half(refit, y, fit_params, seed) if resample else {}
        with quiet_of_unseen():
            explanation = refit.fit(X, y, **fit_params | half).explain(test)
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


def _half(estimator: Any, y: Any, given: dict[str, Any], seed: int) -> dict[str, Any]:
    """Return arguments of `fit` that leave half of the rows out, but no class."""
    rng, n_rows = np.random.default_rng(seed), len(y)
    weight = read_weights(given.get("sample_weight"), n_rows, "sample_weight")
    groups = read_groups(given.get("groups"), n_rows)
    strata = np.zeros(n_rows)
    if is_classifier(estimator):
        strata = pd.factorize(read_vector(y, n_rows, "y"))[0]
    if means_counts(estimator.frequency_weights) and groups is None:
        half = rng.binomial(weight.round().astype(np.int64), 0.5)
        is_lost = ~np.isin(strata, strata[half > 0])
        return {"sample_weight": np.where(is_lost, weight, half)}
    arguments: Any = {"cv": None, "X": None, "origin": np.arange(n_rows), "rng": rng}
    kept, _ = validation_masks(
        strata, weight, groups, n_members=1, fraction=0.5, **arguments
    )
    return {"sample_weight": weight * kept[:, 0]}


def _as_in_fit(model: Any, X: Any) -> Any:
    """Apply the earlier steps, without the names that the column specs never saw."""
    *_, (_, rows) = resolve(model, X).walk(named=False)
    return rows
