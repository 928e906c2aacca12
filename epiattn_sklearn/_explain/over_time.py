"""A survival model's hazard ratios and curves over time, with their intervals."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._base.batches import fixed_sample
from .._estimators.base import model_of
from .._estimators.survival import SurvivalEstimator, periods_of, subject_values
from .._estimators.wrappers import resolve
from .._network.models.hazards import log_factors, with_covariance
from .effects import Bands, effect_tables

#: Hazard ratios are means over at most this many rows, and errors over this many.
_RATIO_ROWS, _ERROR_ROWS = 256, 2048


class OverTime:
    """A fitted survival model, with its model and its `Bands` in each period."""

    def __init__(self, model: Any, X: Any, level: float) -> None:
        estimator, rows = resolve(model, X).reached
        if not isinstance(estimator, SurvivalEstimator):
            raise TypeError(
                f"This needs a survival model, got {type(estimator).__name__}. Pass "
                "the model itself, and not its view at one time."
            )
        self.whole, self.periods = model_of(estimator), periods_of(estimator)
        self.values = subject_values(estimator, rows)
        n_periods = self.periods.n_periods
        self.models = [
            with_covariance(self.whole, n_periods, k) for k in range(n_periods)
        ]
        self.bands = [Bands(own, level) for own in self.models]

    def spans(self) -> pd.DataFrame:
        """Return the ``start`` and ``end`` of each period."""
        edges = self.periods.time_at(self.periods.edges)
        return pd.DataFrame({"start": edges[:-1], "end": edges[1:]})

    def log_ratios(self, column: int, ends: np.ndarray) -> pd.DataFrame:
        """Return what changing a column from one of `ends` to the other does."""
        rows = self.values[fixed_sample(len(self.values), _RATIO_ROWS)]
        # With all the rows at the first, the second's effect is measured from it.
        points = {column: pd.DataFrame({"cell": ends, "rows": [1, 0]})}
        each = (effect_tables(bands, rows, points) for bands in self.bands)
        lines = [table[1:] for found in each for _, table in found]
        return pd.concat(lines, ignore_index=True)[["effect", "low", "high"]]

    def mean_curve(self, rows: np.ndarray, times: np.ndarray) -> pd.DataFrame:
        """Return the mean chance of no event among some rows, at each time."""
        values, parts = self.values[rows], self.periods.cumulative(times)
        view, logs = self.models[0], partial(log_factors, self.whole)
        drawn = np.exp(view.completed(values, logs))
        mean = np.array([np.exp(-drawn @ part).mean() for part in parts])
        sample = fixed_sample(len(values), _ERROR_ROWS)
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
        basis = self.bands[0].basis
        design = basis.design(values)
        none = sparse.csr_array((len(times), len(basis.priors)))
        errors = [
            own.covariance.errors(basis, slopes[:, :, k] @ design, none, 1.0)
            for k, own in enumerate(self.models)
            if own.covariance
        ]
        shift, loadings = (np.sum([e[at] for e in errors], axis=0) for at in (0, 1))
        variance = np.square(loadings).sum(axis=(2, 3)).max(axis=0)
        variance += inferred / np.square(near * np.log(near)).clip(1e-300)
        reach = self.bands[0].quantile * np.sqrt(
            variance + self._within_periods(times, slopes.sum(axis=1))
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

    def _within_periods(self, times: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Return the variance that comes from how a period's events fall within it."""
        periods = self.periods
        places, period = periods.places(times), periods.period
        reached = periods.baseline * (places[:, None] - np.arange(len(period))).clip(
            0, 1
        )
        shares = reached / periods.cumulative(times)[:, period].clip(1e-300)
        by_step = np.square(slopes[:, period] * shares) @ (
            1 / periods.n_events.clip(0.5)
        )
        by_period = np.square(slopes) @ (1 / np.bincount(period, periods.n_events))
        return np.asarray(by_step - by_period).clip(0)
