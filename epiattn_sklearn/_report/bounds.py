"""A certified abstention rule, beside the rows of a report."""

from collections.abc import Mapping
from typing import Any

from .._base.estimates import share_of
from .._data.tables.labels import find_labels
from .rows import Scored


def bounds(scored: Scored) -> list[dict[str, Any]]:
    """Set each requested bound beside these rows, with no weights but counts."""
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
        "bounds": bounds(scored),
    }
