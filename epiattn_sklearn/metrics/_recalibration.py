"""Regress outcomes on the model's output: Cox's intercept and slope, and a spline."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline
from scipy.stats import norm

from .._base.estimates import UNKNOWN, Estimate, Weights
from .._glm.objectives import Classes, Target
from .._glm.objectives.quantities import FARTHEST_LOG
from .._glm.solver import fit_glm, gram
from ._calibration import Outcomes

_CURVE_POINTS = 100


class _Fit(NamedTuple):
    coefficients: np.ndarray
    #: The errors under the loss's own variance and under the residuals', stacked.
    covariances: np.ndarray
    #: The first, as it would be if the weights were counts of equally many rows.
    plain: np.ndarray | None
    weights: Weights
    #: (rows, coefficients).
    influence: np.ndarray

    def errors(self, contrasts: np.ndarray, level: float) -> np.ndarray:
        """Return the standard error of each row of `contrasts` @ coefficients."""

        def variances(covariance: np.ndarray) -> np.ndarray:
            return ((contrasts @ covariance) * contrasts).sum(axis=-1).clip(1e-300)

        assumed, sandwich = variances(self.covariances)
        if self.weights.group is not None:
            each = (self.influence @ contrast for contrast in contrasts)
            sandwich *= [self.weights.design_effect(v, level) for v in each]
        if self.plain is None:
            # The sandwich is too small where a few amounts make up the total, and the
            # other where the variance is not the loss's.
            return np.sqrt(np.maximum(assumed, sandwich))
        # Rao and Scott's design effect, which is 1 for equal weights.
        return np.sqrt(assumed * sandwich / variances(self.plain))


def intercept_of(outcomes: Outcomes, level: float = 0.95) -> Estimate:
    """Return the best shift of the output, with the slope held at 1."""
    output = outcomes.link(outcomes.predicted)
    if (fit := _regress(outcomes, np.ones((len(output), 1)), output)) is None:
        return UNKNOWN
    return Estimate.normal(fit.coefficients[0], fit.errors(np.eye(1), level)[0], level)


def slope_of(outcomes: Outcomes, level: float = 0.95) -> Estimate:
    """Return the best factor on the output, with a free intercept."""
    if not varies(outcomes):
        return UNKNOWN
    output = outcomes.link(outcomes.predicted)
    standard = (output - output.mean()) / output.std()
    design = np.column_stack([np.ones(len(output)), standard])
    if (fit := _regress(outcomes, design, output)) is None:
        return UNKNOWN
    contrast = np.array([[0, 1 / output.std()]])
    slope = 1 + contrast[0] @ fit.coefficients
    return Estimate.normal(slope, fit.errors(contrast, level)[0], level)


def varies(outcomes: Outcomes) -> bool:
    """Tell whether the predictions differ by more than rounding."""
    return bool(np.ptp(outcomes.predicted) > 1e-9 * np.abs(outcomes.predicted).max())


def smooth_curve(outcomes: Outcomes, level: float = 0.95) -> pd.DataFrame:
    """Fit a restricted cubic spline of the output. It is empty if none fits."""
    curve = pd.DataFrame(columns=["prediction", "observed", "low", "high"], dtype=float)
    if not varies(outcomes):
        return curve
    output, rows = outcomes.link(outcomes.predicted), outcomes.weights.by_rows()
    first, last = rows.quantiles(output, [0.01, 0.99])
    points = np.linspace(first, last, _CURVE_POINTS)
    # Harrell's knots, and fewer where those leave no finite estimate.
    choices = [[0.05, 0.275, 0.5, 0.725, 0.95], [0.1, 0.5, 0.9], [0, 1]]
    for places in choices[int(outcomes.weights.effective < 500) :]:
        knots = np.unique(rows.quantiles(output, places))
        if len(knots) < 2 or not (
            fit := _regress(outcomes, _spline(output, knots), output)
        ):
            continue
        basis = _spline(points, knots)
        errors, shift = fit.errors(basis, level), basis @ fit.coefficients
        # Where a range has no events, a spline's end can fall almost without bound.
        fall = min(np.ptp(shift), np.ptp(points + shift))
        if outcomes.in_logs and len(knots) > 2 and fall > FARTHEST_LOG:
            continue
        at_rows = _spline(np.r_[first, knots, last], knots)
        # Between clusters of predictions no row holds a spline, and it can swing far.
        if errors.max() <= 1.2 * fit.errors(at_rows, level).max():
            break
    else:
        return curve
    middle = points + shift
    half = norm.isf((1 - level) / 2) * errors
    columns = np.column_stack([points, middle, middle - half, middle + half])
    return pd.DataFrame(outcomes.inverse_link(columns), columns=curve.columns)


def _spline(points: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return the natural cubic basis, (points, knots), straight beyond the knots."""
    points, knots = ((each - knots[0]) / np.ptp(knots) for each in (points, knots))
    basis = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    inside = points.clip(0, 1)
    return np.asarray(basis(inside) + (points - inside)[:, None] * basis(inside, 1))


def _regress(outcomes: Outcomes, design: np.ndarray, offset: np.ndarray) -> _Fit | None:
    """Fit the loss's GLM. Return None for no finite estimate."""
    weights, numeric, n_terms = outcomes.known, outcomes.objective, design.shape[1]
    if outcomes.quantile is not None or not weights.effective > n_terms + 1:
        return None
    objective = numeric or Classes(np.arange(2))
    y, weight = outcomes.observed, weights.weight
    if numeric and numeric.has_log_link:
        # The same GLM, with each row in a unit that keeps its output near 0.
        log_unit = (offset + np.median(offset)) / 2
        weight = weight * np.exp((2 - numeric.power) * (log_unit - log_unit.max()))
        y, offset = y / np.exp(log_unit), offset - log_unit
    target, is_linear = Target(y, weight, offset), objective.link_name == "identity"
    try:
        coefficients, outputs, last = fit_glm(
            design,
            objective,
            target,
            weight=weight,
            max_steps=1 if is_linear else 60,
            longest=np.inf if is_linear else 3,
            tolerance=1e-12 * weight.sum(),
        )
    except np.linalg.LinAlgError:
        return None
    inverse = last.covariance
    residual = objective.quadratic(outputs, target).residual[:, 0]
    # Where the outcomes are separated, the loss levels off and the steps do not.
    next_step = 0 if is_linear else np.abs(inverse @ (weight * residual @ design)).max()
    if not (next_step < 1e-3 and np.linalg.cond(last.hessian) < 1e12):
        return None

    squares = np.square(weight * residual) / weights.count
    sandwich = inverse @ gram(design, squares) @ inverse
    score = weight * residual / weights.weight.clip(1e-300)
    rows = weights, score[:, None] * design @ inverse
    if numeric is None:
        plain = inverse @ gram(design, weight * residual**2) @ inverse
        return _Fit(coefficients[:, 0], np.stack([inverse, sandwich]), plain, *rows)
    # Pearson's dispersion would be set by one claim on a day's exposure.
    dispersion = squares.sum() / (weight @ last.quadratic.curvature)
    dispersion /= 1 - n_terms / weights.effective
    covariances = np.stack([dispersion * inverse, sandwich])
    return _Fit(coefficients[:, 0], covariances, None, *rows)
