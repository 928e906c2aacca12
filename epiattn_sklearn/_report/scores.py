"""A report's scores, over all rows and by group."""

from typing import Any

import numpy as np
import pandas as pd

from .._base.disclosure import MIN_ROWS
from .._base.estimates import Estimate, mean_of, share_of
from ..metrics._balance import by_part
from ..metrics._ranking import as_frame, auc, gini, ks_of
from ..metrics._thresholds import at_threshold
from .rows import Groupings, Scored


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
        found["Gini"] = gini(scored.answer, scored.truth, weights).estimate()
    if scored.threshold is not None:
        flagged = scored.prediction[:, scored.positive] >= scored.threshold
        found |= at_threshold(flagged, scored.event, outcomes.known, scored.threshold)
    return as_frame(found)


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
