"""What every figure shares: its checks, Axes, scale, colours and text, and `Plot`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from .._base.arguments import one_of
from .._data.tables import Schema
from .._data.tables.cells import find_labels
from .._estimators.base import model_of
from .._estimators.explanation import NO_FACTORS
from .._explain.reasons import class_position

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


def colour_slots(groups: pd.Index, schema: Schema, column: Any) -> list[int]:
    """Return each group's place in the palette.

    The levels of a column of the model have theirs whichever of them the rows hold.
    """
    levels = dict(zip(schema.names, schema.levels, strict=True)).get(str(column)) or []
    spare = count(len(levels))
    return [k if k >= 0 else next(spare) for k in find_labels(groups, levels)]


def group_name(group: Any, max_length: int = 24) -> str:
    """Return a group's label, short and not yet escaped."""
    return shorten("missing" if pd.isna(group) is True else group, max_length)


class Scale(NamedTuple):
    """The output drawn."""

    #: The position of the class, or 0 for a regressor.
    position: int
    #: -1 for the first of two classes, whose output is the second's negated.
    sign: int
    #: The output in words, ready for a label.
    name: str
    #: What the factors multiply, or None if terms are drawn as they are.
    product: str | None

    def pick(self, terms: Any, axes: int) -> Any:
        """Return the class's part of terms that have `axes` other axes."""
        return terms[..., self.position] if np.ndim(terms) > axes else self.sign * terms

    def show(self, terms: Any) -> Any:
        """Return terms as they are drawn."""
        return terms if self.product is None else np.exp(terms)

    def label(self, start: str) -> str:
        """Name an axis of terms, as in "Effect on" the output."""
        if self.product is None:
            return f"{start} {self.name}"
        return f"Factor on {self.product}"

    def mark(self, axis: Any) -> None:
        """Make an axis logarithmic, with plain numbers, if it holds factors."""
        if self.product is not None:
            from matplotlib import ticker

            from ._ticks import FactorLocator

            axis.axes.set(**{f"{axis.axis_name}scale": "log"})
            axis.set_major_locator(FactorLocator())
            axis.set_major_formatter(ticker.FuncFormatter(lambda v, _: f"{v:,g}"))
            axis.set_minor_locator(ticker.NullLocator())


def read_scale(
    estimator: Any, label: Any, scale: str = "output", of_many: int = -1
) -> Scale:
    """Check the arguments of a figure. Of three or more classes, `of_many` is drawn."""
    one_of("output", "factor").check(scale, "scale")
    classes, product = getattr(estimator, "classes_", None), None
    if classes is None:
        if label is not None:
            raise ValueError(
                f"label={label!r} picks a class, and a regressor has none. Omit it."
            )
        position, sign, name = 0, 1, "the prediction, in y's units"
        if (objective := model_of(estimator).objective).has_log_link:
            product = objective.prediction_name
            name = f"the log of {product}"
    else:
        position = 1 if len(classes) == 2 else of_many % len(classes)
        position = (
            position if label is None else class_position(label, classes, "label")
        )
        of_class = f"of class {plain(classes[position], max_length=20)}"
        sign, name = 1, f"centred logit {of_class}"
        if len(classes) == 2:
            sign, name = 2 * position - 1, f"log-odds {of_class}"
            product = f"the odds {of_class}"
    if scale == "factor" and product is None:
        raise ValueError(f"{NO_FACTORS} Leave scale out.")
    return Scale(position, sign, name, product if scale == "factor" else None)


def number_text(value: float, largest: float, sign: str = "") -> str:
    """Write a number with the decimals that suit the largest one beside it."""
    if not 1e-4 < largest < 1e9:
        return f"{value:{sign}.3g}"
    return f"{value:{sign},.{max(0, 2 - int(np.floor(np.log10(largest))))}f}"
