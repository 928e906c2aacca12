"""A score test of one part of a model's output, on rows that it has not seen.

The model's other parts may be too flat, too steep or the wrong shape, and such errors
must not pass for the part under test. So a curve for every column, and the output's
scale, are fitted again on the held-out rows, as ridge corrections. The part then counts
only as far as those corrections cannot imitate it.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import chi2

from ..._glm.objectives import Prediction, Quadratic, Target
from ..._glm.solver import fit_glm

#: A correction at one point of a curve is held back as if by this many rows.
_PRIOR_ROWS = 5.0
#: The precision of the prior on the output's scale.
_SCALE_PRIOR = 1.0
#: The corrections take at most this many steps, or stop at one of so few nats.
_STEPS, _TOLERANCE = 8, 0.05
#: A smaller information is rounding error.
_NOTHING = 1e-18


class Verdict(NamedTuple):
    """What the rows say of a part of the output."""

    #: At most standard normal if the truth lacks the part, and NaN if it is nothing.
    z: float = np.nan
    #: How many times the part the rows call for.
    factor: float = 1.0


class ScoreTest:
    """The held-out rows of one fold, ready to test parts of their `output`.

    `output` is (rows, outputs), with the target's offset. Only the ratios of its
    weights matter. `curves` has a (rows, points) basis for each column. `groups` has an
    index for each row; rows that share one may be dependent.
    """

    def __init__(
        self,
        objective: Prediction,
        output: np.ndarray,
        target: Target,
        curves: list[np.ndarray],
        groups: np.ndarray,
    ) -> None:
        weight = target.weight / target.weight.max()
        target = target._replace(weight=weight / weight.mean())
        self.fitted = output - target.offset[:, None]
        self.groups = np.unique(groups, return_inverse=True)[1]
        self.design = np.hstack([np.ones((len(output), 1)), *curves])
        sizes = [1, *(curve.shape[1] for curve in curves)]
        #: The column of each of the design's functions, and -1 for the intercept.
        self.owner = np.repeat(np.arange(-1, len(curves)), sizes)
        self._correct(objective, output, target)

    def _correct(
        self, objective: Prediction, output: np.ndarray, target: Target
    ) -> None:
        """Fit the corrections, and linearise the loss there."""
        near, weight = objective.quadratic(output, target), target.weight
        rows = _PRIOR_ROWS * self._redundancy(weight[:, None] * near.residual)
        ridge = (weight * near.curvature).mean() * np.where(self.owner < 0, 1e-6, rows)
        fit = fit_glm(
            self.design,
            objective,
            target,
            1 / ridge,
            offset=output,
            weight=weight,
            max_steps=_STEPS,
            tolerance=_TOLERANCE * objective.dispersion(near, weight, 0),
        ).last
        self.objective, self.near = objective, fit.quadratic
        dispersion = objective.dispersion(self.near, weight, fit.freedom)
        correction = self.design @ fit.coefficients
        self.corrected = output + correction
        self.target = target._replace(weight=weight / dispersion)
        self.inverse = dispersion * fit.covariance
        #: (rows, outputs, outputs), in nats.
        self.curvature = self._curvature(self.near)
        #: The residual at the uncorrected output, by that linearisation.
        self.residual = self.target.weight[:, None] * self.near.residual
        self.residual += self._weigh(correction)

    def _curvature(self, near: Quadratic) -> np.ndarray:
        """Return each row's expected Hessian, (rows, outputs, outputs)."""
        each = near.curvature[:, None, None]
        if self.objective.n_outputs > 1:
            each = np.stack([*near.columns()], axis=1)
        return np.asarray(each * self.target.weight[:, None, None])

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

    def _weigh(self, by_row: np.ndarray) -> np.ndarray:
        return np.einsum("ikl,il->ik", self.curvature, by_row)

    def _imitation(self, weighed: np.ndarray, without: int | None) -> np.ndarray:
        """Return how the corrections, bar one column's, fit a part, given `weighed`."""
        theta = self.inverse @ (self.design.T @ weighed).ravel()
        if without is not None:
            own = self.owner.repeat(weighed.shape[1]) == without
            held = np.linalg.solve(self.inverse[np.ix_(own, own)], theta[own])
            theta -= self.inverse[:, own] @ held
        return np.asarray(self.design @ theta.reshape(-1, weighed.shape[1]))

    def _beyond(self, part: np.ndarray, without: int | None) -> np.ndarray:
        return np.asarray(part - self._imitation(self._weigh(part), without))

    def judge_together(
        self, functions: np.ndarray, column: int
    ) -> tuple[float, np.ndarray]:
        """Test a `column`'s functions, (rows, functions), in place of its curve.

        Return the p-value, and their slopes, (functions, outputs).
        """
        n_outputs, n_functions = self.residual.shape[1], functions.shape[1]
        if not n_functions:
            return 1.0, np.zeros((0, n_outputs))
        residual = self.residual - self._weigh(self._imitation(self.residual, column))
        sums, expected = [], []
        for function, output in product(functions.T, np.eye(n_outputs)):
            direction = self._beyond(np.outer(function, output), column)
            sums.append(np.bincount(self.groups, (direction * residual).sum(axis=1)))
            expected.append((functions.T @ self._weigh(direction)).ravel())
        score, observed = np.sum(sums, axis=1), np.inner(sums, sums)
        slopes, robust = (
            np.linalg.pinv(variance, 1e-9, hermitian=True) @ score
            for variance in (np.array(expected), observed)
        )
        freedom = n_functions * max(1, n_outputs - 1)
        p_value = chi2.sf(min(score @ slopes, score @ robust), freedom)
        return float(p_value), slopes.reshape(n_functions, n_outputs)

    def judge(self, part: np.ndarray, column: int | None = None) -> Verdict:
        """Return how far the rows bear out `part`, (rows, outputs).

        If it is the effect of a `column`, that column's curve is not corrected.
        """
        weighed, rest = self._weigh(part), self.fitted - part
        direction, scale = self._beyond(part, column), self._beyond(rest, column)
        share = np.vdot(weighed, scale) / (
            np.vdot(self._weigh(rest), scale) + _SCALE_PRIOR
        )
        direction -= share * scale
        expected = np.vdot(weighed, direction)
        if not expected > _NOTHING:
            return Verdict()

        residual = self.residual + weighed
        score, z = self._score(direction, residual, expected)
        if self.objective.classes is not None:
            z = max(z, self._z_without(direction, residual, expected))
        # Rows that tell little of the part leave it about as it is.
        prior = part.var(axis=0).mean()
        return Verdict(z, float((score + prior) / (expected + prior)))

    def _z_without(
        self, direction: np.ndarray, residual: np.ndarray, expected: float
    ) -> float:
        """Return z under the exact loss without the part, and not the linearised one.

        For a small part the two agree. But where classes are nearly apart, the loss is
        flat at the fit and steep without the part.
        """
        without = self.objective.quadratic(self.corrected - direction, self.target)
        change = self.target.weight[:, None] * (without.residual - self.near.residual)
        steeper = self._curvature(without) - self.curvature
        expected += np.einsum("ik,ikl,il->", direction, steeper, direction)
        residual = residual + change - self._weigh(direction)
        return self._score(direction, residual, expected)[1]

    def _score(
        self, direction: np.ndarray, residual: np.ndarray, expected: float
    ) -> tuple[float, float]:
        """Return the score along `direction`, and its z."""
        level = np.linalg.pinv(self.curvature.sum(axis=0), 1e-9) @ residual.sum(axis=0)
        terms = direction * (residual - self.curvature @ level)
        sums = np.bincount(self.groups, terms.sum(axis=1))
        observed = sums @ sums * len(sums) / max(len(sums) - 1, 1)
        # The first is steady on few rows; the second allows for dependent ones.
        error = max(expected, float(observed), _NOTHING) ** 0.5
        return sums.sum(), float(sums.sum() / error)
