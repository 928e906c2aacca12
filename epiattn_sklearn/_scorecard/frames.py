"""A scorecard as a frame, with a line for each cell."""

import json
import math
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from .bins import Term, by_bin
from .model import PointScale, ScorecardModel
from .wording import INTERCEPT, OFFSET, Bin, Wording

#: What says which cell a line is, for a table's first column and for its second.
PLACES = (("lower", "upper", "level"), ("lower_2", "upper_2", "level_2"))
_STATISTICS = ["low", "high", "weight", "observed", "predicted"]
_NOWHERE, _UNKNOWN = (math.nan, math.nan, None), [math.nan] * len(_STATISTICS)


class _WithDates(pd.DataFrame):
    """A frame whose edges are numbers in some lines, and text in others."""

    @property
    def _constructor(self) -> type:
        return _WithDates

    def to_parquet(self, *args: Any, **options: Any) -> Any:
        """Write the edges as text, since a column in Parquet has one type."""
        mixed = {k: "string" for k, kind in self.dtypes.items() if kind.kind == "O"}
        return pd.DataFrame(self).astype(mixed).to_parquet(*args, **options)


def cells(wording: Wording, table: Term) -> dict[tuple[Bin, ...], tuple[int, ...]]:
    """Return each cell's position by its bins, in the order shown."""
    every = (
        zip(*each, strict=True) for each in product(*map(wording.shown, table.bins))
    )
    return {bins: at for at, bins in every}


def is_dropped(table: Term) -> bool:
    """Tell whether a table has neither effects nor bins to show."""
    return not table.effect.any() and all(bins.n_plain < 2 for bins in table.bins)


def is_optional(fitted: Term, cell: tuple[Bin, ...]) -> bool:
    """Tell whether a cell is for missing or unseen values, of which training had none.

    Without a line it scores 0. A special value would then seem to lie in a range.
    """
    return any(
        one.special is not None
        and (bins.pools is not None or one.special == len(bins.codes))
        and not by_bin(fitted.rows, axis)[bins.n_plain + one.special].any()
        for axis, (bins, one) in enumerate(zip(fitted.bins, cell, strict=True))
    )


def to_frame(model: ScorecardModel, points: Any = None) -> pd.DataFrame:
    """Do as the estimators' method, and add each line's `table` and `cell`."""
    wording, fitted = Wording(model.schema), model.original or model
    if points is not None and model.objective.classes is None:
        raise ValueError("points stand for odds, and a regressor has none. Omit them.")
    scale, stored = PointScale.read(points) or model.scale, fitted.statistics
    # The sheet states its own scale, so that its points can be read back from a file.
    stated = scale and json.dumps(scale._asdict()).replace(".0,", ",").replace(
        ".0}", "}"
    )
    n_rows, whole = fitted.tables[0].rows.sum(), stored[0][0] if stored else _UNKNOWN
    place = (*_NOWHERE[:2], stated, *_NOWHERE)
    lines: list[Any] = [(None, (), INTERCEPT, *place, n_rows, model.intercept, *whole)]
    for j in model.roles.offsets:
        place = (*_NOWHERE[:2], OFFSET, *_NOWHERE)
        lines.append((None, (), wording.term((j,)), *place, n_rows, 1, *_UNKNOWN))
    for k, (table, old) in enumerate(zip(model.tables, fitted.tables, strict=True)):
        if stored and is_dropped(table) and is_dropped(old):
            continue
        name, before, seen = wording.term(table.columns), cells(wording, old), set()
        for cell, at in cells(wording, table).items():
            if stored and not table.effect[at] and is_optional(old, cell):
                continue
            # A pool that takes several lines has its rows on the first.
            rows = table.rows[at] * (at not in seen)
            seen.add(at)
            known = stored and rows > 0 and cell in before
            own = stored[k + 1][before[cell]] if stored and known else _UNKNOWN
            first, second, *_ = *map(wording.write, table.bins, cell), _NOWHERE
            lines.append((k, cell, name, *first, *second, rows, table.effect[at], *own))
    names = ["table", "cell", "term", *PLACES[0], *PLACES[1], "rows", "effect"]
    frame = pd.DataFrame(lines, columns=names + _STATISTICS)
    if (frame["rows"] % 1 == 0).all():
        frame["rows"] = frame["rows"].astype(np.int64)
    if model.objective.has_log_link:
        factor = np.exp(frame["effect"]).mask(frame["level"] == OFFSET)
        frame.insert(len(names), "factor", factor)
    if scale:
        convert = scale.whole if scale == model.scale else scale.points
        own = convert(frame["effect"].to_numpy(), total=frame.index == 0)
        frame.insert(len(names), "points", own)
    frame.loc[frame["rows"] == 0, "weight"] = 0.0
    if model.original:
        frame[["low", "high", "predicted"]] = np.nan
    if model.objective.classes is not None:
        rate, share = frame["observed"], frame["weight"] / frame["weight"][0]
        events, others = share * rate / rate[0], share * (1 - rate) / (1 - rate[0])
        frame["woe"] = np.log((others / events).where(others * events > 0))
        frame["iv"] = (others - events) * frame["woe"]
    has_dates = object in (frame["lower"].dtype, frame["lower_2"].dtype)
    return _WithDates(frame) if has_dates else frame


def edits(model: ScorecardModel) -> pd.DataFrame:
    """List the cells that are not as they were fitted."""
    wording, old, found = Wording(model.schema), model.original or model, []
    if model.intercept != old.intercept:
        found.append((INTERCEPT, "", old.intercept, model.intercept))
    for table, fitted in zip(model.tables, old.tables, strict=True):
        before = cells(wording, fitted)
        for cell, at in cells(wording, table).items():
            was = fitted.effect[before[cell]] if cell in before else math.nan
            if was != table.effect[at]:
                words = " & ".join(map(wording.words, table.bins, cell))
                found.append(
                    (wording.term(table.columns), words, was, table.effect[at])
                )
    frame = pd.DataFrame(found, columns=["term", "cell", "before", "after"])
    return frame.astype({"before": float, "after": float})
