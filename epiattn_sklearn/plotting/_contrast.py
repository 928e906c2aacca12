"""The forest plot of a contrast."""

import numpy as np
import pandas as pd

from .._base.arguments import one_of
from .._estimators.explanation import NO_FACTORS
from ._common import Axes, Plot, get_axes, label_rows
from ._scale import Scale, number_text
from ._style import BLUE, GREY, group_name, plain

_NAMES = {
    "output": {
        "logit": "Log odds ratio",
        "log": "Log of the factor",
        "identity": "Change in y",
        "hazard": "Log hazard ratio",
    },
    "factor": {
        "logit": "Odds ratio",
        "log": "Factor on the prediction",
        "hazard": "Hazard ratio",
    },
    "difference": {
        "logit": "Change in probability",
        "log": "Change in y",
        "identity": "Change in y",
        "hazard": "Change in risk by {horizon:g}",
    },
}


def plot_contrast(
    result: pd.DataFrame, *, scale: str = "output", ax: Axes | None = None
) -> Plot:
    """Draw a contrast as a forest plot: overall, and then in each subgroup.

    Parameters
    ----------
    result : DataFrame
        As `contrast` returns it.
    scale : {"output", "factor", "difference"}, default="output"
        "factor" draws odds ratios, or factors under a log link. "difference" draws the
        change in probability, in risk or in y.
    $ax_and_returned_plot
        Its `data` has the `rows`, `estimate`, `low` and `high` drawn.

    Examples
    --------
    $diabetes
    >>> from epiattn_sklearn import contrast
    >>> result = contrast(model, X, y, "bmi", (25, 30), by="sex")
    >>> plot_contrast(result).data.shape
    (3, 4)
    """
    one_of(*_NAMES).check(scale, "scale")
    if not isinstance(result, pd.DataFrame) or "link" not in result.attrs:
        raise TypeError(
            "plot_contrast takes the frame that contrast returns. Call that first."
        )
    about = result.attrs
    if scale == "difference" and scale not in result:
        raise ValueError(
            "A contrast of hazards has no difference without a horizon. Pass one to "
            "contrast, or use scale='factor'."
        )
    if about["link"] not in _NAMES[scale]:
        raise ValueError(f"{NO_FACTORS} Leave scale out.")
    output = Scale(0, 1, "", "" if scale == "factor" else None)
    parts = ["effect", "low", "high"]
    if scale == "difference":
        parts = ["difference", "difference_low", "difference_high"]
    data = output.show(result[parts]).set_axis(["estimate", "low", "high"], axis=1)
    places, largest = np.arange(len(data)), data["estimate"].abs().max()

    ax = get_axes(ax, size=(7.5, 1.5 + 0.4 * len(data)))
    ax.axvline(output.show(0.0), color=GREY, linewidth=0.8)
    ax.hlines(places, data["low"], data["high"], color=BLUE)
    ax.plot(data["estimate"].iloc[:1], places[:1], "D", color=BLUE, markersize=8)
    ax.plot(data["estimate"].iloc[1:], places[1:], "s", color=BLUE)
    by = about.get("by")
    start = "" if by is None else f"{plain(by, max_length=30)}: "
    labels = [
        f"{start if place else ''}{plain(group_name(name, 30))} (n = {n:,})"
        for place, (name, n) in enumerate(result["rows"].items())
    ]
    label_rows(ax, labels)
    output.mark(ax.xaxis)
    side = ax.secondary_yaxis("right")
    texts = [
        "{} ({} to {})".format(*(number_text(v, largest) for v in line))
        for line in data.to_numpy()
    ]
    side.set_yticks(places, texts, fontsize=9)
    side.tick_params(length=0)
    side.spines["right"].set_visible(False)
    name, level = _NAMES[scale][about["link"]], 100 * about["confidence_level"]
    ax.set_xlabel(f"{name.format(**about)}, with {level:g}% confidence interval")
    before, after = (plain(value, max_length=24) for value in about["values"])
    title = f"{plain(about['column'], max_length=30)}: from {before} to {after}"
    if not np.isnan(p_value := result["p_heterogeneity"].iloc[0]):
        title += f"\nTest of equal effects in the subgroups: p = {p_value:.2g}"
    ax.set_title(title, fontsize=10)
    data.insert(0, "rows", result["rows"])
    return Plot(ax, data)
