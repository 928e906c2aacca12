"""Axes for a column's cells: levels, dates, numbers, and the codes beside them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from .._data.tables.cells import to_floats
from ._common import plain

if TYPE_CHECKING:
    from collections.abc import Callable

    from matplotlib.axes import Axes


#: Outside these years, the margins and ticks of a date axis may leave the calendar.
_CALENDAR = (1500, 3000)


def beside(ax: Axes, names: list[str], *, inside: bool = False) -> Axes:
    """Return narrow Axes to the right of `ax` for these points, or `ax` for none."""
    if not names:
        return ax
    width = (0.09 if inside else 0.07) * len(names) + 0.03
    side = ax.inset_axes((1.03, 0, min(width, 0.5), 1), sharey=ax)
    crowded = len(names) > 1 and (inside or max(map(len, names)) > 3)
    side.set_xticks(range(len(names)), names, rotation=90 * crowded)
    side.set_xlim(-0.6, len(names) - 0.4)
    side.tick_params(axis="y", which="both", left=False, labelleft=False)
    side.spines[["top", "right", "left"]].set_visible(False)
    side.set_facecolor("#F6F6F6")
    if not inside:
        side.set_xlabel("codes")
    return side


class Places(NamedTuple):
    """Where cells go on an axis, and the words that its label needs."""

    of: Callable[[pd.Series], Any]
    unit: str = ""


def x_axis(
    ax: Axes, cells: pd.Series, levels: list[Any], max_length: int = 20
) -> Places:
    """Prepare an axis for levels, dates, time spans or numbers."""
    if levels:
        names = [plain(level, max_length=max_length) for level in levels]
        upright = sum(map(len, names)) + len(names) > 1.6 * max_length
        ax.set_xticks(range(len(names)), names, rotation=90 * upright, fontsize=8)
        ax.set_xlim(-0.6, len(names) - 0.4)
        return Places(lambda part: [levels.index(level) for level in part])
    if cells.dtype.kind == "m":
        return Places(lambda part: part / pd.Timedelta(days=1), ", in days")
    if cells.dtype.kind != "M":
        ax.locator_params(axis="x", nbins="auto" if max_length == 20 else 4)
    elif cells.dt.year.between(*_CALENDAR).all():
        from matplotlib.dates import AutoDateLocator

        ax.tick_params(axis="x", labelrotation=40)
        if max_length < 20:
            ax.xaxis.set_major_locator(AutoDateLocator(minticks=2, maxticks=7))
    else:
        ax.ticklabel_format(axis="x", useOffset=False)
        year = 365.2425 * 86_400
        return Places(
            lambda part: 1970 + to_floats(part.to_numpy()) / year, ", as a year"
        )
    return Places(lambda part: part)
