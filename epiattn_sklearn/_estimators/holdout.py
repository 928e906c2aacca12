"""Set calibration rows aside so that they stay an independent sample."""

import inspect
import math
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter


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
    last_class_seen = max(turn[truth[rows] == k].min() for k in np.unique(truth[rows]))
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


def splits_by_group(cv: Any) -> bool:
    """Tell whether `cv` is a splitter that reads `groups`."""
    if not hasattr(cv, "split"):
        return False
    if not hasattr(cv, "get_metadata_routing"):
        return "groups" in inspect.signature(cv.split).parameters
    return bool(get_routing_for_object(cv).consumes("split", ["groups"]))


def fit_keyword(estimator: Any, name: str) -> str | None:
    """Return the keyword that takes `name` to the model in `estimator`, if any."""
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        keyword = fit_keyword(last, name)
        return keyword and f"{step}__{keyword}"
    if hasattr(estimator, "refit") and hasattr(estimator, "estimator"):
        if name == "groups":
            # A search keeps `groups` for its splitter.
            return name if splits_by_group(getattr(estimator, "cv", None)) else None
        return fit_keyword(estimator.estimator, name)
    return name if has_fit_parameter(estimator, name) else None


def take_params(
    params: dict[str, Any], n_rows: int, rows: np.ndarray
) -> dict[str, Any]:
    """Cut the fit parameters that have a value for each row down to `rows`."""

    def is_per_row(name: str, value: Any) -> bool:
        # A validation set is not aligned with X, even if it is as long.
        if name.endswith("_val") or isinstance(value, str | dict):
            return False
        if hasattr(value, "shape"):
            return tuple(value.shape[:1]) == (n_rows,)
        return isinstance(value, list | tuple) and len(value) == n_rows

    return {
        name: _safe_indexing(value, rows) if is_per_row(name, value) else value
        for name, value in params.items()
    }
