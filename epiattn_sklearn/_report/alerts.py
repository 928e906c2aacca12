"""All that a report finds wrong, beyond chance."""

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from .._base.estimates import Estimate
from .._base.messages import counted
from ..metrics._balance import Audit, by_surprise
from .bounds import bounds
from .rivals import Rivals, compare_with
from .rows import Scored
from .text import apart, listed, number, percent


def find_alerts(scored: Scored, audit: Audit, defeats: list[str]) -> pd.DataFrame:
    """Return the ``kind`` and ``message`` of each, the broadest first."""
    kinds: dict[str, Iterable[str]] = {
        "bound": _of_bounds(scored),
        "comparison": defeats,
        "calibration": _of_calibration(scored, audit),
        "balance": _of_balance(scored, audit.cells),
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
    if bins["flagged"].any() and len(bins) > 1:
        worst = by_surprise(bins).iloc[0]
        yield (
            f"It is miscalibrated in {bins['flagged'].sum()} of {len(bins)} ranges of "
            f"the prediction. In the worst, {_contrast(scored, worst)}."
        )


def _of_balance(scored: Scored, cells: pd.DataFrame) -> Iterator[str]:
    off = by_surprise(cells[cells["flagged"]])
    for column, lines in off.groupby(level="column", sort=False):
        line, values = lines.iloc[0], list(lines.index.unique("value"))
        where = f"Where {column} is {values[0]}" if column else "Over all the rows"
        found = _contrast(scored, line, *line.name[2:])
        others = values[1:4] + [f"{len(values) - 4} more"] * (len(values) > 4)
        also = f" It is also off for {listed(others)}." if others else ""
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
