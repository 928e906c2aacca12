"""All that a report measures, and what it finds wrong beyond chance."""

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from .._base.estimates import Estimate, share_of
from .._base.messages import counted
from .._estimators.abstention.requests import read_request
from ..metrics._balance import Audit, audit, by_part, by_surprise
from ..metrics._calibration import Outcomes, intercept_of, slope_of
from ..metrics._cells import Partition
from . import scores
from .rows import Groupings, Scored
from .scores import Rivals, compare_with
from .text import apart, listed, number, percent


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
        self.audit = audit(outcomes, columns, n_bins, by_class)
        #: The gain is the constant's loss less the model's.
        self.scores, self.gain = scores.overall(scored)
        self.line = intercept_of(outcomes), slope_of(outcomes)
        self.measures = scores.measures(scored, *self.line)
        self.calibration = by_part(outcomes, outcomes.bins(n_bins))
        self.groups = scores.by_group(scored, groupings)
        self.rivals, self.comparison = rivals, compare_with(scored, rivals)
        self.standings = standings(scored, self.scores, self.gain, rivals)
        self.alerts = find_alerts(scored, self.audit, self.standings[True])


def find_alerts(scored: Scored, audit: Audit, defeats: list[str]) -> pd.DataFrame:
    """Return the ``kind`` and ``message`` of each, the broadest first."""
    kinds: dict[str, Iterable[str]] = {
        "bound": _of_bounds(scored),
        "comparison": defeats,
        "calibration": _of_calibration(scored, audit),
        "balance": _of_balance(scored, audit.odd_cells),
    }
    lines = [(kind, message) for kind, found in kinds.items() for message in found]
    return pd.DataFrame(lines, columns=["kind", "message"], dtype=str)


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
