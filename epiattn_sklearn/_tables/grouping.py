"""Read the `by` of a summary or a figure: a column of X, or a value for each row."""

from typing import Any

import numpy as np
import pandas as pd

from .cells import Coded
from .table import as_table


def read_grouping(by: Any, X: Any, n_rows: int) -> tuple[np.ndarray, pd.Index]:
    """Return each row's group as a code, and the sorted groups with any gap last."""
    if isinstance(by, str):
        table = as_table(X)
        (position,) = table.find([by], "by")
        by = X.iloc[:, position] if table.index is not None else table.cells(position)
        if isinstance(by, Coded):
            by = np.array([*by.values, None], dtype=object)[by.codes]
    if not isinstance(getattr(by, "dtype", None), pd.CategoricalDtype):
        by = np.asarray(by, dtype=object)
    if by.shape != (n_rows,):
        raise ValueError(
            f"The grouping must have one value for each of the {n_rows} rows, got "
            f"shape {by.shape}. Pass a column's name, or one list of labels."
        )
    codes, groups = pd.factorize(by, sort=True)
    labels = list(groups) + [np.nan] * bool((codes < 0).any())
    index = pd.Index(labels, dtype=object, name="group", tupleize_cols=False)
    return np.where(codes < 0, len(groups), codes), index
