"""The rows whose cells stand in for a column that is left out."""

from typing import Any

import numpy as np

from .._base.batches import fixed_sample
from .._estimators.wrappers import resolve

TYPICAL_ROWS = 100
MAX_BACKGROUND = 1_000


def read_background(model: Any, background: Any) -> np.ndarray:
    """Return the values of the user's background, or made-up ones for None."""
    if background is None:
        return resolve(model).fitted.typical_rows(TYPICAL_ROWS)
    try:
        values = resolve(model, background).values
    except (TypeError, ValueError) as error:
        error.add_note("This is about background, which must be rows like those of X.")
        raise
    return values[fixed_sample(len(values), MAX_BACKGROUND)]
