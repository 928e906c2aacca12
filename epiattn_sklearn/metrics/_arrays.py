"""Check the plain arrays of outcomes and predictions that users pass."""

from typing import Any

import numpy as np

from .._base.arguments import FLAG, number, one_of
from .._base.messages import counted, some
from .._data.rows import WeightedRows
from .._data.vectors import read_labels, read_quantities
from .._glm.objectives.quantities import Quantities
from ._calibration import Outcomes

_LOSS = one_of("log_loss", "squared_error", "poisson", "gamma", "tweedie")
_POWER = number("a number from 1 to 2", lambda v: 1 <= v <= 2)


def read_predictions(
    given: Any, n_rows: int, name: str, n_classes: int | None
) -> np.ndarray:
    """Return numbers, (rows,), or given `n_classes`, probabilities, (rows, classes)."""
    try:
        found = np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        found = None
    if found is None or not found.ndim:
        what = "numbers" if n_classes is None else "probabilities, not labels"
        raise TypeError(
            f"{name} must be an array of {what}, got a {type(given).__name__} that is "
            "none. Pass the result of predict_proba, or a regressor's predict."
        )
    if len(found) != n_rows:
        raise ValueError(
            f"{name} has {counted(len(found), 'prediction')} for "
            f"{counted(n_rows, 'row')}. Pass one for each row, in the same order."
        )
    found = found[:, 0] if found.shape[1:] == (1,) else found
    if n_classes is None:
        return read_quantities(found, n_rows, name)
    if found.ndim == 1 and n_classes == 2:
        found = np.column_stack([1 - found, found])
    if found.shape[1:] != (n_classes,):
        raise ValueError(
            f"{name} has shape {found.shape}, and there are {n_classes} classes. Pass "
            "a column of probabilities for each, in the order of classes_."
        )
    if not (found.min() >= -1e-6 and np.allclose(found.sum(axis=1), 1, atol=1e-3)):
        raise ValueError(
            f"{name} must hold probabilities from 0 to 1, none missing, that add up to "
            "1 over the classes. Pass the result of predict_proba."
        )
    return found.clip(0, 1)


def read_outcomes(
    y_true: Any,
    y_pred: Any,
    loss: str,
    power: float = 1.5,
    sample_weight: Any = None,
    frequency_weights: bool = False,
) -> tuple[Outcomes, WeightedRows]:
    """Return the outcomes of the rows of positive weight, and those rows."""
    _LOSS.check(loss, "loss")
    _POWER.check(power, "power")
    FLAG.check(frequency_weights, "frequency_weights")
    if not hasattr(y_true, "__len__") or not (n_rows := len(y_true)):
        raise ValueError("y_true has no rows. Pass one outcome a row.")
    objective = None if loss == "log_loss" else Quantities.of(loss, 0.5, power)
    if objective is None:
        observed = _events(y_true)
    else:
        observed = objective.read(y_true, n_rows, "y_true")
    kept = WeightedRows.read(sample_weight, n_rows, are_counts=frequency_weights)
    predicted = read_means(y_pred, kept, "y_pred", objective)
    return Outcomes(predicted, observed[kept.origin], kept.weights, objective), kept


def read_means(
    given: Any, kept: WeightedRows, name: str, objective: Quantities | None
) -> np.ndarray:
    """Return the kept rows' predictions, or their probabilities of the event."""
    if objective is None:
        return read_predictions(given, kept.n_given, name, 2)[kept.origin, 1]
    found = read_predictions(given, kept.n_given, name, None)[kept.origin]
    if objective.has_log_link and found.min() <= 0:
        raise ValueError(
            f"Under this loss {name} must be above 0, but its least value is "
            f"{found.min():g}. Clip it, or pass loss='squared_error'."
        )
    return found


def _events(y_true: Any) -> np.ndarray:
    remedy = "Pass y_true == label for one class, or for a quantity its `loss`."
    given = np.asarray(y_true)
    if given.dtype.kind == "f" and (given[np.isfinite(given)] % 1).any():
        raise ValueError(f"y_true must hold two classes, but has fractions. {remedy}")
    labels = read_labels(y_true)
    classes = np.unique(labels)
    if len(classes) == 2:
        return np.asarray(labels == classes[1])
    if len(classes) == 1 and classes.tolist()[0] in (0, 1):
        return np.asarray(labels == 1)
    raise ValueError(
        f"y_true must hold two classes, but has {some(classes.tolist())}. {remedy}"
    )
