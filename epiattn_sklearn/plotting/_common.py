"""What every figure does: check what it is given, get Axes, and return a `Plot`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from ._style import plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
else:
    # Importing the package must not import matplotlib.
    Axes = Figure = Any

#: Places of a legend.
ABOVE: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 4}
BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
MAX_LABELS = 50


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
    $naive_bayes
    >>> from epiattn_sklearn.plotting import plot_risk_coverage
    >>> plot = plot_risk_coverage(model, X[1::2], y[1::2])
    >>> title = plot.ax.set_title("Iris")
    >>> list(plot.data)
    ['model', 'threshold', 'coverage', 'risk']
    """

    ax: Axes
    data: pd.DataFrame

    @property
    def figure(self) -> Figure:
        """The figure that holds `ax`, which may lie in a subfigure."""
        return self.ax.figure.figure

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


def get_grid(
    ax: Axes | None, n_panels: int, across: int, width: float, heights: list[float]
) -> list[Axes]:
    """Return panels in rows of these heights, in the place of `ax` or a new figure."""
    frame = get_axes(ax, size=(width, 0.5 + sum(heights)))
    if (place := frame.get_subplotspec()) is None:
        raise ValueError(
            "ax must be a subplot, as from pyplot.subplots, to be divided."
        )
    frame.set_visible(False)
    grid = place.subgridspec(len(heights), across, height_ratios=heights)
    return [frame.figure.add_subplot(grid[at]) for at in range(n_panels)]


def check_result(result: Any, kind: type | set[str], maker: str) -> None:
    """Refuse all but what `maker` returns: a class, or a frame with these columns."""
    if isinstance(kind, type):
        fits = isinstance(result, kind)
    else:
        fits = isinstance(result, pd.DataFrame) and kind <= set(result)
    if not fits:
        raise TypeError(
            f"Pass the whole result of {maker}, got {type(result).__name__}."
        )
    if isinstance(result, pd.DataFrame) and result.empty:
        raise ValueError(f"The result of {maker} is empty. Give it more rows.")


def by_name(given: Any, name: str) -> dict[Any, Any]:
    """Return a dict of models or curves as it is, and a single one under `name`."""
    if not isinstance(given, Mapping):
        return {name: given}
    if not given:
        raise ValueError("The dict is empty. Give at least one model or curve.")
    return dict(given)


def stack(tables: dict[Any, pd.DataFrame], key: str = "model") -> pd.DataFrame:
    """Join tables, with their names in a first column, `key`."""
    named = [t.assign(**{key: [n] * len(t)})[[key, *t]] for n, t in tables.items()]
    return pd.concat(named, ignore_index=True)


def draw_band(ax: Axes, x: Any, table: pd.DataFrame, y: str, **style: Any) -> Any:
    """Draw the column `y` in a band from ``low`` to ``high``, and return its line."""
    band = table["low"], table["high"]
    ax.fill_between(x, *band, color=style["color"], alpha=0.18, linewidth=0)
    return ax.plot(x, table[y], **style)[0]


def label_rows(ax: Axes, labels: Sequence[str], step: int = 1) -> None:
    """Name one row in `step` down the left side, from the top."""
    ax.set_yticks(range(0, len(labels), step), labels[::step], fontsize=9)
    ax.set_ylim(len(labels) - 0.5, -0.5)


def label_features(ax: Axes, names: Sequence[str], n_features: int) -> None:
    """Name the features down the left side, and say if some are left out."""
    step = -(-len(names) // MAX_LABELS)
    label_rows(ax, [plain(name, max_length=32) for name in names], step)
    notes = [f"Top {len(names)} of {n_features} features"] * (len(names) < n_features)
    ax.set_ylabel("\n".join(notes + [f"One feature in {step} is named"] * (step > 1)))


def add_legend(
    ax: Axes, handles: Sequence[Any], labels: Sequence[Any], **options: Any
) -> None:
    """Add a legend of users' labels, keeping those that start with an underscore."""
    legend = ax.legend(handles, ["-"] * len(handles), **{"frameon": False, **options})
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(plain(label))
