"""The figures of a survival model over time."""

from typing import Any

import numpy as np
import pandas as pd

from .._base.arguments import SHARE, integer
from .._base.batches import fixed_sample
from .._base.estimates import Weights
from .._base.messages import each_warning_once, show
from .._data.events import read_events
from .._data.grouping import read_grouping, top_counts
from .._data.tables.lookup import find_columns
from .._data.tables.table import take_rows
from .._estimators.hazard import HazardAtTime
from .._estimators.wrappers import resolve
from .._explain.contrast import read_change
from .._explain.groups import relevance_by_group
from .._explain.over_time import OverTime
from ..metrics._censoring import KaplanMeier
from ._common import BESIDE, Axes, Plot, add_legend, draw_band, get_axes, stack
from ._scale import Scale
from ._style import GREY, PALETTE, group_name, plain, shorten

_MAX_CURVES = len(PALETTE)
#: A curve has this many even points, besides those at which the hazard changes.
_POINTS = 40
#: Relevance is a mean over at most this many rows.
_RELEVANCE_ROWS = 2048


def plot_survival(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    by: Any = None,
    confidence_level: float = 0.95,
    ax: Axes | None = None,
) -> Plot:
    """Draw the predicted chance of having had no event, over time.

    A curve is the mean over a group's rows, and its band a confidence interval for that
    mean at each time. With `y`, dashes show the group's own Kaplan-Meier curve.

    Parameters
    ----------
    $survival_model
    $rows
    y : structured array or frame of shape (rows,), optional
        Their events and times.
    by : column name or label, or array-like of shape (rows,), optional
        The name of a column of `X`, or each row's group: at most 8 groups. By default,
        up to 8 rows get a curve each, and more share one.
    $confidence_level
    $ax_and_returned_plot
        Its `data` has `group`, `time`, `survival`, `low` and `high`. With `y` it also
        has `observed`, which is NaN after the group's last follow-up.

    Examples
    --------
    $wards
    >>> list(plot_survival(model, X, y, by="ward").data)
    ['group', 'time', 'survival', 'low', 'high', 'observed']
    """
    SHARE.check(confidence_level, "confidence_level")
    view = OverTime(model, X, confidence_level)
    n_rows = len(view.values)
    events = None if y is None else read_events(y, n_rows)
    if by is None and n_rows <= _MAX_CURVES:
        member = np.arange(n_rows)
        groups = X.index if isinstance(X, pd.DataFrame) else pd.Index(member)
    else:
        member, groups = read_grouping(by, X, n_rows, _MAX_CURVES)
    ends = view.periods.ends
    times = np.union1d(np.linspace(0, ends[-1], _POINTS), ends)
    ax, tables, handles = get_axes(ax), [], []
    for k, (group, colour) in enumerate(zip(groups, PALETTE, strict=False)):
        table = view.mean_curve(rows := member == k, times)
        handles.append(draw_band(ax, times, table, "survival", color=colour))
        if events is not None:
            seen = KaplanMeier(events.take(rows), Weights.of(np.ones(rows.sum())))
            steps = np.append(0, seen.times), np.append(1, seen.survival)
            ax.step(*steps, "--", where="post", color=colour, linewidth=1)
            at_times = steps[1][seen.times.searchsorted(times, "right")]
            table["observed"] = np.where(times <= seen.times[-1], at_times, np.nan)
        table.insert(0, "group", [group] * len(table))
        tables.append(table)
    labels = [group_name(group, 30) for group in groups]
    if events is not None:
        handles += ax.plot([], [], "--", color=GREY, linewidth=1)
        labels.append("observed (Kaplan-Meier)")
    if len(handles) > 1:
        add_legend(ax, handles, labels)
    ax.set(xlim=(0, ends[-1]), ylim=(0, 1.02), xlabel="Time")
    ax.set_ylabel(f"Chance of no event, with {100 * confidence_level:g}% interval")
    return Plot(ax, pd.concat(tables, ignore_index=True))


def plot_hazard_ratio(
    model: Any,
    X: Any,
    column: Any,
    values: Any = None,
    *,
    confidence_level: float = 0.95,
    ax: Axes | None = None,
) -> Plot:
    """Draw the hazard ratio of a change in one column, in each period of follow-up.

    The ratio is the model's, as a geometric mean over a sample of the rows. Its band is
    for one period at a time, and allows for a change that the model has not found. So
    it is wider than that of `contrast`, which is for the whole follow-up.

    Parameters
    ----------
    $survival_model
    $rows
    column : column name or label
        The column to change. The others stay as they are.
    values : pair, optional
        It changes from ``values[0]`` to ``values[1]``. By default they are the two
        commonest levels, or a number's lower and upper quartiles in `X`. Behind a
        Pipeline's steps there is no default.
    $confidence_level
    $ax_and_returned_plot
        Its `data` has each period's `start` and `end`, the `hazard_ratio`, `low` and
        `high`.

    Examples
    --------
    $wards
    >>> list(plot_hazard_ratio(model, X, "ward").data)
    ['start', 'end', 'hazard_ratio', 'low', 'high']
    """
    SHARE.check(confidence_level, "confidence_level")
    view = OverTime(model, X, confidence_level)
    if values is None:
        values = _usual_change(view, column, resolve(model, X).rows is not X)
    place, ends = read_change(view.models[0], model, X, column, values)
    ratios = np.exp(view.log_ratios(place, ends))
    data = view.spans().join(ratios.rename(columns={"effect": "hazard_ratio"}))

    ax = get_axes(ax)
    ax.axhline(1, color=GREY, linewidth=0.8)
    _steps(ax, data, "hazard_ratio", PALETTE[0])
    Scale(0, 1, "", "").mark(ax.yaxis)
    before, after = (
        plain(f"{v:,.6g}" if isinstance(v, float) else v, max_length=24) for v in values
    )
    name = plain(view.whole.schema.names[place], max_length=30)
    ax.set_title(f"{name}: from {before} to {after}", fontsize=10)
    ax.set_ylabel(f"Hazard ratio, with {100 * confidence_level:g}% interval")
    return Plot(ax, data)


def _usual_change(view: OverTime, column: Any, is_transformed: bool) -> list[Any]:
    fitted = view.models[0]
    (place,) = find_columns(
        [column], fitted.schema.names, "column", among="a column of the model"
    )
    cells = view.values[:, place]
    cells = cells[~np.isnan(cells) & ~np.isin(cells, fitted.grid.special_values(place))]
    if fitted.grid.numeric[place] and len(cells):
        knots = fitted.grid.knots[fitted.grid.slots_of(place)]
        cells = cells.clip(knots.min(initial=np.inf), knots.max(initial=-np.inf))
        ends = np.unique(np.quantile(cells, [0.25, 0.75], method="nearest"))
        ends = ends if len(ends) == 2 else np.unique([cells.min(), cells.max()])
    else:
        levels, counts = np.unique(cells[cells >= 0], return_counts=True)
        ends = levels[top_counts(counts, 2)]
    if is_transformed or len(ends) < 2:
        cause = "passes through earlier steps" if is_transformed else "does not vary"
        raise ValueError(
            f"{show(column)} {cause}, so it has no usual change. Pass values, a pair "
            "to change from and to."
        )
    return list(pd.Series(fitted.schema.decode_column(place, ends)).astype(object))


@each_warning_once()
def plot_relevance_over_time(
    model: Any,
    X: Any,
    *,
    max_features: int = 5,
    confidence_level: float = 0.95,
    ax: Axes | None = None,
) -> Plot:
    """Draw the features' mean context relevance in each period of follow-up.

    The bands are those of `relevance_by_group`. They describe one fitted model, and
    `relevance_evidence` says whether a change is real.

    Parameters
    ----------
    $survival_model
    X : array-like of shape (rows, columns)
        Rows as `model` takes them. The same ones count in every period.
    max_features : int, default=5
        How many features to draw, up to 8: those whose relevance gets highest.
    $confidence_level
    $ax_and_returned_plot
        Its `data` has `feature`, each period's `start` and `end`, and the `relevance`
        with `low` and `high`.

    Examples
    --------
    $wards
    >>> list(plot_relevance_over_time(model, X).data)
    ['feature', 'start', 'end', 'relevance', 'low', 'high']
    """
    SHARE.check(confidence_level, "confidence_level")
    integer(1, _MAX_CURVES).check(max_features, "max_features")
    view = OverTime(model, X, confidence_level)
    estimator, rows = resolve(model, X).reached
    rows = take_rows(rows, sample := fixed_sample(len(view.values), _RELEVANCE_ROWS))
    views = (HazardAtTime.of(estimator, own, None) for own in view.models)
    each = (
        relevance_by_group(
            own, rows, 0 * sample, kind="context", confidence_level=confidence_level
        )
        for own in views
    )
    # (periods, features, 3).
    found = np.array([table[["mean", "low", "high"]] for table in each])
    ax, tables, handles = get_axes(ax, size=(7.5, 4.2)), {}, []
    chosen = np.argsort(-found[:, :, 0].max(axis=0), kind="stable")[:max_features]
    for place, colour in zip(chosen, PALETTE, strict=False):
        tables[view.whole.feature_names[place]] = table = view.spans()
        table[["relevance", "low", "high"]] = found[:, place]
        handles.append(_steps(ax, table, "relevance", colour))
    add_legend(ax, handles, [shorten(name, 24) for name in tables], **BESIDE)
    ax.set(ylim=(0, None), ylabel="Mean context relevance")
    return Plot(ax, stack(tables, "feature"))


def _steps(ax: Axes, table: pd.DataFrame, name: str, colour: str) -> Any:
    """Draw a value and its band over the periods, and return the line."""
    times = table[["start", "end"]].to_numpy().ravel()
    ax.set(xlim=(0, times[-1]), xlabel="Time")
    return draw_band(ax, times, table.loc[table.index.repeat(2)], name, color=colour)
