"""A report's scores, over all rows and by group."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from .._base.estimates import Estimate, mean_of, share_of
from .._glm.objectives import Quantities, Target
from ..metrics._balance import by_part
from ..metrics._censoring import Censored
from ..metrics._comparison import as_frame, row_losses
from ..metrics._ranking import auc_of, gini, harrell, ks_of
from ..metrics._recalibration import slope_of
from ..metrics._thresholds import at_threshold
from .rows import Groupings, Scored


def n_bins(scored: Scored) -> int:
    """Return how many bins of the prediction these rows can fill."""
    return int(np.clip(round(scored.weights.effective) // 30, 1, 10))


def overall(scored: Scored) -> tuple[pd.DataFrame, Estimate]:
    """Return the scores, with the model's own loss first, and the gain in that loss.

    The constant is the best one for these very rows, which favours it a little.
    """
    if scored.censored is not None:
        return _at_horizon(scored.censored, scored.risk_score)
    weights, objective = scored.weights, scored.fitted.objective
    weight = weights.weight
    # An offset was known beforehand, so the constant has it too.
    offset = scored.values[:, list(scored.fitted.roles.offsets)].sum(axis=1) / (
        objective.step or 1
    )
    if isinstance(objective, Quantities):
        target = Target(objective.scale(scored.truth), weight, offset)
        best = objective.baseline(target, len(weight))[0] + offset
        pair = scored.answer, objective.link(objective.origin + objective.step * best)
    else:
        shares = np.bincount(scored.truth, weight, scored.probability.shape[1])
        constant = np.tile(shares / shares.sum(), (len(weight), 1))
        if offset.any():
            best = objective.baseline(Target(scored.truth, weight, offset), len(weight))
            constant = objective.predict(best[None, :, None] + offset, link_first=False)
        pair = scored.probability, constant
    own, plain = (row_losses(p, scored.truth, scored.outcomes.objective) for p in pair)
    lines = {
        name: (*_floored(mean_of(losses, weights)), weights.mean(plain[name]))
        for name, losses in own.items()
    }
    if "squared error" in lines:
        lines["root mean squared error"] = tuple(np.sqrt(lines.pop("squared error")))
    if scored.classes is not None:
        if scored.is_binary:
            area = auc_of(scored.probability[:, 1], scored.truth == 1, weights)
            plain_area = auc_of(constant[:, 1], scored.truth == 1, weights)[0]
            lines["AUC"] = (*area, plain_area if offset.any() else 0.5)
        wrong = scored.answer != scored.truth
        lines["error rate"] = (
            *share_of(wrong, weights),
            weights.mean(constant.argmax(axis=1) != scored.truth),
        )
    first = next(iter(own))
    table = pd.DataFrame(lines, ["model", "low", "high", "constant"]).T
    if first == "squared error":
        table = table.iloc[::-1]
    return table.rename_axis("measure"), mean_of(plain[first] - own[first], weights)


def _at_horizon(outcomes: Censored, score: np.ndarray) -> tuple[pd.DataFrame, Estimate]:
    weights, risk = outcomes.weights, outcomes.predicted
    own, plain = map(outcomes.squared_errors, (risk, outcomes.risk().value))
    lines = {
        "Brier score": (*_floored(mean_of(own, weights)), weights.mean(plain)),
        "AUC": (*auc_of(risk, outcomes.seen, outcomes.known), 0.5),
        "concordance": (*_concordance(outcomes, score), 0.5),
    }
    table = pd.DataFrame(lines, ["model", "low", "high", "constant"]).T
    return table.rename_axis("measure"), mean_of(plain - own, weights)


def _concordance(outcomes: Censored, score: np.ndarray) -> Estimate:
    return harrell(outcomes.events, score, outcomes.weights).as_share(outcomes.weights)


def _floored(estimate: Estimate) -> Estimate:
    return estimate._replace(low=np.maximum(estimate.low, 0))


def measures(scored: Scored, intercept: Estimate, slope: Estimate) -> pd.DataFrame:
    """Return the measures that have no constant beside them, where they apply."""
    outcomes, weights, found = scored.outcomes, scored.weights, {}
    if outcomes.quantile is None:
        found = {"calibration intercept": intercept, "calibration slope": slope}
    if scored.is_binary and scored.censored is None:
        ranked = outcomes.predicted, scored.truth == 1, weights
        found["Gini"] = Estimate(*(2 * np.array(auc_of(*ranked)) - 1))
        found["KS"] = ks_of(*ranked)
    elif scored.is_amount:
        found["Gini"] = gini(scored.answer, scored.truth, weights).estimate(weights)
    if scored.threshold is not None:
        flagged = scored.probability[:, scored.positive] >= scored.threshold
        found |= at_threshold(flagged, scored.event, outcomes.known, scored.threshold)
    return as_frame(found)


def by_group(scored: Scored, groupings: Groupings) -> pd.DataFrame:
    """Return each group's measures, in long form."""
    lines = []
    for name, (codes, groups) in groupings.items():
        is_mixed = name != "true class"
        for code, stated, *observed, n_rows in by_part(
            scored.outcomes, codes
        ).itertuples():
            found: dict[str, Any] = {}
            # Within one true class, the outcome is known and calibration means nothing.
            if is_mixed and (scored.classes is None or scored.is_binary):
                found = {"predicted": (stated, np.nan, np.nan), "observed": observed}
            found |= _measures(scored, codes == code, is_mixed)
            lines += [(name, groups[code], k, n_rows, *v) for k, v in found.items()]
    fields = ["by", "group", "measure", "rows", "value", "low", "high"]
    table = pd.DataFrame(lines, columns=fields, dtype=object).set_index(fields[:3])
    return table.astype(float).astype({"rows": int})


def _measures(
    scored: Scored, rows: np.ndarray, is_mixed: bool
) -> Iterator[tuple[str, Estimate]]:
    def share(flags: np.ndarray, among: np.ndarray = rows) -> Estimate:
        return share_of(flags[among], scored.weights[among])

    classes = scored.classes
    if scored.censored is not None:
        yield (
            "concordance",
            _concordance(scored.censored[rows], scored.risk_score[rows]),
        )
        yield "calibration slope", slope_of(scored.censored[rows])
        return
    if classes is None:
        errors = np.abs(scored.truth - scored.answer)[rows]
        yield "mean absolute error", _floored(mean_of(errors, scored.weights[rows]))
        if scored.covered is not None:
            yield "within the 90% interval", share(scored.covered)
        return
    wrong, answered = scored.answer != scored.truth, rows
    if scored.selective is not None:
        answered = rows & ~scored.withheld
        yield "coverage", share(~scored.withheld)
    yield "error", share(wrong, answered)
    if is_mixed and len(classes) == 2:
        # As in SelectiveClassifier, a withheld row is no miss.
        for name, label in ("false positives", 0), ("false negatives", 1):
            yield name, share(wrong & answered, rows & (scored.truth == label))
        own = scored.outcomes[rows]
        yield "AUC", auc_of(own.predicted, own.observed == 1, own.weights)
        yield "calibration slope", slope_of(own)
