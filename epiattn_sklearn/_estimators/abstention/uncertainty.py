"""Thresholds on the measures of uncertainty."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar

from ..._network.models.uncertainty import CRITERIA


def uncertainty_frame(found: dict[str, np.ndarray], index: Any) -> pd.DataFrame:
    """Return the measures that `predict_uncertainty` shows, in its order."""
    names = ["aleatoric", "epistemic", "total", "std", "novel"]
    return pd.DataFrame({name: found[name] for name in names}, index=index)


def uncertainty_limit(
    reference: dict[str, np.ndarray],
    *,
    coverage: Any,
    min_probability: Any,
    max_uncertainty: Any,
    criterion: Any,
) -> float:
    """Turn a request into the most uncertainty, by `criterion`, that is answered."""
    if not isinstance(criterion, str) or criterion not in CRITERIA:
        raise ValueError(f"criterion must be one of {CRITERIA}, got {criterion!r}.")
    name, value = read_rule(
        coverage=coverage,
        min_probability=min_probability,
        max_uncertainty=max_uncertainty,
    )
    if name == "max_uncertainty":
        return value
    if name == "min_probability":
        if criterion != "probability":
            raise ValueError(
                f"min_probability does not go with criterion={criterion!r}. Use "
                "max_uncertainty or coverage, or leave criterion at its default."
            )
        return 1 - value
    if 0 < value < 1 and criterion != "probability" and not reference["std"].any():
        raise ValueError(
            f"criterion={criterion!r} cannot rank rows, since all of this model's "
            "members and draws agree. Use criterion='probability', or fit with "
            "n_estimators of 2 or more."
        )
    return limit_for(value, reference[criterion])


def read_rule(**rules: Any) -> tuple[str, float]:
    """Return the name and value of the one rule given, by default a coverage."""
    given = {name: value for name, value in rules.items() if value is not None}
    if len(given) > 1:
        *first, last = rules
        raise ValueError(
            f"Give at most one of {', '.join(first)} and {last}, got {given}."
        )
    name, value = given.popitem() if given else ("coverage", 0.9)
    most = None if name == "max_uncertainty" else 1
    check_scalar(value, name, (int, float, np.number), min_val=0, max_val=most)
    if np.isnan(value):
        raise ValueError(f"{name} must be a number, got nan.")
    return name, float(value)


def limit_for(coverage: float, reference: np.ndarray) -> float:
    """Return the limit that answers this share of rows like those of `reference`."""
    if coverage in (0, 1):
        return np.inf if coverage else -np.inf
    # The margin keeps rounding from splitting rows that tie with the quantile.
    return float(np.quantile(reference, coverage)) * (1 + 1e-9)
