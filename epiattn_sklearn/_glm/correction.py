"""Refit a model's errors on a basis, and say how sure that correction is.

A correction under weak priors undoes the model's shrinkage, and its covariance is about
that of an unpenalised GLM on the same basis.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .objectives import Prediction, Target
from .solver import fit_glm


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
) -> Correction:
    """Take a Newton step from `outputs`, (rows, outputs), under these priors.

    `held`, (functions, outputs), is what the outputs already hold of the first
    functions, and the priors are on its sum with the correction. The target's weights
    add up to the number of observations.
    """
    held = np.pad(held, [(0, len(variance) - len(held)), (0, 0)])
    weight, offset = target.weight, outputs - design @ held
    coefficients, corrected, last = fit_glm(
        design,
        objective,
        target,
        variance,
        offset=offset,
        start=held,
        max_steps=1,
    )
    shape, freedom, prior = held.shape, last.freedom, np.diag(last.prior)
    quadratic = objective.quadratic(corrected, target)

    # As the functions come to outnumber the rows, their residuals tell ever less.
    spent = min(1.0, freedom / len(design))
    at_first = objective.dispersion(objective.quadratic(outputs, target), weight, 0)
    at_last = objective.dispersion(quadratic, weight, freedom)
    scale = weight.mean() / (spent * at_first + (1 - spent) * at_last)
    hessian = last.hessian * (scale * weight.sum() / last.weight.sum())
    root = np.linalg.inv(np.linalg.cholesky(hessian + prior)).T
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
        precision = scale * weight * last.quadratic.curvature
        leverage = np.square(by_unit(precision) @ root).sum(axis=1)
        leverage /= np.bincount(units, precision).clip(1e-300)
    # A fit is drawn to each unit, whose residuals are then smaller than its errors.
    sums /= np.sqrt(1 - leverage.clip(0, 0.9))[:, None]
    whitened = root.T @ (sums.T @ sums + prior) @ root
    sandwich = root @ np.linalg.cholesky(whitened + 1e-6 * np.eye(len(prior)))
    information = [weight @ c[:, k] for k, c in enumerate(quadratic.columns())]
    roots = np.stack([root, sandwich]).reshape(2, *shape, -1)
    return Correction(coefficients - held, roots, scale * np.array(information))
