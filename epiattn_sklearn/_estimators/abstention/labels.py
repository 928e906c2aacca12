"""Which answers are withheld, and how they are marked among the labels."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar
from sklearn.utils.validation import column_or_1d

from ..._base.arguments import one_of
from ..._data.tables.cells import as_objects, comparable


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
        wide = np.float64 if kind == "f" or isinstance(label, float) else np.int64
        can_keep = kind == "f" or (kind != "b" and isinstance(label, int))
        values = [v for v in (label, *classes.tolist()) if not pd.isna(v)]
        for dtype in (classes.dtype, wide) if can_keep else (wide,):
            with suppress(OverflowError), np.errstate(over="ignore"):
                if np.array(values, dtype).tolist() == values:
                    return np.dtype(dtype)
    return np.dtype(object)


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


def uncertainty_frame(found: dict[str, np.ndarray], index: Any) -> pd.DataFrame:
    """Return the measures that `predict_uncertainty` shows, in its order."""
    names = ["aleatoric", "epistemic", "total", "std", "novel"]
    return pd.DataFrame({name: found[name] for name in names}, index=index)


def uncertainty_limit(
    reference: dict[str, np.ndarray],
    criterion: Any,
    criteria: tuple[str, ...],
    can_rank: bool,
    **rules: Any,
) -> float:
    """Turn the one rule given into the most uncertainty that is still answered.

    A coverage, 0.9 by default, is of rows like those of `reference`, whose arrays are
    (2, rows): by the members that held a row out, and by all. A new row is like the
    first, unless it repeats a training row. If `criterion` cannot rank the rows, the
    error advises the first of the `criteria`.
    """
    one_of(*criteria).check(criterion, "criterion")
    given = {name: value for name, value in rules.items() if value is not None}
    if len(given) > 1:
        *first, last = rules
        raise ValueError(
            f"Give at most one of {', '.join(first)} and {last}, got {given}."
        )
    name, value = given.popitem() if given else ("coverage", 0.9)
    most = None if name == "max_uncertainty" else 1
    check_scalar(value, name, (int, float, np.number), min_val=0, max_val=most)
    if np.isnan(value := float(value)):
        raise ValueError(f"{name} must be a number, got nan.")
    if name == "max_uncertainty":
        return value
    if name == "min_probability":
        if criterion != "probability":
            raise ValueError(
                f"min_probability does not go with criterion={criterion!r}. Use "
                "max_uncertainty or coverage, or leave criterion at its default."
            )
        return 1 - value
    if value in (0, 1):
        return np.inf if value else -np.inf
    if not can_rank:
        raise ValueError(
            f"criterion={criterion!r} cannot rank rows, since all of this model's "
            f"members and draws agree. Use criterion={criteria[0]!r}, or fit with "
            "n_estimators of 2 or more."
        )
    # The margin keeps rounding from splitting rows that tie with the quantile.
    return float(np.quantile(reference[criterion], value, axis=1).max()) * (1 + 1e-9)
