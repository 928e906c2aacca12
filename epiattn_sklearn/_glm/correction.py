"""Refit a model's errors on a basis, and say how sure that correction is.

A correction under weak priors undoes the model's shrinkage, and its covariance is about
that of an unpenalised GLM on the same basis.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .objectives import Prediction, Target
from .objectives.base import Quadratic
from .solver import newton_step


class Correction(NamedTuple):
    """Coefficients, with two estimates of their covariance."""

    #: (functions, outputs).
    coefficients: np.ndarray
    #: (2, functions, outputs, unknowns) roots of the model's own covariance and of the
    #: sandwich. The first holds for rare levels, and the second for groups and uneven
    #: noise, so an interval takes the wider.
    roots: np.ndarray
    #: (outputs,) the precision of a standardised line that is unlike all others.
    information: np.ndarray


def correct(
    design: np.ndarray,
    variance: np.ndarray,
    held: np.ndarray,
    outputs: np.ndarray,
    target: Target,
    objective: Prediction,
    groups: np.ndarray | None,
    n_steps: int = 1,
) -> Correction:
    """Take Newton steps from `outputs`, (rows, outputs), under priors of this variance.

    `held`, (functions, outputs), is what the outputs already hold of each function, and
    the priors are on its sum with the correction. The target's weights add up
    to the number of observations.
    """
    weight, shape = target.weight, (len(variance), objective.n_outputs)
    coefficients, freedom = held, 0.0
    prior = np.diag(1 / variance.repeat(shape[1]))
    quadratic = objective.quadratic(outputs, target)
    at_first = objective.dispersion(quadratic, weight, 0)
    for _ in range(n_steps):
        hessian = hessian_of(design, weight, quadratic)
        scale = weight.mean() / objective.dispersion(quadratic, weight, freedom)
        inverse = np.linalg.inv(scale * hessian + prior)
        freedom = len(prior) - np.diag(inverse) @ np.diag(prior)

        def solve(v: np.ndarray, inverse: np.ndarray = inverse) -> np.ndarray:
            return (inverse @ v.ravel()).reshape(shape)

        before = coefficients
        coefficients = newton_step(
            design, scale * weight, quadratic, before, variance, solve, 1
        )
        curvature = quadratic.curvature
        quadratic = objective.quadratic(
            outputs + design @ (coefficients - held), target
        )
        if np.abs(coefficients - before).max() < 1e-4:
            break

    # As the functions come to outnumber the rows, their residuals tell ever less.
    spent = min(1.0, freedom / len(design))
    scale = weight.mean() / (
        spent * at_first
        + (1 - spent) * objective.dispersion(quadratic, weight, freedom)
    )
    root = np.linalg.inv(np.linalg.cholesky(scale * hessian + prior)).T
    rows = np.arange(len(design))
    units = rows if groups is None else np.unique(groups, return_inverse=True)[1]

    def by_unit(values: np.ndarray) -> np.ndarray:
        if groups is None:
            return values[:, None] * design
        return np.asarray(sparse.csr_array((values, (units, rows))) @ design)

    # Where one row stands for several, their scores do not add up as one.
    scores = (scale / weight.mean() ** 0.5 * weight)[:, None] * quadratic.residual
    sums = np.stack([by_unit(own) for own in scores.T], axis=2).reshape(-1, len(prior))
    leverage = np.array([freedom / max(len(design) * (shape[1] - 1), 1)])
    if shape[1] == 1:
        precision = scale * weight * curvature
        leverage = np.square(by_unit(precision) @ root).sum(axis=1)
        leverage /= np.bincount(units, precision).clip(1e-300)
    # A fit is drawn to each unit, whose residuals are then smaller than its errors.
    sums /= np.sqrt(1 - leverage.clip(0, 0.9))[:, None]
    whitened = root.T @ (sums.T @ sums + prior) @ root
    sandwich = root @ np.linalg.cholesky(whitened + 1e-6 * np.eye(len(prior)))
    information = np.array(
        [weight @ c[:, k] for k, c in enumerate(_columns(quadratic))]
    )
    roots = np.stack([root, sandwich]).reshape(2, *shape, -1)
    return Correction(coefficients - held, roots, scale * information)


def _columns(quadratic: Quadratic) -> Iterator[np.ndarray]:
    """Yield each column of the rows' Hessians, (rows, outputs)."""
    return map(quadratic.times, np.eye(quadratic.residual.shape[1]))


def hessian_of(
    design: np.ndarray, weight: np.ndarray, quadratic: Quadratic
) -> np.ndarray:
    """Return the Hessian in the coefficients, with the outputs as the faster axis."""
    if quadratic.residual.shape[1] == 1:
        root = design * np.sqrt(weight * quadratic.curvature)[:, None]
        return np.asarray(root.T @ root)
    blocks = [
        design.T
        @ (design[:, :, None] * (weight[:, None] * c)[:, None]).reshape(len(c), -1)
        for c in _columns(quadratic)
    ]
    return np.stack(blocks, axis=1).reshape(blocks[0].shape[1], -1)
