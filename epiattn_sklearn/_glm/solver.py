"""The one solver of generalised linear models (GLMs), under normal priors.

The *unknowns* are the coefficients, (functions, outputs), with the outputs as the
faster axis. A prior of variance v is a ridge penalty of 1 / v.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from .objectives import Prediction, Quadratic, Target

#: Multiplies coefficients by a matrix, such as the inverse of a Hessian.
Product = Callable[[np.ndarray], np.ndarray]

_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Expansion:
    """The penalised loss of a GLM, to second order about some coefficients."""

    design: np.ndarray
    variance: np.ndarray
    coefficients: np.ndarray
    quadratic: Quadratic
    #: (rows,) what turns each row's loss into nats.
    weight: np.ndarray

    @cached_property
    def hessian(self) -> np.ndarray:
        """The information in the rows alone, (unknowns, unknowns)."""
        design, weight = self.design, self.weight
        if self.coefficients.shape[1] == 1:
            return gram(design, weight * self.quadratic.curvature)
        columns = (weight[:, None, None] * c[:, None] for c in self.quadratic.columns())
        blocks = [
            design.T @ (design[:, :, None] * c).reshape(len(c), -1) for c in columns
        ]
        return np.stack(blocks, axis=1).reshape(self.coefficients.size, -1)

    @property
    def prior(self) -> np.ndarray:
        """The precision of each unknown's prior."""
        return 1 / self.variance.repeat(self.coefficients.shape[1])

    @cached_property
    def covariance(self) -> np.ndarray:
        """The inverse of the information in the rows and the priors."""
        return np.linalg.inv(self.hessian + np.diag(self.prior))

    @property
    def freedom(self) -> float:
        """The effective number of unknowns that the rows decide."""
        return float(len(self.prior) - np.diag(self.covariance) @ self.prior)

    def newton_step(self, solve: Product | None, longest: float) -> np.ndarray:
        """Return coefficients of a lower loss, of which none moves over `longest`."""
        design, now, quadratic = self.design, self.coefficients, self.quadratic
        precision, weight = 1 / self.variance[:, None], self.weight[:, None]

        def operator(product: Product) -> LinearOperator:
            return LinearOperator(
                (now.size,) * 2,
                lambda v: product(v.reshape(now.shape)).ravel(),
                dtype=float,
            )

        def hessian(v: np.ndarray) -> np.ndarray:
            return design.T @ (weight * quadratic.times(design @ v)) + precision * v

        step = cg(
            operator(hessian),
            (design.T @ (weight * quadratic.residual) - precision * now).ravel(),
            rtol=1e-3,
            maxiter=5 if solve else 1,
            M=operator(solve) if solve else self.covariance,
        )[0].reshape(now.shape)
        step /= max(1, np.abs(step).max() / longest)
        change = design @ step

        def loss(length: float) -> float:
            prior = (precision * (now + length * step) ** 2).sum() / 2
            return float(self.weight @ quadratic.loss(length * change) + prior)

        # Near the least loss, rounding hides what a step gains.
        before = loss(0)
        before += 1e-13 * abs(before)
        length = next((t for t in 0.5 ** np.arange(20) if loss(t) <= before), 0)
        return now + length * step if length else now


class GLMFit(NamedTuple):
    """The result of `fit_glm`."""

    #: (functions, outputs).
    coefficients: np.ndarray
    #: (rows, outputs), with the offset.
    outputs: np.ndarray
    #: Where the last step began. Its `covariance` is that of the coefficients.
    last: Expansion


def fit_glm(
    design: np.ndarray,
    objective: Prediction,
    target: Target,
    variance: np.ndarray | float = np.inf,
    *,
    offset: np.ndarray | None = None,
    weight: np.ndarray | None = None,
    start: np.ndarray | None = None,
    precondition: Callable[[Expansion], Product] | None = None,
    max_steps: int = 50,
    longest: float = np.inf,
    tolerance: float = 1e-8,
) -> GLMFit:
    """Fit ``outputs = offset + design @ coefficients`` by damped Newton steps.

    Parameters
    ----------
    design : array of shape (rows, functions)
        It may be sparse, if `precondition` is given.
    objective : Prediction
    target : Target
        With weights that add up to the number of observations.
    variance : float or array of shape (functions,), default=inf
        Of the priors, which are centred on 0.
    offset : array of shape (rows, outputs), optional
        In place of the target's.
    weight : array of shape (rows,), optional
        What turns each row's loss into nats. By default it is the target's weight over
        the dispersion, which is estimated anew at each step.
    start : array of shape (functions, outputs), optional
        The first coefficients, or else 0.
    precondition : callable, optional
        Returns something near the product with an expansion's covariance, for conjugate
        gradients. The Hessian is then never formed.
    max_steps, longest : int and float
        The most steps, and the furthest that one may move a coefficient.
    tolerance : float, default=1e-8
        A step that moves the outputs by less than this many nats is the last.
    """
    shape, freedom = (design.shape[1], objective.n_outputs), 0.0
    variance = np.broadcast_to(variance, shape[0])
    offset = target.offset[:, None] if offset is None else offset
    coefficients = np.zeros(shape) if start is None else start
    outputs = offset + design @ coefficients
    for _ in range(max_steps):
        near, before = objective.quadratic(outputs, target), outputs
        nats = in_nats(objective, near, target, freedom) if weight is None else weight
        last = Expansion(design, variance, coefficients, near, nats)
        coefficients = last.newton_step(precondition and precondition(last), longest)
        outputs = offset + design @ coefficients
        change = outputs - before
        if (nats @ (change * near.times(change))).sum() < 2 * tolerance:
            break
        freedom = 0.0 if precondition else last.freedom
    return GLMFit(coefficients, outputs, last)


def in_nats(
    objective: Prediction, quadratic: Quadratic, target: Target, n_fitted: float
) -> np.ndarray:
    """Return the rows' weights over the dispersion, which turn the loss into nats."""
    weight = target.weight
    return weight * weight.mean() / objective.dispersion(quadratic, weight, n_fitted)


def gram(design: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return ``design.T @ diag(weight) @ design``."""
    root, found = np.sqrt(weight)[:, None], np.zeros((design.shape[1],) * 2)
    # In blocks, or the weighted copy would double the memory.
    for start in range(0, len(design), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        block = design[rows] * root[rows]
        found += block.T @ block
    return found


class Curvature:
    """A `gram` matrix that serves all outputs, to precondition a large GLM.

    Its cost is cubic in the smaller of the rows and the functions.
    """

    def __init__(self, design: np.ndarray, weight: np.ndarray) -> None:
        self.is_wide = design.shape[1] > len(design)
        root = np.sqrt(weight)[:, None]
        self.matrix = design * root if self.is_wide else gram(design, weight)

    def posterior(self, variance: np.ndarray) -> tuple[Product, np.ndarray]:
        """Add priors of these variances, (functions,).

        Return the product with the inverse, and each coefficient's effective degrees of
        freedom: from 0 where the prior decides it to 1 where the rows do.
        """
        scale = np.sqrt(variance)[:, None]
        if self.is_wide:
            root = self.matrix * scale.T
            solved = np.linalg.inv(root @ root.T + np.eye(len(root))) @ root
            kept = np.einsum("ij,ij->j", root, solved)
            return lambda v: scale * (scale * v - root.T @ (solved @ (scale * v))), kept
        scaled = scale * self.matrix * scale.T
        inverse = np.linalg.inv(scaled + np.eye(len(scale)))
        kept = np.einsum("ij,ij->i", inverse, scaled)
        return lambda v: scale * (inverse @ (scale * v)), kept
