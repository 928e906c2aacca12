"""The figure of one column's contribution, and the panel that draws any effect."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._data.grouping import grouping_name, names_column, read_grouping, top_counts
from .._data.tables.cells import to_floats
from .._data.tables.lookup import find_columns
from .._estimators.base import model_of
from .._estimators.shap_format import cell_text
from .._estimators.wrappers import resolve
from .._explain.effects import Bands, effect_tables, points_of
from .._scorecard.model import ScorecardModel
from ._common import BESIDE, Axes, Plot, add_legend, draw_band, get_axes, stack
from ._scale import Scale, read_scale
from ._style import GREY, colour_slots, group_name, plain, series_style

NO_BANDS = "No intervals: they need a new fit, and partial_fit keeps none."
HEIGHTS = ["contribution", "effect", "low", "high"]
_MAX_CURVES, _MAX_LEVELS, _MAX_SPECIAL = 8, 40, 8
#: A figure's effects are means over fewer rows than those of `effects`.
_CELLS = 1_500_000
_MARKERS = "osD^vP*X"
#: Outside these years, the margins and ticks of a date axis may leave the calendar.
_CALENDAR = (1500, 3000)
_DAYS, _YEARS = ", in days", ", as a year"


def plot_effect(
    model: Any,
    X: Any,
    feature: Any,
    *,
    by: Any = None,
    label: Any = None,
    scale: str = "output",
    ax: Axes | None = None,
) -> Plot:
    """Draw a column's contribution against its value, in each context level.

    A curve is the mean over a sample of the group's rows, with the column set to each
    value in turn. It spans all the group's numbers, or its 40 commonest levels. Special
    values stand beside the curve, and missing values are not drawn. The band is the
    95% confidence interval of `effects` in that group, moved onto the curve.
    `plot_model` adds what the column does through other gates.

    Parameters
    ----------
    $model
    $rows
    feature : column name or label
        A feature or a context column of the model, or its name in `explain`.
    by : column name or label, or array-like of shape (rows,), optional
        The name of a column of `X`, or each row's group. The 8 largest groups get a
        curve each. By default there is one curve.
    label : class label, optional
        The class whose output is drawn; by default the last.
    scale : {"output", "factor"}, default="output"
        "factor" draws what the prediction is multiplied by under a log link, or the
        odds for two classes.
    $ax_and_returned_plot
        Its `data` has `group`, `value`, `contribution` and the interval's `low` and
        `high`; `is_code` if the column has special values; and `factor` on that scale.

    Examples
    --------
    $iris
    >>> list(plot_effect(model, X, "petal width (cm)", by=y).data)
    ['group', 'value', 'contribution', 'low', 'high']
    """
    found = resolve(model, X)
    fitted, values, names = found.fitted, found.values, found.fitted.schema.names
    # Behind a step that drops names, the estimator knows its columns as x0, x1, ...
    own_names = model_of(found.layers[-1]).schema.names
    if str(feature) not in names and str(feature) in own_names:
        names = own_names
    (column,) = find_columns([feature], names, "feature", among="a column of the model")
    output, bands = read_scale(found.estimator, label, scale), Bands(fitted)
    member, groups = read_grouping(by, X, len(values))
    curves = {}
    for k in top_counts(np.bincount(member), _MAX_CURVES):
        rows = values[member == k]
        for profile in profiles(
            bands, rows, [column], output, _MAX_LEVELS, _CELLS // 8
        ):
            table = profile.table[profile.table["kind"] != "gap"].copy()
            for end in ("low", "high"):
                table[end] = table[end] - table["effect"] + table["contribution"]
            if len(table):
                curves[k] = table
    if not curves:
        raise ValueError(
            f"X has only missing values or unseen levels in {feature!r}, so there is "
            "no curve to draw. Pass rows that have values there."
        )
    data = stack({groups[k]: curve for k, curve in curves.items()}, "group")

    ax = get_axes(ax, size=(6.0 if by is None else 7.5, 4.2))
    ax.axhline(output.show(0.0), color=GREY, linewidth=0.8)
    known, drawn = fitted.schema.levels[column], set(data["value"])
    levels = [known[k] for k in fitted.schema.display_order(column)]
    panel = Panel(ax, data, [level for level in levels if level in drawn])
    handles, slots = [], colour_slots(groups, fitted.schema, grouping_name(by, X))
    for turn, (k, curve) in enumerate(curves.items()):
        marker = _MARKERS[sum(divmod(slots[k], 8)) % 8]
        style = series_style(slots[k]) | {"marker": marker}
        # Side by side, so that the groups' intervals do not hide each other.
        dodge = 0.5 * ((turn + 0.5) / len(curves) - 0.5)
        curve = curve.assign(**output.show(curve[HEIGHTS]))
        handles.append(panel.draw(curve, "contribution", style, dodge))
    ax.set_xlabel(plain(fitted.schema.names[column], max_length=60) + panel.unit)
    ax.set_ylabel(output.label("Contribution to"))
    output.mark(ax.yaxis)
    key = "Bands: 95% confidence intervals" if fitted.covariance else NO_BANDS
    ax.text(
        0.01, 0.99, key, transform=ax.transAxes, va="top", fontsize=7, color="#555555"
    )
    if column not in {*fitted.roles.features, *fitted.roles.offsets}:
        note = "A context column's own term. It also acts through the gates of others."
        ax.set_title(note, loc="left", fontsize=9)
    if by is not None:
        title = plain(by, max_length=24) if names_column(by, X) else ""
        title += f"\n({len(curves)} of {len(groups)})" * (len(curves) < len(groups))
        labels = [group_name(groups[k]) for k in curves]
        add_legend(panel.side, handles, labels, title=title.strip(), **BESIDE)
    columns = ["group", "value", "contribution", "low", "high", "is_code", "factor"]
    if len(fitted.grid.special_values(column)):
        data["is_code"] = data["kind"] == "code"
    if scale == "factor":
        data["factor"] = output.show(data["contribution"])
    return Plot(ax, data.filter(columns))


class Profile(NamedTuple):
    """The part of a column's table of effects that a figure shows."""

    column: int
    #: The lines of one output, with the ``share`` of the rows that each point has.
    table: pd.DataFrame
    #: The standard deviation of the effect over the rows.
    size: float
    #: How many levels and special values that the rows hold have no point.
    n_left_out: int


def profiles(
    bands: Bands,
    values: np.ndarray,
    columns: list[int],
    output: Scale,
    max_levels: int = 20,
    n_cells: int = _CELLS,
) -> Iterator[Profile]:
    """Yield the columns' effects at the points that rows hold, but for the rarest."""
    points = {column: points_of(bands.model, values, column) for column in columns}
    if isinstance(bands.model, ScorecardModel):
        points = {j: _with_edges(bands.model, j, own) for j, own in points.items()}
    for column, table in effect_tables(bands, values, points, n_cells):
        table = table[table["output"] == min(output.position, table["output"].max())]
        is_drawn = (table["rows"] > 0) | table.get("is_edge", False)
        table = table[is_drawn].assign(share=lambda t: t["rows"] / len(values))
        table[HEIGHTS] *= output.sign
        table[["low", "high"]] = np.sort(table[["low", "high"]])
        size = np.sqrt(
            table["rows"] @ table["effect"] ** 2 / (table["rows"].sum() or 1)
        )
        rank = table.groupby("kind")["rows"].rank(method="first", ascending=False)
        limit = np.inf if bands.model.schema.levels[column] is None else max_levels
        is_left = rank > np.where(table["kind"] == "code", _MAX_SPECIAL, limit)
        yield Profile(column, table[~is_left], float(size), int(is_left.sum()))


def _with_edges(
    card: ScorecardModel, column: int, points: pd.DataFrame
) -> pd.DataFrame:
    """Add a point on either side of each edge, so that bins are drawn as steps."""
    plain = points[is_plain := points["kind"] == "value"]
    every = [b.edges for t in card.active for b in t.bins if b.column == column]
    edges = np.unique(np.concatenate([[], *every]))
    edges = edges[(edges > plain["cell"].min()) & (edges <= plain["cell"].max())]
    if not len(edges):
        return points
    cells = np.r_[np.nextafter(edges, -np.inf), edges]
    cells = np.setdiff1d(cells, points["cell"])
    added = pd.DataFrame({"cell": cells, "kind": "value", "rows": 0})
    found = pd.concat(
        [pd.concat([plain, added]).sort_values("cell"), points[~is_plain]]
    )
    return found.assign(is_edge=found["cell"].isin(cells)).reset_index(drop=True)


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
