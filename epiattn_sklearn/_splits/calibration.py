"""Set calibration rows aside so that they stay an independent sample."""

import math
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv


def random_holdout(
    truth: np.ndarray,
    units: np.ndarray,
    rows: np.ndarray,
    fraction: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Split `rows` into (training, calibration), keeping each unit whole.

    Stratifying would fix the calibration rows' class counts, and their errors would
    no longer be binomial. Instead units are dealt to training in random order until
    it is large enough and has every class. That looks at dealt units only, so the
    others remain independent.
    """
    names, unit = np.unique(units[rows], return_inverse=True)
    turn = rng.permutation(len(names))[unit]
    last_class_seen = pd.Series(turn).groupby(truth[rows]).min().max()
    n_dealt = max(len(names) - math.ceil(fraction * len(names)), last_class_seen + 1)
    return rows[turn < n_dealt], rows[turn >= n_dealt]


def last_split(
    cv: Any, X: Any, y: np.ndarray, units: np.ndarray, split_params: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the last (training, calibration) split of `cv`; no unit is in both."""
    split = None
    for split in check_cv(cv).split(X, y, **split_params):  # noqa: B007
        pass
    if split is None:
        raise ValueError("cv gave no split. Pass a splitter or a list of splits.")
    rows = np.arange(len(y))
    training, calibration = (
        rows[np.asarray(part)] if len(part) else rows[:0] for part in split
    )
    if shared := len(np.intersect1d(units[training], units[calibration])):
        raise ValueError(
            f"cv puts {shared} rows or groups in both the training and the calibration "
            "part, which voids the guarantee. Use a splitter that keeps them apart, "
            "such as GroupShuffleSplit for groups."
        )
    return training, np.unique(calibration)


def one_row_each(
    units: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return one random row of each unit, as rows of a group are not independent."""
    shuffled = rng.permutation(rows)
    return np.sort(shuffled[np.unique(units[shuffled], return_index=True)[1]])
