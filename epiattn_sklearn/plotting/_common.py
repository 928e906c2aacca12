"""What every figure shares: its result, its colours, its labels and its Axes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which stays distinct under colour blindness.
BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PURPLE, SKY, BLACK, YELLOW = "#CC79A7", "#56B4E9", "#000000", "#F0E442"
GREY = "#999999"
PALETTE = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, BLACK, YELLOW)
SEQUENTIAL = "viridis"


@dataclass(frozen=True, eq=False)
class Plot:
    """A figure and the numbers drawn in it.

    Attributes
    ----------
    ax : matplotlib.axes.Axes
        The Axes drawn on.
    figure : matplotlib.figure.Figure
        The figure that holds `ax`.
    data : pandas.DataFrame
        The numbers drawn.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from epiattn_sklearn.plotting import plot_risk_coverage
    >>> X, y = load_iris(return_X_y=True)
    >>> model = GaussianNB().fit(X[::2], y[::2])
    >>> plot = plot_risk_coverage(model, X[1::2], y[1::2])
    >>> title = plot.ax.set_title("Iris")
    >>> list(plot.data)
    ['model', 'threshold', 'coverage', 'risk']
    """

    ax: Axes
    figure: Figure
    data: pd.DataFrame

    def __repr__(self) -> str:
        return f"<Plot of {len(self.data)} rows; see .ax, .figure and .data>"


def get_axes(ax: Axes | None, *, size: tuple[float, float] = (6.0, 4.2)) -> Axes:
    """Return `ax`, or the Axes of a new figure of `size` inches."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=size, layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def divide(ax: Axes, widths: Sequence[float]) -> list[Axes]:
    """Share the place of `ax` among panels of these widths, with `ax` the first."""
    figure, place = ax.figure, ax.get_subplotspec()
    if place is None:
        box = ax.get_position()
        edges = {"left": box.x0, "right": box.x1, "bottom": box.y0, "top": box.y1}
        grid: Any = figure.add_gridspec(1, len(widths), width_ratios=widths, **edges)
    else:
        grid = place.subgridspec(1, len(widths), width_ratios=widths)
    ax.set_subplotspec(grid[0])
    others = [figure.add_subplot(grid[at], sharey=ax) for at in range(1, len(widths))]
    for panel in others:
        panel.tick_params(labelleft=False)
        panel.spines[["top", "right"]].set_visible(False)
    return [ax, *others]


def finish(ax: Axes, data: pd.DataFrame) -> Plot:
    """Return the `Plot` of `data` on `ax`, which may lie in a subfigure."""
    return Plot(ax, ax.figure.figure, data)


def stack(tables: dict[Any, pd.DataFrame]) -> pd.DataFrame:
    """Join tables, with their names in a first column, `model`."""
    named = [
        t.assign(model=[name] * len(t))[["model", *t]] for name, t in tables.items()
    ]
    return pd.concat(named, ignore_index=True)


def shorten(value: Any, max_length: int | None) -> str:
    """Return a value as text of at most this length."""
    text = str(value)
    if max_length is not None and len(text) > max_length:
        # Long names often differ only at the end.
        tail = max_length // 3
        text = f"{text[: max_length - tail - 1]}…{text[len(text) - tail :]}"
    return text


def plain(value: Any, *, max_length: int | None = None) -> str:
    """Return a user's value as a label that matplotlib does not read as a formula."""
    return shorten(value, max_length).replace("$", r"\$")


def series_style(index: int) -> dict[str, Any]:
    """Return the colour and dashes of line `index`; dashes vary once colours repeat."""
    turn, position = divmod(index, len(PALETTE))
    return {"color": PALETTE[position], "linestyle": ("-", "--", ":", "-.")[turn % 4]}


def add_legend(
    ax: Axes, handles: Sequence[Any], labels: Sequence[Any], **options: Any
) -> None:
    """Add a legend of users' labels, keeping those that start with an underscore."""
    legend = ax.legend(handles, ["-"] * len(handles), **{"frameon": False, **options})
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(plain(label))
