"""The figure of the whole model: every column's effect on one scale."""

from typing import Any

import numpy as np
import pandas as pd

from .._base.arguments import integer
from .._estimators.wrappers import resolve
from .._explain.effects import Bands, join_tables
from .._network.models.interface import AdditiveModel
from ._common import Axes, Plot, get_grid
from ._effects import HEIGHTS, NO_BANDS, Panel, Profile, profiles
from ._scale import Scale, number_text, read_scale
from ._style import BLUE, GREY, VERMILION, plain

_MAX_PANELS = 100
#: The density takes this share of a panel's height, below the curves.
_FLOOR = 0.16
_ROWS = "#D0D0D0"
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
    $model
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
    $iris
    >>> plot_model(model, X).data["column"].nunique()
    4
    """
    integer(1, _MAX_PANELS).check(max_columns, "max_columns")
    found = resolve(model, X)
    output = read_scale(found.estimator, label, scale)
    view = Overview(found.fitted, found.values, found.estimator, output, max_columns)
    n_panels, n_columns = len(view.profiles), len(view.fitted.schema.names)
    n_columns -= len(view.fitted.roles.offsets)
    across = min(n_panels, 3 if n_panels in (5, 6, 9) else 4)
    heights = [2.5] * -(-n_panels // across)
    panels = get_grid(ax, n_panels, across, 1 + 3.0 * across, heights)
    figure = panels[0].figure
    for at, (panel, profile) in enumerate(zip(panels, view.profiles, strict=True)):
        view.draw(panel, profile)
        name = plain(view.fitted.schema.names[profile.column], max_length=26)
        panel.set_title(f"{name}\n{view.caption(profile)}", loc="left", fontsize=9)
        panel.tick_params(labelleft=at % across == 0)
    words = view.output.label("Effect on")
    words += f"\nThe {n_panels} strongest of {n_columns}" * (n_panels < n_columns)
    if ax is None:
        figure.supylabel(words, fontsize=10)
        key: tuple[str, ...]
        key = _KEY if view.fitted.covariance else (_KEY[0], NO_BANDS, _KEY[2])
        if not any(view.apart(profile).any() for profile in view.profiles):
            key = key[1:]
        figure.supxlabel(("\n" if across < 4 else " ").join(key), fontsize=8)
    else:
        panels[0].set_ylabel(words)
    data = join_tables(view.fitted, (profile[:2] for profile in view.profiles))
    return Plot(panels[0], data[["column", "value", "kind", "share", *HEIGHTS]])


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
        found = profiles(Bands(fitted), values, chosen.tolist(), output)
        self.profiles = sorted(found, key=lambda profile: -profile.size)
        every = np.append(0, np.vstack([_centred(p)[HEIGHTS] for p in self.profiles]))
        every = every[~np.isnan(every)]
        span = np.ptp(every) or 1.0
        bottom = every.min() - span * (_FLOOR + 0.04) / (1 - _FLOOR)
        self.limits = output.show(np.array([bottom, every.max() + 0.05 * span]))
        #: A term that lies this close to the effect would hide behind it.
        self.hidden = 0.01 * span

    def caption(self, profile: Profile) -> str:
        """Give a column's size, and say what is left out."""
        size = number_text(profile.size, self.profiles[0].size)
        left = f"; {profile.n_left_out:,} rarer left out" * (profile.n_left_out > 0)
        return f"size {size}{left}"

    def apart(self, profile: Profile) -> pd.Series:
        """Flag the points at which a column's own term can be told from its effect."""
        table = _centred(profile)
        return (table["effect"] - table["contribution"]).abs() > self.hidden

    def draw(self, ax: Axes, profile: Profile) -> None:
        """Draw one column's panel."""
        table, show = _centred(profile), self.output.show
        table["is_apart"] = self.apart(profile)
        table[HEIGHTS] = show(table[HEIGHTS])
        has_levels = self.fitted.schema.levels[profile.column] is not None
        levels = list(table["value"][table["kind"] == "value"]) * has_levels
        panel = Panel(ax, table, levels, small=True)
        panel.draw(table, "effect", {"color": BLUE}, color=VERMILION)
        tallest = table["share"].to_numpy().max(initial=1e-9)
        for axes, x, part, is_line in panel.parts(table):
            own, apart = part["contribution"], part["is_apart"].to_numpy()
            if not is_line:
                axes.plot(x[apart], own[apart], "_", color="#444444", markersize=8)
            elif apart.any():
                axes.plot(x, own, "--", color="#444444", linewidth=0.9)
            floor: Any = {"transform": axes.get_xaxis_transform(), "zorder": 0}
            if is_line and len(x) > 20:
                edges, shares = _histogram(axes.convert_xunits(x), part["share"])
                tallest = max(tallest, shares.max())
                bars = _FLOOR * np.append(shares, 0) / tallest
                axes.fill_between(edges, bars, step="post", color=_ROWS, lw=0, **floor)
            else:
                axes.vlines(
                    x, 0, _FLOOR * part["share"] / tallest, _ROWS, lw=5, **floor
                )
            axes.axhline(show(0.0), color=GREY, linewidth=0.6, zorder=0)
            axes.tick_params(labelsize=8)
        ax.spines[["top", "right"]].set_visible(False)
        ax.set_ylim(*self.limits)
        self.output.mark(ax.yaxis)
        ax.set_xlabel(panel.unit.removeprefix(", "), fontsize=8)


def _centred(profile: Profile) -> pd.DataFrame:
    """Measure a column's own term from the same level as its effect."""
    table, share = profile.table, profile.table["share"]
    apart = (table["contribution"] - table["effect"]) @ share / (share.sum() or 1)
    return table.assign(contribution=table["contribution"] - apart)


def _histogram(x: np.ndarray, share: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return even edges, and the share of the rows between them."""
    # Each point's rows lie between the middles of the steps to its neighbours.
    middles = np.concatenate([x[:1], x[1:] / 2 + x[:-1] / 2, x[-1:]])
    edges = np.linspace(x[0], x[-1], 13)
    return edges, np.diff(np.interp(edges, middles, np.append(0, share.cumsum())))
