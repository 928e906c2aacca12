"""Which figures of its measures a report has, and how each is drawn."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..metrics._ranking import lift
from ..metrics._recalibration import smooth_curve
from ..metrics._thresholds import THRESHOLDS, net_benefit
from ..plotting._style import BLACK, GREY, shorten
from ..plotting._validation import (
    draw_bins,
    plot_calibration_curve,
    plot_decision_curve,
    plot_lift,
)
from .findings import Findings
from .rows import Scored
from .scores import n_bins

#: No more rivals than this are drawn. The table has them all.
MAX_RIVALS = 4

Drawing = tuple[str, Callable[[Any], None]]


def by_section(scored: Scored, found: Findings) -> dict[str, list[Drawing]]:
    """Return each section's figures, as a name and what draws it on an Axes."""
    rivals = dict(list(found.rivals.items())[:MAX_RIVALS])
    sections: dict[str, list[Drawing]] = {
        "calibration": [("", partial(_calibration, scored, found.calibration))],
        "decisions": [],
        "lift": [],
        "double_lift": [],
    }
    if scored.is_binary and np.ptp(scored.truth):
        sections["decisions"].append(("", partial(_decisions, scored, rivals)))
    if scored.is_amount:
        sections["lift"].append(("", partial(_lift, scored, None)))
        sections["double_lift"] = [
            (str(name), partial(_lift, scored, theirs))
            for name, theirs in rivals.items()
            if theirs.min() > 0
        ]
    return sections


def _calibration(scored: Scored, bins: pd.DataFrame, ax: Any) -> None:
    if (curve := smooth_curve(scored.outcomes)).empty:
        draw_bins(ax, [bins])
    else:
        stated = bins["prediction"]
        ax.vlines(stated, bins["low"], bins["high"], color=GREY, linewidth=1)
        ax.plot(stated, bins["observed"], "o", color=BLACK, markersize=3, zorder=3)
        plot_calibration_curve({"smooth curve": curve}, ax=ax)
        # The curve's limits must not hide a bin.
        ax.set_ylim(np.sort([*ax.get_ylim(), *bins["observed"].dropna()])[[0, -1]])
    unit = ", in y's units" * (scored.classes is None)
    ax.set(xlabel=f"Predicted{unit}", ylabel=f"Observed{unit}")


def _decisions(scored: Scored, rivals: dict[Any, np.ndarray], ax: Any) -> None:
    ours = scored.prediction[:, scored.positive]
    # Hardly a row lies beyond, and a rare outcome would be squeezed into a corner.
    reach = max(np.quantile(ours, 0.995), scored.weights.mean(scored.event))
    places = THRESHOLDS * min(1, 1.2 * max(reach, scored.threshold or 0))
    curves = {"this model": ours}
    for name, theirs in rivals.items():
        # Spaces keep apart the names that are alike once shortened.
        curves[shorten(name, 24) + " " * len(curves)] = theirs[:, scored.positive]
    plot_decision_curve(
        {
            name: net_benefit(p, scored.event, scored.outcomes.known, places)
            for name, p in curves.items()
        },
        ax=ax,
    )
    if scored.threshold is not None:
        ax.axvline(scored.threshold, color=GREY, linestyle=":", linewidth=1)


def _lift(scored: Scored, rival: np.ndarray | None, ax: Any) -> None:
    plot_lift(lift(scored.outcomes, n_bins(scored), rival), ax=ax)
