"""Cut numbers into ranges at their quantiles, and write ranges and levels in words."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._base.estimates import Weights


def range_ends(
    numbers: np.ndarray,
    places: ArrayLike,
    weights: Weights | None = None,
    *,
    isolate_ties: bool = False,
) -> np.ndarray:
    """Return the upper ends of ranges, at the quantiles `places` that are above 0.

    With `isolate_ties`, a value that holds two of the places gets a range of its own,
    since it would swamp its neighbours.
    """
    if weights is None:
        ends = np.quantile(numbers, np.asarray(places), method="lower")
    else:
        ends = weights.quantiles(numbers, places)
    tied = ends[1:][(ends[1:] == ends[:-1]) & isolate_ties]
    return np.union1d(ends[np.greater(places, 0)], np.nextafter(tied, -np.inf))


def cut(
    numbers: np.ndarray,
    places: ArrayLike,
    weights: Weights | None = None,
    *,
    isolate_ties: bool = False,
) -> np.ndarray:
    """Return the index of each number's range. Ties share one, and none is empty."""
    ends = range_ends(numbers, places, weights, isolate_ties=isolate_ties)
    return np.unique(ends.searchsorted(numbers), return_inverse=True)[1]


def range_words(values: Any, ranges: Sequence[int] | np.ndarray) -> list[str]:
    """Write each range by its extreme values, in the digits that tell them apart."""
    ends = pd.Series(values).groupby(np.asarray(ranges)).agg(["min", "max"])
    cells = ends.stack().tolist()
    for digits in range(3, 18):
        words = {cell: value_words(cell, digits) for cell in cells}
        if len(set(words.values())) == len(words):
            break
    return [
        words[low] if low == high else f"{words[low]} to {words[high]}"
        for low, high in zip(cells[::2], cells[1::2], strict=True)
    ]


def level_words(level: Any) -> str:
    """Write a level, a range or a missing value as it follows 'is'."""
    if isinstance(level, pd.Interval):
        return range_words([level.left, level.right], [0, 0])[0]
    return "missing" if pd.isna(level) else value_words(level, 12)


def value_words(value: Any, digits: int) -> str:
    """Write a cell, or a number to so many digits and all its whole ones."""
    if isinstance(value, float):
        whole = len(f"{abs(value):.0f}")
        return f"{value:.{min(max(digits, whole), 17)}g}"
    if isinstance(value, pd.Timestamp | pd.Timedelta):
        return str(value).removesuffix(" 00:00:00")
    return str(value)
