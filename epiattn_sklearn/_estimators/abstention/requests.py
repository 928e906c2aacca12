"""Read a user's bounds, and say in their terms why the rows fall short."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._base.arguments import SHARE
from ..._base.messages import some
from ..._data.tables.cells import as_objects, find_labels
from .planning import Predictions
from .risk import Request, nearest_request, rows_needed

#: A message explains at most this many classes.
_MAX_NAMED = 4
#: With fewer calibration rows, a class may go unanswered by chance.
_ROWS_TO_TELL = 10


def read_request(
    max_error: Any, max_miss: Any, confidence_level: Any, classes: Any
) -> Request:
    """Check the bounds and replace class labels by their positions."""
    labels = as_objects(classes).tolist()

    def by_class(bounds: Any, name: str) -> dict[int, float]:
        if bounds is None:
            return {}
        if not isinstance(bounds, Mapping):
            raise ValueError(
                f"{name} must map class labels to shares, such as "
                f"{{{labels[-1]!r}: 0.05}}; got {bounds!r}."
            )
        places = dict(zip(bounds, find_labels(bounds, labels), strict=True))
        if unknown := [label for label, k in places.items() if k < 0]:
            raise ValueError(f"{name} names {unknown}, but the classes are {labels}.")
        for label, bound in bounds.items():
            SHARE.check(bound, f"{name}[{label!r}]")
        return {places[label]: float(bound) for label, bound in bounds.items()}

    if max_error is None or isinstance(max_error, Mapping):
        error: Any = by_class(max_error, "max_error")
    else:
        SHARE.check(max_error, "max_error")
        error = float(max_error)
    SHARE.check(confidence_level, "confidence_level")
    request = Request(error, by_class(max_miss, "max_miss"), float(confidence_level))
    if not request.bounds:
        raise ValueError("There is nothing to certify: set max_error or max_miss.")
    return request


def shortfall(
    rows: Predictions, request: Request, classes: np.ndarray, thresholds: np.ndarray
) -> str | None:
    """Say what `thresholds` leave uncertified and what it would take, if anything."""
    labels = as_objects(classes).tolist()
    closed = np.isinf(thresholds)
    if not closed.any():
        return _unanswered(rows, request, labels, thresholds)
    needs = []
    if isinstance(request.max_error, dict):
        needs += [
            f"An error bound of {bound:g} on {labels[k]!r} takes at least "
            f"{rows_needed(bound, request.level)} such answers without an error; the "
            f"model gives {np.sum(rows.predicted == k)}, of which "
            f"{np.sum(rows.wrong & (rows.predicted == k))} are wrong."
            for k, bound in request.max_error.items()
            if closed[k]
            and _falls_short(rows.wrong[rows.predicted == k], bound, request)
        ][:_MAX_NAMED]
    elif _falls_short(rows.wrong, request.max_error, request):
        needs.append(
            f"max_error={request.max_error:g} takes at least "
            f"{rows_needed(request.max_error, request.level)} answered rows without an "
            f"error; the model gets {rows.wrong.sum()} of these rows wrong."
        )
    if not closed.all():
        never = [labels[k] for k in np.flatnonzero(closed)]
        return (
            f"The classes {never} are never answered. {' '.join(needs)} Give more rows "
            "or loosen their bounds."
        )
    needs += _miss_needs(rows, request, labels)
    if nearest := nearest_request(rows, request):
        needs.append(
            f"These rows would certify {_describe(nearest[0], labels)}, answering "
            f"{nearest[1]:.0%} (a bound chosen after seeing them needs fresh rows)."
        )
    return (
        f"{len(rows.truth)} calibration rows cannot certify "
        f"{_describe(request, labels)} at confidence_level={request.confidence_level:g}"
        f", so predict_with_abstain withholds every row. {' '.join(needs)} Give more "
        "rows, raise calibration_fraction, improve the model or loosen the request."
    )


def _falls_short(wrong: np.ndarray, bound: float, request: Request) -> bool:
    return bool(wrong.any()) or len(wrong) < rows_needed(bound, request.level)


def _miss_needs(rows: Predictions, request: Request, labels: list[Any]) -> list[str]:
    """Say what the miss bounds take, starting with the class that is worst off."""
    members = np.bincount(rows.truth, minlength=len(labels))
    needed = {k: rows_needed(b, request.level) for k, b in request.max_miss.items()}
    lines = []
    for k in sorted(needed, key=lambda k: members[k] / needed[k])[:_MAX_NAMED]:
        enough = members[k] >= needed[k]
        if enough and isinstance(request.max_error, dict):
            continue
        lines.append(
            f"A miss bound of {request.max_miss[k]:g} on {labels[k]!r} takes at least "
            f"{needed[k]} rows of that class; there are {members[k]}"
            + ", but some of them only plan the rule, and each miss takes more"
            * int(enough)
            + "."
        )
    return lines


def _unanswered(
    rows: Predictions, request: Request, labels: list[Any], thresholds: np.ndarray
) -> str | None:
    """Point out the classes that a certified rule gave as no row's answer."""
    answers = rows.predicted[rows.score >= thresholds[rows.predicted]]
    members = np.bincount(rows.truth, minlength=len(labels))
    telling = members >= _ROWS_TO_TELL
    telling[list(request.max_miss)] = True
    never = np.setdiff1d(np.flatnonzero(telling), answers)
    if not len(never):
        return None
    k = never[0]
    said = rows.predicted == k
    if said.sum() >= _ROWS_TO_TELL:
        remedy = (
            f"The model predicts {labels[k]!r} for {said.sum()} of them, "
            f"{rows.wrong[said].sum()} wrongly. Bound each answer apart, with a looser "
            f"max_error={{{labels[k]!r}: ...}} for it, or improve the model."
        )
    else:
        remedy = (
            f"The model seldom predicts {labels[k]!r}. Fit it with "
            "class_weight='balanced' or inside FixedThresholdClassifier, and bound "
            "each answer apart with a dict as max_error."
        )
    return (
        f"The rule is certified, but never answers {some([labels[k] for k in never])} "
        f"in the {len(rows.truth)} calibration rows. Withholding meets the "
        f"bounds, since an abstention is not a miss. {remedy}"
    )


def _describe(request: Request, labels: list[Any]) -> str:
    parts = []
    for name in ("max_error", "max_miss"):
        bounds = getattr(request, name)
        if isinstance(bounds, dict):
            bounds = {labels[k]: bound for k, bound in bounds.items()}
        if isinstance(bounds, dict) and len(bounds) > _MAX_NAMED:
            parts.append(
                f"{name} for {len(bounds)} classes, down to {min(bounds.values())}"
            )
        elif bounds:
            parts.append(f"{name}={bounds}")
    return " and ".join(parts)
