"""Predictions and outcomes, with the link and the variance of their loss."""

from typing import Any

import numpy as np
from scipy.special import expit, logit

from .._base.estimates import Estimate, Weights, share_of
from .._data.ranges import cut
from .._glm.objectives.quantities import FARTHEST_LOG, Quantities

#: No probability counts as nearer to 0 or 1, which isotonic regression can reach.
SUREST = 1e-6


class Outcomes:
    """What was predicted for each row, and what happened.

    For a classifier, `predicted` is the probability of an event, `observed` is whether
    it occurred, and `objective` is None.
    """

    def __init__(
        self,
        predicted: np.ndarray,
        observed: np.ndarray,
        weights: Weights,
        objective: Quantities | None,
    ) -> None:
        self.predicted, self.observed = predicted, observed.astype(float)
        self.weights, self.objective = weights, objective
        self.in_logs = objective is not None and objective.has_log_link
        self.quantile = None if objective is None else objective.quantile

    def __getitem__(self, rows: Any) -> "Outcomes":
        parts = self.predicted[rows], self.observed[rows], self.weights[rows]
        return Outcomes(*parts, self.objective)

    @property
    def known(self) -> Weights:
        """The weights of the outcomes, which are 0 for any that is unknown."""
        return self.weights

    def share(self, level: float = 0.95) -> Estimate:
        """Return how often the event occurred."""
        return share_of(self.observed, self.weights, level)

    def link(self, mean: Any) -> Any:
        """Return log-odds, logs or the numbers themselves."""
        if self.objective is None:
            return logit(np.clip(mean, SUREST, 1 - SUREST))
        return np.log(np.clip(mean, 1e-300, None)) if self.in_logs else mean

    def inverse_link(self, output: np.ndarray) -> np.ndarray:
        """Undo `link`."""
        if self.objective is None:
            return expit(output.clip(-FARTHEST_LOG, FARTHEST_LOG))
        return np.exp(output.clip(-200, 200)) if self.in_logs else output

    def bins(self, n_bins: int) -> np.ndarray:
        """Return each row's place among bins of equally many rows."""
        return cut(self.predicted, np.arange(n_bins) / n_bins, self.weights.by_rows())
