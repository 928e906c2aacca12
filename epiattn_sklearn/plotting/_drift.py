"""The figure of a drift report."""

import numpy as np
import pandas as pd

from .._base.arguments import COUNT
from ._common import ABOVE, Axes, Plot, check_result, get_axes, label_features
from ._style import BLACK, GREY, VERMILION

_NEEDED = {"psi", "gaps", "training_gaps", "unseen", "out_of_range"}
_NEEDED |= {"impact", "row_impact", "drifted"}
#: A smaller change of a share gets no note.
_NOTED = 0.02


def plot_drift(
    report: pd.DataFrame, *, max_features: int = 15, ax: Axes | None = None
) -> Plot:
    """Draw what each column's drift does to the output, and what has changed in it.

    A bar is the move of the mean output, and is grey if chance explains it. A diamond
    is the mean move of one row's output, up or down.

    Parameters
    ----------
    report : result of `drift_report`
        What to draw.
    max_features : int, default=15
        How many of its first columns to show.
    ax : matplotlib Axes, optional
        Where to draw; by default a new figure.

    Returns
    -------
    plot : Plot
        Its `data` is the rows of `report` that are drawn.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier, drift_report, plotting
    >>> X, y = load_iris(return_X_y=True)
    >>> model = SelfEpiAttentionClassifier(max_iter=2, random_state=0).fit(X, y)
    >>> plotting.plot_drift(drift_report(model, X * [1, 1, 10, 1])).data.index[0]
    'x2'
    """
    check_result(report, _NEEDED, "drift_report")
    COUNT.check(max_features, "max_features")
    data = report.head(max_features).copy()
    ax = get_axes(ax, size=(7.5, 1.6 + 0.3 * min(len(data), 50)))
    places, drifted = np.arange(len(data)), data["drifted"].to_numpy(bool)
    for label, rows, colour in (
        ("mean output, drifted", drifted, VERMILION),
        ("mean output, within chance", ~drifted, GREY),
    ):
        if rows.any():
            ax.barh(places[rows], data["impact"][rows], 0.6, color=colour, label=label)
    label = "one row, up or down"
    ax.plot(data["row_impact"], places, "D", color=BLACK, ms=4, label=label)
    ax.axvline(0, color=BLACK, linewidth=0.8)
    for place in places[drifted][:50]:
        ax.annotate(
            _note(data.iloc[place]),
            (1.02, place),
            xycoords=ax.get_yaxis_transform(),
            va="center",
            fontsize=9,
        )
    label_features(ax, data.index, len(report))
    ax.set_xlabel("Change of the output, on the scale of the contributions")
    ax.legend(frameon=False, fontsize=9, **ABOVE)
    return Plot(ax, data)


def _note(row: pd.Series) -> str:
    """Name the plainest sign of a column's drift."""
    now, then = row["gaps"], row["training_gaps"]
    signs = {
        f"{now:.0%} missing, from {then:.0%}": abs(now - then),
        f"{row['unseen']:.0%} unseen levels": row["unseen"],
        f"{row['out_of_range']:.0%} out of range": row["out_of_range"],
    }
    if (conflicts := row.get("conflicts", 0)) > 0:
        signs[f"{conflicts:.0%} at odds with their row"] = conflicts
    plainest = max(signs, key=signs.__getitem__)
    return f"PSI {row['psi']:.2f}" + f"; {plainest}" * int(signs[plainest] >= _NOTED)
