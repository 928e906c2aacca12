"""Figures of relevance over many rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._checks.arguments import COUNT
from .._inspection.groups import relevance_by_group
from .._inspection.wrappers import (
    reach_table,
)
from .._tables.grouping import names_column, read_grouping
from ._common import PALETTE, SEQUENTIAL, Plot, add_legend, finish, get_axes, plain

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.axes import Axes

#: More rows than this are averaged, since a screen would drop some of them.
_STRIPES = 600
_MAX_LABELS = 50
_MAX_GROUPS = 30
_MARKERS = "osD^"


def plot_relevance(
    model: Any, X: Any, y: Any = None, *, max_features: int = 40, ax: Axes | None = None
) -> Plot:
    """Draw the heat map of each feature's relevance in each row, sorted by class.

    Within a class, rows run from the least to the most probable for the last class.
    Past 600 rows, neighbours are averaged into stripes.

    Parameters
    ----------
    model : estimator
        A fitted table classifier, bare or wrapped.
    X : array-like of shape (rows, columns)
        The rows to draw.
    y : array-like of shape (rows,), or str, optional
        Their classes, any other grouping into at most 30, or the name of a column of
        `X`. By default, the predicted classes.
    max_features : int, default=40
        How many features to draw, by their mean relevance.
    ax : matplotlib Axes, optional
        Where to draw; by default a new figure.

    Returns
    -------
    plot : Plot
        Its `data` is the relevance of every row in the order drawn, indexed by
        ``group`` and ``row``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = SelfEpiAttentionClassifier(max_iter=2).fit(X, y)
    >>> plot_relevance(model, X, y).data.shape
    (150, 4)
    """
    COUNT.check(max_features, "max_features")
    classifier, reached = reach_table(model, X)
    explanation = classifier.explain(reached)
    relevance = explanation.relevance
    by = model.predict(X) if y is None else y
    codes, groups = read_grouping(by, X, len(relevance))
    if len(groups) > _MAX_GROUPS:
        raise ValueError(
            f"{len(groups):,} classes or groups cannot be told apart in one heat map. "
            f"Pass a y with at most {_MAX_GROUPS}."
        )
    order = np.lexsort((explanation.probability[:, -1], codes))
    shown = relevance.mean().nlargest(max_features).index
    data = relevance[shown].iloc[order]
    data.index = pd.MultiIndex.from_arrays(
        [groups[codes[order]], data.index.to_flat_index()], names=["group", "row"]
    )

    counts = np.bincount(codes)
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
    ax.set_xlabel("Rows, by predicted class" if y is None else "Rows")
    label_features(ax, shown, relevance.shape[1])
    return finish(ax, data)


def plot_relevance_by_group(
    model: Any, X: Any, by: Any, *, max_features: int = 20, ax: Axes | None = None
) -> Plot:
    """Draw each feature's mean relevance in each context level, class or other group.

    Up to four groups are drawn as dots, beside the size of the feature's effect in
    each. More make a heat map, of the 30 largest. A hollow dot or a cross marks a
    feature that is missing in most of a group's rows. The figure describes the model
    and tests nothing, so it has no intervals: see `relevance_evidence`.

    Parameters
    ----------
    model : estimator
        A fitted table classifier, bare or wrapped.
    X : array-like of shape (rows, columns)
        The rows to average.
    by : str, or array-like of shape (rows,)
        The name of a column of `X`, or each row's group.
    max_features : int, default=20
        How many features to draw, by their highest mean in any group.
    ax : matplotlib Axes, optional
        Where to draw; by default a new figure.

    Returns
    -------
    plot : Plot
        Its `data` is the part of `relevance_by_group` that is drawn.
    """
    COUNT.check(max_features, "max_features")
    table = relevance_by_group(model, X, by)
    cells = np.arange(len(table)).reshape(-1, table.index.levshape[1])
    n_groups, n_features = cells.shape
    sizes, means = table["rows"].to_numpy(), table["mean"].to_numpy()
    cells = cells[np.sort(np.argsort(-sizes[cells[:, 0]], kind="stable")[:_MAX_GROUPS])]
    cells = cells[:, np.argsort(-means[cells].max(axis=0))[:max_features]]
    groups = table.index.get_level_values("group")[cells[:, 0]]
    features = table.index.get_level_values("feature")[cells[0]]
    title = by if names_column(by, X) else getattr(by, "name", None) or ""
    title = plain(title, max_length=40)

    empty = table["gaps"].to_numpy()[cells] > 0.5
    if len(groups) <= len(_MARKERS):
        ax = get_axes(ax, size=(8.5, 0.3 + _height(len(features), 0.3)))
        beside = _draw_dots(ax, [table.iloc[line] for line in cells], empty)
        legend_beside(beside, list(ax.lines)[::2], groups, title)
        mark = "Hollow"
    else:
        size = (4.5 + 0.3 * len(groups), 0.9 + _height(len(features)))
        ax = get_axes(ax, size=size)
        _heat_map(ax, np.arange(len(groups) + 1), means[cells].T, "Mean relevance")
        _label_groups(
            ax, np.arange(len(groups)) + 0.5, groups, sizes[cells[:, 0]], True
        )
        left_out = f" (the {len(groups)} largest of {n_groups} groups)"
        ax.set_xlabel(title + left_out * (len(groups) < n_groups))
        at, line = np.nonzero(empty)
        ax.scatter(at + 0.5, line, marker="x", color="#BBBBBB")
        mark = "Crossed"
    note = f" {mark}: mostly gaps." * bool(empty.any())
    ax.set_title(f"Differences are not tested.{note}", loc="left", fontsize=9)
    label_features(ax, features, n_features)
    return finish(ax, table.iloc[cells.ravel()])


def _draw_dots(ax: Axes, parts: list[pd.DataFrame], empty: np.ndarray) -> Axes:
    """Draw each group's relevance, and its effect on new Axes, which are returned."""
    beside = ax.inset_axes((1.06, 0, 0.6, 1), sharey=ax)
    for index, (part, hollow) in enumerate(zip(parts, empty, strict=True)):
        at = np.arange(len(part)) + 0.16 * (index - (len(parts) - 1) / 2)
        style: dict[str, Any] = {"color": PALETTE[index], "ms": 4.5}
        for panel, field in (ax, "mean"), (beside, "effect"):
            x = part[field].to_numpy()
            panel.plot(x, at, _MARKERS[index], clip_on=False, **style)
            panel.plot(
                x[hollow], at[hollow], _MARKERS[index], mfc="w", clip_on=False, **style
            )
    for panel, label in (ax, "Mean relevance"), (beside, "Size of the effect"):
        panel.set(xlabel=label, xlim=(0, None))
        panel.grid(axis="y", alpha=0.25)
    beside.tick_params(labelleft=False)
    beside.spines[["top", "right"]].set_visible(False)
    return beside


def group_name(group: Any, max_length: int = 24) -> str:
    """Return a group's label, short and not yet escaped."""
    text = plain("missing" if pd.isna(group) is True else group, max_length=max_length)
    return text.replace(r"\$", "$")


def legend_beside(ax: Axes, handles: list[Any], groups: Any, title: str) -> None:
    """Add a legend of groups to the right of `ax`, where it hides nothing."""
    names = [group_name(group) for group in groups]
    add_legend(ax, handles, names, title=title, loc="upper left", bbox_to_anchor=(1, 1))


def label_features(ax: Axes, names: Sequence[str], n_features: int) -> None:
    """Name the features down the left side, and say if some are left out."""
    step = -(-len(names) // _MAX_LABELS)
    labels = [plain(name, max_length=32) for name in names[::step]]
    ax.set_yticks(range(0, len(names), step), labels, fontsize=9)
    ax.set_ylim(len(names) - 0.5, -0.5)
    notes = [f"Top {len(names)} of {n_features} features"] * (len(names) < n_features)
    ax.set_ylabel("\n".join(notes + [f"One feature in {step} is named"] * (step > 1)))


def _height(n_features: int, each: float = 0.19) -> float:
    return max(3.0, 1.3 + each * min(n_features, _MAX_LABELS))


def _heat_map(ax: Axes, edges: np.ndarray, cells: np.ndarray, label: str) -> None:
    lines = np.arange(len(cells) + 1) - 0.5
    # Sparse gates seldom come near 1, and a fixed scale would leave the map dark.
    top = np.clip(np.ceil(cells.max() * 10) / 10, 0.1, 1)
    mesh = ax.pcolormesh(
        edges, lines, cells, cmap=SEQUENTIAL, vmin=0, vmax=top, rasterized=True
    )
    ax.figure.colorbar(mesh, ax=ax, label=label, aspect=30)


def _label_groups(
    ax: Axes, places: np.ndarray, groups: pd.Index, counts: np.ndarray, slanted: bool
) -> None:
    labels = [
        f"{plain(group_name(group))}{' ' if slanted else chr(10)}({count:,})"
        for group, count in zip(groups, counts, strict=True)
    ]
    slant: dict[str, Any] = {"rotation": 50, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(places, labels, fontsize=9, **(slant if slanted else {}))
