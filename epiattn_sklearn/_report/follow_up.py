"""Predicted risks beside Kaplan and Meier's, by group and over the whole follow-up."""

from typing import Any

import numpy as np
import pandas as pd

from .._base.disclosure import MIN_ROWS
from ..metrics._censoring import KaplanMeier
from ..plotting._common import draw_band
from ..plotting._style import BLUE, GREY
from .kinds import AtHorizon
from .rows import Groupings
from .scores import n_bins

#: Of the times on a curve, one in this many is a tick and a column of the table.
_EVERY = 5
_BY_RISK = {2: ["lower half", "upper half"], 3: ["lowest", "middle", "highest"]}


def over_time(scored: AtHorizon, groupings: Groupings) -> pd.DataFrame:
    """Return each group's risks at round times, which are no subject's own."""
    from matplotlib.ticker import MaxNLocator

    events, weights = scored.outcomes.events, scored.weights
    end = min(events.time.max(), scored.reach)
    times = MaxNLocator(6 * _EVERY, steps=[1, 2, 5, 10]).tick_values(0, end)
    times = times[times <= end].round(12)
    risks, lines = scored.risks(times), []
    ranks = np.unique(scored.outcomes.bins(min(3, n_bins(scored))), return_inverse=True)
    if names := _BY_RISK.get(len(ranks[0])):
        groupings = groupings | {"predicted risk": (ranks[1], pd.Index(names))}
    for name, (indices, groups) in groupings.items():
        for index in np.unique(indices):
            own, rows = weights[indices == index], events.take(indices == index)
            curve = KaplanMeier(rows, own)
            for time, risk in zip(times, risks[indices == index].T, strict=True):
                if (n_at_risk := own[rows.time >= time].n_rows) >= MIN_ROWS:
                    found = own.mean(risk), *curve.risk(time), n_at_risk
                    lines.append((name, groups[index], time, *found))
    fields = ["by", "group", "time", "predicted", "observed", "low", "high", "at_risk"]
    table = pd.DataFrame(lines, columns=fields, dtype=object)
    types = dict.fromkeys(fields[2:], float) | {"at_risk": int}
    return table.astype(types).set_index(fields[:3])


def ticks(table: pd.DataFrame) -> pd.Index:
    """Return the times that get a number at risk, from 0."""
    return table.index.unique("time")[::_EVERY]


def draw(whole: pd.DataFrame, own: pd.DataFrame, ax: Any) -> None:
    """Draw one group's lines, indexed by time, on the scales of the `whole` table."""
    draw_band(ax, own.index, own, "observed", color=GREY, marker=".", linewidth=0)
    ax.plot(own.index, own["predicted"], color=BLUE)
    at_risk = own["at_risk"].map("({:,})".format).reindex(ticks(whole), fill_value="")
    ax.set_xticks(at_risk.index, [f"{t:,g}\n{n}" for t, n in at_risk.items()])
    ax.set_xlim(0, whole.index.unique("time").max() or 1)
    ax.set_ylim(0, min(1, 1.05 * whole[["predicted", "high"]].max(axis=None)))
    ax.yaxis.set_major_formatter("{x:.3g}")
    ax.set_xlabel("Time (number at risk)", fontsize=8)
    ax.set_ylabel("Risk", fontsize=8)
    ax.tick_params(labelsize=7)
