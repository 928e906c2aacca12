"""From a regressor's errors on some rows to the scale and shape of its intervals."""

from typing import NamedTuple

import numpy as np


class Errors(NamedTuple):
    """A sample of rows, (rows,) each, with what the model expected of them."""

    #: The target less the prediction.
    error: np.ndarray
    weight: np.ndarray
    #: Variances, before `factor`.
    aleatoric: np.ndarray
    epistemic: np.ndarray

    @property
    def factor(self) -> float:
        """What makes the variances as large as the squared errors, on average."""
        ratios = self.error**2 / (self.aleatoric + self.epistemic)
        return float(np.average(ratios, weights=self.weight))

    def bounds(self, level: float) -> np.ndarray:
        """Return the two ends, in standard deviations, that hold `level` of the errors.

        The tails are equal, unless that would leave the prediction itself outside.
        """
        if not (factor := self.factor):
            return np.zeros(2)
        scores = self.error / np.sqrt(factor * (self.aleatoric + self.epistemic))
        order = scores.argsort()
        scores, weight = scores[order], self.weight[order] / self.weight.mean()
        # A new error is as likely in any of the n + 1 gaps between n earlier ones.
        places = (weight.cumsum() - weight / 2 + 0.5) / (len(scores) + 1)
        below = np.interp(0, scores, places)
        tail = np.clip((1 - level) / 2, below - level, below)
        low, high = np.interp([tail, tail + level], places, scores)
        return np.array([min(low, 0), max(high, 0)])

    def less(self, variance: np.ndarray) -> "Errors":
        """Shrink each error as if its row had that much less variance, at most half."""
        whole = self.factor * (self.aleatoric + self.epistemic)
        share = np.minimum(variance / np.where(whole > 0, whole, 1), 0.5)
        return self._replace(error=self.error * np.sqrt(1 - share))

    def before(self, older: "Errors", n_rows: int) -> "Errors":
        """Return these rows, and after them the older ones that fit in `n_rows`."""
        n_rows = max(n_rows, len(self.error))
        return Errors(*(np.append(*v)[:n_rows] for v in zip(self, older, strict=True)))
