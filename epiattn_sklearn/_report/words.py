"""A report's sentences. None claims more than an interval allows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .._checks.messages import counted
from .._inspection.evidence import RelevanceEvidence
from .._tables.labels import find_labels
from .._validation.calibration import Estimate, share_of
from ..plotting._overview import Overview
from ..plotting._scale import number_text
from .rows import Scored
from .scores import n_bins


def number(value: float) -> str:
    """Write a number with three digits or more, or a dash for none."""
    return "\N{EN DASH}" if np.isnan(value) else number_text(value, abs(value))


def percent(value: float) -> str:
    """Write a share, so that one above 0 never reads as 0."""
    if np.isnan(value):
        return "\N{EN DASH}"
    return f"{100 * value:.2g}%" if 0 < value < 0.01 else f"{value:.1%}"


def _between(estimate: Estimate) -> str:
    low, high = percent(estimate.low), percent(estimate.high)
    return f"{percent(estimate.value)} ({low} to {high})"


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def summary(
    estimator: Any,
    scored: Scored,
    scores: pd.DataFrame,
    gain: Estimate,
    view: Overview,
    evidence: RelevanceEvidence | None,
) -> list[str]:
    """Return the sentences with which the page opens."""
    fitted, n_rows = scored.fitted, len(scored.truth)
    names, classes = fitted.schema.names, scored.classes
    if classes is None:
        quantile = scored.outcomes.objective and scored.outcomes.objective.quantile
        aim = f"the {quantile:g} quantile of y" if quantile else "the mean of y"
    elif len(classes) == 2:
        aim = f"the probability of class {classes[1]}"
    else:
        aim = f"the probabilities of {len(classes):,} classes"
    weighted = ", weighted" * bool(np.ptp(scored.weight))
    lines = [
        f"This {type(estimator).__name__} predicts {aim} from "
        f"{counted(len(names), 'column')}. It is scored here on "
        f"{counted(n_rows, 'row')}{weighted}. If any of them took part in its fit, "
        "the scores flatter it."
    ]
    verdict = "These rows cannot tell it from"
    if gain.low > 0 or gain.high < 0:
        verdict = "It does better than" if gain.low > 0 else "It does worse than"
    own = scores.iloc[0]
    lines.append(
        f"{verdict} {fitted.objective.constant_name}: its {own.name} is "
        f"{number(own['model'])}, against {number(own['constant'])}."
    )
    lines.append(_calibration(scored))
    if gain.low > 0:
        largest = view.profiles[0].size
        first = [names[p.column] for p in view.profiles[:3] if p.size > largest / 10]
        are = "effects are those" if len(first) > 1 else "effect is that"
        lines += [f"Its largest {are} of {_listed(first)}."] * bool(first)
    if n_held := sum(map(bool, fitted.roles.directions)):
        lines.append(f"A monotonic constraint holds for {counted(n_held, 'column')}.")
    if evidence is None:
        lines.append(
            "No evidence was given, so the curves describe the model and do not show "
            "that an effect is real."
        )
    else:
        lines.append(
            f"Held-out rows support {evidence.columns['supported'].sum():,} of "
            f"{counted(len(evidence.columns), 'column')} and "
            f"{evidence.pairs['supported'].sum():,} of "
            f"{counted(len(evidence.pairs), 'pair')}, at a false discovery rate of "
            f"{evidence.fdr:g}."
        )
    lines += _answers(scored)
    if n_novel := fitted.novel(scored.values).sum():
        lines.append(
            f"In {counted(n_novel, 'row')} it meets something unlike its training "
            "rows: an unseen level, a far number or no value at all."
        )
    return lines


def _calibration(scored: Scored) -> str:
    outcomes, count = scored.outcomes, n_bins(scored)
    stated, found = outcomes.compare(slice(None))
    write = number if scored.classes is None else percent
    # The bins and their total are tested together.
    level = 1 - 0.05 / (count + 1)
    bins, total = outcomes.by_bin(count, level), outcomes.compare(slice(None), level)[1]
    is_off = (bins["prediction"] < bins["low"]) | (bins["prediction"] > bins["high"])
    verdict = "These rows show no miscalibration beyond chance."
    if is_off.any():
        verdict = (
            f"It is miscalibrated beyond chance in {is_off.sum()} of "
            f"{counted(len(bins), 'range')} of the prediction."
        )
    elif stated < total.low or stated > total.high:
        verdict = "That is further apart than chance explains."
    elif np.isnan(total.low):
        verdict = "The rows are too few to judge its calibration."
    if scored.classes is not None and len(scored.classes) > 2:
        return (
            f"It gives its first choice {write(stated)} on average, and that choice is "
            f"right in {write(found.value)} of the rows. {verdict}"
        )
    return (
        f"It predicts {write(stated)} on average, where {write(found.value)} is "
        f"observed. {verdict}"
    )


def _answers(scored: Scored) -> list[str]:
    """Say how many rows are answered and how well, and whether a bound is broken."""
    if scored.covered is not None:
        held = _between(share_of(scored.covered, scored.weight))
        return [f"Its 90% intervals hold y in {held} of the rows."]
    if scored.selective is None:
        return []
    if not scored.selective.certified_:
        return ["Its abstention rule could not be certified, so it answers no row."]
    answered, weight = ~scored.withheld, scored.weight
    error = share_of((scored.answer != scored.truth)[answered], weight[answered])
    line = f"It answers {percent(np.average(answered, weights=weight))} of the rows"
    if answered.any():
        line += f", and {_between(error)} of the answers are wrong"
    lines = [f"{line}."]
    if scored.is_overruled:
        lines.append(
            "A threshold classifier outside SelectiveClassifier changes its answers, "
            "so its guarantee does not hold."
        )
    if broken := [b["what"] for b in _bounds(scored) if b["is_broken"]]:
        lines.append(f"These rows break the bound on {_listed(broken)}.")
    return lines


def _bounds(scored: Scored) -> list[dict[str, Any]]:
    """Set each requested bound beside these rows, which it counts once each."""
    assert scored.selective is not None
    assert scored.classes is not None
    error, answered = scored.selective.max_error, ~scored.withheld
    asked = []
    if isinstance(error, Mapping):
        for k, bound in zip(
            find_labels(error, scored.classes), error.values(), strict=True
        ):
            what = f"errors among the answers {scored.classes[k]}"
            asked.append((what, bound, answered & (scored.answer == k)))
    elif error is not None:
        asked.append(("errors among all answers", error, answered))
    misses = scored.selective.max_miss or {}
    for k, bound in zip(
        find_labels(misses, scored.classes), misses.values(), strict=True
    ):
        what = f"wrong answers to rows of class {scored.classes[k]}"
        asked.append((what, bound, scored.truth == k))
    wrong, lines = answered & (scored.answer != scored.truth), []
    for what, bound, rows in asked:
        flags, ones = wrong[rows], np.ones(rows.sum())
        lines.append(
            {
                "what": what,
                "bound": bound,
                "rows": len(flags),
                "found": share_of(flags, ones),
                "is_broken": share_of(flags, ones, 1 - 0.05 / len(asked)).low > bound,
            }
        )
    return lines


def abstention(scored: Scored) -> dict[str, Any] | None:
    """Describe the certified rule, if there is one."""
    if (selective := scored.selective) is None:
        return None
    return {
        "certified": selective.certified_,
        "confidence": selective.confidence_level,
        "n_calibration": selective.n_calibration_,
        "thresholds": list(
            zip(scored.classes or (), selective.thresholds_, strict=True)
        ),
        "bounds": _bounds(scored),
    }
