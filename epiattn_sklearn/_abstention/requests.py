"""Read a user's bounds, and say in their terms why the rows fall short."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._checks.arguments import SHARE
from .planning import Predictions
from .risk import Request, nearest_request, rows_needed


def _share(value: Any, name: str) -> float:
    SHARE.check(value, name)
    return float(value)


def read_request(
    max_error: Any, max_miss: Any, confidence_level: Any, classes: np.ndarray
) -> Request:
    """Check the bounds and replace class labels by their positions."""
    labels = classes.tolist()

    def by_class(bounds: Any, name: str) -> dict[int, float]:
        if bounds is None:
            return {}
        if not isinstance(bounds, Mapping):
            raise ValueError(
                f"{name} must map class labels to shares, such as "
                f"{{{labels[-1]!r}: 0.05}}; got {bounds!r}."
            )
        if unknown := [label for label in bounds if label not in labels]:
            raise ValueError(f"{name} names {unknown}, but the classes are {labels}.")
        return {
            labels.index(label): _share(bound, f"{name}[{label!r}]")
            for label, bound in bounds.items()
        }

    per_class = max_error is None or isinstance(max_error, Mapping)
    request = Request(
        by_class(max_error, "max_error")
        if per_class
        else _share(max_error, "max_error"),
        by_class(max_miss, "max_miss"),
        _share(confidence_level, "confidence_level"),
    )
    if not request.bounds:
        raise ValueError("There is nothing to certify: set max_error or max_miss.")
    return request


def shortfall(
    rows: Predictions, request: Request, classes: np.ndarray, thresholds: np.ndarray
) -> str | None:
    """Say what `thresholds` leave uncertified and what it would take, if anything."""
    labels = classes.tolist()
    closed = np.isinf(thresholds)
    if not closed.any():
        return None
    needs = []
    if isinstance(request.max_error, dict):
        needs += [
            f"An error bound of {bound:g} on {labels[k]!r} takes at least "
            f"{rows_needed(bound, request.level)} such answers without an error; the "
            f"model gives {np.sum(rows.predicted == k)}, of which "
            f"{np.sum(rows.wrong & (rows.predicted == k))} are wrong."
            for k, bound in request.max_error.items()
            if closed[k]
        ]
    else:
        needs.append(
            f"max_error={request.max_error:g} takes at least "
            f"{rows_needed(request.max_error, request.level)} answered rows without an "
            f"error; the model gets {rows.wrong.sum()} of these rows wrong."
        )
    if not closed.all():
        never = [labels[k] for k in np.flatnonzero(closed)]
        return f"The classes {never} are never answered. {' '.join(needs)}"
    needs += [
        f"A miss bound of {bound:g} on {labels[k]!r} takes at least "
        f"{rows_needed(bound, request.level)} rows of that class; there are "
        f"{np.sum(rows.truth == k)}."
        for k, bound in request.max_miss.items()
    ]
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


def _describe(request: Request, labels: list[Any]) -> str:
    parts = []
    for name in ("max_error", "max_miss"):
        bounds = getattr(request, name)
        if isinstance(bounds, dict):
            bounds = {labels[k]: bound for k, bound in bounds.items()}
        if bounds:
            parts.append(f"{name}={bounds}")
    return " and ".join(parts)
