"""One subject's sequence, taken apart."""

from typing import Any

import numpy as np
import pandas as pd

from .._base.arguments import COUNT, check_row
from .._data.sequences import labelled
from .._estimators.base import read_rows
from .._estimators.sequence import SequenceAttentionClassifier
from .._estimators.wrappers import resolve
from ._common import Axes, Plot, get_axes, label_rows
from ._style import BLACK, BLUE, GREY, VERMILION, plain

#: Beyond this many steps a cell has no room for its value.
_LABELLED_STEPS = 16


def plot_timeline(
    model: Any, X: Any, *, row: int = 0, max_variables: int = 12, ax: Axes | None = None
) -> Plot:
    """Plot what each variable contributed at each step of one row.

    Cells are coloured by contribution, and show the reading where there was one (a
    dot in a long sequence). Above is the attention over time, with one standard
    deviation over members and draws. To the right is each variable's total.

    Parameters
    ----------
    model : estimator
        A fitted `SequenceAttentionClassifier`, bare or wrapped.
    X : array, list or DataFrame
        Rows as `model` takes them.
    row : int, default=0
        The position of the sequence to draw.
    max_variables : int, default=12
        How many of the most influential variables to draw. The rest share a line.
    $ax_and_returned_plot
        Its `data` holds the contributions drawn, by variable and step. They are to
        ``classes_[1]``, or among three or more classes to the predicted one.

    Examples
    --------
    $sequences
    >>> plot_timeline(model, X, row=4).data.shape
    (3, 6)
    """
    from matplotlib.colors import LinearSegmentedColormap
    from matplotlib.ticker import MaxNLocator

    COUNT.check(max_variables, "max_variables")
    classifier, reached = resolve(model, X, need="ours").reached
    if not isinstance(classifier, SequenceAttentionClassifier):
        raise TypeError(
            "plot_timeline needs a SequenceAttentionClassifier, got "
            f"{type(classifier).__name__}. For a table, use plot_waterfall."
        )
    rows = read_rows(classifier, reached)
    one = rows.values[[check_row(row, rows.n_rows)]]
    found = classifier.explain(labelled(one, None, rows.names) if rows.names else one)
    name = f"Row {row}" if rows.index is None else rows.index[row]
    cells = found.to_frame()
    read = cells.step[cells.value.notna()]
    n_steps = int(read.max()) + 1 if len(read) else 1
    terms, values = (
        cells[column].to_numpy().reshape(-1, len(found.variables))[:n_steps].T
        for column in ("contribution", "value")
    )
    order = np.argsort(-np.abs(terms).sum(axis=1), kind="stable")
    shown, rest = order[:max_variables], order[max_variables:]
    labels, lines = [found.variables[k] for k in shown], list(terms[shown])
    if len(rest):
        labels.append(f"{len(rest)} more")
        lines.append(terms[rest].sum(axis=0))
    data = pd.DataFrame(lines, pd.Index(labels, name="variable"))
    data = data.rename_axis(columns="step")

    ax = get_axes(ax, size=(9.0, 2.6 + 0.28 * len(data)))
    limit = np.abs(data.to_numpy()).max() or 1.0
    colours = LinearSegmentedColormap.from_list("", [BLUE, "white", VERMILION])
    image = ax.imshow(
        data, cmap=colours, vmin=-limit, vmax=limit, aspect="auto", interpolation="none"
    )
    line, step = np.nonzero(~np.isnan(values[shown]))
    if n_steps > _LABELLED_STEPS:
        ax.scatter(step, line, s=4, color=BLACK, linewidths=0)
    else:
        for x, y, value in zip(step, line, values[shown][line, step], strict=True):
            text = f"{value:.0f}" if 1000 <= abs(value) < 1e5 else f"{value:.3g}"
            ax.text(int(x), int(y), text, ha="center", va="center", fontsize=7)
    label_rows(ax, [plain(text, max_length=28) for text in labels])
    ax.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
    ax.set_xlabel("step")

    classes = classifier.classes_
    drawn = 1 if len(classes) == 2 else found.probability[0].argmax()
    label = plain(classes[drawn], max_length=28)
    above = ax.inset_axes((0, 1.03, 1, 0.22), sharex=ax)
    above.bar(
        range(n_steps),
        found.step_relevance[0, :n_steps],
        yerr=found.step_relevance_std[0, :n_steps],
        color=GREY,
        error_kw={"linewidth": 0.8},
    )
    above.set(ylabel="attention", ylim=(0, None), xlim=(-0.5, n_steps - 0.5))
    above.set_title(
        f"{plain(name, max_length=40)}: probability of class {label} is "
        f"{found.probability[0, drawn]:.2f}",
        loc="left",
    )
    above.tick_params(labelbottom=False, bottom=False)
    beside = ax.inset_axes((1.02, 0, 0.16, 1), sharey=ax)
    totals = data.sum(axis=1).to_numpy()
    beside.barh(range(len(data)), totals, color=np.where(totals > 0, VERMILION, BLUE))
    beside.axvline(0, color=BLACK, linewidth=0.6)
    beside.set_xlabel("total")
    beside.tick_params(labelleft=False, left=False)
    above.spines[["top", "right"]].set_visible(False)
    beside.spines[["top", "right", "left"]].set_visible(False)
    ax.figure.colorbar(
        image,
        cax=ax.inset_axes((1.22, 0, 0.02, 1)),
        label=f"contribution to the logit of {label}",
    )
    return Plot(ax, data)
