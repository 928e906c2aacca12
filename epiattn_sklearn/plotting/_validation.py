"""Figures of the measures in `metrics` that validate a model."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from .._base.arguments import integer
from ._common import (
    ABOVE,
    Axes,
    Plot,
    add_legend,
    by_name,
    check_result,
    draw_band,
    get_axes,
    label_rows,
    stack,
)
from ._style import BLACK, BLUE, GREEN, GREY, VERMILION, plain, series_style

Curves: TypeAlias = pd.DataFrame | Mapping[Any, pd.DataFrame]


def plot_calibration_curve(curve: Curves, *, ax: Axes | None = None) -> Plot:
    """Draw smooth calibration curves, with their bands, about the diagonal.

    Parameters
    ----------
    curve : result of `metrics.smooth_calibration_curve`, or dict of them by name
        What to draw.
    $ax_and_returned_plot
        Its `data` is the curves, with their names as `model`.

    Examples
    --------
    >>> from epiattn_sklearn.metrics import smooth_calibration_curve
    >>> y = [0, 0, 0, 1, 0, 1, 1, 1]
    >>> curve = smooth_calibration_curve(y, [0.1] * 4 + [0.9] * 4)
    >>> list(plot_calibration_curve(curve).data)
    ['model', 'prediction', 'observed', 'low', 'high']
    """
    needed = {"prediction", "observed", "low", "high"}
    curves = _curves(curve, needed, "smooth_calibration_curve")
    ax, handles, data = get_axes(ax, size=(5.0, 4.8)), [], stack(curves)
    for index, table in enumerate(curves.values()):
        style, stated = series_style(index), table["prediction"]
        handles.append(draw_band(ax, stated, table, "observed", **style))
    ends = data["prediction"].agg(["min", "max"])
    handles += ax.plot(ends, ends, color=GREY, linestyle="--", linewidth=1, zorder=0)
    # Where few rows lie, a band in logs can be wide enough to flatten all the rest.
    low, high = np.sort(data[["prediction", "observed"]], axis=None)[[0, -1]]
    if high > low:
        bottom, top = ax.get_ylim()
        ax.set_ylim(
            max(bottom, low - (high - low) / 2), min(top, high + (high - low) / 2)
        )
    ax.set(xlabel="Predicted", ylabel="Observed")
    add_legend(ax, handles, [*curves, "calibrated"], loc="upper left")
    return Plot(ax, data)


def plot_actual_vs_expected(
    table: pd.DataFrame, *, max_lines: int = 40, ax: Axes | None = None
) -> Plot:
    """Draw the actual and the expected mean of each level or range.

    Parameters
    ----------
    table : result of `metrics.actual_vs_expected`, or a report's `balance`
        What to draw. ``table.loc[["age"]]`` picks a column.
    max_lines : int, default=40
        How many lines to draw, up to 200. The flagged ones are kept first, and then
        the others of their columns.
    $ax_and_returned_plot
        Its `data` is the lines of `table` that are drawn.

    Examples
    --------
    >>> from epiattn_sklearn.metrics import actual_vs_expected
    >>> y, region = [1] * 30 + [0, 1] * 15, ["north"] * 30 + ["south"] * 30
    >>> len(plot_actual_vs_expected(actual_vs_expected(y, [0.5] * 60, region)).data)
    2
    """
    needed = {"expected", "actual", "low", "high", "flagged"}
    check_result(table, needed, "metrics.actual_vs_expected")
    integer(1, 200).check(max_lines, "max_lines")
    flagged, columns = table["flagged"].to_numpy(bool), table.index.get_level_values(0)
    order = np.lexsort((~columns.isin(columns[flagged]), ~flagged))
    data = table.iloc[np.sort(order[:max_lines])].copy()
    ax, places = get_axes(ax, size=(6.5, 1.3 + 0.24 * len(data))), np.arange(len(data))
    flagged = data["flagged"].to_numpy(bool)
    for label, rows, colour, marker in (
        ("actual", ~flagged, BLUE, "o"),
        ("actual, beyond chance", flagged, VERMILION, "D"),
    ):
        if rows.any():
            actual = data["actual"][rows]
            ax.plot(actual, places[rows], marker, color=colour, ms=5, label=label)
    ax.plot(data["expected"], places, "|", color=BLACK, ms=11, label="expected")
    # The interval of a level with few rows would flatten all the rest.
    left, right = ax.get_xlim()
    colours = np.where(flagged, VERMILION, BLUE).tolist()
    ax.hlines(places, data["low"], data["high"], colours, alpha=0.4, zorder=0)
    ends, width = ax.get_xlim(), right - left
    ax.set_xlim(max(ends[0], left - width), min(ends[1], right + width))
    keys = (key if isinstance(key, tuple) else [key] for key in data.index)
    label_rows(ax, [": ".join(plain(v, max_length=24) for v in key) for key in keys])
    ax.set_xlabel("Mean outcome")
    if len(data) < len(table):
        ax.set_ylabel(f"{len(data)} of {len(table):,} levels and ranges")
    ax.legend(frameon=False, fontsize=9, **ABOVE)
    return Plot(ax, data)


def plot_decision_curve(curve: Curves, *, ax: Axes | None = None) -> Plot:
    """Draw net benefit against the threshold, beside acting on all rows and on none.

    Parameters
    ----------
    curve : result of `metrics.decision_curve`, or dict of them by name
        What to draw. Several curves must be of the same rows.
    $ax_and_returned_plot
        Its `data` is the curves, with their names as `model`.

    Examples
    --------
    >>> from epiattn_sklearn.metrics import decision_curve
    >>> curve = decision_curve([0, 0, 1, 1], [0.1, 0.6, 0.7, 0.9])
    >>> list(plot_decision_curve({"ours": curve}).data)
    ['model', 'threshold', 'net_benefit', 'treat_all']
    """
    needed = {"threshold", "net_benefit", "treat_all"}
    curves = _curves(curve, needed, "decision_curve")
    ax, handles, data = get_axes(ax), [], stack(curves)
    for index, table in enumerate(curves.values()):
        table = table.sort_values("threshold")
        style = series_style(index)
        style["marker"] = "." if len(table) < 15 else ""
        handles += ax.plot(table["threshold"], table["net_benefit"], **style)
    handles += ax.plot(table["threshold"], table["treat_all"], "--", color=GREY, lw=1)
    handles.append(ax.axhline(0, color=BLACK, linewidth=0.8, zorder=0))
    top = max(data[["net_benefit", "treat_all"]].max(axis=None), 0) or 0.01
    ax.set(ylim=(-0.2 * top, 1.15 * top), xlabel="Threshold", ylabel="Net benefit")
    add_legend(ax, handles, [*curves, "act on all", "act on none"], loc="best")
    return Plot(ax, data)


def plot_lift(curve: pd.DataFrame, *, ax: Axes | None = None) -> Plot:
    """Draw a lift chart or, if the curve has a rival, a double lift chart.

    Parameters
    ----------
    curve : result of `metrics.lift_curve`
        What to draw.
    $ax_and_returned_plot
        Its `data` is the curve.

    Examples
    --------
    >>> from epiattn_sklearn.metrics import lift_curve
    >>> plot_lift(lift_curve([0, 2, 3, 5], [1, 2, 3, 4], n_bins=2)).data.shape
    (2, 6)
    """
    needed = {"share", "prediction", "observed", "low", "high"}
    check_result(curve, needed, "metrics.lift_curve")
    ax, middles = get_axes(ax), curve["share"].cumsum() - curve["share"] / 2
    handles = ax.plot(middles, curve["observed"], "o", color=BLACK, ms=4, zorder=3)
    handles += ax.plot(middles, curve["prediction"], ".-", color=BLUE)
    labels, order = ["observed", "model"], "prediction"
    if "rival" in curve:
        handles += ax.plot(middles, curve["rival"], ".--", color=GREEN)
        labels, order = [*labels, "rival"], "model over rival"
    top = ax.get_ylim()[1]
    ax.vlines(middles, curve["low"], curve["high"], color=GREY, zorder=0)
    ax.set(xlim=(0, 1), ylim=(0, min(1.1 * ax.get_ylim()[1], 2 * top)))
    ax.set(xlabel=f"Share of exposure, by {order}", ylabel="Mean, in y's units")
    add_legend(ax, handles, labels, loc="best")
    return Plot(ax, curve.copy())


def draw_bins(
    ax: Axes, tables: list[pd.DataFrame], x: str = "prediction", y: str = "observed"
) -> list[Any]:
    """Draw bins and their intervals about the diagonal, and return their lines."""
    handles = []
    for index, table in enumerate(tables):
        style, stated = series_style(index), table[x]
        ax.vlines(stated, table["low"], table["high"], color=style["color"], alpha=0.4)
        handles += ax.plot(stated, table[y], marker="o", ms=4, **style)
    ends = [0, 1] if x == "probability" else pd.concat(tables)[x].agg(["min", "max"])
    ax.plot(ends, ends, color=GREY, linestyle="--", linewidth=1, zorder=0)
    return handles


def _curves(curve: Curves, needed: set[str], maker: str) -> dict[Any, pd.DataFrame]:
    curves = by_name(curve, "model")
    for table in curves.values():
        check_result(table, needed, f"metrics.{maker}")
    return curves
