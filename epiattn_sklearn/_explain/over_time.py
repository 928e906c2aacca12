"""A survival model's hazard ratios and curves over time, with their intervals."""

from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._base.batches import sample_by_value
from .._estimators.base import model_of
from .._estimators.survival import as_survival, periods_of, subject_values
from .._estimators.wrappers import resolve
from .._network.models.hazards import in_all_periods, log_factors, with_covariance
from .._network.models.table import TableModel
from .effects import Bands, effect_tables

#: Hazard ratios are means over at most this many rows, and errors over this many.
_RATIO_ROWS, _ERROR_ROWS = 256, 2048


class OverTime:
    """A fitted survival model and some rows, with `Bands` for all its periods."""

    def __init__(self, model: Any, X: Any, level: float) -> None:
        found = resolve(model, X)
        estimator, rows = found.reached
        estimator = as_survival(estimator)
        found.check_groups()
        self.whole, self.periods = model_of(estimator), periods_of(estimator)
        self.values, self.level = subject_values(estimator, rows), level
        self.bands = Bands(in_all_periods(self.whole, self.periods.n_periods), level)
        self.log_factors = partial(log_factors, self.whole)

    @cached_property
    def models(self) -> list[TableModel]:
        """The model of each period, with its covariance."""
        n_periods = self.periods.n_periods
        return [with_covariance(self.whole, n_periods, k) for k in range(n_periods)]

    def spans(self) -> pd.DataFrame:
        """Return the ``start`` and ``end`` of each period."""
        edges = self.periods.time_at(self.periods.edges)
        return pd.DataFrame({"start": edges[:-1], "end": edges[1:]})

    def log_ratios(self, column: int, ends: np.ndarray) -> pd.DataFrame:
        """Return what changing a column from one of `ends` to the other does."""
        rows = self.values[sample_by_value(self.values, _RATIO_ROWS)]
        # With all the rows at the first, the second's effect is measured from it.
        points = {column: pd.DataFrame({"cell": ends, "rows": [1, 0]})}
        each = (effect_tables(Bands(v, self.level), rows, points) for v in self.models)
        lines = [table[1:] for found in each for _, table in found]
        return pd.concat(lines, ignore_index=True)[["effect", "low", "high"]]

    def mean_curve(self, rows: np.ndarray, times: np.ndarray) -> pd.DataFrame:
        """Return the mean chance of no event among some rows, at each time."""
        values, parts = self.values[rows], self.periods.cumulative(times)
        view, logs = self.bands.model, self.log_factors
        drawn = np.exp(view.completed(values, logs))
        mean = np.array([np.exp(-drawn @ part).mean() for part in parts])
        sample = sample_by_value(values, _ERROR_ROWS)
        inferred = np.exp(-drawn[sample] @ parts.T).var(axis=1).mean(axis=0) / len(
            values
        )
        values = view.filled(values[sample]).values
        factors = np.exp(logs(values))
        chances = np.exp(-factors @ parts.T)
        # How each row's output in each period moves the log of the cumulative hazard.
        slopes = chances.T[:, :, None] * factors * parts[:, None]
        near = chances.mean(axis=0).clip(1e-300, 1 - 1e-12)
        slopes /= (-len(values) * near * np.log(near))[:, None, None]
        basis, covariance = self.bands.basis, self.bands.covariance
        assert covariance is not None
        design = (slopes.swapaxes(1, 2) @ basis.design(values)).reshape(len(times), -1)
        none = sparse.csr_array((len(times), len(basis.priors)))
        shift, loadings, _ = covariance.errors(basis, design, none, 1.0)
        variance = np.square(loadings).sum(axis=(2, 3)).max(axis=0)
        variance += inferred / np.square(near * np.log(near)).clip(1e-300)
        reach = self.bands.quantile * np.sqrt(
            variance + self.periods.variance_within(times, slopes.sum(axis=1))
        )
        # As elsewhere, it is centred on the unshrunk estimate and holds the model's.
        above = (shift[:, 0] + reach).clip(0, 50)
        below = (shift[:, 0] - reach).clip(max=0)
        return pd.DataFrame(
            {
                "time": times,
                "survival": mean,
                "low": mean ** np.exp(above),
                "high": mean ** np.exp(below),
            }
        )
