"""Figures of contributions: one row's, and one feature's."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._checks.arguments import COUNT, check_row
from .._explanation import cells_of
from .._inspection.effects import effect_curve
from .._inspection.wrappers import (
    find_table,
    reach_table,
    reach_values,
)
from .._shap_format import cell_text
from .._tables.cells import to_floats
from .._tables.grouping import names_column, read_grouping
from .._tables.labels import as_objects, find_labels
from .._tables.lookup import find_columns
from .._tables.table import take_rows
from ._common import BLUE, GREY, VERMILION, Plot, finish, get_axes, plain, series_style
from ._relevance import legend_beside

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_CURVES = 8
#: Outside these years, the margins and ticks of a date axis may leave the calendar.
_CALENDAR = (1500, 3000)


def plot_waterfall(
    model: Any,
    X: Any,
    *,
    row: int = 0,
    label: Any = None,
    max_columns: int = 12,
    ax: Axes | None = None,
) -> Plot:
    """Draw how one row's contributions lead to its output, beside their gates.

    Parameters
    ----------
    model : estimator
        A fitted table classifier, bare or wrapped.
    X : array-like of shape (rows, columns)
        Rows as `model` takes them.
    row : int, default=0
        The position of the row to draw.
    label : class label, optional
        The class whose output is drawn: by default the second of two, or else the
        predicted one.
    max_columns : int, default=12
        How many of the largest contributions to draw. The rest share one bar.
    ax : matplotlib Axes, optional
        Where to draw; by default a new figure.

    Returns
    -------
    plot : Plot
        Its `data` has each bar's `value` as text, `contribution` and `relevance`, and
        the running total at its `start` and `end`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = SelfEpiAttentionClassifier(max_iter=2).fit(X, y)
    >>> list(plot_waterfall(model, X, row=7).data)
    ['value', 'contribution', 'relevance', 'start', 'end']
    """
    COUNT.check(max_columns, "max_columns")
    row = check_row(row, X.shape[0] if hasattr(X, "shape") else len(X))
    classifier, one = reach_table(model, take_rows(X, [row]))
    explanation, classes = classifier.explain(one), classifier.classes_
    probability, (values, shown) = explanation.probability[0], cells_of(explanation)
    code = _class_code(label, classes, int(probability.argmax()))
    terms, intercept = explanation.contributions[0], explanation.intercept
    if terms.ndim == 2:
        terms, intercept = terms[:, code], intercept[code]
    elif code == 0:
        terms, intercept = -terms, -intercept

    cells = shown.astype(object).iloc[0]
    data = pd.DataFrame(
        {"value": list(map(cell_text, values[0], cells)), "contribution": terms},
        index=explanation.columns,
    ).assign(relevance=explanation.relevance.iloc[0])
    data = data.sort_values("contribution", key=abs, ascending=False)
    names = [
        f"{plain(name, max_length=28)} = {plain(value, max_length=20)}"
        for name, value in data["value"].items()
    ]
    if len(data) > max_columns + 1:
        names[max_columns:] = [f"{len(data) - max_columns} other columns"]
        rest = {"value": "", "contribution": data["contribution"][max_columns:].sum()}
        data = pd.concat([data[:max_columns], pd.DataFrame(rest, names[-1:])])
    ends = intercept + data["contribution"].cumsum()
    data = data.assign(start=ends - data["contribution"], end=ends)

    ax = get_axes(ax, size=(8.0, 1.7 + 0.3 * len(data)))
    _draw_steps(ax, data, names)
    _draw_gates(ax, data["relevance"].to_numpy())
    ax.set_xlabel(f"Running total, in {_output_name(classes, code)}")
    ax.set_title(
        f"Intercept {intercept:+.2f}, output {ends.iloc[-1]:+.2f}, "
        f"probability {probability[code]:.3f}",
        fontsize=10,
    )
    return finish(ax, data.rename_axis("column"))


def plot_effect(
    model: Any,
    X: Any,
    feature: Any,
    *,
    by: Any = None,
    label: Any = None,
    ax: Axes | None = None,
) -> Plot:
    """Draw a feature's contribution against its value, in each context level.

    A curve is the mean over up to 100 of the group's rows, with the feature set to
    each value in turn. It spans the group's own values short of the extreme 1% at
    each end, or its 40 commonest levels. Gaps are not drawn.

    Parameters
    ----------
    model : estimator
        A fitted table classifier, bare or wrapped.
    X : array-like of shape (rows, columns)
        Rows as `model` takes them.
    feature : column name or label
        One of the classifier's `feature_columns_`, or its name in `explain`.
    by : column name or label, or array-like of shape (rows,), optional
        The name of a column of `X`, or each row's group. The 8 largest groups get a
        curve each. By default there is one curve.
    label : class label, optional
        The class whose output is drawn; by default the last.
    ax : matplotlib Axes, optional
        Where to draw; by default a new figure.

    Returns
    -------
    plot : Plot
        Its `data` has `group`, `value` and `contribution`.
    """
    fitted, values = reach_values(model, X)
    classes = find_table(model).classes_
    among = "a feature of the model"
    names, own_names = fitted.feature_names, find_table(model).feature_columns_
    # Behind a step that drops names, the classifier knows its columns as x0, x1, ...
    if str(feature) not in names and str(feature) in own_names:
        names = list(own_names)
    (place,) = find_columns([feature], names, "feature", among=among)
    column = fitted.roles.features[place]
    code = _class_code(label, classes, len(classes) - 1)
    grouping = ["all"] * len(values) if by is None else by
    codes, groups = read_grouping(grouping, X, len(values))
    largest = np.sort(np.argsort(-np.bincount(codes), kind="stable")[:_MAX_CURVES])
    curves = {
        k: effect_curve(fitted, values[codes == k], column, code) for k in largest
    }
    curves = {k: curve for k, curve in curves.items() if len(curve)}
    if not curves:
        raise ValueError(
            f"X has only gaps or unseen levels in {feature!r}, so there is no curve "
            "to draw. Pass rows that have values there."
        )
    for k, curve in curves.items():
        curve.insert(0, "group", [groups[k]] * len(curve))
        curve["contribution"] *= -1 if len(classes) == 2 and code == 0 else 1
    data = pd.concat(curves.values(), ignore_index=True)

    ax = get_axes(ax, size=(6.0 if by is None else 7.5, 4.2))
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.set_xlabel(plain(fitted.feature_names[place], max_length=60))
    ax.set_ylabel(f"Contribution to {_output_name(classes, code)}")
    drawn = set(data["value"])
    levels = [v for v in fitted.schema.levels[column] or () if v in drawn]
    handles = _draw_curves(ax, list(curves.values()), levels)
    if by is not None:
        title = plain(by, max_length=24) if names_column(by, X) else ""
        title += f"\n({len(curves)} of {len(groups)})" * (len(curves) < len(groups))
        legend_beside(ax, handles, groups[list(curves)], title.strip())
    return finish(ax, data)


def _draw_curves(ax: Axes, curves: list[pd.DataFrame], levels: list[Any]) -> list[Any]:
    handles, kind = [], curves[0]["value"].dtype.kind
    in_years = kind == "M" and not all(
        curve["value"].dt.year.between(*_CALENDAR).all() for curve in curves
    )
    for index, curve in enumerate(curves):
        x, style = curve["value"], series_style(index)
        if levels:
            x = [levels.index(level) for level in x]
            style |= {"linestyle": "none", "marker": "osD^vP*X"[index]}
        elif len(curve) < 15:
            style |= {"marker": "o", "markersize": 4}
        x = curve["value"] / pd.Timedelta(days=1) if kind == "m" else x
        if in_years:
            x = 1970 + to_floats(curve["value"].to_numpy()) / (365.2425 * 86_400)
        handles += ax.plot(x, curve["contribution"], **style)
    if levels:
        names = [plain(level, max_length=20) for level in levels]
        ax.set_xticks(range(len(names)), names, rotation=90, fontsize=8)
    elif in_years:
        ax.set_xlabel(f"{ax.get_xlabel()}, as a year")
        ax.ticklabel_format(axis="x", useOffset=False)
    elif kind == "M":
        ax.tick_params(axis="x", labelrotation=40)
    elif kind == "m":
        ax.set_xlabel(f"{ax.get_xlabel()}, in days")
    return handles


def _draw_steps(ax: Axes, data: pd.DataFrame, names: list[str]) -> None:
    places, steps = np.arange(len(data)), data["contribution"]
    colours = [VERMILION if step > 0 else BLUE for step in steps]
    bars = ax.barh(places, steps, left=data["start"], height=0.65, color=colours)
    ax.bar_label(bars, [f"{step:+.2f}" for step in steps], padding=3, fontsize=8)
    ax.vlines(data["end"], places, places + 1, color=GREY, linewidth=0.8)
    ax.axvline(data["start"].iloc[0], color=GREY, linestyle=":", linewidth=1, zorder=0)
    ax.use_sticky_edges = False
    ax.margins(x=0.14)
    ax.set_yticks(places, names, fontsize=9)
    ax.set_ylim(len(data) - 0.5, -0.5)


def _draw_gates(ax: Axes, relevance: np.ndarray) -> None:
    side = ax.inset_axes((1.04, 0, 0.24, 1))
    gated = np.flatnonzero(~np.isnan(relevance))
    tracks = side.barh(gated, 1, height=0.45, color="#E4E4E4")
    side.barh(gated, relevance[gated], height=0.45, color="#444444")
    side.bar_label(
        tracks, [f"{v:.2f}" for v in relevance[gated]], padding=2, fontsize=8
    )
    side.set(xlim=(0, 1.7), ylim=ax.get_ylim(), xticks=[0, 1], yticks=[])
    side.set_xlabel("Relevance", loc="left")
    side.spines["bottom"].set_bounds(0, 1)
    side.spines[["top", "right", "left"]].set_visible(False)


def _class_code(label: Any, classes: np.ndarray, of_many: int) -> int:
    known = as_objects(classes).tolist()
    if label is None:
        return 1 if len(known) == 2 else of_many
    (code,) = find_labels([label], known)
    if code < 0:
        raise ValueError(f"label={label!r} is not a class. Choose among {known}.")
    return code


def _output_name(classes: np.ndarray, code: int) -> str:
    scale = "log-odds" if len(classes) == 2 else "centred logit"
    return f"{scale} of class {plain(classes[code], max_length=20)}"
