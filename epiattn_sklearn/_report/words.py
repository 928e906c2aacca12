"""A report's summary. No sentence claims more than an interval allows."""

from typing import Any

import numpy as np
import pandas as pd

from .._base.estimates import Estimate, share_of
from .._base.messages import counted
from .._explain.evidence.result import RelevanceEvidence
from ..metrics._balance import by_part
from .alerts import Findings, bounds
from .rows import Scored
from .text import between, listed, number, percent

#: One fault shows in every column that is related to it, so only this many are named.
_NAMED_COLUMNS = 5


def opening(found: Findings) -> list[str]:
    """Return the alerts as the summary gives them, or say that there are none."""
    if (alerts := found.alerts).empty:
        few = ", but they are too few to rule out a large fault"
        few *= not found.audit.is_conclusive
        return [f"No alerts: these rows show nothing wrong beyond chance{few}."]
    lines = list(alerts["message"])
    n_more = (alerts["kind"] == "balance").sum() - _NAMED_COLUMNS
    if n_more < 2:
        return lines
    return [*lines[:-n_more], f"It is also off in parts of {n_more:,} more columns."]


def summary(
    estimator: Any,
    scored: Scored,
    found: Findings,
    columns: list[dict[str, Any]],
    evidence: RelevanceEvidence | None,
) -> list[str]:
    """Return the sentences that follow the alerts."""
    fitted = scored.fitted
    lines = [_subject(estimator, scored), *_edits(estimator), *found.standings[False]]
    lines += scored.remarks(found.scores)
    lines += [_calibration(scored, found), *_balance(found)]
    if scored.threshold is not None:
        sensitivity, specificity = (
            between(Estimate(*found.measures.loc[name]))
            for name in ("sensitivity", "specificity")
        )
        lines.append(
            f"At a threshold of {scored.threshold:.3g} for {scored.event_words}, "
            f"its sensitivity is {sensitivity} and its specificity {specificity}."
        )
    if found.gain.low > 0:
        least = columns[0]["importance"] / 10
        first = [line["name"] for line in columns[:3] if line["importance"] > least]
        are = "columns are" if len(first) > 1 else "column is"
        lines += [f"Its most important {are} {listed(first)}."] * bool(first)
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
    if n_novel := scored.weights[fitted.novel(scored.values)].n_rows:
        lines.append(
            f"In {counted(n_novel, 'row')} it meets something unlike its training "
            "rows: an unseen level, a far number, an uncertain cell that matters or "
            "no value at all."
        )
    return lines


def _subject(estimator: Any, scored: Scored) -> str:
    weights = scored.weights
    rows = counted(weights.n_rows, "row")
    if round(weights.effective) < weights.n_rows:
        rows += f", whose weights give an effective size of {weights.effective:,.0f}"
    if weights.group is not None:
        rows += f", in {counted(len(set(weights.group)), 'group')}"
    return (
        f"This {'recalibrated ' * (scored.calibrator is not None)}"
        f"{type(estimator).__name__} predicts {scored.aim} from "
        f"{counted(len(scored.fitted.schema.names), 'column')}. It is scored here on "
        f"{rows}. If any of them took part in its fit, the scores flatter it."
    )


def _edits(estimator: Any) -> list[str]:
    """Say so if a scorecard was changed by hand."""
    if not len(edits := getattr(estimator, "edits_", pd.DataFrame())):
        return []
    terms = list(edits["term"].unique())
    named = terms[:_NAMED_COLUMNS] + ["others"] * (len(terms) > _NAMED_COLUMNS)
    return [
        f"It was edited by hand after its fit, in {counted(len(edits), 'line')} of "
        f"{listed(named)}, so its effects have no intervals."
    ]


def _calibration(scored: Scored, found: Findings) -> str:
    whole = by_part(scored.outcomes, np.zeros_like(scored.kept.origin)).iloc[0]
    write = number if scored.classes is None else percent
    stated, observed = write(whole["prediction"]), write(whole["observed"])
    line = f"It predicts {stated} on average, where {observed} is observed."
    if scored.classes is not None and len(scored.classes) > 2:
        line = (
            f"It gives its first choice {stated} on average, and that choice is right "
            f"in {observed} of the rows."
        )
    intercept, slope = found.line
    if not np.isnan(slope.value):
        line += f" Its calibration slope is {between(slope, '{:.2f}'.format)}."
    if found.alerts["kind"].isin(["calibration", "balance"]).any():
        return line
    if not found.audit.is_conclusive:
        return f"{line} The rows are too few to tell whether it is well calibrated."
    if slope.excludes(1) or intercept.excludes(0):
        return (
            f"{line} The {'slope' if slope.excludes(1) else 'intercept'} hints at a "
            "small miscalibration, which chance could explain among so many tests."
        )
    return f"{line} These rows show no miscalibration beyond chance."


def _balance(found: Findings) -> list[str]:
    cells, n_unsure = found.audit.cells, found.audit.n_unsure
    if cells.empty or cells["flagged"].any():
        return []
    line = "No level or range of a column is off beyond chance"
    if n_unsure:
        line += (
            f", but in {n_unsure:,} of {len(cells):,} comparisons the rows are too few "
            "to rule out a large error"
        )
    return [f"{line}."]


def _answers(scored: Scored) -> list[str]:
    """Say how many rows are answered and how well, and what is certified."""
    weights = scored.weights
    if scored.covered is not None:
        held = between(share_of(scored.covered, weights))
        return [f"Its 90% intervals hold y in {held} of the rows."]
    if scored.selective is None or not scored.selective.certified_:
        return []
    answered = ~scored.withheld
    error = share_of((scored.answer != scored.truth)[answered], weights[answered])
    line = f"It answers {percent(weights.mean(answered))} of the rows"
    if answered.any():
        line += f", and {between(error)} of the answers are wrong"
    if scored.is_overruled:
        return [f"{line}."]
    promises = [f"{100 * b['bound']:g}% {b['what']}" for b in bounds(scored)]
    return [
        f"With {100 * scored.selective.confidence_level:g}% confidence, its rule is "
        f"certified to give at most {listed(promises)}.",
        f"{line}.",
    ]
