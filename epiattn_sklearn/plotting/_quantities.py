"""What the figures of calibration and abstention draw for a regressor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin

from .._base.arguments import COUNT
from .._base.estimates import Weights
from .._data.vectors import read_quantities
from .._estimators.base import model_of
from .._estimators.wrappers import find_estimator, layers, unwrap
from ..metrics._balance import by_part
from ..metrics._calibration import Outcomes
from ._common import GREY, series_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

UNITS = "in y's units"


def are_regressors(*models: Any) -> bool:
    """Tell whether the models are regressors, having checked that they are alike."""
    found = {isinstance([*layers(model)][-1], RegressorMixin) for model in models}
    if len(found) > 1:
        raise TypeError("Classifiers and regressors cannot share a figure. Draw two.")
    return found.pop()


def _uncertain(model: Any, X: Any) -> tuple[Any, Any]:
    regressor, rows = unwrap(model, X)
    if not hasattr(regressor, "predict_uncertainty"):
        raise TypeError(
            f"{type(regressor).__name__} learns no spread, which this figure needs. "
            "Use UncertaintyAttentionRegressor."
        )
    return regressor, rows


def error_curve(model: Any, X: Any, y: Any, criterion: str) -> pd.DataFrame:
    """Return the mean absolute error of the surest rows, at every threshold."""
    regressor, rows = _uncertain(model, X)
    doubt = regressor.predict_uncertainty(rows)[criterion].to_numpy()
    errors = np.abs(read_quantities(y, len(doubt), "y") - regressor.predict(rows))
    limits, place, counts = np.unique(doubt, return_inverse=True, return_counts=True)
    answered = counts.cumsum()
    return pd.DataFrame(
        {
            "threshold": -limits,
            "coverage": answered / len(doubt),
            "risk": np.bincount(place, errors).cumsum() / answered,
        }
    )


def outside_interval(model: Any, X: Any, y: Any) -> np.ndarray:
    """Flag the rows whose y lies outside their 90% interval."""
    regressor, rows = _uncertain(model, X)
    low, high = regressor.predict_interval(rows, 0.9).T
    truth = read_quantities(y, len(low), "y")
    return np.asarray((truth < low) | (truth > high))


def withheld_rows(model: Any, X: Any, rule: dict[str, Any]) -> np.ndarray:
    """Flag the rows that a rule leaves unanswered."""
    regressor, rows = _uncertain(model, X)
    return regressor.predict_with_abstain(rows, return_mask=True, **rule)[1]


def bins_of(model: Any, X: Any, y: Any, n_bins: int) -> pd.DataFrame:
    """Return predictions beside outcomes, in bins of equally many rows."""
    COUNT.check(n_bins, "n_bins")
    objective, predicted = model_of(find_estimator(model)).objective, model.predict(X)
    truth = objective.read(y, len(predicted), "y")
    weights = Weights.of(np.ones(len(truth)))
    outcomes = Outcomes(predicted, truth, weights, objective)
    return by_part(outcomes, outcomes.bins(n_bins))


def draw_bins(ax: Axes, tables: list[pd.DataFrame]) -> list[Any]:
    """Draw results of `by_part` about the diagonal, and return their lines."""
    handles = []
    for index, table in enumerate(tables):
        style, stated = series_style(index), table["prediction"]
        ax.vlines(stated, table["low"], table["high"], color=style["color"], alpha=0.4)
        handles += ax.plot(stated, table["observed"], marker="o", ms=4, **style)
    ends = pd.concat(tables)["prediction"].agg(["min", "max"])
    ax.plot(ends, ends, color=GREY, linestyle="--", linewidth=1, zorder=0)
    return handles


def spread_of(model: Any, X: Any, y: Any) -> pd.DataFrame:
    """Return each row's prediction and spread, and whether its interval missed y."""
    regressor, rows = _uncertain(model, X)
    spread = regressor.predict_uncertainty(rows)["std"]
    data = pd.DataFrame({"prediction": regressor.predict(rows), "std": spread})
    return data if y is None else data.assign(wrong=outside_interval(model, X, y))
