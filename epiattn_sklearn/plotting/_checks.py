"""Figures of the checks on an explanation."""

from typing import Any

import numpy as np

from .._base.arguments import COUNT, one_of
from .._explain.comparison import ShapComparison
from .._explain.faithfulness import Faithfulness
from ._common import (
    ABOVE,
    Axes,
    Plot,
    add_legend,
    check_result,
    draw_band,
    get_axes,
    label_features,
)
from ._style import BLUE, GREEN, GREY, ORANGE

_METHODS = {
    "relevance": ("relevance", ORANGE, "s"),
    "contributions": ("contributions", BLUE, "o"),
    "shap": ("SHAP", GREEN, "^"),
    "random": ("random", GREY, "x"),
}


def plot_shap_comparison(
    comparison: Any,
    *,
    kind: str = "ranking",
    max_features: int = 15,
    ax: Axes | None = None,
) -> Plot:
    """Draw how relevance and contributions compare with SHAP values.

    Parameters
    ----------
    comparison : result of `compare_with_shap`
        What to draw.
    kind : {"ranking", "rows"}, default="ranking"
        Each feature's share of the total under each method, or the histograms of the
        rows' rank correlations with SHAP.
    max_features : int, default=15
        How many of SHAP's leading features the ranking shows.
    ax : matplotlib Axes, optional
        Where to draw; by default a new figure.

    Returns
    -------
    plot : Plot
        Its `data` has a column for each method: shares by feature, or correlations
        by row.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier, compare_with_shap
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = SelfEpiAttentionClassifier(max_iter=2, random_state=0).fit(X, y)
    >>> comparison = compare_with_shap(model, X[:3], background=X[::10])
    >>> len(plot_shap_comparison(comparison).data)
    4
    """
    check_result(comparison, ShapComparison, "compare_with_shap")
    COUNT.check(max_features, "max_features")
    one_of("ranking", "rows").check(kind, "kind")
    handles: list[Any] = []
    if kind == "rows":
        data = comparison.per_row.xs("spearman", axis=1, level=1)
        ax, edges = get_axes(ax), np.linspace(-1, 1, 21)
        for method, column in data.items():
            counts = np.histogram(column.dropna().clip(-1, 1), edges)[0]
            colour = _METHODS[method][1]
            handles.append(ax.stairs(counts, edges, fill=True, color=colour, alpha=0.6))
        labels = [f"{method} (mean {data[method].mean():.2f})" for method in data]
        ax.set(xlabel="Rank correlation with absolute SHAP values", ylabel="Rows")
        add_legend(ax, handles, labels, loc="upper left")
        return Plot(ax, data)

    sizes = comparison.ranking[["shap", "contributions", "relevance"]]
    data = (sizes / sizes.sum()).head(max_features)
    ax = get_axes(ax, size=(6.5, 1.5 + 0.34 * min(len(data), 50)))
    for index, (method, shares) in enumerate(data.items()):
        places = np.arange(len(data)) + 0.27 * (index - 1)
        handles.append(ax.barh(places, shares, 0.27, color=_METHODS[method][1]))
    label_features(ax, data.index, len(sizes))
    ax.set_xlabel("Share of the method's total over features")
    labels = [_METHODS[method][0] for method in data]
    add_legend(ax, handles, labels, **ABOVE)
    return Plot(ax, data)


def plot_deletion(result: Any, *, ax: Axes | None = None) -> Plot:
    """Draw how far the output moves as features are deleted in each order.

    The sooner a curve rises, the better its method found what the model uses. Bands
    are 95% intervals.

    Parameters
    ----------
    result : result of `faithfulness`
        What to draw.
    ax : matplotlib Axes, optional
        Where to draw; by default a new figure.

    Returns
    -------
    plot : Plot
        Its `data` is ``result.deletion``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier, faithfulness
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = SelfEpiAttentionClassifier(max_iter=2, random_state=0).fit(X, y)
    >>> checks = faithfulness(model, X, y, max_rows=2)
    >>> plot_deletion(checks).data.equals(checks.deletion)
    True
    """
    check_result(result, Faithfulness, "faithfulness")
    ax, handles, data = get_axes(ax), [], result.deletion.copy()
    for order, (_, colour, marker) in _METHODS.items():
        curve = data[data["order"] == order]
        style = {"color": colour, "marker": marker, "ms": 4}
        handles.append(draw_band(ax, curve["deleted"], curve, "change", **style))
    ax.locator_params(axis="x", integer=True)
    ax.set(
        xlabel="Features deleted, largest first",
        ylabel="Mean absolute change of the output",
    )
    if "loss" in data:
        ax.set_ylabel(f"{ax.get_ylabel()},\nin y's units (in logs under a log link)")
    ax.set_ylim(bottom=0)
    labels = [name for name, _, _ in _METHODS.values()]
    add_legend(ax, handles, labels, **ABOVE)
    return Plot(ax, data)
