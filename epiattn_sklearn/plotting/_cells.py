"""The figure of some rows' uncertain cells."""

from typing import Any

import numpy as np
import pandas as pd

from .._base.arguments import COUNT
from .._estimators.shap_format import cell_text
from .._explain.cells import find_cells
from ._common import ABOVE, Axes, Plot, add_legend, get_axes, label_rows
from ._style import GREY, PURPLE, SKY, VERMILION, plain

_COLOURS = {"conflict": VERMILION, "missing": SKY, "unseen": PURPLE}


def plot_uncertain_cells(
    model: Any,
    X: Any,
    *,
    max_rows: int = 12,
    max_columns: int = 8,
    ax: Axes | None = None,
) -> Plot:
    """Mark the cells that `uncertain_cells` lists, in the rows where they matter most.

    A cell shows its value and, after an arrow, the expected one. Its colour is its
    kind, and is stronger the likelier the cell is wrong. The bar at its foot is its
    impact. Rows and columns are in the order of their largest probability times impact.

    Parameters
    ----------
    model : estimator
        A fitted table network, bare or wrapped.
    $rows
    max_rows, max_columns : int, default=12 and 8
        How many rows to draw, and how many of the columns with a cell in those rows.
    $ax_and_returned_plot
        Its `data` is the lines of `uncertain_cells` that are drawn.

    Examples
    --------
    $iris
    >>> X.loc[60, "petal length (cm)"] *= 10
    >>> list(plot_uncertain_cells(model, X[55:65]).data.index)
    [60]
    """
    from matplotlib.patches import Patch

    COUNT.check(max_rows, "max_rows")
    COUNT.check(max_columns, "max_columns")
    cells, rows = find_cells(model, X)
    order = np.argsort(
        -(cells["probability"] * cells["impact"]).to_numpy(), stable=True
    )
    order = order[pd.factorize(rows[order])[0] < max_rows]
    order = order[pd.factorize(cells["column"].iloc[order])[0] < max_columns]
    data, down = cells.iloc[order], pd.factorize(rows[order])[0]
    across, names = pd.factorize(data["column"])
    labels = data.index[np.unique(down, return_index=True)[1]]
    ax = get_axes(ax, size=(max(6, 1 + 1.25 * len(names)), 2 + 0.5 * len(labels)))
    if data.empty:
        ax.text(0.5, 0.5, "No cell is uncertain", ha="center", transform=ax.transAxes)
        ax.set_axis_off()
        return Plot(ax, data)

    fills = ax.barh(down, 1, 1, across - 0.5, color=data["kind"].map(_COLOURS))
    for fill, (_, line) in zip(fills, data.iterrows(), strict=True):
        fill.set_alpha(0.1 + 0.45 * line["probability"])
        texts = [_text(line["value"]), *map(_text, line[["expected"]].dropna())]
        text = "\n\N{RIGHTWARDS ARROW} ".join(texts)
        x, y = fill.get_center()
        ax.text(x, y - 0.06, text, ha="center", va="center", fontsize=8)
    largest = data["impact"].max()
    sizes = data["impact"] / (largest or 1)
    ax.barh(down + 0.43, sizes, 0.1, across - 0.5, color="#222222")
    label_rows(ax, [plain(label, max_length=20) for label in labels])
    names = [plain(name, max_length=24) for name in names]
    ax.set_xticks(range(len(names)), names, fontsize=9, rotation=20, ha="right")
    ax.set_xticks(np.arange(len(names) + 1) - 0.5, minor=True)
    ax.set_yticks(np.arange(len(labels) + 1) - 0.5, minor=True)
    ax.grid(which="minor", color=GREY, linewidth=0.5)
    ax.tick_params(which="both", length=0)
    ax.set_xlim(-0.5, len(names) - 0.5)
    ax.set_ylabel(f"{len(labels):,} of {len(np.unique(rows)):,} rows with such a cell")
    keys = {k: Patch(color=_COLOURS[k], alpha=0.55) for k in data["kind"].unique()}
    keys[f"impact, up to {largest:.3g}"] = Patch(color="#222222")
    add_legend(ax, [*keys.values()], [*keys], fontsize=9, **ABOVE)
    return Plot(ax, data)


def _text(cell: Any) -> str:
    return plain(cell_text(np.nan, cell), max_length=16)
