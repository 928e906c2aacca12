"""Rows that stand for other rows: copies of one row, and counts of many.

*Values* have a row of numbers for each row, of any shape, with NaN where missing.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

#: With a smaller share of copies, early stopping is hardly misled.
_FEW_COPIES = 0.1


def _patterns(values: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each column's counts by value, and each row's pattern up to there."""
    pattern = np.zeros(len(values), dtype=np.int64)
    for column in values.reshape(len(values), -1).T:
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        pattern = pd.factorize(pattern * len(distinct) + codes)[0]
        yield np.bincount(codes), pattern


def _with_target(pattern: np.ndarray, target: np.ndarray) -> np.ndarray:
    codes, distinct = pd.factorize(target)
    return np.asarray(pd.factorize(pattern * len(distinct) + codes)[0])


def find_copies(values: np.ndarray, target: np.ndarray) -> np.ndarray | None:
    """Return a group index that a row shares with its copies, if many rows were copied.

    Rows that merely happen to be equal are no copies. They are told apart by being
    about as many as chance would give, or by their targets differing.
    """
    n_rows, match = len(values), 1.0
    for counts, pattern in _patterns(values):
        n_copies = n_rows - (pattern.max() + 1)
        if n_copies < _FEW_COPIES * n_rows:
            return None
        match *= np.square(counts / n_rows).sum()
    whole = _with_target(pattern, target)
    differ = 1 - np.square(np.unique(target, return_counts=True)[1] / n_rows).sum()
    by_chance = n_rows * min(1.0, n_rows * match / 2)
    conflicts = whole.max() - pattern.max()
    if 10 * by_chance > n_copies or 20 * conflicts > differ * n_copies:
        return None
    # With few distinct rows, duplicates are expected by chance.
    return whole if whole.max() >= max(30, n_rows / 50) else None


def looks_counted(values: np.ndarray, target: np.ndarray, weight: np.ndarray) -> bool:
    """Tell whether the rows are the cells of a cross table, weighed by their counts.

    The target is one of its axes, so a few values of it recur.
    """
    n_rows = len(weight)
    if len(np.unique(target)) > n_rows / 2:
        return False
    if n_rows > 10_000 or weight.mean() < 3 or (weight % 1).any() or not np.ptp(weight):
        return False
    log_cells = 0.0
    for counts, pattern in _patterns(values):  # noqa: B007
        log_cells += np.log(len(counts))
    if _with_target(pattern, target).max() + 1 < n_rows:
        return False
    n_patterns = pattern.max() + 1
    is_full = values.shape[1] > 1 and log_cells < np.log(4 * n_patterns)
    return bool(is_full or n_patterns < 0.8 * n_rows)
