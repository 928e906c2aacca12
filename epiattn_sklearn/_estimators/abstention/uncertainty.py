"""Thresholds on the measures of uncertainty."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar

from ..._base.arguments import one_of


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
