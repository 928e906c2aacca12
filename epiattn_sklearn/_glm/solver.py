"""Newton steps for a GLM whose coefficients have independent normal priors."""

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from .objectives.base import Quadratic

_BLOCK_ROWS = 4096


class Curvature:
    """The Hessian of the loss, ``design.T @ diag(weight) @ design``.

    Its cost is cubic in the smaller of the rows and the coefficients.
    """

    def __init__(self, design: np.ndarray, weight: np.ndarray) -> None:
        self.is_wide = design.shape[1] > len(design)
        root = np.sqrt(weight)[:, None]
        if self.is_wide:
            self.matrix = design * root
            return
        # In blocks, or the weighted copy would double the memory.
        self.matrix = np.zeros((design.shape[1],) * 2)
        for start in range(0, len(design), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            block = design[rows] * root[rows]
            self.matrix += block.T @ block

    def posterior(
        self, variance: np.ndarray
    ) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
        """Add priors of these variances, (coefficients,).

        Return the product with the inverse, and each coefficient's effective degrees of
        freedom: from 0 where the prior decides it to 1 where the rows do.
        """
        scale = np.sqrt(variance)[:, None]
        if self.is_wide:
            root = self.matrix * scale.T
            solved = np.linalg.inv(root @ root.T + np.eye(len(root))) @ root
            freedom = np.einsum("ij,ij->j", root, solved)
            return (
                lambda v: scale * (scale * v - root.T @ (solved @ (scale * v))),
                freedom,
            )
        scaled = scale * self.matrix * scale.T
        inverse = np.linalg.inv(scaled + np.eye(len(scale)))
        return lambda v: scale * (inverse @ (scale * v)), np.einsum(
            "ij,ij->i", inverse, scaled
        )


def newton_step(
    design: np.ndarray,
    weight: np.ndarray,
    quadratic: Quadratic,
    coefficients: np.ndarray,
    variance: np.ndarray,
    solve: Callable[[np.ndarray], np.ndarray],
    n_iterations: int = 5,
) -> np.ndarray:
    """Return coefficients, (functions, outputs), of a lower penalised loss.

    `quadratic` is the loss near the present ones. `solve` need only be near the inverse
    Hessian, since it preconditions conjugate gradients.
    """
    shape, precision, by_row = (
        coefficients.shape,
        1 / variance[:, None],
        weight[:, None],
    )

    def operator(product: Callable[[np.ndarray], np.ndarray]) -> LinearOperator:
        size = coefficients.size
        return LinearOperator(
            (size, size), lambda v: product(v.reshape(shape)).ravel(), dtype=float
        )

    def hessian(v: np.ndarray) -> np.ndarray:
        return design.T @ (by_row * quadratic.times(design @ v)) + precision * v

    gradient = design.T @ (by_row * quadratic.residual) - precision * coefficients
    step = cg(
        operator(hessian),
        gradient.ravel(),
        rtol=1e-3,
        maxiter=n_iterations,
        M=operator(solve),
    )[0].reshape(shape)
    change = design @ step

    def loss(length: float) -> float:
        prior = (precision * (coefficients + length * step) ** 2).sum() / 2
        return float(weight @ quadratic.loss(length * change) + prior)

    before = loss(0)
    length = next((t for t in 0.5 ** np.arange(20) if loss(t) <= before), 0)
    return coefficients + length * step if length else coefficients
