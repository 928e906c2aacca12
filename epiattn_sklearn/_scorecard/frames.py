"""A scorecard as a frame with a line for each cell."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from .._base.arguments import POSITIVE, number
from .._base.messages import show
from .bins import Term
from .model import ScorecardModel
from .wording import INTERCEPT, OFFSET, Bin, Wording

#: What says which cell a line is, for a table's first column and for its second.
PLACES = (("lower", "upper", "level"), ("lower_2", "upper_2", "level_2"))
_NOWHERE = (math.nan, math.nan, None)


def cells(
    wording: Wording, table: Term
) -> Iterator[tuple[tuple[Bin, ...], float, float]]:
    """Yield each cell's bins, rows and effect, in the order shown."""
    seen = set()
    for each in product(*map(wording.shown, table.bins)):
        at, bins = zip(*each, strict=True)
        # A pool that takes several lines has its rows on the first.
        yield bins, table.rows[at] * (at not in seen), float(table.effect[at])
        seen.add(at)


def to_frame(model: ScorecardModel, points: Any) -> pd.DataFrame:
    """Do as the estimators' method of this name."""
    wording = Wording(model.schema)
    n_rows = (model.original or model).tables[0].rows.sum()
    lines: list[Any] = [(INTERCEPT, *_NOWHERE * 2, n_rows, float(model.intercept))]
    for j in model.roles.offsets:
        lines.append((wording.term((j,)), *_NOWHERE[:2], OFFSET, *_NOWHERE, n_rows, 1))
    for table in model.tables:
        name = wording.term(table.columns)
        for own, rows, effect in cells(wording, table):
            first, second, *_ = *map(wording.write, table.bins, own), _NOWHERE
            lines.append((name, *first, *second, rows, effect))
    names = ["term", *PLACES[0], *PLACES[1], "rows", "effect"]
    frame = pd.DataFrame(lines, columns=names)
    if (frame["rows"] % 1 == 0).all():
        frame["rows"] = frame["rows"].astype(np.int64)
    if model.objective.has_log_link:
        frame["factor"] = np.exp(frame["effect"]).mask(frame["level"] == OFFSET)
    if points is not None:
        base, odds, pdo = _read_points(points, model)
        frame["points"] = -pdo / math.log(2) * frame["effect"] + 0.0
        frame.loc[0, "points"] += base - pdo * math.log2(odds)
    return frame


def _read_points(points: Any, model: ScorecardModel) -> tuple[float, float, float]:
    if model.objective.classes is None:
        raise ValueError("points stand for odds, and a regressor has none. Omit them.")
    if not isinstance(points, Mapping) or set(points) != {"base", "odds", "pdo"}:
        raise ValueError(
            'points must be a dict such as {"base": 600, "odds": 50, "pdo": 20}, got '
            f"{show(points)}."
        )
    number("a finite number", math.isfinite).check(points["base"], "points['base']")
    for name in ("odds", "pdo"):
        POSITIVE.check(points[name], f"points[{name!r}]")
    return points["base"], points["odds"], points["pdo"]


def edits(model: ScorecardModel) -> pd.DataFrame:
    """List the cells that are not as they were fitted."""
    wording, old, found = Wording(model.schema), model.original or model, []
    if model.intercept != old.intercept:
        found.append((INTERCEPT, "", old.intercept, model.intercept))
    for table, fitted in zip(model.tables, old.tables, strict=True):
        before = {key_of(own): effect for own, _, effect in cells(wording, fitted)}
        for own, _, effect in cells(wording, table):
            if (was := before.get(key_of(own), math.nan)) != effect:
                cell = " & ".join(map(wording.words, table.bins, own))
                found.append((wording.term(table.columns), cell, was, effect))
    frame = pd.DataFrame(found, columns=["term", "cell", "before", "after"])
    return frame.astype({"before": float, "after": float})


def key_of(bins: tuple[Bin, ...]) -> tuple[Bin, ...]:
    """Return what is equal for the same cell, however its levels are ordered."""
    return tuple(one._replace(levels=tuple(sorted(one.levels))) for one in bins)
