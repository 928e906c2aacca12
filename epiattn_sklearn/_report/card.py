"""A scorecard in full, as the report prints it."""

from typing import Any

import numpy as np

from .._base.disclosure import MIN_ROWS, is_thin
from .._scorecard.bins import Bins
from .._scorecard.frames import to_frame
from .._scorecard.model import ScorecardModel
from .._scorecard.wording import Bin, Wording
from ..plotting._scale import number_text


def sheet(model: ScorecardModel) -> dict[str, Any]:
    """Return the lines of each term, with their sizes in points, factors or effects."""
    frame, wording, names = to_frame(model), Wording(model.schema), model.schema.names
    size = next(name for name in ("points", "factor", "effect") if name in frame)
    effects = frame["effect"][frame["table"].notna()].to_numpy()
    reach = np.abs(effects).max(initial=0) or 1.0

    def write(effect: float, *, total: bool = False) -> str:
        if np.isnan(effect):
            return ""
        if model.scale:
            return f"{model.scale.whole(effect, total=total):,}"
        if size == "factor":
            return number_text(factor := np.exp(effect), min(factor, 1) / 10)
        return number_text(effect, reach / 10)

    frame["bar"] = frame["effect"] / reach * (-50 if model.scale else 50)
    frame["share"] = frame["weight"] / frame["weight"][0]
    frame["rows"] = [
        "" if np.isnan(n) else f"under {MIN_ROWS}" if is_thin(n) else f"{n:,.0f}"
        for n in frame["rows"]
    ]
    if model.scale:
        frame[["low", "high"]] = frame[["high", "low"]].to_numpy()
    terms, used = [], {*model.roles.offsets}
    for k, own in frame.groupby("table"):
        table, lines = model.tables[int(k)], own.to_dict("records")
        for line in lines:
            places = zip(table.bins, line["cell"], strict=True)
            line["bins"] = [_names(wording, *place) for place in places]
        used.update(table.columns)
        iv = own["iv"].sum(min_count=1) if "iv" in own else np.nan
        terms.append(([names[j] for j in table.columns], iv, lines))
    return {
        "size": size,
        "write": write,
        "intercept": frame.iloc[0],
        "terms": terms,
        "offsets": [names[j] for j in model.roles.offsets],
        "dropped": [name for j, name in enumerate(names) if j not in used],
    }


def _names(wording: Wording, bins: Bins, one: Bin) -> str | list[str]:
    """Return the name of each level, or the words for any other bin."""
    levels: Any = wording.schema.levels[bins.column]
    names = [str(levels[k]).removesuffix(" 00:00:00") for k in one.levels]
    return names or wording.words(bins, one)
