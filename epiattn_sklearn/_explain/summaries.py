"""Small statistics of terms, shared by the checks."""

from typing import Any

import numpy as np
from scipy.stats import rankdata, t

from .._estimators.explanation import Explanation


def predicted_codes(explanation: Explanation) -> np.ndarray:
    """Return the position of each row's predicted class, or 0 for a regressor."""
    if hasattr(explanation, "prediction"):
        return np.zeros(len(explanation.output), dtype=int)
    return np.asarray(explanation.probability.argmax(axis=1))


def of_class(terms: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Take one class a row from (rows, columns, classes); one output has no axis."""
    return terms if terms.ndim == 2 else terms[np.arange(len(terms)), :, codes]


def pearson(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Correlate along the last axis. A constant gives NaN, and no warning."""
    a, b = (v - v.mean(axis=-1, keepdims=True) for v in (first, second))
    with np.errstate(invalid="ignore"):
        return (a * b).sum(axis=-1) / np.sqrt((a**2).sum(-1) * (b**2).sum(-1))


def spearman(first: Any, second: Any) -> np.ndarray:
    """Correlate the ranks of absolute values along the last axis."""
    return pearson(rankdata(np.abs(first), axis=-1), rankdata(np.abs(second), axis=-1))


def places(terms: np.ndarray) -> np.ndarray:
    """Return each term's place in its row by size, from 0 for the largest."""
    return rankdata(-np.abs(terms), method="ordinal", axis=1) - 1


def mean_interval(samples: np.ndarray, level: float = 0.95) -> dict[str, Any]:
    """Return the mean over the first axis, and the ends of Student's interval."""
    count, half = len(samples), np.nan
    mean = samples.mean(axis=0) if count else np.nan
    if count > 1:
        error = samples.std(axis=0, ddof=1) / np.sqrt(count)
        half = t.ppf(0.5 + level / 2, count - 1) * error
    return {"mean": mean, "low": mean - half, "high": mean + half}
