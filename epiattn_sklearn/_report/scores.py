"""A report's scores: over all rows, by group and against rivals."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .._base.disclosure import MIN_ROWS
from .._base.estimates import Estimate, mean_of, share_of
from .._base.messages import counted, show, some
from .._data.tables.table import as_frame, as_table
from ..metrics._balance import by_part
from ..metrics._ranking import (
    at_threshold,
    auc,
    benefits,
    by_measure,
    differences,
    ks_of,
)
from .rows import Groupings, Scored

#: Predictions by name.
Rivals = dict[Any, np.ndarray]


def n_bins(scored: Scored) -> int:
    """Return how many bins of the prediction these rows can fill."""
    return int(np.clip(round(scored.weights.effective) // 30, 1, 10))


def overall(scored: Scored) -> tuple[pd.DataFrame, Estimate]:
    """Return the scores, with the model's own loss first, and the gain in that loss.

    The constant is the best one for these very rows, which favours it a little.
    """
    weights, constant = scored.weights, scored.constant()
    own, plain = scored.scores(scored.prediction), scored.scores(constant)
    lines = {
        name: (*floored(mean_of(losses, weights)), weights.mean(plain.losses[name]))
        for name, losses in own.losses.items()
    }
    if "squared error" in lines:
        lines["root mean squared error"] = tuple(np.sqrt(lines.pop("squared error")))
    # An amount's Gini has no constant beside it.
    for name, ranking in own.rankings.items() if scored.classes else ():
        by_chance = plain.rankings[name].value if scored.offset.any() else 0.5
        lines[name] = (*ranking.as_share(), by_chance)
    if scored.has_labels:
        lines["error rate"] = (
            *share_of(scored.answer != scored.truth, weights),
            weights.mean(constant.argmax(axis=1) != scored.truth),
        )
    first = next(iter(own.losses))
    table = pd.DataFrame(lines, ["model", "low", "high", "constant"]).T
    if first == "squared error":
        table = table.iloc[::-1]
    gain = mean_of(plain.losses[first] - own.losses[first], weights)
    return table.rename_axis("measure"), gain


def floored(estimate: Estimate) -> Estimate:
    """Return the estimate of a loss, with no end below 0."""
    return estimate._replace(low=np.maximum(estimate.low, 0))


def measures(scored: Scored, intercept: Estimate, slope: Estimate) -> pd.DataFrame:
    """Return the measures that have no constant beside them, where they apply."""
    outcomes, weights, found = scored.outcomes, scored.weights, {}
    if outcomes.quantile is None:
        found = {"calibration intercept": intercept, "calibration slope": slope}
    if scored.is_binary and scored.has_labels:
        ranked = outcomes.predicted, scored.truth == 1, weights
        found["Gini"] = Estimate(*(2 * np.array(auc(*ranked).as_share()) - 1))
        found["KS"] = ks_of(*ranked)
    elif scored.is_amount:
        found["Gini"] = scored.scores(scored.answer).rankings["Gini"].estimate()
    if scored.threshold is not None:
        flagged = scored.prediction[:, scored.positive] >= scored.threshold
        found |= at_threshold(flagged, scored.event, outcomes.known, scored.threshold)
    return by_measure(found)


def by_group(scored: Scored, groupings: Groupings) -> pd.DataFrame:
    """Return each group's measures in long form, unless its rows are too few."""
    lines = []
    for name, (indices, groups) in groupings.items():
        is_mixed = name != "true class"
        for index, stated, *observed, n_rows in by_part(
            scored.outcomes, indices
        ).itertuples():
            if n_rows < MIN_ROWS:
                continue
            found: dict[str, Any] = {}
            # Within one true class, the outcome is known and calibration means nothing.
            if is_mixed and (scored.classes is None or scored.is_binary):
                found = {"predicted": (stated, np.nan, np.nan), "observed": observed}
            found |= scored.in_group(indices == index, is_mixed)
            lines += [(name, groups[index], k, n_rows, *v) for k, v in found.items()]
    fields = ["by", "group", "measure", "rows", "value", "low", "high"]
    table = pd.DataFrame(lines, columns=fields, dtype=object).set_index(fields[:3])
    return table.astype(float).astype({"rows": int})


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
