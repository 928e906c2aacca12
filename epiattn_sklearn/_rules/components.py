"""The embedding of a column's levels, on its principal axes."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.extmath import svd_flip


def level_components(keys: np.ndarray, levels: list[Any], name: str) -> pd.DataFrame:
    """Centre and rotate `keys`, (levels, size), which keeps their distances."""
    left, lengths, right = np.linalg.svd(keys - keys.mean(axis=0), full_matrices=False)
    return pd.DataFrame(
        svd_flip(left, right)[0] * lengths,
        pd.Index(levels, name=name, tupleize_cols=False),
        [f"pc{axis + 1}" for axis in range(len(lengths))],
    )
