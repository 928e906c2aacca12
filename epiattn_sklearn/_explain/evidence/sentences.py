"""The findings, in words."""

from collections.abc import Sequence
from math import comb

import numpy as np
import pandas as pd

from ..._base.messages import counted
from ..._data.ranges import level_words, value_words
from .fold import Fold
from .levels import describe

#: So many columns are named, and so many pairs described level by level.
_DETAILED = 10
#: A level with fewer values of the feature is not singled out.
_LEVEL_ROWS = 20
#: Strengths that differ by a smaller factor are not contrasted.
_CONTRAST = 1.1


def write_findings(
    columns: pd.DataFrame,
    pairs: pd.DataFrame,
    folds: Sequence[Fold],
    classes: np.ndarray | None,
    *,
    predicts: bool,
    searched: bool,
) -> list[str]:
    """Return a sentence on the columns, one on each supported pair, and any caveats."""
    found = [_on_columns(columns, predicts=predicts)]
    supported = pairs.loc[pairs["supported"], ["context", "feature"]].to_numpy()
    for rank, (context, feature) in enumerate(supported):
        detail = _detail(folds, context, feature, classes) if rank < _DETAILED else ""
        found.append(f"The effect of {feature} depends on {context}{detail}.")
    if not len(supported):
        found.append(_on_no_pair(columns, pairs))
    if searched:
        found.append(
            "The search was not repeated: each fold refitted its best estimator. If it "
            "chose among many on these rows, the evidence is somewhat overstated."
        )
    return found


def _on_columns(columns: pd.DataFrame, *, predicts: bool) -> str:
    names = list(columns.index[columns["supported"]])
    if not names and predicts:
        return (
            "The columns together predict the target, but there is no evidence that "
            "any one adds to the others. Near copies can hide one another."
        )
    if not names:
        return "There is no evidence that any column matters."
    listed = names[:_DETAILED]
    if len(names) > len(listed):
        listed.append(f"{len(names) - len(listed):,} more")
    words = " and ".join(filter(None, [", ".join(listed[:-1]), listed[-1]]))
    return (
        f"There is evidence for {len(names):,} of {counted(len(columns), 'column')}"
        f"{', strongest first' * (len(names) > 1)}: {words}."
    )


def _on_no_pair(columns: pd.DataFrame, pairs: pd.DataFrame) -> str:
    start = "There is no evidence that any context changes a feature's effect"
    if not len(pairs):
        return f"{start}, as the model has no such pair."
    sentence = f"{start}, among {counted(len(pairs), 'pair')}."
    names = {*columns.index, *pairs["context"], *pairs["feature"]}
    if untested := comb(len(names), 2) - len(pairs):
        others = counted(untested, "other pair")
        sentence += f" That leaves untested {others}, which the model cannot form."
    return sentence


def _detail(
    folds: Sequence[Fold], context: str, feature: str, classes: np.ndarray | None
) -> str:
    levels = describe(folds, context, feature)
    table = levels.table.assign(comparable=levels.comparable, along=levels.along)
    cause, up, down = "higher values", "raise", "lower"
    if levels.contrast is not None:
        table["direction"] = levels.contrast
        cause, up, down = f"its level {level_words(levels.second)}", "raises", "lowers"
    table = table[table["rows"] * (1 - table["gaps"]) >= _LEVEL_ROWS]
    # A feature that does not vary in a level can have no effect there.
    table = table[table["strength"] > 0].sort_values("strength", ascending=False)
    if len(table) < 2:
        return ""

    def where(rows: pd.DataFrame, position: int) -> str:
        return f"where {context} is {level_words(rows.index[position])}"

    strongest, weakest = table["strength"].iloc[[0, -1]]
    clear = table[table["along"] >= strongest / 3]
    rising, falling = (clear[clear["direction"] == sign] for sign in (1, -1))
    if len(rising) and len(falling):
        outcome = folds[0].model.objective.prediction_name
        if classes is not None:
            label = classes[levels.output if len(classes) > 2 else 1]
            outcome = f"the chance of class {label}"
        return (
            f": {cause} {up} {outcome} {where(rising, 0)}, and {down} it "
            f"{where(falling, 0)}"
        )
    # A level's strength also grows with the feature's spread there.
    most, least = table["comparable"].iloc[[0, -1]]
    if strongest < _CONTRAST * weakest or most < _CONTRAST * least:
        return ""
    return (
        f": strongest {where(table, 0)} ({value_words(strongest, 2)}), and weakest "
        f"{where(table, -1)} ({value_words(weakest, 2)})"
    )
