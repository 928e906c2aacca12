"""All that a report finds wrong, beyond chance."""

from collections.abc import Iterator

import pandas as pd

from .._base.estimates import Estimate
from .._base.messages import counted
from ..metrics._audit import Audit
from ..metrics._balance import by_surprise
from .bounds import bounds
from .rivals import Rivals, compare_with
from .rows import Scored
from .text import apart, listed, number, percent


def find_alerts(
    scored: Scored, audit: Audit, scores: pd.DataFrame, gain: Estimate, rivals: Rivals
) -> pd.DataFrame:
    """Return the ``kind`` and ``message`` of each, the broadest first."""
    kinds = {
        "bound": _of_bounds(scored),
        "comparison": _of_rivals(scored, scores, gain, rivals),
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


def standings(scored: Scored, rivals: Rivals) -> Iterator[tuple[str, str, Estimate]]:
    """Yield each rival with the first loss that both have, and our excess in it.

    The intervals allow for the number of rivals.
    """
    table = compare_with(scored, rivals, 1 - 0.05 / max(len(rivals), 1))
    known = table.dropna(subset="difference")
    first = known[~known.index.get_level_values("name").duplicated()]
    for (name, measure), *excess in first.itertuples():
        yield str(name), measure, Estimate(*excess)


def against_constant(scored: Scored, scores: pd.DataFrame) -> str:
    """Name the constant, and give the model's own loss beside its."""
    own = scores.iloc[0]
    ours, theirs = apart(own["model"], own["constant"], number)
    name = scored.fitted.objective.constant_name
    if scored.fitted.roles.offsets and scored.censored is None:
        name += " with the offset"
    return f"{name}: its {own.name} is {ours}, against {theirs}"


def _of_rivals(
    scored: Scored, scores: pd.DataFrame, gain: Estimate, rivals: Rivals
) -> Iterator[str]:
    if gain.high < 0:
        yield f"It does worse than {against_constant(scored, scores)}."
    for name, measure, excess in standings(scored, rivals):
        if excess.low > 0:
            yield (
                f"It does worse than {name}: its {measure} is higher by "
                f"{number(excess.value)}."
            )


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
