"""Compare any classifier's answers with the truth."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import column_or_1d

from .._tables.labels import as_objects, comparable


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
    codes, distinct = pd.factorize(labels)
    return np.fromiter(map(comparable, distinct), object, len(distinct))[codes]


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
