"""The models that a report compares ours with."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .._base.estimates import mean_of
from .._base.messages import counted, show, some
from .._data.tables.table import as_frame, as_table
from ..metrics._ranking import differences
from ..metrics._thresholds import benefits
from .rows import Scored

#: Predictions by name.
Rivals = dict[Any, np.ndarray]


def read_rivals(compare: Any, X: Any, scored: Scored) -> Rivals:
    """Return each rival's predictions for the rows that are scored."""
    if compare is None:
        return {}
    if not isinstance(compare, Mapping):
        raise TypeError(
            "compare must be a dict of fitted models or of predictions, got "
            f"{type(compare).__name__}. Name each, as in compare={{'in use': model}}."
        )
    found = {}
    for key, rival in compare.items():
        name = f"compare[{show(key)}]"
        if hasattr(type(rival), "predict") or hasattr(type(rival), "fit"):
            rows = _own_columns(rival, scored.kept.take(X), name)
            found[key] = scored.predict(rival, rows, name)
        else:
            found[key] = scored.read(rival, name)
    return found


def _own_columns(rival: Any, X: Any, name: str) -> Any:
    """Return the columns of X on which a rival was fitted, in its order."""
    table, width = as_table(X), getattr(rival, "n_features_in_", None)
    known = [str(column) for column in getattr(rival, "feature_names_in_", ())]
    remedy = "Pass its predictions for these rows instead."
    # LightGBM makes up names for an array, and writes a space as an underscore.
    if table.labels is None or known == [f"Column_{j}" for j in range(len(known))]:
        if width and width != table.n_columns:
            raise ValueError(
                f"{name} was fitted on {counted(width, 'column')}, and X has "
                f"{table.n_columns:,}. {remedy}"
            )
        return X
    places = {column: at for at, column in enumerate(table.names)}
    places = {column.replace(" ", "_"): at for column, at in places.items()} | places
    if absent := [column for column in known if column not in places]:
        raise ValueError(
            f"{name} was fitted on {some(absent)}, which X lacks. {remedy}"
        )
    chosen = [places[column] for column in known]
    is_whole = chosen == list(range(table.n_columns))
    return X if is_whole else as_frame(X)[:, chosen].to_native()


def compare_with(scored: Scored, rivals: Rivals, level: float = 0.95) -> pd.DataFrame:
    """Return our measures less each rival's, with the model's own loss first."""
    ours, threshold, lines = scored.prediction, scored.threshold, []
    for name, theirs in rivals.items():
        pair = scored.scores(ours), scored.scores(theirs)
        found = differences(*pair, scored.weights, level)
        if threshold is not None and threshold < 1:
            own, other = (
                benefits(p[:, scored.positive] >= threshold, scored.event, threshold)
                for p in (ours, theirs)
            )
            found["net benefit"] = mean_of(own - other, scored.outcomes.known, level)
        lines += [(name, measure, *each) for measure, each in found.items()]
    fields = ["name", "measure", "difference", "low", "high"]
    return pd.DataFrame(lines, columns=fields).set_index(fields[:2]).astype(float)
