"""A report's scores, over all rows and by group."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.stats import norm

from .._models.support import effective_rows
from .._objectives import Quantities, Target
from .._validation.calibration import Estimate, mean_of, share_of
from .rows import Groupings, Scored


def n_bins(scored: Scored) -> int:
    """Return how many bins of the prediction these rows can fill."""
    return int(np.clip(len(scored.truth) // 30, 1, 10))


def overall(scored: Scored) -> tuple[pd.DataFrame, Estimate]:
    """Return the scores, with the model's own loss first, and the gain in that loss.

    The constant is the best one for these very rows, which favours it a little.
    """
    weight, objective = scored.weight, scored.fitted.objective
    if isinstance(objective, Quantities):
        target = objective.scale(scored.truth)
        best = objective.baseline(Target.of(target, weight), len(target))[0]
        constant = np.full(len(target), objective.origin + objective.step * best)
        pair = scored.answer, objective.link(constant)
        own, plain = (_number_losses(objective, each, scored.truth) for each in pair)
    else:
        shares = np.bincount(scored.truth, weight, scored.probability.shape[1])
        constant = np.tile(shares / shares.sum(), (len(weight), 1))
        own = _class_losses(scored, scored.probability)
        plain = _class_losses(scored, constant)
    lines = {
        name: (
            *_floored(mean_of(losses, weight)),
            np.average(plain[name], weights=weight),
        )
        for name, losses in own.items()
    }
    if "squared error" in lines:
        lines["root mean squared error"] = tuple(np.sqrt(lines.pop("squared error")))
    if scored.classes is not None:
        if len(scored.classes) == 2:
            lines["AUC"] = (*_auc(scored.probability[:, 1], scored.truth, weight), 0.5)
        wrong = scored.answer != scored.truth
        lines["error rate"] = (*share_of(wrong, weight), 1 - constant[0].max())
    first = next(iter(own))
    table = pd.DataFrame(lines, ["model", "low", "high", "constant"]).T
    if first == "squared error":
        table = table.iloc[::-1]
    return table.rename_axis("measure"), mean_of(plain[first] - own[first], weight)


def _floored(estimate: Estimate) -> Estimate:
    return estimate._replace(low=np.maximum(estimate.low, 0))


def _class_losses(scored: Scored, probability: np.ndarray) -> dict[str, np.ndarray]:
    truth = scored.truth[:, None] == np.arange(probability.shape[1])
    squares = np.square(probability - truth).sum(axis=1)
    return {
        "log loss": scored.fitted.objective.row_losses(probability, scored.truth),
        "Brier score": squares / 2 if probability.shape[1] == 2 else squares,
    }


def _number_losses(
    objective: Quantities, prediction: np.ndarray, truth: np.ndarray
) -> dict[str, np.ndarray]:
    found = {}
    if objective.has_log_link or objective.quantile not in (None, 0.5):
        own = objective.row_losses(prediction, objective.scale(truth))
        name = "deviance" if objective.has_log_link else "pinball loss"
        found[name] = own * objective.loss_unit
    both = {
        "squared error": np.square(truth - prediction),
        "mean absolute error": np.abs(truth - prediction),
    }
    return found | dict(reversed(both.items()) if objective.quantile else both)


def _auc(score: np.ndarray, truth: np.ndarray, weight: np.ndarray) -> Estimate:
    """Return the AUC, with DeLong's interval on the logit scale."""
    if truth.min() == truth.max():
        return Estimate(np.nan, np.nan, np.nan)
    place, variance = np.unique(score, return_inverse=True)[1], 0.0
    for label in 0, 1:
        own = truth == label
        others = np.bincount(place, weight * ~own) / weight[~own].sum()
        below = (others.cumsum() - others / 2)[place[own]]
        share, n_rows = weight[own] / weight[own].sum(), effective_rows(weight[own])
        area = float(share @ below)
        spread = np.square(share * (below - area)).sum()
        variance += spread * n_rows / (n_rows - 1) if n_rows > 1.5 else np.nan
    if not 1e-12 < area < 1 - 1e-12:
        return Estimate(area, np.nan, np.nan)
    factor = np.exp(norm.ppf(0.975) * variance**0.5 / (area * (1 - area)))
    odds = area / (1 - area) * np.array([1 / factor, factor])
    return Estimate(area, *(odds / (1 + odds)))


def by_group(scored: Scored, groupings: Groupings) -> pd.DataFrame:
    """Return each group's measures, in long form."""
    lines = [
        (name, groups[code], measure, (codes == code).sum(), *estimate)
        for name, (codes, groups) in groupings.items()
        for code in np.unique(codes)
        for measure, estimate in _measures(scored, codes == code, name != "true class")
    ]
    fields = ["by", "group", "measure", "rows", "value", "low", "high"]
    table = pd.DataFrame(lines, columns=fields, dtype=object).set_index(fields[:3])
    return table.astype(float).astype({"rows": int})


def _measures(
    scored: Scored, rows: np.ndarray, is_mixed: bool
) -> Iterator[tuple[str, Estimate]]:
    def share(flags: np.ndarray, among: np.ndarray = rows) -> Estimate:
        return share_of(flags[among], scored.weight[among])

    classes = scored.classes
    # Within one true class, the outcome is known and calibration means nothing.
    if is_mixed and (classes is None or len(classes) == 2):
        stated, observed = scored.outcomes.compare(rows)
        yield "predicted", Estimate(stated, np.nan, np.nan)
        yield "observed", observed
    if classes is None:
        errors = np.abs(scored.truth - scored.answer)[rows]
        yield "mean absolute error", _floored(mean_of(errors, scored.weight[rows]))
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
