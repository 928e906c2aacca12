"""A numeric target."""

from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from .._checks.messages import counted, some
from .vectors import read_vector


def _is_number(value: Any) -> bool:
    # NumPy registers a time span as an integer, though its unit would be lost.
    is_span = isinstance(value, np.timedelta64)
    return isinstance(value, Real | Decimal | np.bool_) and not is_span


def read_quantities(y: Any, n_rows: int, argument: str = "y") -> np.ndarray:
    """Check a regressor's target and return it as float64 of shape (n_rows,)."""
    given = read_vector(y, n_rows, argument)
    if given.dtype.kind == "O":
        given = np.where(pd.isna(given), np.nan, given)
        odd = [v for v in given if not _is_number(v)]
    else:
        odd = [] if given.dtype.kind in "biuf" else list(map(str, given[:4]))
    if odd:
        raise ValueError(
            f"{argument} must hold numbers, but has {some(odd[:3])}. Convert text with "
            "pandas.to_numeric, and dates or spans to a number of days."
            + " For labels, use a classifier."
            * (argument == "y")
        )
    numbers = given.astype(float)
    if len(bad := np.flatnonzero(~np.isfinite(numbers))):
        raise ValueError(
            f"{argument} is missing (NaN) or infinite in {counted(len(bad), 'row')}, "
            f"first at position {bad[0]}. Drop those rows, or give them a value."
        )
    return numbers
