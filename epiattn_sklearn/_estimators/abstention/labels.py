"""Put an "I don't know" label among predicted labels without damaging either."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import column_or_1d

from ..._data.tables.labels import as_objects, comparable


def withhold(
    labels: np.ndarray,
    withheld: np.ndarray,
    classes: np.ndarray,
    abstain_label: Any = "auto",
) -> np.ndarray:
    """Return a copy of `labels` with `abstain_label` wherever `withheld` is true.

    The dtype depends on `classes` and `abstain_label` alone, never on which rows
    are withheld, so that batches can be joined.
    """
    classes = np.asarray(classes)
    label = resolve_abstain_label(classes, abstain_label)
    if classes.dtype.kind not in "mM":
        result = np.asarray(labels).astype(_common_dtype(classes, label))
    elif label is pd.NaT:
        result, label = np.array(labels, dtype=classes.dtype), "NaT"
    else:
        result = as_objects(labels).copy()
    result[np.asarray(withheld, dtype=bool)] = label
    return result


def resolve_abstain_label(classes: np.ndarray, abstain_label: Any = "auto") -> Any:
    """Return the label that marks an abstention; it may not be one of `classes`."""
    if np.ndim(abstain_label) != 0 or isinstance(abstain_label, dict | set):
        raise TypeError(
            f"abstain_label must be one value, such as -1 or 'unsure'; "
            f"got {abstain_label!r}."
        )
    known = as_objects(classes).tolist()
    label = abstain_label
    if isinstance(label, str) and label == "auto":
        numeric = all(isinstance(c, int | float | np.number | np.bool_) for c in known)
        label = -1 if numeric and classes.dtype.kind not in "mM" else "abstain"
    elif isinstance(label, np.generic | np.ndarray):
        is_missing = label.dtype.kind in "mM" and np.isnat(label)
        label = pd.NaT if is_missing else as_objects(label).item()
    # `is True` because comparing with pandas' NA gives NA, which has no truth value.
    matches = (comparable(label) == comparable(c) for c in known)
    if any(match is True or match is np.True_ for match in matches):
        raise ValueError(
            f"abstain_label={abstain_label!r} would mark withheld rows with "
            f"{label!r}, which is also one of the classes {known}. Pass an "
            "abstain_label that is not a class."
        )
    return label


def _common_dtype(classes: np.ndarray, label: Any) -> np.dtype:
    """Return a dtype that holds every class and `label` exactly."""
    kind = classes.dtype.kind
    if kind == "U" and isinstance(label, str):
        return np.result_type(classes.dtype, np.asarray(label).dtype)
    if kind in "biuf" and isinstance(label, int | float):
        if isinstance(label, float):
            choices = [classes.dtype] if kind == "f" else []
            choices += [np.dtype(np.float64)]
        else:
            choices = [] if kind == "b" else [classes.dtype]
            choices += [np.dtype(np.float64 if kind == "f" else np.int64)]
        for dtype in choices:
            if all(_holds(dtype, value) for value in [label, *classes.tolist()]):
                return dtype
    return np.dtype(object)


def _holds(dtype: np.dtype, value: int | float) -> bool:
    if dtype.kind in "iu":
        return bool(np.iinfo(dtype).min <= value <= np.iinfo(dtype).max)
    if isinstance(value, float) and not np.isfinite(value):
        return True
    return (
        abs(value) <= float(np.finfo(dtype).max) and float(dtype.type(value)) == value
    )


def label_and_probability(estimator: Any, X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's predicted label, and the probability given to it."""
    predicted = np.ravel(estimator.predict(X))
    chosen = predicted[:, None] == np.asarray(estimator.classes_)
    return predicted, np.asarray(estimator.predict_proba(X))[chosen]


def as_labels(y: ArrayLike, name: str) -> np.ndarray:
    """Return labels as objects, having checked that there is one in every row."""
    labels = column_or_1d(as_objects(y))
    if not len(labels) or pd.isna(labels).any():
        raise ValueError(f"{name} must hold a label in every row, and at least one.")
    # Equal dates of several types would otherwise count as different labels.
    indices, distinct = pd.factorize(labels)
    return np.fromiter(map(comparable, distinct), object, len(distinct))[indices]


def is_wrong(y_true: ArrayLike, y_pred: ArrayLike) -> np.ndarray:
    """Flag the rows whose labels differ, having checked that they can be compared."""
    truth, predicted = as_labels(y_true, "y_true"), as_labels(y_pred, "y_pred")
    seen = set(truth) | set(predicted)
    if len({isinstance(label, str) for label in seen}) > 1:
        raise ValueError(
            f"y_true and y_pred mix text and numbers: {sorted(seen, key=str)[:10]}. "
            "Use the same labels in both."
        )
    if any(isinstance(label, float) and label % 1 for label in seen):
        raise ValueError("y_true and y_pred must be class labels, not probabilities.")
    return truth != predicted
