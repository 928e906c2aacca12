"""Turn a report's numbers into its figures and its page."""

import base64
import datetime as dt
import io
import re
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from .._data.grouping import level_words
from ..metrics._balance import by_surprise
from ..metrics._calibration import smooth_curve
from ..metrics._ranking import THRESHOLDS, lift, net_benefit
from ..plotting._common import draw_band
from ..plotting._overview import Overview
from ..plotting._style import BLACK, BLUE, GREY, shorten
from ..plotting._validation import (
    draw_bins,
    plot_calibration_curve,
    plot_decision_curve,
    plot_lift,
)
from . import text
from .findings import Findings
from .rows import Scored
from .scores import n_bins

#: What neither XML nor UTF-8 can hold.
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_REPLACEMENT = "\N{REPLACEMENT CHARACTER}"
#: The table of actual against expected has at most this many lines.
_BALANCE_LINES = 15
#: All threads share matplotlib's settings and the filters of warnings.
_DRAWING = threading.Lock()
#: No more rivals than this are drawn. The table has them all.
MAX_RIVALS = 4
#: Of the times on a curve, one in this many is a tick and a column of the table.
_EVERY = 5


def render(
    *, scored: Scored, found: Findings, view: Overview | None, **parts: Any
) -> str:
    """Fill the template."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__.partition(".")[0], "_report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "number": text.number,
        "percent": text.percent,
        "level": level_words,
        "count": "{:,}".format,
        "time": "{:,g}".format,
    }
    ranked = by_surprise(found.audit.cells)
    page = environment.get_template("report.html").render(
        parts | (_curves(view) if view else {}),
        scored=scored,
        found=found,
        pictures=_pictures(scored, found),
        # The flagged lines or, if there are none, the five nearest to that.
        balance=ranked.head(min(ranked["flagged"].sum(), _BALANCE_LINES) or 5),
        follow_up=_follow_up(found.over_time),
        today=dt.date.today().isoformat(),
    )
    return _UNWRITABLE.sub(_REPLACEMENT, page).lstrip()


def _curves(view: Overview) -> dict[str, Any]:
    curves = [
        {
            "name": view.fitted.schema.names[profile.column],
            "caption": view.caption(profile),
            "picture": _picture(partial(view.draw, profile=profile), (3.1, 1.7)),
        }
        for profile in view.profiles
    ]
    return {
        "curves": curves,
        "axis": view.output.label("Effect on").replace(r"\$", "$"),
        "has_dashes": any(view.apart(profile).any() for profile in view.profiles),
    }


def _picture(draw: Callable[..., None], size: tuple[float, float]) -> str:
    """Return a figure as the address of an image, in which no script could run.

    `size` is the figure's width and the Axes' height, so that long labels never change
    a shared scale.
    """
    from matplotlib import style
    from matplotlib.figure import Figure
    from matplotlib.transforms import Bbox

    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": ""}
    with _DRAWING, style.context(["default", settings]), warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does")
        (width, height), tall = size, size[1] + 2
        figure = Figure(figsize=(width, tall), layout="constrained")
        draw(ax := figure.subplots())
        ax.spines[["top", "right"]].set_visible(False)
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        box = ax.get_position()
        ax.set_position((box.x0, 1.9 / tall, box.width, height / tall))
        ax.set_in_layout(True)
        crop = Bbox.from_extents(0, figure.get_tightbbox().y0 - 0.05, width, tall)
        svg = io.StringIO()
        blank = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(svg, format="svg", metadata=blank, bbox_inches=crop)
    content = _UNWRITABLE.sub(_REPLACEMENT, svg.getvalue()).encode()
    return f"data:image/svg+xml;base64,{base64.b64encode(content).decode()}"


def _follow_up(table: pd.DataFrame) -> dict[str, list[dict[str, Any]]]:
    """Give each group of each grouping a picture and a line of a table."""
    found: dict[str, list[dict[str, Any]]] = {}
    if not table.empty:
        groups = table.groupby(level=["by", "group"], sort=False, dropna=False)
        for (name, group), lines in groups:
            own = lines.droplevel(["by", "group"])
            line = {
                "name": level_words(group),
                "cells": own.reindex(table.index.unique("time")[_EVERY::_EVERY]),
                "picture": _picture(partial(_risks, table, own), (3.1, 1.7)),
            }
            found.setdefault(name, []).append(line)
    return found


def _risks(whole: pd.DataFrame, own: pd.DataFrame, ax: Any) -> None:
    """Draw one group's lines, indexed by time, on the scales of the `whole` table."""
    draw_band(ax, own.index, own, "observed", color=GREY, marker=".", linewidth=0)
    ax.plot(own.index, own["predicted"], color=BLUE)
    ticks = whole.index.unique("time")[::_EVERY]
    at_risk = own["at_risk"].map("({:,})".format).reindex(ticks, fill_value="")
    ax.set_xticks(at_risk.index, [f"{t:,g}\n{n}" for t, n in at_risk.items()])
    ax.set_xlim(0, whole.index.unique("time").max() or 1)
    ax.set_ylim(0, min(1, 1.05 * whole[["predicted", "high"]].max(axis=None)))
    ax.yaxis.set_major_formatter("{x:.3g}")
    ax.set_xlabel("Time (number at risk)", fontsize=8)
    ax.set_ylabel("Risk", fontsize=8)
    ax.tick_params(labelsize=7)


def _pictures(scored: Scored, found: Findings) -> dict[str, list[tuple[str, str]]]:
    """Return each section's pictures, with the name of any rival."""
    pictures, rivals = defaultdict(list), dict(list(found.rivals.items())[:MAX_RIVALS])

    def add(section: str, draw: Any, about: Any, name: str = "") -> None:
        picture = _picture(partial(draw, scored, about), (4.2, 2.9))
        pictures[section].append((name, picture))

    add("calibration", _calibration, found.calibration)
    if scored.is_binary and np.ptp(scored.truth):
        add("decisions", _decisions, rivals)
    if scored.is_amount:
        add("lift", _lift, None)
        for name, theirs in rivals.items():
            if theirs.min() > 0:
                add("double_lift", _lift, theirs, str(name))
    return pictures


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
