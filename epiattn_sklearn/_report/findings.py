"""All that a report finds, in sentences that claim no more than an interval allows."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from .._base.estimates import Estimate, share_of
from .._base.messages import counted, listed
from .._estimators.abstention.requests import read_request
from .._explain.evidence.result import RelevanceEvidence
from ..metrics._balance import Audit, by_part, by_surprise
from ..metrics._calibration import Outcomes, intercept_of, slope_of
from ..metrics._cells import Partition
from . import scores
from .rows import Groupings, Scored
from .scores import Rivals, compare_with
from .text import apart, between, number, percent

#: One fault shows in every column that is related to it, so only this many are named.
_NAMED_COLUMNS = 5


class Findings:
    """The frames of a `ModelReport`, and what its sentences need besides."""

    def __init__(
        self,
        scored: Scored,
        columns: dict[str, Partition],
        groupings: Groupings,
        rivals: Rivals,
    ) -> None:
        outcomes, n_bins, by_class = scored.outcomes, scores.n_bins(scored), {}
        if scored.classes is not None and len(scored.classes) > 2:
            for k, label in enumerate(scored.classes):
                event = scored.prediction[:, k], scored.truth == k
                by_class[label] = Outcomes(*event, scored.weights, None)
        self.audit = Audit(outcomes, columns, n_bins, by_class)
        #: The gain is the constant's loss less the model's.
        self.scores, self.gain = scores.overall(scored)
        self.line = intercept_of(outcomes), slope_of(outcomes)
        self.measures = scores.measures(scored, *self.line)
        self.calibration = by_part(outcomes, outcomes.bins(n_bins))
        self.groups = scores.by_group(scored, groupings)
        self.over_time = scored.over_time(groupings)
        self.rivals, self.comparison = rivals, compare_with(scored, rivals)
        self.standings = standings(scored, self.scores, self.gain, rivals)
        kinds: dict[str, Iterable[str]] = {
            "bound": _of_bounds(scored),
            "comparison": self.standings[True],
            "calibration": _of_calibration(scored, self.audit),
            "balance": _of_balance(scored, self.audit.odd_cells),
        }
        lines = [(kind, message) for kind, found in kinds.items() for message in found]
        #: The broadest come first.
        self.alerts = pd.DataFrame(lines, columns=["kind", "message"], dtype=str)


def _of_bounds(scored: Scored) -> Iterator[str]:
    if scored.selective is None:
        return
    if not scored.selective.certified_:
        yield "Its abstention rule could not be certified, so it answers no row."
        return
    if scored.is_overruled:
        yield (
            "A threshold classifier outside SelectiveClassifier changes its answers, "
            "so its guarantee does not hold."
        )
    for line in bounds(scored):
        if line["is_broken"]:
            yield (
                f"These rows break the bound on {line['what']}: "
                f"{percent(line['found'].value)}, against {percent(line['bound'])}."
            )


def standings(
    scored: Scored, scores: pd.DataFrame, gain: Estimate, rivals: Rivals
) -> dict[bool, list[str]]:
    """Place the model beside the constant and each rival, by whether it does worse.

    Rivals meet in the first loss that both have. The intervals allow for their number.
    """
    found: dict[bool, list[str]] = {True: [], False: []}

    def judge(name: str, measure: Any, words: str, low: float, high: float) -> None:
        verdict = (
            "It does better than" if high < 0 else "These rows cannot tell it from"
        )
        verdict = "It does worse than" if low > 0 else verdict
        found[bool(low > 0)].append(f"{verdict} {name}: its {measure} is {words}.")

    own, name = scores.iloc[0], scored.fitted.objective.constant_name
    name += " with the offset" if scored.offset.any() else ""
    words = ", against ".join(apart(own["model"], own["constant"], number))
    judge(name, own.name, words, -gain.high, -gain.low)
    table = compare_with(scored, rivals, 1 - 0.05 / max(len(rivals), 1))
    known = table.dropna(subset="difference")
    first = known[~known.index.get_level_values("name").duplicated()]
    for (name, measure), excess, low, high in first.itertuples():
        words = f"{'higher' if excess > 0 else 'lower'} by {number(abs(excess))}"
        judge(name, measure, words if excess else "the same", low, high)
    return found


def _of_calibration(scored: Scored, audit: Audit) -> Iterator[str]:
    slope, total, bins = audit.slope, audit.total.iloc[0], audit.bins
    if slope.excludes(1):
        fault = "too extreme" if slope.value < 1 else "too close to their mean"
        found = "outcomes fall as its predictions rise"
        found = found if slope.high < 0 else f"its predictions are {fault}"
        yield (
            f"It is miscalibrated: {found}. The calibration slope is "
            f"{slope.value:.2f}, and should be 1."
        )
    if total["flagged"]:
        yield f"It is miscalibrated over all the rows: {_contrast(scored, total)}."
    if len(audit.odd_bins) and len(bins) > 1:
        worst = by_surprise(audit.odd_bins).iloc[0]
        yield (
            f"It is miscalibrated in {bins['flagged'].sum()} of {len(bins)} ranges of "
            f"the prediction. In the worst, {_contrast(scored, worst)}."
        )


def _of_balance(scored: Scored, cells: pd.DataFrame) -> Iterator[str]:
    off = by_surprise(cells)
    for column, lines in off.groupby(level="column", sort=False):
        line, values = lines.iloc[0], list(lines.index.unique("value"))
        where = f"Where {column} is {values[0]}" if column else "Over all the rows"
        found = _contrast(scored, line, *line.name[2:])
        others = values[1:4] + [f"{len(values) - 4} more"] * (len(values) > 4)
        also = f" It is also off where {column} is {listed(others, 'or')}."
        also *= bool(others)
        yield f"{where} ({counted(line['rows'], 'row')}), {found}.{also}"


def _contrast(scored: Scored, line: pd.Series, label: str | None = None) -> str:
    write = percent if scored.in_shares else number
    expected, actual = apart(line["expected"], line["actual"], write)
    if scored.outcomes.quantile is not None:
        return f"y is below the prediction in {actual} of the rows, not {expected}"
    if label is not None:
        return f"it predicts {expected} for class {label}, and {actual} is observed"
    if scored.classes is not None and len(scored.classes) > 2:
        return f"it gives its first choice {expected}, and {actual} are right"
    return f"it predicts {expected} and {actual} is observed"


def bounds(scored: Scored) -> list[dict[str, Any]]:
    """Set each requested bound beside these rows, with no weights but counts."""
    rule, classes, answered = scored.selective, scored.classes, ~scored.withheld
    assert rule is not None
    assert classes is not None
    request = read_request(
        rule.max_error, rule.max_miss, rule.confidence_level, classes
    )
    if isinstance(error := request.max_error, dict):
        said = [answered & (scored.answer == k) for k in range(len(classes))]
        asked = [
            (f"errors among the answers {classes[k]}", bound, said[k])
            for k, bound in error.items()
        ]
    else:
        asked = [("errors among all answers", error, answered)]
    asked += [
        (f"wrong answers to rows of class {classes[k]}", bound, scored.truth == k)
        for k, bound in request.max_miss.items()
    ]
    wrong, lines = answered & (scored.answer != scored.truth), []
    for what, bound, rows in asked:
        flags, counts = wrong[rows], scored.weights.by_rows()[rows]
        lines.append(
            {
                "what": what,
                "bound": bound,
                "rows": counts.n_rows,
                "found": share_of(flags, counts),
                "is_broken": share_of(flags, counts, 1 - 0.05 / len(asked)).low > bound,
            }
        )
    return lines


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
