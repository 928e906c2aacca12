"""Figures of relevance over many rows."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import leaves_list, linkage
from sklearn.metrics import pairwise_distances_argmin

from .._base.arguments import COUNT, check_row
from .._base.batches import fixed_sample
from .._data.grouping import grouping_name, in_quartiles, read_grouping, top_counts
from .._data.tables.table import take_rows
from .._estimators.wrappers import resolve
from .._explain.groups import relevance_by_group
from ._common import (
    BESIDE,
    MAX_LABELS,
    Axes,
    Plot,
    add_legend,
    divide,
    get_axes,
    label_features,
)
from ._style import BLUE, PALETTE, SEQUENTIAL, colour_slots, group_name, plain

#: More rows than this are averaged, since a screen would drop some of them.
_STRIPES = 600
#: At most this many rows of a group are clustered. The others join the nearest.
_CLUSTERED = 300
_MAX_GROUPS = 30
_MARKERS = "osD^"


def plot_relevance(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    kind: str = "row",
    max_features: int = 40,
    ax: Axes | None = None,
) -> Plot:
    """Draw the heat map of each feature's relevance in each row, sorted by class.

    Within a class, rows of like relevance stand together, by Ward's clustering. The
    most relevant feature is on top. Past 600 rows, neighbours are averaged.

    Parameters
    ----------
    $model
    X : array-like of shape (rows, columns)
        The rows to draw.
    y : array-like of shape (rows,), or str, optional
        Their classes, any other grouping into at most 30, or the name of a column of
        `X`. By default, the predicted classes. For a regressor, more than 30 distinct
        numbers are grouped into quartiles, as are the predictions by default.
    kind : {"row", "context"}, default="row"
        As in `feature_relevance`.
    max_features : int, default=40
        How many features to draw, by their mean relevance.
    $ax_and_returned_plot
        Its `data` is the relevance of every row in the order drawn, indexed by
        ``group`` and ``row``.

    Examples
    --------
    $iris
    >>> plot_relevance(model, X, y).data.shape
    (150, 4)
    """
    COUNT.check(max_features, "max_features")
    found = resolve(model, X, gates_for="plot_relevance")
    estimator, reached = found.reached
    relevance = estimator.feature_relevance(reached, kind=kind)
    by = model.predict(X) if y is None else y
    member, groups = read_grouping(by, X, len(relevance))
    is_regressor = found.fitted.objective.classes is None
    if is_regressor and (y is None or len(groups) > _MAX_GROUPS):
        member, groups = in_quartiles(member, groups)
    if len(groups) > _MAX_GROUPS:
        raise ValueError(
            f"{len(groups):,} classes or groups cannot be told apart in one heat map. "
            f"Pass a y with at most {_MAX_GROUPS}."
        )
    shown = relevance.mean().nlargest(max_features).index
    cells, places = relevance[shown].to_numpy(), np.zeros(len(member))
    for group in range(len(groups)):
        places[member == group] = _seriate(cells[member == group])
    order = np.lexsort((places, member))
    data = relevance[shown].iloc[order]
    data.index = pd.MultiIndex.from_arrays(
        [groups[member[order]], data.index.to_flat_index()], names=["group", "row"]
    )

    counts = np.bincount(member)
    ends = np.cumsum(counts)
    even = np.linspace(0, len(data), _STRIPES + 1).astype(int)
    edges = np.union1d(even, ends)
    stripes = np.add.reduceat(data.to_numpy(), edges[:-1]) / np.diff(edges)[:, None]
    ax = get_axes(ax, size=(8.5, _height(len(shown))))
    _heat_map(ax, edges, stripes.T, "Relevance")
    for end in ends[:-1]:
        ax.axvline(end, color="white", linewidth=2)
    crowded = len(groups) > 2 and counts.min() < 0.12 * len(data)
    _label_groups(ax, ends - counts / 2, groups, counts, crowded)
    predicted = "prediction, in y's units" if is_regressor else "predicted class"
    ax.set_xlabel(f"Rows, by {predicted}" if y is None else "Rows")
    label_features(ax, shown, relevance.shape[1])
    return Plot(ax, data)


def _seriate(rows: np.ndarray) -> np.ndarray:
    """Return each row's place in an order that puts like rows side by side."""
    sample = rows[fixed_sample(len(rows), _CLUSTERED)]
    if len(sample) > 1:
        sample = sample[leaves_list(linkage(sample, "ward", optimal_ordering=True))]
    return np.asarray(pairwise_distances_argmin(rows, sample))


def plot_relevance_spread(
    model: Any, X: Any, *, row: int = 0, max_features: int = 20, ax: Axes | None = None
) -> Plot:
    """Plot one row's relevance, plus and minus its spread over members and draws.

    Parameters
    ----------
    model : estimator
        One of this package's table estimators, bare or wrapped.
    X : frame or array of shape (n_rows, n_columns)
        Rows like those of `fit`.
    row : int, default=0
        The position of the row to draw.
    max_features : int, default=20
        How many of the most relevant features to draw.
    $ax_and_returned_plot
        Its `data` has `relevance` and `std` by feature, most relevant first.

    Examples
    --------
    $iris
    >>> list(plot_relevance_spread(model, X, row=7).data)
    ['relevance', 'std']
    """
    n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
    COUNT.check(max_features, "max_features")
    one = take_rows(X, [check_row(row, n_rows)])
    estimator, rows = resolve(model, one, gates_for="plot_relevance_spread").reached
    mean, std = estimator.feature_relevance(rows, return_std=True)
    data = pd.DataFrame({"relevance": mean.iloc[0], "std": std.iloc[0]})
    data = data.nlargest(max_features, "relevance").rename_axis("feature")
    ax, places = get_axes(ax, size=(6.0, 1.2 + 0.26 * len(data))), range(len(data))
    centre, spread = data["relevance"], data["std"]
    ax.hlines(
        places, centre - spread, centre + spread, color=BLUE, alpha=0.4, linewidth=4
    )
    ax.plot(centre, places, "o", color=BLUE)
    label_features(ax, data.index, mean.shape[1])
    ax.set(xlim=(-0.02, 1.02), xlabel="Relevance, ± one standard deviation")
    ax.grid(axis="y", alpha=0.25)
    return Plot(ax, data)


def plot_relevance_by_group(
    model: Any,
    X: Any,
    by: Any,
    *,
    kind: str = "row",
    max_features: int = 20,
    ax: Axes | None = None,
) -> Plot:
    """Draw each feature's mean relevance in each context level, class or other group.

    Beside the relevance stands the size of the feature's effect in each group, since
    a column that is empty or constant there tells none of its rows apart. Up to four
    groups are drawn as dots, with the share of any missing values. More make two
    heat maps, of the 30 largest. A hollow dot or a cross marks a feature that is
    missing in most of a group's rows. The figure describes the model and tests nothing,
    so it has no intervals: see `relevance_evidence`.

    Parameters
    ----------
    $model
    X : array-like of shape (rows, columns)
        The rows to average.
    by : str, or array-like of shape (rows,)
        The name of a column of `X`, or each row's group.
    kind : {"row", "context"}, default="row"
        As in `relevance_by_group`.
    max_features : int, default=20
        How many features to draw, by their highest mean in any group.
    $ax_and_returned_plot
        Its `data` is the part of `relevance_by_group` that is drawn.

    Examples
    --------
    $iris
    >>> len(plot_relevance_by_group(model, X, y).data)  # 3 classes by 4 features
    12
    """
    COUNT.check(max_features, "max_features")
    table = relevance_by_group(model, X, by, kind=kind)
    cells = np.arange(len(table)).reshape(-1, table.index.levshape[1])
    n_groups, n_features = cells.shape
    sizes, means = table["rows"].to_numpy(), table["mean"].to_numpy()
    cells = cells[top_counts(sizes[cells[:, 0]], _MAX_GROUPS)]
    cells = cells[:, np.argsort(-means[cells].max(axis=0))[:max_features]]
    groups = table.index.get_level_values("group")[cells[:, 0]]
    features = table.index.get_level_values("feature")[cells[0]]
    name = grouping_name(by, X)
    title = plain("" if name is None else name, max_length=40)

    fitted, empty = resolve(model).fitted, table["gaps"].to_numpy()[cells] > 0.5
    effect = f"Size of the effect, in {fitted.objective.unit_name}"
    if len(groups) <= len(_MARKERS):
        panels = {"mean": "Mean relevance", "effect": effect}
        if table["gaps"].to_numpy()[cells].any():
            panels["gaps"] = "Share missing"
        size = (5.5 + 2 * len(panels), 0.3 + _height(len(features), 0.3))
        ax, slots = get_axes(ax, size=size), colour_slots(groups, fitted.schema, name)
        last = _draw_dots(ax, [table.iloc[line] for line in cells], slots, panels)
        names = [group_name(group) for group in groups]
        add_legend(last, list(ax.lines)[::2], names, title=title, **BESIDE)
        mark = "Hollow"
    else:
        size = (5.0 + 0.6 * len(groups), 1.6 + _height(len(features)))
        ax, edges = get_axes(ax, size=size), np.arange(len(groups) + 1)
        side, effects = divide(ax, [1, 1])[1], table["effect"].to_numpy()[cells]
        _heat_map(ax, edges, means[cells].T, "Mean relevance", above=True)
        _heat_map(side, edges, effects.T, effect, top=effects.max() or 1, above=True)
        at, line = np.nonzero(empty)
        for panel in ax, side:
            _label_groups(panel, edges[1:] - 0.5, groups, sizes[cells[:, 0]], True)
            panel.scatter(at + 0.5, line, marker="x", color="#BBBBBB")
        left_out = f" (the {len(groups)} largest of {n_groups} groups)"
        ax.set_xlabel(title + left_out * (len(groups) < n_groups))
        mark = "Crossed"
    note = f" {mark}: mostly missing." * bool(empty.any())
    pad = 6 if mark == "Hollow" else 48
    ax.set_title(f"Differences are not tested.{note}", loc="left", fontsize=9, pad=pad)
    label_features(ax, features, n_features)
    return Plot(ax, table.iloc[cells.ravel()])


def _draw_dots(
    ax: Axes, parts: list[pd.DataFrame], slots: list[int], labels: dict[str, str]
) -> Axes:
    """Draw each group's fields side by side, and return the last Axes."""
    panels = divide(ax, [1, 1, 0.45][: len(labels)])
    for panel, (field, label) in zip(panels, labels.items(), strict=True):
        for index, (part, slot) in enumerate(zip(parts, slots, strict=True)):
            at = np.arange(len(part)) + 0.16 * (index - (len(parts) - 1) / 2)
            x, hollow = part[field].to_numpy(), part["gaps"].to_numpy() > 0.5
            turn, colour = divmod(slot, len(PALETTE))
            marker = _MARKERS[(slot + turn) % len(_MARKERS)]
            style: dict[str, Any] = {"color": PALETTE[colour], "ms": 4.5}
            # Unclipped, an empty line would stretch the layout to the figure's corner.
            style["in_layout"] = False
            panel.plot(x, at, marker, clip_on=False, **style)
            panel.plot(x[hollow], at[hollow], marker, mfc="w", clip_on=False, **style)
        panel.set(xlabel=label, xlim=(0, 1 if field == "gaps" else None))
        panel.grid(axis="y", alpha=0.25)
    return panels[-1]


def _height(n_features: int, each: float = 0.19) -> float:
    return max(3.0, 1.3 + each * min(n_features, MAX_LABELS))


def _heat_map(
    ax: Axes,
    edges: np.ndarray,
    cells: np.ndarray,
    label: str,
    *,
    top: float | None = None,
    above: bool = False,
) -> None:
    lines = np.arange(len(cells) + 1) - 0.5
    # Where effects are weak, a fixed scale would leave the map dark.
    top = top or np.clip(np.ceil(cells.max() * 10) / 10, 0.1, 1)
    mesh = ax.pcolormesh(
        edges, lines, cells, cmap=SEQUENTIAL, vmin=0, vmax=top, rasterized=True
    )
    if above:
        strip = ax.inset_axes((0, 1.02, 1, 0.03))
        ax.figure.colorbar(mesh, cax=strip, label=label, location="top")
    else:
        ax.figure.colorbar(mesh, ax=ax, label=label, aspect=30)


def _label_groups(
    ax: Axes, places: np.ndarray, groups: pd.Index, counts: np.ndarray, slanted: bool
) -> None:
    labels = [
        f"{plain(group_name(group))}{' ' if slanted else chr(10)}({size:,})"
        for group, size in zip(groups, counts, strict=True)
    ]
    slant: dict[str, Any] = {"rotation": 50, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(places, labels, fontsize=9, **(slant if slanted else {}))
