"""Figures of the checks on an explanation, and of drift."""

from typing import Any

import numpy as np
import pandas as pd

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
from ._style import BLACK, BLUE, GREEN, GREY, ORANGE, VERMILION

_METHODS = {
    "relevance": ("relevance", ORANGE, "s"),
    "contributions": ("contributions", BLUE, "o"),
    "shap": ("SHAP", GREEN, "^"),
    "random": ("random", GREY, "x"),
}
_NEEDED = {"psi", "gaps", "training_gaps", "unseen", "out_of_range"}
_NEEDED |= {"impact", "row_impact", "drifted"}
#: A smaller change of a share gets no note.
_NOTED = 0.02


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
    $ax_and_returned_plot
        Its `data` has a column for each method: shares by feature, or correlations
        by row.

    Examples
    --------
    $iris
    >>> from epiattn_sklearn import compare_with_shap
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
    $ax_and_returned_plot
        Its `data` is ``result.deletion``.

    Examples
    --------
    $iris
    >>> from epiattn_sklearn import faithfulness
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


def plot_drift(
    report: pd.DataFrame, *, max_features: int = 15, ax: Axes | None = None
) -> Plot:
    """Draw what each column's drift does to the output, and what has changed in it.

    A bar is the move of the mean output, and is grey if chance explains it. A diamond
    is the mean move of one row's output, up or down.

    Parameters
    ----------
    report : result of `drift_report`
        What to draw.
    max_features : int, default=15
        How many of its first columns to show.
    $ax_and_returned_plot
        Its `data` is the rows of `report` that are drawn.

    Examples
    --------
    $iris
    >>> from epiattn_sklearn import drift_report, plotting
    >>> plotting.plot_drift(drift_report(model, X * [1, 1, 10, 1])).data.index[0]
    'petal length (cm)'
    """
    check_result(report, _NEEDED, "drift_report")
    COUNT.check(max_features, "max_features")
    data = report.head(max_features).copy()
    ax = get_axes(ax, size=(7.5, 1.6 + 0.3 * min(len(data), 50)))
    places, drifted = np.arange(len(data)), data["drifted"].to_numpy(bool)
    for label, rows, colour in (
        ("mean output, drifted", drifted, VERMILION),
        ("mean output, within chance", ~drifted, GREY),
    ):
        if rows.any():
            ax.barh(places[rows], data["impact"][rows], 0.6, color=colour, label=label)
    label = "one row, up or down"
    ax.plot(data["row_impact"], places, "D", color=BLACK, ms=4, label=label)
    ax.axvline(0, color=BLACK, linewidth=0.8)
    for place in places[drifted][:50]:
        ax.annotate(
            _note(data.iloc[place]),
            (1.02, place),
            xycoords=ax.get_yaxis_transform(),
            va="center",
            fontsize=9,
        )
    label_features(ax, data.index, len(report))
    ax.set_xlabel("Change of the output, on the scale of the contributions")
    ax.legend(frameon=False, fontsize=9, **ABOVE)
    return Plot(ax, data)


def _note(row: pd.Series) -> str:
    """Name the plainest sign of a column's drift."""
    now, then = row["gaps"], row["training_gaps"]
    signs = {
        f"{now:.0%} missing, from {then:.0%}": abs(now - then),
        f"{row['unseen']:.0%} unseen levels": row["unseen"],
        f"{row['out_of_range']:.0%} out of range": row["out_of_range"],
    }
    if (conflicts := row.get("conflicts", 0)) > 0:
        signs[f"{conflicts:.0%} at odds with their row"] = conflicts
    plainest = max(signs, key=signs.__getitem__)
    return f"PSI {row['psi']:.2f}" + f"; {plainest}" * int(signs[plainest] >= _NOTED)
