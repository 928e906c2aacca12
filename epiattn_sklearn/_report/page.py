"""Turn a report's numbers into its page."""

import base64
import datetime as dt
import io
import re
import threading
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jinja2
import pandas as pd

from .._data.ranges import level_words
from ..metrics._balance import by_surprise
from ..plotting._overview import Overview
from . import figures, text
from .findings import Findings
from .rows import Scored

#: What neither XML nor UTF-8 can hold.
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_REPLACEMENT = "\N{REPLACEMENT CHARACTER}"
#: The table of actual against expected has at most this many lines.
_BALANCE_LINES = 15
#: All threads share matplotlib's settings and the filters of warnings.
_DRAWING = threading.Lock()


def render(*, scored: Scored, found: Findings, view: Overview, **parts: Any) -> str:
    """Fill the template."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__.partition(".")[0], "_report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "number": text.number,
        "percent": text.percent,
        "count": "{:,}".format,
    }
    curves = [
        {
            "name": scored.fitted.schema.names[profile.column],
            "caption": view.caption(profile),
            "picture": _picture(partial(view.draw, profile=profile), (3.1, 1.7)),
        }
        for profile in view.profiles
    ]
    pictures = {
        section: [(name, _picture(draw, (4.2, 2.9))) for name, draw in drawings]
        for section, drawings in figures.by_section(scored, found).items()
    }
    page = environment.get_template("report.html").render(
        parts,
        scored=scored,
        found=found,
        curves=curves,
        axis=view.output.label("Effect on").replace(r"\$", "$"),
        pictures=pictures,
        balance=_balance(found.audit.cells),
        groupings=_groupings(found.groups),
        today=dt.date.today().isoformat(),
    )
    return _UNWRITABLE.sub(_REPLACEMENT, page).lstrip()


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


def _balance(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the flagged lines or, if there are none, the five nearest to that."""
    ranked = by_surprise(cells)
    n_flagged = ranked["flagged"].sum()
    return ranked.head(min(n_flagged, _BALANCE_LINES) or 5)


def _groupings(groups: pd.DataFrame) -> list[dict[str, Any]]:
    """Make a table of each grouping, with a column for each measure."""
    tables: dict[str, dict[str, Any]] = {}
    for (name, group, measure), n_rows, *estimate in groups.itertuples(name=None):
        table = tables.setdefault(name, {"name": name, "measures": [], "lines": []})
        if measure not in table["measures"]:
            table["measures"].append(measure)
        if measure == table["measures"][0]:
            table["lines"].append((level_words(group), n_rows, []))
        table["lines"][-1][2].append((measure, estimate))
    return list(tables.values())
