"""A score test of one part of a model's output, on rows that it has not seen.

The model's other parts may be too flat, too steep or the wrong shape, and such errors
must not pass for the part under test. So a curve for every column, and the output's
scale, are fitted again on the held-out rows, as ridge corrections. The part then counts
only as far as those corrections cannot imitate it.
"""

from itertools import combinations_with_replacement

import numpy as np
from scipy.sparse import csr_array

from ..._objectives import Prediction

#: A correction at one point of a curve is held back as if by this many rows.
_PRIOR_ROWS = 5.0
#: The precision of the prior on the output's scale.
_SCALE_PRIOR = 1.0
_STEPS, _HALVINGS = 8, 20
#: A smaller information is rounding error.
_NOTHING = 1e-18


class ScoreTest:
    """The held-out rows of one fold, ready to test parts of their `output`.

    `output` is (rows, outputs). `curves` has a (rows, points) basis for each column.
    `groups` has a code for each row; rows that share one may be dependent.
    """

    def __init__(
        self,
        objective: Prediction,
        output: np.ndarray,
        target: np.ndarray,
        curves: list[np.ndarray],
        groups: np.ndarray,
    ) -> None:
        self.objective, self.output, self.target = objective, output, target
        self.groups = np.unique(groups, return_inverse=True)[1]
        self.design = np.hstack([np.ones((len(output), 1)), *curves])
        sizes = [1, *(curve.shape[1] for curve in curves)]
        n_outputs = output.shape[1]
        #: The column of each unknown, and -1 for the intercept.
        self.owner = np.repeat(np.arange(-1, len(curves)), n_outputs * np.array(sizes))
        residual, curvature = objective.derivatives(output, target)
        typical = max(np.einsum("ikk->", curvature) / output.size, _NOTHING)
        prior = _PRIOR_ROWS * self._redundancy(residual)
        self.ridge = typical * np.where(self.owner < 0, 1e-6, prior)
        self._correct()

    def _redundancy(self, residual: np.ndarray) -> float:
        """Return how many of these rows tell as much as one independent row."""
        n_rows = len(self.groups)
        if self.groups.max() + 1 == n_rows:
            return 1.0
        members = csr_array((np.ones(n_rows), (self.groups, np.arange(n_rows))))
        design, by_row, by_group = self.design - self.design.mean(axis=0), 0.0, 0.0
        for each in (residual - residual.mean(axis=0)).T:
            terms = design * each[:, None]
            terms -= terms.mean(axis=0)
            by_row += np.square(terms).sum()
            by_group += np.square(members @ terms).sum()
        return max(1.0, by_group / max(by_row, _NOTHING))

    def _correct(self) -> None:
        """Fit the corrections by Newton's method, and linearise the loss there."""
        theta = np.zeros(len(self.ridge))
        for remaining in reversed(range(_STEPS)):
            shift = self._spread(theta)
            residual, self.curvature = self.objective.derivatives(
                self.output + shift, self.target
            )
            self.inverse = np.linalg.inv(self._information())
            slope = self._gather(residual) - self.ridge * theta
            step = self.inverse @ slope
            gain = step @ slope
            if gain < 0.1 or not remaining:
                break
            for _ in range(_HALVINGS):
                trial = theta + step
                left = self.objective.derivatives(
                    self.output + self._spread(trial), self.target
                )[0]
                if step @ (self._gather(left) - self.ridge * trial) > -gain / 2:
                    break
                step, gain = step / 2, gain / 2
            theta = trial
        #: The residual at the uncorrected output, by that linearisation.
        self.residual = residual + self._weigh(shift)

    def _information(self) -> np.ndarray:
        size, n_outputs = self.design.shape[1], self.output.shape[1]
        blocks = np.empty((size, n_outputs, size, n_outputs))
        for a, b in combinations_with_replacement(range(n_outputs), 2):
            block = (self.design.T * self.curvature[:, a, b]) @ self.design
            blocks[:, a, :, b] = blocks[:, b, :, a] = block
        return blocks.reshape(len(self.ridge), -1) + np.diag(self.ridge)

    def _spread(self, theta: np.ndarray) -> np.ndarray:
        return self.design @ theta.reshape(-1, self.output.shape[1])

    def _gather(self, by_row: np.ndarray) -> np.ndarray:
        return (self.design.T @ by_row).ravel()

    def _weigh(self, by_row: np.ndarray) -> np.ndarray:
        return np.einsum("ikl,il->ik", self.curvature, by_row)

    def _beyond(self, part: np.ndarray, without: int | None) -> np.ndarray:
        """Return what the corrections, bar one column's, cannot imitate of `part`."""
        theta = self.inverse @ self._gather(self._weigh(part))
        if without is not None:
            own = self.owner == without
            held = np.linalg.solve(self.inverse[np.ix_(own, own)], theta[own])
            theta -= self.inverse[:, own] @ held
        return part - self._spread(theta)

    def z(self, part: np.ndarray, column: int | None = None) -> float:
        """Return how far the rows bear out `part`, or NaN if it is nothing.

        That is at most standard normal if the truth lacks the part. If it is the whole
        effect of a `column`, that column's curve is not corrected.
        """
        weighed, rest = self._weigh(part), self.output - part
        direction, scale = self._beyond(part, column), self._beyond(rest, column)
        share = np.vdot(weighed, scale) / (
            np.vdot(self._weigh(rest), scale) + _SCALE_PRIOR
        )
        direction -= share * scale
        expected = np.vdot(weighed, direction)
        if not expected > _NOTHING:
            return np.nan

        residual = self.residual + weighed
        level = np.linalg.pinv(self.curvature.sum(axis=0), 1e-9) @ residual.sum(axis=0)
        residual -= self.curvature @ level
        sums = np.bincount(self.groups, (direction * residual).sum(axis=1))
        observed = sums @ sums * len(sums) / max(len(sums) - 1, 1)
        # The first is steady on few rows; the second allows for dependent ones.
        return float(sums.sum() / np.sqrt(max(expected, observed)))
