"""The figure of one column's contribution."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._data.grouping import names_column, read_grouping
from .._data.tables.lookup import find_columns
from .._estimators.base import model_of
from .._estimators.shap_format import cell_text
from .._estimators.wrappers import find_table, reach_values
from .._explain.bands import Bands
from .._explain.effects import FIGURE_CELLS, codes_of, profiles
from ._cells import beside, x_axis
from ._common import GREY, Plot, finish, get_axes, plain, series_style
from ._overview import NO_BANDS
from ._relevance import colour_slots, legend_beside
from ._scale import Scale, read_scale

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_MAX_CURVES, _MAX_LEVELS = 8, 40
_MARKERS = "osD^vP*X"


def plot_effect(
    model: Any,
    X: Any,
    feature: Any,
    *,
    by: Any = None,
    label: Any = None,
    scale: str = "output",
    ax: Axes | None = None,
) -> Plot:
    """Draw a column's contribution against its value, in each context level.

    A curve is the mean over a sample of the group's rows, with the column set to each
    value in turn. It spans all the group's numbers, or its 40 commonest levels. Special
    values stand beside the curve, and gaps are not drawn. The band is the 95%
    confidence interval of `effects` in that group, moved onto the curve. `plot_model`
    adds what the column does through other gates.

    Parameters
    ----------
    model : estimator
        A fitted table estimator, bare or wrapped.
    X : array-like of shape (rows, columns)
        Rows as `model` takes them.
    feature : column name or label
        A feature or a context column of the model, or its name in `explain`.
    by : column name or label, or array-like of shape (rows,), optional
        The name of a column of `X`, or each row's group. The 8 largest groups get a
        curve each. By default there is one curve.
    label : class label, optional
        The class whose output is drawn; by default the last.
    scale : {"output", "factor"}, default="output"
        "factor" draws what the prediction is multiplied by under a log link, or the
        odds for two classes.
    ax : matplotlib Axes, optional
        Where to draw; by default a new figure.

    Returns
    -------
    plot : Plot
        Its `data` has `group`, `value`, `contribution` and the interval's `low` and
        `high`; `is_code` if the column has special values; and `factor` on that scale.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = SelfEpiAttentionClassifier(max_iter=2, random_state=0).fit(X, y)
    >>> list(plot_effect(model, X, "petal width (cm)", by=y).data)
    ['group', 'value', 'contribution', 'low', 'high']
    """
    fitted, values = reach_values(model, X)
    estimator, names = find_table(model), fitted.schema.names
    # Behind a step that drops names, the estimator knows its columns as x0, x1, ...
    own_names = model_of(estimator).schema.names
    if str(feature) not in names and str(feature) in own_names:
        names = own_names
    (column,) = find_columns([feature], names, "feature", among="a column of the model")
    output = read_scale(estimator, label, scale)
    grouping = ["all"] * len(values) if by is None else by
    codes, groups = read_grouping(grouping, X, len(values))
    largest = np.sort(np.argsort(-np.bincount(codes), kind="stable")[:_MAX_CURVES])
    bands = Bands(fitted)
    curves = {k: _curve(bands, values[codes == k], column, output) for k in largest}
    curves = {k: curve for k, curve in curves.items() if len(curve)}
    if not curves:
        raise ValueError(
            f"X has only gaps or unseen levels in {feature!r}, so there is no curve "
            "to draw. Pass rows that have values there."
        )
    for k, curve in curves.items():
        curve.insert(0, "group", [groups[k]] * len(curve))
    data = pd.concat(curves.values(), ignore_index=True)

    ax = get_axes(ax, size=(6.0 if by is None else 7.5, 4.2))
    ax.axhline(output.show(0.0), color=GREY, linewidth=0.8)
    drawn = set(data["value"])
    known = fitted.schema.levels[column]
    levels = [
        known[k] for k in fitted.schema.display_order(column) if known[k] in drawn
    ]
    special = sorted(set(data.loc[data["is_code"], "value"]))
    side = beside(ax, [cell_text(0, float(code)) for code in special])
    places = x_axis(ax, data["value"][~data["is_code"]], levels)
    ax.set_xlabel(plain(fitted.schema.names[column], max_length=60) + places.unit)
    handles, slots = [], colour_slots(fitted, by, X, groups)
    for turn, (k, curve) in enumerate(curves.items()):
        style, heights = series_style(slots[k]), output.show(curve["contribution"])
        dots: dict[str, Any] = {
            "linestyle": "none",
            "marker": _MARKERS[sum(divmod(slots[k], 8)) % 8],
        }
        is_code = curve["is_code"]
        own: dict[str, Any] = {}
        if levels:
            own = dots
        elif (~is_code).sum() < 15:
            own = {"marker": "o", "markersize": 4}
        # Side by side, so that the groups' intervals do not hide each other.
        dodge = 0.5 * ((turn + 0.5) / len(curves) - 0.5)
        x, ends = (
            places.of(curve["value"][~is_code]),
            output.show(curve[["low", "high"]]),
        )
        if levels:
            x = np.add(x, dodge)
            ax.vlines(
                x,
                ends["low"][~is_code],
                ends["high"][~is_code],
                colors=style["color"],
                alpha=0.35,
                lw=4,
            )
        else:
            ax.fill_between(
                x,
                ends["low"][~is_code],
                ends["high"][~is_code],
                color=style["color"],
                alpha=0.15,
                lw=0,
            )
        handles += ax.plot(x, heights[~is_code], **style | own)
        at = [special.index(code) + dodge for code in curve["value"][is_code]]
        if at:
            side.vlines(
                at,
                ends["low"][is_code],
                ends["high"][is_code],
                colors=style["color"],
                alpha=0.35,
                lw=4,
            )
            side.plot(at, heights[is_code], **style | dots)
    ax.set_ylabel(output.label("Contribution to"))
    output.mark(ax.yaxis)
    key = "Bands: 95% confidence intervals" if fitted.covariance else NO_BANDS
    ax.text(
        0.01, 0.99, key, transform=ax.transAxes, va="top", fontsize=7, color="#555555"
    )
    if column not in {*fitted.roles.features, *fitted.roles.offsets}:
        note = "A context column's own term. It also acts through the gates of others."
        ax.set_title(note, loc="left", fontsize=9)
    if by is not None:
        title = plain(by, max_length=24) if names_column(by, X) else ""
        title += f"\n({len(curves)} of {len(groups)})" * (len(curves) < len(groups))
        legend_beside(side, handles, groups[list(curves)], title.strip())
    if not len(codes_of(fitted, column)):
        del data["is_code"]
    if scale == "factor":
        data["factor"] = output.show(data["contribution"])
    return finish(ax, data)


def _curve(
    bands: Bands, values: np.ndarray, column: int, output: Scale
) -> pd.DataFrame:
    """Return a column's own term in these rows, with its effect's interval round it."""
    found = profiles(
        bands,
        values,
        [column],
        output.code,
        output.sign,
        _MAX_LEVELS,
        FIGURE_CELLS // 8,
    )
    if not found:
        return pd.DataFrame()
    table = found[0].table
    ends = (
        table[["low", "high"]]
        .sub(table["effect"], axis=0)
        .add(table["contribution"], axis=0)
    )
    curve = pd.DataFrame(
        {"value": found[0].cells, "contribution": table["contribution"]}
    ).join(ends)
    return curve.assign(is_code=table["kind"] == "code")[table["kind"] != "gap"]
