"""How a report writes numbers and lists."""

from collections.abc import Callable

import numpy as np

from .._base.estimates import Estimate
from ..plotting._scale import number_text


def number(value: float) -> str:
    """Write a number with three digits or more, or a dash for none."""
    return "\N{EN DASH}" if np.isnan(value) else number_text(value, abs(value))


def percent(value: float) -> str:
    """Write a share, so that one above 0 never reads as 0."""
    if np.isnan(value):
        return "\N{EN DASH}"
    return f"{100 * value:.2g}%" if 0 < value < 0.01 else f"{value:.1%}"


def apart(first: float, second: float, write: Callable[[float], str]) -> list[str]:
    """Write two figures, with more digits if they would otherwise read the same."""
    texts = [write(first), write(second)]
    return texts if texts[0] != texts[1] else [f"{first:,.6g}", f"{second:,.6g}"]


def between(estimate: Estimate, write: Callable[[float], str] = percent) -> str:
    """Write a figure and its interval."""
    value, low, high = map(write, estimate)
    return value if np.isnan(estimate.low) else f"{value} ({low} to {high})"
