"""The figure of the whole model: every column's effect on one scale."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._base.arguments import integer
from .._estimators.shap_format import cell_text
from .._estimators.wrappers import find_table, reach_values
from .._explain.bands import Bands
from .._explain.effects import Profile, profiles
from ._cells import beside, x_axis
from ._common import BLUE, GREY, VERMILION, Plot, finish, get_axes, plain
from ._scale import Scale, number_text, read_scale

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from .._network.models.interface import AdditiveModel

_MAX_PANELS = 100
#: The density takes this share of a panel's height, below the curves.
_FLOOR = 0.16
NO_BANDS = "No intervals: they need a new fit, and partial_fit keeps none."
_KEY = (
    "Dashes: the column's own term.",
    "Band: 95% confidence interval.",
    "Size: standard deviation. Grey: the rows.",
)


def plot_model(
    model: Any,
    X: Any,
    *,
    label: Any = None,
    scale: str = "output",
    max_columns: int = 24,
    ax: Axes | None = None,
) -> Plot:
    """Draw every column's effect on one shared scale, the largest first.

    The curves and their 95% confidence intervals are those of `effects`, averaged over
    fewer rows. An effect is the column's own term plus what it does to the other terms
    through their gates. Where the two differ, a dashed line shows the term alone. Grey
    bars show where the rows lie. Missing and special values stand beside the curve. A
    title gives the effect's standard deviation over the rows.

    Parameters
    ----------
    model : estimator
        A fitted table estimator, bare or wrapped.
    X : array-like of shape (rows, columns)
        Rows as `model` takes them. A curve spans all their numbers, or their 20
        commonest levels.
    label, scale
        As in `plot_effect`.
    max_columns : int, default=24
        How many columns to draw, up to 100, chosen by `feature_importances_`.
    ax : matplotlib Axes, optional
        The place that the panels share; by default a new figure.

    Returns
    -------
    plot : Plot
        Its `ax` is the first panel. Its `data` has a line for each point: `column`,
        `value`, `kind` ("value", "code" or "gap"), the `share` of rows nearest to it,
        `contribution`, `effect`, and the interval's `low` and `high`, which are NaN for
        a model without intervals. The last four are on the output's scale.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = SelfEpiAttentionClassifier(max_iter=2, random_state=0).fit(X, y)
    >>> plot_model(model, X).data["column"].nunique()
    4
    """
    integer(1, _MAX_PANELS).check(max_columns, "max_columns")
    estimator = find_table(model)
    output = read_scale(estimator, label, scale)
    view = Overview(*reach_values(model, X), estimator, output, max_columns)
    n_panels, n_columns = len(view.profiles), len(view.fitted.schema.names)
    n_columns -= len(view.fitted.roles.offsets)
    across = min(n_panels, 3 if n_panels in (5, 6, 9) else 4)
    down = -(-n_panels // across)
    frame = get_axes(ax, size=(1 + 3.0 * across, 0.6 + 2.5 * down))
    place = frame.get_subplotspec()
    if place is None:
        raise ValueError(
            "ax must be a subplot, as from pyplot.subplots, to be divided."
        )
    figure, grid = frame.figure, place.subgridspec(down, across)
    frame.set_visible(False)
    panels = [figure.add_subplot(grid[at]) for at in range(n_panels)]
    for at, (panel, profile) in enumerate(zip(panels, view.profiles, strict=True)):
        view.draw(panel, profile)
        name = plain(view.fitted.schema.names[profile.column], max_length=26)
        panel.set_title(f"{name}\n{view.caption(profile)}", loc="left", fontsize=9)
        panel.tick_params(labelleft=at % across == 0)
    words = view.output.label("Effect on")
    words += f"\nThe {n_panels} strongest of {n_columns}" * (n_panels < n_columns)
    if ax is None:
        figure.supylabel(words, fontsize=10)
        key = _KEY if view.fitted.covariance else (_KEY[0], NO_BANDS, _KEY[2])
        figure.supxlabel(("\n" if across < 4 else " ").join(key), fontsize=8)
    else:
        panels[0].set_ylabel(words)
    return finish(panels[0], view.data())


class Overview:
    """The strongest columns' profiles, and the one scale on which they are drawn."""

    def __init__(
        self,
        fitted: AdditiveModel,
        values: np.ndarray,
        estimator: Any,
        output: Scale,
        max_columns: int,
    ) -> None:
        self.fitted = fitted
        strength = estimator.feature_importances_[fitted.schema.positions]
        ranked = np.argsort(-strength, kind="stable")
        # An offset is a known line, which would set the axis of all the learned curves.
        chosen = ranked[~np.isin(ranked, fitted.roles.offsets)][:max_columns]
        self.output = output
        self.profiles = profiles(
            Bands(fitted), values, chosen.tolist(), output.code, output.sign
        )
        heights = [
            _centred(p.table)[["low", "high", "effect", "contribution"]]
            for p in self.profiles
        ]
        every = np.concatenate([[0.0], *(h.to_numpy().ravel() for h in heights)])
        every = every[~np.isnan(every)]
        span = np.ptp(every) or 1.0
        bottom = every.min() - span * (_FLOOR + 0.04) / (1 - _FLOOR)
        self.limits = output.show(np.array([bottom, every.max() + 0.05 * span]))
        #: A term that lies this close to the effect would hide behind it.
        self.hidden = 0.01 * span

    def data(self) -> pd.DataFrame:
        """Return all the points, in the order drawn."""
        names = self.fitted.schema.names
        tables = [
            p.table.assign(column=names[p.column], value=p.cells.astype(object))
            for p in self.profiles
        ]
        data = pd.concat(tables, ignore_index=True)
        return data[["column", "value", *self.profiles[0].table]]

    def caption(self, profile: Profile) -> str:
        """Give a column's size, and say what is left out."""
        size = number_text(profile.size, self.profiles[0].size)
        left = f"; {profile.n_left_out:,} rarer left out" * (profile.n_left_out > 0)
        return f"size {size}{left}"

    def draw(self, ax: Axes, profile: Profile) -> None:
        """Draw one column's panel."""
        table, show = _centred(profile.table), self.output.show
        is_plain = table["kind"] == "value"
        curve, rest, cells = table[is_plain], table[~is_plain], profile.cells[is_plain]
        names = [
            cell_text(np.nan, float(c)) for c in profile.cells[table["kind"] == "code"]
        ]
        side = beside(ax, names + ["gap"] * (len(rest) - len(names)), inside=True)
        has_levels = self.fitted.schema.levels[profile.column] is not None
        places = x_axis(ax, cells, list(cells) * has_levels, max_length=14)
        x, tallest = places.of(cells), table["share"].to_numpy().max(initial=1e-9)
        if has_levels or len(curve) < 2:
            self._dots(ax, x, curve, BLUE, tallest)
        else:
            band = show(curve["low"]), show(curve["high"])
            ax.fill_between(x, *band, color=BLUE, alpha=0.2, linewidth=0)
            marker = "." if len(curve) < 15 else ""
            ax.plot(x, show(curve["effect"]), color=BLUE, marker=marker)
            if (curve["effect"] - curve["contribution"]).abs().max() > self.hidden:
                ax.plot(x, show(curve["contribution"]), "--", color="#444444", lw=0.9)
            tallest = max(tallest, _density(ax, x, curve["share"], rest["share"]))
        if len(rest):
            self._dots(side, np.arange(len(rest)), rest, VERMILION, tallest)
        for panel in {ax, side}:
            panel.axhline(show(0.0), color=GREY, linewidth=0.6, zorder=0)
            panel.tick_params(labelsize=8)
            panel.spines[["top", "right"]].set_visible(False)
        ax.set_ylim(*self.limits)
        self.output.mark(ax.yaxis)
        ax.set_xlabel(places.unit.removeprefix(", "), fontsize=8)

    def _dots(
        self, ax: Axes, x: Any, points: pd.DataFrame, colour: str, tallest: float
    ) -> None:
        show = self.output.show
        ax.vlines(x, show(points["low"]), show(points["high"]), colour, alpha=0.3, lw=5)
        ax.plot(x, show(points["effect"]), "o", color=colour, markersize=4)
        apart = (points["effect"] - points["contribution"]).abs() > self.hidden
        own = show(points["contribution"][apart])
        ax.plot(np.asarray(x)[apart], own, "_", color="#444444", markersize=8)
        heights = _FLOOR * points["share"] / tallest
        floor = ax.get_xaxis_transform()
        ax.vlines(x, 0, heights, "#D0D0D0", lw=6, transform=floor, zorder=0)


def _centred(table: pd.DataFrame) -> pd.DataFrame:
    """Measure a column's own term from the same level as its effect."""
    apart = (
        (table["contribution"] - table["effect"])
        @ table["share"]
        / (table["share"].sum() or 1)
    )
    return table.assign(contribution=table["contribution"] - apart)


def _density(ax: Axes, x: Any, share: pd.Series, others: pd.Series) -> float:
    """Draw the rows' histogram, and return the share that fills the height for it."""
    at = np.asarray(ax.convert_xunits(np.asarray(x)), dtype=float)
    floor, cumulative = ax.get_xaxis_transform(), np.append(0, share.cumsum())
    if len(at) <= 20:
        tallest = max(share.max(), others.to_numpy().max(initial=0))
        heights = _FLOOR * share / tallest
        ax.vlines(at, 0, heights, "#D0D0D0", lw=5, transform=floor, zorder=0)
        return float(tallest)
    # Each point's rows lie between the middles of the steps to its neighbours.
    middles = np.concatenate([at[:1], at[1:] / 2 + at[:-1] / 2, at[-1:]])
    edges = np.linspace(at[0], at[-1], 13)
    bins = np.diff(np.interp(edges, middles, cumulative))
    tallest = max(bins.max(), others.to_numpy().max(initial=0))
    heights = _FLOOR * np.append(bins, 0) / tallest
    ax.fill_between(
        edges, heights, step="post", color="#D0D0D0", lw=0, transform=floor, zorder=0
    )
    return float(tallest)
