"""The panel in which a column's effect is drawn against its value."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from .._data.tables.cells import to_floats
from .._estimators.shap_format import cell_text
from ._common import Axes, draw_band
from ._style import plain

#: Outside these years, the margins and ticks of a date axis may leave the calendar.
_CALENDAR = (1500, 3000)
_DAYS, _YEARS = ", in days", ", as a year"


class Panel:
    """Axes for levels, dates or numbers, with special and missing values beside them.

    `points` has the ``value`` and ``kind`` of all that will be drawn, as in a table of
    effects. `levels` orders a categorical column. A `small` panel is one of many.
    """

    def __init__(
        self, ax: Axes, points: pd.DataFrame, levels: list[Any], *, small: bool = False
    ) -> None:
        self.ax, self.side, self.levels = ax, ax, levels
        #: What the label of the axis must add.
        self.unit = ""
        self._lay_out(points["value"][points["kind"] == "value"], small)
        self.apart = np.unique(_apart(points))
        if not (names := [cell_text(np.nan, cell) for cell in self.apart]):
            return
        width = (0.09 if small else 0.07) * len(names) + 0.03
        self.side = side = ax.inset_axes((1.03, 0, min(width, 0.5), 1), sharey=ax)
        crowded = max(map(len, names)) > 3 or (small and len(names) > 1)
        side.set_xticks(range(len(names)), names, rotation=90 * crowded)
        side.set_xlim(-0.6, len(names) - 0.4)
        side.tick_params(axis="y", which="both", left=False, labelleft=False)
        side.spines[["top", "right", "left"]].set_visible(False)
        side.set(facecolor="#F6F6F6", xlabel="" if small else "special")

    def _lay_out(self, cells: pd.Series, small: bool) -> None:
        ax, length = self.ax, 14 if small else 20
        if self.levels:
            names = [plain(level, max_length=length) for level in self.levels]
            upright = sum(map(len, names)) + len(names) > 1.6 * length
            ax.set_xticks(range(len(names)), names, rotation=90 * upright, fontsize=8)
            ax.set_xlim(-0.6, len(names) - 0.4)
        elif cells.dtype.kind == "m":
            self.unit = _DAYS
        elif cells.dtype.kind != "M":
            ax.locator_params(axis="x", nbins=4 if small else "auto")
        elif cells.dt.year.between(*_CALENDAR).all():
            from matplotlib.dates import AutoDateLocator

            ax.tick_params(axis="x", labelrotation=40)
            if small:
                ax.xaxis.set_major_locator(AutoDateLocator(minticks=2, maxticks=7))
        else:
            ax.ticklabel_format(axis="x", useOffset=False)
            self.unit = _YEARS

    def parts(
        self, points: pd.DataFrame, dodge: float = 0.0
    ) -> Iterator[tuple[Axes, np.ndarray, pd.DataFrame, bool]]:
        """Yield each Axes with the places of its points, those, and if they are a line.

        Points that stand alone are moved sideways by `dodge`.
        """
        is_plain = points["kind"] == "value"
        x = points["value"][is_plain].to_numpy()
        if self.levels:
            x = np.add([self.levels.index(level) for level in x], dodge)
        elif self.unit:
            days = to_floats(x) / 86_400
            x = days if self.unit == _DAYS else 1970 + days / 365.2425
        yield self.ax, x, points[is_plain], not self.levels and len(x) > 1
        if not is_plain.all():
            x = self.apart.searchsorted(_apart(points)) + dodge
            yield self.side, x, points[~is_plain], False

    def draw(
        self,
        points: pd.DataFrame,
        y: str,
        style: dict[str, Any],
        dodge: float = 0.0,
        **beside: Any,
    ) -> Any:
        """Draw the column `y` with its intervals, and return the legend's handle.

        `beside` overrides the style of the special and missing values.
        """
        lines = []
        for ax, x, part, is_line in self.parts(points, dodge):
            own: Any = (
                {"marker": "o", "ms": 4.5} | style | ({} if ax is self.ax else beside)
            )
            if is_line:
                own["marker"] = "o" if len(x) < 15 else ""
                lines.append(draw_band(ax, x, part, y, **own))
            else:
                ax.vlines(x, part["low"], part["high"], own["color"], alpha=0.3, lw=4)
                lines += ax.plot(x, part[y], **own | {"linestyle": "none"})
        return lines[0]


def _apart(points: pd.DataFrame) -> list[float]:
    """Return the special values among the points, and NaN for a missing value."""
    cells = points["value"][points["kind"] != "value"]
    return [np.nan if pd.isna(cell) else float(cell) for cell in cells]
