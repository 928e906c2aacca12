"""Regress outcomes on the model's output: Cox's intercept and slope, and a spline."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline
from scipy.stats import norm

from .._base.estimates import UNKNOWN, Estimate
from ._calibration import Outcomes

_MAX_STEPS = 60
_CURVE_POINTS = 100


class _Fit(NamedTuple):
    coefficients: np.ndarray
    #: The errors under the loss's own variance and under the residuals', stacked.
    covariances: np.ndarray
    #: The first, as it would be if the weights were counts of equally many rows.
    plain: np.ndarray | None

    def errors(self, contrasts: np.ndarray) -> np.ndarray:
        """Return the standard error of each row of `contrasts` @ coefficients."""

        def variances(covariance: np.ndarray) -> np.ndarray:
            return ((contrasts @ covariance) * contrasts).sum(axis=-1).clip(1e-300)

        assumed, sandwich = variances(self.covariances)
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
    return Estimate.normal(fit.coefficients[0], fit.errors(np.eye(1))[0], level)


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
    return Estimate.normal(slope, fit.errors(contrast)[0], level)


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
        errors, at_rows = fit.errors(basis), _spline(np.r_[first, knots, last], knots)
        # Between clusters of predictions no row holds a spline, and it can swing far.
        if errors.max() <= 1.2 * fit.errors(at_rows).max():
            break
    else:
        return curve
    middle = points + basis @ fit.coefficients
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
    """Fit the loss's GLM by Fisher scoring. Return None for no finite estimate."""
    y, weights = outcomes.observed, outcomes.known
    weight, is_binary = weights.weight, outcomes.objective is None
    is_linear, n_terms = not is_binary and not outcomes.in_logs, design.shape[1]
    if outcomes.quantile is not None or not weights.effective > n_terms + 1:
        return None

    def scores(coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's score and its expected curvature."""
        mean = outcomes.inverse_link(offset + design @ coefficients)
        if is_binary:
            return y - mean, mean * (1 - mean)
        rate = mean if outcomes.in_logs else np.ones(len(y))
        factor = rate / outcomes.variance(mean)
        return (y - mean) * factor, rate * factor

    def gram(by_row: np.ndarray) -> np.ndarray:
        return np.asarray(design.T @ (by_row[:, None] * design))

    coefficients = np.zeros(n_terms)
    for _ in range(_MAX_STEPS):
        score, curvature = scores(coefficients)
        if not np.linalg.cond(information := gram(weight * curvature)) < 1e12:
            return None
        step = np.linalg.solve(information, design.T @ (weight * score))
        if is_linear:
            coefficients += step
            break
        if (longest := np.abs(step).max()) < 1e-8:
            break
        step *= min(1, 3 / longest)
        # The loss is convex, so a step that passes its least point shows in the slope.
        moves = weight * (design @ step)
        for _ in range(30):
            if moves @ scores(coefficients + step)[0] >= -0.5 * (moves @ score):
                break
            step /= 2
        coefficients += step
    else:
        return None

    score, curvature = scores(coefficients)
    inverse = np.linalg.inv(information)
    sandwich = inverse @ gram(weights.squares * score**2) @ inverse
    if is_binary:
        plain = inverse @ gram(weight * score**2) @ inverse
        return _Fit(coefficients, np.stack([inverse, sandwich]), plain)
    # Pearson's dispersion would be set by one claim on a day's exposure.
    dispersion = weights.squares @ score**2 / (weight @ curvature)
    dispersion /= 1 - n_terms / weights.effective
    return _Fit(coefficients, np.stack([dispersion * inverse, sandwich]), None)
