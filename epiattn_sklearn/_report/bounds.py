"""A certified abstention rule, beside the rows of a report."""

from typing import Any

from .._base.estimates import share_of
from .._estimators.abstention.requests import read_request
from .rows import Scored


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
