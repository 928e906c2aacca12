"""Inference on a few effects in a GLM that adjusts for many other terms.

An interval is that of the profile likelihood under Firth's penalty, scaled as by Rao
and Scott to the dispersion or to a sandwich, whichever is wider. A *contrast* is a
vector of weights on the coefficients: those of the design, and then of the strata.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import null_space
from scipy.sparse.linalg import LinearOperator
from scipy.special import expit
from scipy.stats import f, t

from .objectives import Classes, Hazards, Prediction, Quadratic, Target
from .solver import GLMFit, fit_glm, gram, in_nats

#: The prior variance of a coefficient that the rows alone should decide.
FREE = 1e4
#: A step moves no stratum further, since one of a few rows would overshoot.
_LONGEST = 4.0
#: The nats at which a fit stops, and the share of its reach to which an end is sought.
_TOLERANCE, _PRECISION = 1e-4, 0.01
#: A coefficient's prior is widened by what its square has over so many variances.
_CLEAR = 4.0
#: Degrees of freedom that stand for infinity.
_MANY = 1e9
#: A unit's residuals count as having lost at most this share of its errors.
_MAX_LEVERAGE = 0.99


def indicators(index: np.ndarray) -> sparse.csr_array:
    """Return a column of flags for each distinct value, (rows, values)."""
    index = np.unique(index, return_inverse=True)[1]
    return sparse.csr_array((np.ones(len(index)), (np.arange(len(index)), index)))


class _Covariance:
    """The inverse of a Hessian, with the strata eliminated so that they cost little."""

    def __init__(
        self, design: np.ndarray, strata: sparse.csr_array, precision: np.ndarray
    ) -> None:
        self.strata, self.precision = strata, precision
        self.totals = precision @ strata + 1 / FREE
        self.means = (strata.T * precision) @ design / self.totals[:, None]
        self.centred = design - strata @ self.means
        hessian = gram(self.centred, precision) + self.means.T @ self.means / FREE
        values, axes = np.linalg.eigh(hessian)
        self.root = axes / np.sqrt(1 + values.clip(0))

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        own, apart = np.split(vectors, [len(self.root)])
        own = self.root @ (self.root.T @ (own - self.means.T @ apart))
        return np.concatenate([own, (apart.T / self.totals).T - self.means @ own])

    @cached_property
    def blocks(self) -> tuple[np.ndarray, sparse.csr_array]:
        """A root of the covariance of the rows' outputs, in two blocks."""
        return self.centred @ self.root, (self.strata / np.sqrt(self.totals)).tocsr()

    @property
    def leverage(self) -> np.ndarray:
        """The share of each row's error that the fit takes up."""
        return np.asarray(self.precision * sum((v**2).sum(axis=1) for v in self.blocks))


class _Firth(NamedTuple):
    """An objective in which each row has half an event for each unit of `leverage`."""

    objective: Prediction
    #: (rows, 1), over the rows' weights.
    leverage: np.ndarray
    n_outputs: int = 1

    def quadratic(self, outputs: np.ndarray, target: Target) -> Quadratic:
        own, added = self.objective.quadratic(outputs, target), self.leverage
        is_logit = self.objective.link_name == "logit"
        p = expit(outputs) * is_logit
        # The penalty is half the log of the curvature, which is flat for gamma.
        slope = 1 - getattr(self.objective, "power", 1) / 2
        curvature = added * p * (1 - p)

        def loss(change: np.ndarray) -> np.ndarray:
            moved = outputs + change
            penalty = is_logit * np.logaddexp(0, moved) - slope * moved
            return np.asarray(own.loss(change) + (added * penalty)[:, 0])

        return Quadratic(
            own.residual + added * (slope - p),
            own.curvature + curvature[:, 0],
            lambda v: own.times(v) + curvature * v,
            loss,
        )


class Sample(NamedTuple):
    """Some rows' outcomes, and which of them belong together."""

    #: The weights add up to the number of observations.
    target: Target
    #: (rows,) indices that are equal among dependent rows, if there are any.
    groups: np.ndarray | None
    #: (rows,) indices that are equal among the periods of one subject.
    subject: np.ndarray


class Spread(NamedTuple):
    """An estimate of the errors of some contrasts."""

    #: (contrasts, contrasts).
    covariance: np.ndarray
    #: Its degrees of freedom.
    freedom: float


class AdjustedGLM:
    """A fit of one output, with a free intercept in each of any number of strata.

    Parameters
    ----------
    design : array of shape (rows, functions)
        Scaled so that each coefficient's prior is standard normal.
    strata : sparse array of shape (rows, strata)
    objective : Prediction
    sample : Sample
    effect : array of shape (functions + strata,)
        The contrast that Firth's penalty keeps finite.
    earlier : AdjustedGLM, optional
        A fit of the same rows, whose dispersion weighs the rows against the priors.
    """

    def __init__(
        self,
        design: np.ndarray,
        strata: sparse.csr_array,
        objective: Prediction,
        sample: Sample,
        effect: np.ndarray,
        earlier: "AdjustedGLM | None" = None,
    ) -> None:
        target, groups, subject = sample
        self.design, self.strata, self.target = design, strata, target
        self.is_linear = objective.link_name == "identity"
        near = objective.quadratic(target.offset[:, None], target)
        nats = in_nats(objective, near, target, 0)
        #: (rows,) what turns each row's loss into nats.
        self.nats: np.ndarray = earlier.nats / earlier.scale if earlier else nats
        precision = self.nats * near.curvature
        first = _Covariance(design, strata, precision)
        shares = precision * self.outputs(first(effect)) ** 2
        # The leverage of the effect and the intercept. That of all the other terms
        # would draw rare events' strata to even odds, and the effect to 0.
        own = shares / shares.sum().clip(1e-300) + precision / precision.sum()
        self.penalised: Any = objective
        if not self.is_linear:
            self.penalised = _Firth(objective, (own / self.nats)[:, None])
        fit = self._fit(design, target.offset, np.zeros(len(effect)))
        self.coefficients, self.fitted = fit.coefficients[:, 0], fit.outputs
        self.near = self.penalised.quadratic(fit.outputs, target)
        self.covariance = _Covariance(design, strata, self.nats * self.near.curvature)
        self._measure_errors(objective, groups)
        #: What undoes the inflation of a ratio of odds or hazards by terms that have
        #: few subjects each. For matched pairs it gives the conditional odds ratio.
        self.deflation = 1.0
        if isinstance(objective, Classes | Hazards):
            influence = self.outputs(self.covariance(effect))
            shares = np.bincount(subject, self.covariance.precision * influence**2)
            others = np.bincount(subject, self.covariance.leverage - own).clip(0, 0.5)
            lost = np.average(others, weights=shares)
            # No factor is exact for hazards. This one agrees with that to first order.
            is_odds = isinstance(objective, Classes)
            self.deflation = 1 - lost if is_odds else np.exp(-lost)

    def _measure_errors(self, objective: Prediction, groups: np.ndarray | None) -> None:
        target, nats = self.target, self.nats
        near = objective.quadratic(self.fitted, target)
        if getattr(objective, "quantile", None) is not None:
            # A fit runs through some rows, so y's density is taken with each left out.
            leverage = self.covariance.leverage.clip(0, 0.5)
            pull = leverage / (1 - leverage) * near.residual[:, 0] / near.curvature
            density = objective.quadratic(self.fitted - pull[:, None], target).curvature
            self.covariance = _Covariance(self.design, self.strata, nats * density)
        precision = self.covariance.precision
        left = precision * (1 - self.covariance.leverage).clip(1e-9)
        has_dispersion = not isinstance(objective, Classes | Hazards)
        #: The dispersion of the residuals, over that which `nats` assumes.
        self.scale: float = nats[0] / in_nats(objective, near, target, 0)[0]
        self.scale *= precision.sum() / left.sum() if has_dispersion else 1
        #: Its degrees of freedom, by Satterthwaite's rule.
        self.freedom = max(left.sum() ** 2 / (left @ precision), 1.0)
        #: Whether the rows are alike and independent, and the model fixes their noise.
        self.is_exact = not (
            has_dispersion or groups is not None or np.ptp(target.weight)
        )
        self.scores = nats * near.residual[:, 0]
        if groups is None:
            # Where one row stands for several, their scores do not add up as one.
            self.scores /= target.weight.mean() ** 0.5
        self.units = indicators(np.arange(len(nats)) if groups is None else groups).T

    def widening(self) -> np.ndarray:
        """Return factors on the design, which free the terms that the rows support."""
        variance = (self.covariance.root**2).sum(axis=1)
        # What the rows alone know of each coefficient, under the others' priors.
        kept = (1 - variance).clip(1e-9)
        squares = (self.coefficients[: len(kept)] / kept) ** 2
        beyond = squares - _CLEAR * self.scale * variance / kept
        return np.asarray(np.sqrt(1 + beyond.clip(0, FREE)))

    def gain(self, outputs: np.ndarray) -> float:
        """Return how much lower the deviance is at other outputs."""
        loss, moved = self.near.loss, outputs - self.fitted
        return float(2 * self.nats @ (loss(0 * moved) - loss(moved)))

    def outputs(self, coefficients: np.ndarray) -> np.ndarray:
        """Return what coefficients add to the rows' outputs."""
        own, apart = np.split(coefficients, [self.design.shape[1]])
        return np.asarray(self.design @ own + self.strata @ apart)

    def _fit(self, design: np.ndarray, offset: np.ndarray, start: np.ndarray) -> GLMFit:
        strata, n_own = self.strata, design.shape[1]
        both = LinearOperator(
            (len(design), len(start)),
            lambda v: design @ v[:n_own] + strata @ v[n_own:],
            lambda v: np.concatenate([design.T @ v, strata.T @ v]),
            dtype=float,
        )
        ones = np.ones((len(design), 1))
        return fit_glm(
            both,
            self.penalised,
            self.target,
            np.where(np.arange(len(start)) < n_own, 1, FREE),
            offset=offset[:, None],
            weight=self.nats,
            start=start[:, None],
            precondition=lambda near: _Covariance(
                design, strata, self.nats * near.quadratic.times(ones)[:, 0]
            ),
            longest=_LONGEST,
            tolerance=_TOLERANCE,
        )

    def spreads(self, contrasts: np.ndarray) -> list[Spread]:
        """Return the model's own covariance of contrasts, (any, coefficients).

        The second is the sandwich. Each unit's part is unbiased if the model holds, and
        the degrees of freedom are Bell and McCaffrey's.
        """
        solved, precision = self.covariance(contrasts.T), self.covariance.precision
        influence = self.outputs(solved)
        of_rows = gram(influence, precision)
        of_priors = contrasts @ solved - of_rows
        modelled = self.scale / self.deflation * of_rows + of_priors
        if self.is_exact:
            return [Spread(modelled, _MANY)]
        sums, freedoms = [], []
        for each in influence.T:
            weighted = self.units * (precision * each)
            whole, (own, apart) = (
                weighted @ each,
                (weighted @ v for v in self.covariance.blocks),
            )
            lost = (own**2).sum(axis=1) + (apart**2).sum(axis=1)
            scale = 1 / (1 - (lost / whole.clip(1e-300)).clip(0, _MAX_LEVERAGE))
            sums.append(self.units @ (self.scores * each) * scale**0.5)
            own, apart = (v * scale[:, None] ** 0.5 for v in (own, apart))
            blocks = (own.T @ own, 1), (apart.T @ own, 2), (apart.T @ apart, 1)
            between = sum(n * (v**2).sum() for v, n in blocks) - scale**2 @ lost**2
            within = scale * (whole - lost)
            freedoms.append(within.sum() ** 2 / max(within @ within + between, 1e-300))
        sandwich = np.dot(sums, np.transpose(sums)) + of_priors
        return [Spread(modelled, self.freedom), Spread(sandwich, max(1, *freedoms))]

    def deviance(self, contrasts: np.ndarray, change: np.ndarray) -> float:
        """Return twice the loss that is added by changing contrasts of the design."""
        solved, n_own = self.covariance(contrasts.T), self.design.shape[1]
        weights = np.linalg.lstsq(contrasts @ solved, change)[0]
        if self.is_linear:
            return float(change @ weights)
        own, apart = np.split(self.coefficients + solved @ weights, [n_own])
        free = null_space(contrasts[:, :n_own])
        fixed = own - free @ (own @ free)
        offset = self.target.offset + self.design @ fixed
        fit = self._fit(self.design @ free, offset, np.append(own @ free, apart))
        own, apart = np.split(fit.coefficients[:, 0], [free.shape[1]])
        squares = np.append(fixed + free @ own, apart) ** 2 - self.coefficients**2
        priors = squares[:n_own].sum() + squares[n_own:].sum() / FREE
        return float(max(priors - self.gain(fit.outputs), 0))

    def p_value(self, contrasts: np.ndarray, estimates: np.ndarray) -> float:
        """Test whether contrasts with these estimates are all 0."""

        def wald(covariance: np.ndarray) -> float:
            return float(estimates @ np.linalg.lstsq(covariance, estimates)[0])

        plain = max(wald(contrasts @ self.covariance(contrasts.T)), 1e-300)
        ratio = self.deviance(contrasts, -estimates) / plain / len(estimates)
        return max(
            f.sf(ratio * wald(covariance), len(estimates), freedom)
            for covariance, freedom in self.spreads(contrasts)
        )

    def reach(self, contrast: np.ndarray, level: float) -> float:
        """Return the half-width of Wald's interval for a contrast."""
        return max(
            t.ppf(0.5 + level / 2, freedom) * covariance.clip(0).item() ** 0.5
            for covariance, freedom in self.spreads(contrast[None])
        )

    def ends(self, contrast: np.ndarray, level: float) -> np.ndarray:
        """Return the ends of a contrast's interval, less its estimate."""
        reach = self.reach(contrast, level)
        goal = reach**2 / (contrast @ self.covariance(contrast))

        def excess(change: float) -> float:
            found = self.deviance(contrast[None], np.array([change]))
            return float(np.log(max(found, 1e-9) / goal))

        return np.array([_root(excess, side * reach) for side in (-1, 1)])


def _root(excess: Callable[[float], float], start: float) -> float:
    """Find where the log of a deviance, about that of a square, falls to 0."""
    found, power = excess(start), 2.0
    for _ in range(10):
        step = np.clip(-found / power, -1, 1)
        start *= np.exp(step)
        if abs(step) < _PRECISION:
            break
        before, found = found, excess(start)
        power = np.clip((found - before) / step, 0.5, 20)
    return start
