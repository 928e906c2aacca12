"""Predictions and outcomes, and their calibration: intercept, slope and spline."""

import copy
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline
from scipy.special import expit, logit
from scipy.stats import norm

from .._base.estimates import UNKNOWN, Estimate, Weights, share_of
from .._data.grouping import cut
from .._glm.objectives import Classes, Target
from .._glm.objectives.quantities import FARTHEST_LOG, Quantities
from .._glm.solver import fit_glm, gram

#: No probability counts as nearer to 0 or 1, which isotonic regression can reach.
SUREST = 1e-6
_CURVE_POINTS = 100


class Outcomes:
    """What was predicted for each row, and what happened.

    For a classifier, `predicted` is the probability of an event, `observed` is whether
    it occurred, and `objective` is None. `offset` is the known part of each output.
    """

    def __init__(
        self,
        predicted: np.ndarray,
        observed: np.ndarray,
        weights: Weights,
        objective: Quantities | None,
        offset: Any = 0.0,
    ) -> None:
        self.offset = np.broadcast_to(offset, len(predicted))
        self.predicted, self.observed = predicted, observed.astype(float)
        self.weights, self.objective = weights, objective
        self.in_logs = objective is not None and objective.has_log_link
        self.quantile = None if objective is None else objective.quantile

    def __getitem__(self, rows: Any) -> "Outcomes":
        parts = self.predicted[rows], self.observed[rows], self.weights[rows]
        return Outcomes(*parts, self.objective, self.offset[rows])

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

    @property
    def learned(self) -> np.ndarray:
        """The predictions at a typical offset, which differ by what was learned."""
        if not np.ptp(self.offset):
            return self.predicted
        typical = self.link(self.weights.mean(self.inverse_link(self.offset)))
        output = self.link(self.predicted) - self.offset + typical
        # Rounding must not part the rows that differ only in their offset.
        return self.inverse_link(output.astype(np.float32).astype(float))

    def bins(self, n_bins: int) -> np.ndarray:
        """Return each row's place among bins of equally many rows."""
        # Equal rows' predictions can differ in the last bit, which must not part them.
        fraction, exponent = np.frexp(self.learned)
        rounded = np.ldexp(fraction.round(12), exponent)
        return cut(rounded, np.arange(n_bins) / n_bins, self.weights.by_rows())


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
    if (fit := _regress(outcomes, np.ones((len(outcomes.offset), 1)))) is None:
        return UNKNOWN
    return Estimate.normal(fit.coefficients[0], fit.errors(np.eye(1), level)[0], level)


def slope_of(outcomes: Outcomes, level: float = 0.95) -> Estimate:
    """Return the best factor on the output less any offset, with a free intercept."""
    if not varies(outcomes):
        return UNKNOWN
    if (fit := _regress(outcomes, _line(outcomes))) is None:
        return UNKNOWN
    contrast = np.array([[0, 1 / outcomes.link(outcomes.learned).std()]])
    slope = 1 + contrast[0] @ fit.coefficients
    return Estimate.normal(slope, fit.errors(contrast, level)[0], level)


def recalibrated(outcomes: Outcomes, *, slope: bool) -> Outcomes | None:
    """Mend the predictions' level, and their `slope`. None says that nothing fits."""
    output, twin = outcomes.link(outcomes.predicted), copy.copy(outcomes)
    design = _line(outcomes) if slope else np.ones((len(output), 1))
    if outcomes.quantile is not None:
        errors = outcomes.link(outcomes.observed) - output
        shift = outcomes.weights.quantiles(errors, outcomes.quantile)
    elif fit := _regress(outcomes, design):
        shift = design @ fit.coefficients
    else:
        return None
    twin.predicted = outcomes.inverse_link(output + shift)
    return twin


def _line(outcomes: Outcomes) -> np.ndarray:
    output = outcomes.link(outcomes.learned)
    return np.c_[np.ones(len(output)), (output - output.mean()) / output.std()]


def varies(outcomes: Outcomes) -> bool:
    """Tell whether the predictions differ by more than rounding."""
    return bool(np.ptp(outcomes.learned) > 1e-9 * np.abs(outcomes.learned).max())


def smooth_curve(outcomes: Outcomes, level: float = 0.95) -> pd.DataFrame:
    """Fit a restricted cubic spline of the output. It is empty if none fits."""
    curve = pd.DataFrame(columns=["prediction", "observed", "low", "high"], dtype=float)
    if not varies(outcomes):
        return curve
    output, rows = outcomes.link(outcomes.learned), outcomes.weights.by_rows()
    first, last = rows.quantiles(output, [0.01, 0.99])
    points = np.linspace(first, last, _CURVE_POINTS)
    # Harrell's knots, and fewer where those leave no finite estimate.
    choices = [[0.05, 0.275, 0.5, 0.725, 0.95], [0.1, 0.5, 0.9], [0, 1]]
    for places in choices[int(outcomes.weights.effective < 500) :]:
        knots = np.unique(rows.quantiles(output, places))
        if len(knots) < 2 or not (fit := _regress(outcomes, _spline(output, knots))):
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


def _regress(outcomes: Outcomes, design: np.ndarray) -> _Fit | None:
    """Fit the loss's GLM on top of the output. Return None for no finite estimate."""
    weights, numeric, n_terms = outcomes.known, outcomes.objective, design.shape[1]
    if outcomes.quantile is not None or not weights.effective > n_terms + 1:
        return None
    objective = numeric or Classes(np.arange(2))
    y, weight = outcomes.observed, weights.weight
    offset = outcomes.link(outcomes.predicted)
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
