"""A numeric target, under one of six losses."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import expit
from torch import Tensor

from ..._base.disclosure import blur
from ..._data.grouping import cut
from ..._data.vectors import read_quantities
from .base import Prediction, Quadratic, Target, Weighing

LOSSES = ("squared_error", "absolute_error", "quantile", "poisson", "gamma", "tweedie")
#: The standard deviation of a scaled target. With it, chance moves a slope as far as
#: it moves one in log-odds, so that the same priors serve.
_SPREAD = 2.0
#: A fit closer than this, in the scaled target's deviance, counts as no closer.
_EXACT = 1e-6
#: The running deviance spans about this many steps, and at least this many rows.
_STEPS, _ROWS = 10, 200
#: No log of a ratio to the mean goes further in training.
FARTHEST_LOG = 30.0
#: The same in a GLM, whose steps would stall at a limit that its rows can reach.
_FARTHEST_IN_GLM = 200.0
#: In training, a pinball loss counts no error as larger than this.
_OUTLIER = 5 * _SPREAD
#: Adam's steps are too short to follow a target that grows this many times.
_OUTGROWN = 4.0
#: Among this many rows, none should have this share of the squares about the median.
_MANY_ROWS, _DOMINANT = 15, 0.98
_STRATA = 4
#: The least `information`.
_FAINTEST = 0.05
#: The share of the mean curvature that a row far from a pinball's corner gets.
_DAMPING = 0.02


@dataclass
class Quantities(Prediction):
    """The target is y less `centre`, in units of `unit`. There is one output.

    The deviance is divided by its own running mean. That makes the loss a likelihood
    in nats, against which the priors weigh alike however noisy y is.
    """

    #: The quantile of a pinball loss, or None.
    quantile: float | None
    #: The variance is the mean to this power: 0, or from 1 to 2 under a log link.
    power: float
    centre: float = 0.0
    unit: float = 1.0
    #: Whether y has had a single value so far.
    is_constant: bool = True
    #: The running mean deviance, and the nats a row that each e-fold of it is worth.
    deviance: float = 0.0
    nats: float = 0.5
    #: How much a row tells of the output, up to 1 for as much as a fair label does.
    information: float = 1.0
    #: Whether a pinball loss was asked for, which at 0.5 is half the absolute error.
    is_pinball: bool = False
    #: Nine in ten of the first targets that were not 0 lay this near to 0.
    reach: float | None = None

    n_outputs = 1
    constant_name = "the best constant"

    @classmethod
    def of(cls, loss: str, quantile: float, power: float) -> "Quantities":
        """Return the objective of this loss, not yet scaled."""
        quantiles = {"absolute_error": 0.5, "quantile": float(quantile)}
        powers = {"poisson": 1.0, "gamma": 2.0, "tweedie": float(power)}
        is_pinball = loss == "quantile"
        return cls(quantiles.get(loss), powers.get(loss, 0.0), is_pinball=is_pinball)

    def read(self, y: Any, n_rows: int, argument: str) -> np.ndarray:
        """Return y as numbers that the loss allows."""
        numbers = read_quantities(y, n_rows, argument)
        bad = np.flatnonzero(numbers <= 0 if self.power == 2 else numbers < 0)
        if self.power and len(bad):
            allowed = "above 0" if self.power == 2 else "at least 0"
            raise ValueError(
                f"Under this loss {argument} must be {allowed}, but {len(bad):,} of "
                f"its values are not, first {numbers[bad[0]]:g} at position {bad[0]}. "
                "Correct those rows, or choose another loss: 'tweedie' with a power "
                "under 2 allows zeros, and 'squared_error' any number."
            )
        return numbers

    def scaled_to(
        self, y: np.ndarray, weight: np.ndarray, offset: np.ndarray | None = None
    ) -> "Quantities":
        """Return a copy whose centre and unit suit these numbers, less any offset."""
        if offset is not None:
            rest = y if self.power else y - offset
            # What the subtraction's rounding leaves is no scale to learn on.
            is_flat = np.ptp(rest / 2) <= 2**-52 * np.abs(y).max()
            scaled = self.scaled_to(rest[:1] if is_flat else rest, weight)
            # Even where y does not vary, the prediction follows the offset.
            return replace(scaled, is_constant=False)
        largest, is_constant = np.abs(y).max(), bool(y.min() == y.max())
        if self.power and not largest:
            raise ValueError(
                "y is 0 in every row, and a log link needs some value above 0. Train "
                "on rows that include some, or use loss='squared_error'."
            )
        centre, unit = (0.0, y[0]) if self.power else (y[0], 1.0)
        if not is_constant:
            # Squares of the raw numbers could overflow.
            small, shares = y / largest, weight / weight.max()
            mean = partial(np.average, weights=shares)
            if self.power:
                unit = mean(small) * largest
            elif self.quantile is None:
                spread = math.sqrt(mean((small - mean(small)) ** 2))
                centre, unit = mean(small) * largest, spread / _SPREAD * largest
            else:
                # Outliers, which these losses are chosen for, must not set the scale.
                centre = blur([_quantile(y, 0.5, shares)], y).item()
                away = np.abs(small - centre / largest)
                typical = _quantile(away, 0.5, (away > 0) * shares)
                unit = 1.25 * mean(away.clip(0, 10 * typical)) / _SPREAD * largest
        return replace(
            self,
            centre=float(centre),
            unit=float(unit),
            is_constant=is_constant,
            # Over a deviance of 0, a huge first gradient inflates Adam's second moment.
            deviance=float(is_constant),
        )

    @property
    def link_name(self) -> str:
        """The name of the link."""
        return "log" if self.power else "identity"

    @property
    def origin(self) -> float:
        """What users see for an output of 0."""
        return math.log(self.unit) if self.has_log_link else self.centre

    @property
    def step(self) -> float:
        """What users see for each unit of output."""
        return 0.0 if self.is_constant else 1.0 if self.has_log_link else self.unit

    @property
    def loss_unit(self) -> float:
        """What turns `row_losses` into the loss that scikit-learn's metrics give."""
        if self.quantile is None:
            return self.unit ** (1 - self.power) * self.unit
        is_absolute = self.quantile == 0.5 and not self.is_pinball
        return self.unit if is_absolute else self.unit / 2

    def unscaled(self) -> Self:
        """Return the objective whose y is the target itself."""
        return replace(self, centre=0.0, unit=1.0)

    def encode(self, y: Any, n_rows: int, argument: str) -> np.ndarray:
        """Return y, scaled."""
        return self.scale(self.read(y, n_rows, argument))

    def scale(self, y: np.ndarray) -> np.ndarray:
        """Turn numbers in y's units into a target."""
        return (y - self.centre) / self.unit

    def decode(self, target: np.ndarray) -> np.ndarray:
        """Undo `scale`."""
        return target * self.unit + self.centre

    def as_target(self, outputs: np.ndarray) -> np.ndarray:
        """Return the target that a network's outputs predict."""
        if not self.has_log_link:
            return outputs
        return np.exp(outputs.clip(-FARTHEST_LOG, FARTHEST_LOG))

    def dominant_row(self, target: Target) -> int | None:
        """Return the row, if any, that pulls a mean further than all the others do."""
        y, weight = target.values, target.weight / target.weight.max()
        if self.quantile is not None:
            return None
        if self.has_log_link:
            y, weight = y / np.exp(target.offset), weight * np.exp(target.offset)
        else:
            y = y - target.offset
        pulls = np.square(weight * (y - _quantile(y, 0.5, weight)))
        is_many = np.count_nonzero(pulls) >= _MANY_ROWS
        row = int(pulls.argmax())
        return row if is_many and pulls[row] > _DOMINANT * pulls.sum() else None

    def is_outgrown(self, target: np.ndarray) -> bool:
        """Tell whether these targets are on a far larger scale than the first ones."""
        sizes = np.abs(target[target != 0])
        far = 0 if self.reach is None else (sizes > _OUTGROWN * self.reach).sum()
        return bool(far > len(sizes) / 2 + 2)

    def weigh(self, target: Target, *, whole: bool) -> Weighing:
        """Weigh all values alike, and start the running deviance at a constant's."""
        if self.reach is None and target.values.any():
            sizes = np.abs(target.values[target.values != 0])
            self.reach = blur([np.quantile(sizes, 0.9, method="lower")], sizes).item()
        if not self.deviance:
            y, weight = target.values, target.weight / target.weight.max()
            constant = target.offset + self.best_shift(target.offset, y, weight)
            if self.quantile is not None:
                y = y.clip(constant - _OUTLIER, constant + _OUTLIER)
            self.deviance = _EXACT + float(
                np.average(self._row_deviances(constant, y), weights=weight)
            )
            self.nats = 0.5 if self.quantile is None else 1.0
            if self.has_log_link:
                # Where most rows are 0, the deviance understates the noise.
                target = target._replace(weight=weight / weight.mean())
                quadratic = self.quadratic(constant[:, None], target)
                dispersion = self.dispersion(quadratic, target.weight, 0)
                self.nats *= self.deviance / dispersion
                curvature = (target.weight * quadratic.curvature).mean() / dispersion
                self.information = float(np.clip(_SPREAD**2 * curvature, _FAINTEST, 1))
        return Weighing()

    def strata(self, target: np.ndarray) -> np.ndarray:
        """Return each row's quartile, with equal values in one."""
        return cut(target, np.arange(_STRATA) / _STRATA)

    def baseline(self, target: Target, n_rows: int) -> np.ndarray:
        """Return the mean, its log, or the quantile."""
        return np.array([self.best_shift(target.offset, target.values, target.weight)])

    def best_shift(
        self, outputs: np.ndarray, target: np.ndarray, weight: np.ndarray
    ) -> float:
        """Return the constant that, added to every output, lowers the loss most."""
        if self.quantile is not None:
            return _quantile(target - outputs, self.quantile, weight)
        if not self.has_log_link:
            return float(np.average(target - outputs, weights=weight))
        weight = weight * np.exp((2 - self.power) * outputs)
        ratio = np.average(target * np.exp(-outputs), weights=weight)
        return math.log(max(ratio, _EXACT))

    def _deviances(self, outputs: Tensor, target: Tensor, reach: float) -> Tensor:
        error, p = target - outputs, self.power
        if self.quantile is not None:
            return 2 * torch.maximum(self.quantile * error, (self.quantile - 1) * error)
        if not p:
            return error.square()
        log = outputs.clamp(-reach, reach)
        if p == 1:
            return 2 * (target.xlogy(target) - target * (log + 1) + log.exp())
        if p == 2:
            return 2 * (log - target.clamp(min=1e-30).log() + target / log.exp() - 1)
        best = target ** (2 - p) / ((1 - p) * (2 - p))
        return 2 * (
            best
            - target * ((1 - p) * log).exp() / (1 - p)
            + ((2 - p) * log).exp() / (2 - p)
        )

    def _row_deviances(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        fitted, seen = (torch.tensor(v, device="cpu") for v in (outputs, target))
        return self._deviances(fitted, seen, _FARTHEST_IN_GLM).numpy()

    def _mean_deviance(self, outputs: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        """Score each member alone, by its mean output over draws."""
        outputs, target = outputs.mean(dim=0).squeeze(1), target.movedim(0, -1)
        if self.quantile is not None:
            # The gradient stays the same, and an outlier cannot pass for noise.
            # Before torch 2.10, MPS cannot broadcast a tensor to its bounds.
            near = outputs.detach()
            target = target.expand_as(near).clamp(near - _OUTLIER, near + _OUTLIER)
        each = self._deviances(outputs, target, FARTHEST_LOG)
        return (each * weight.T).mean()

    def loss(self, outputs: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        """Return the log of the mean deviance, in nats a row."""
        share = weight.mean().clamp(min=1e-12)
        mean = self._mean_deviance(outputs, target, weight) / share
        return self.nats * share * (mean.clamp(min=0) + _EXACT).log()

    def training_loss(self, outputs: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        """Return the tangent of `loss` at the running deviance, which moves on."""
        mean = self._mean_deviance(outputs, target, weight)
        rate = 0 if self.is_constant else min(1 / _STEPS, len(target) / _ROWS)
        self.deviance += rate * (max(mean.item(), 0) + _EXACT - self.deviance)
        return self.nats * (mean / self.deviance + math.log(self.deviance) - 1)

    def predict(self, draws: np.ndarray, *, link_first: bool) -> np.ndarray:
        """Return predictions in y's units, (rows,). Draws are averaged before the link.

        That keeps a prediction the exact sum, or product, of its terms.
        """
        return self.link(self.origin + self.step * draws[:, 0].mean(axis=0))

    def traced_predict(self, draws: Tensor, *, link_first: bool) -> Tensor:
        """Do as `predict` on tensors."""
        # The exporter would round a bare number to 32 bits.
        step, origin = (draws.new_tensor([v]) for v in (self.step, self.origin))
        output = draws[:, 0].mean(dim=0) * step + origin
        return output.exp() if self.has_log_link else output

    def pool(self, outputs: Tensor) -> Tensor:
        """Return the mean, or under a log link the log of the mean."""
        if not self.has_log_link:
            return outputs.mean(dim=0)
        most = outputs.amax(dim=0)
        return most + (outputs - most).exp().mean(dim=0).log()

    def link(self, output: np.ndarray) -> np.ndarray:
        """Turn outputs as users see them into predictions."""
        if not self.has_log_link:
            return output
        return np.full_like(output, self.unit) if self.is_constant else np.exp(output)

    def by_row(self, terms: np.ndarray) -> np.ndarray:
        """Return (rows, ...), in y's units or in logs."""
        return np.moveaxis(terms, -1, 0)[..., 0] * self.step

    def squared_sizes(self, terms: np.ndarray) -> np.ndarray:
        """Return squares in the unit of the outputs."""
        return (terms / (self.step or 1)) ** 2

    def row_losses(self, prediction: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Return each row's deviance, on the scaled target."""
        outputs = self.scale(prediction)
        if self.has_log_link:
            outputs = np.log(outputs.clip(1e-300))
        return self._row_deviances(outputs, target)

    def quadratic(self, outputs: np.ndarray, target: Target) -> Quadratic:
        """Return half the deviance near these outputs, or a rounded pinball loss."""
        y = target.values[:, None]

        def loss(change: np.ndarray) -> np.ndarray:
            if self.quantile is None:
                return self._row_deviances(outputs + change, y)[:, 0] / 2
            error = (y - outputs - change)[:, 0]
            return self.quantile * error + width * np.logaddexp(0, -error / width)

        if self.quantile is not None:
            errors = np.abs(y - outputs)[:, 0]
            noise = np.average(errors.clip(0, _OUTLIER), weights=target.weight)
            width = (noise + _EXACT) * len(y) ** (-1 / 3)
            above = expit((outputs - y) / width)
            residual, own = self.quantile - above, above * (1 - above) / width
            # Most rows are far from the corner, so all expect the mean curvature.
            density = np.average(own[:, 0], weights=target.weight)
            curvature = np.full_like(outputs, density + _EXACT)
            # Steps by that mean would crawl where many other rows tie at the corner.
            hessian = own + _DAMPING * curvature
        else:
            mean, slope = outputs, np.ones_like(outputs)
            if self.has_log_link:
                mean = slope = np.exp(outputs.clip(-_FARTHEST_IN_GLM, _FARTHEST_IN_GLM))
            residual = (y - mean) * slope ** (1 - self.power)
            hessian = curvature = slope ** (2 - self.power)
        return Quadratic(residual, curvature[:, 0], lambda v: hessian * v, loss)

    def dispersion(
        self, quadratic: Quadratic, weight: np.ndarray, n_fitted: float
    ) -> float:
        """Return the dispersion of the weighted residuals.

        Pearson's estimate would let one claim on a day's exposure set it.
        """
        squares = np.square(weight * quadratic.residual[:, 0]).sum()
        left = _left_by_fit(weight * quadratic.curvature, n_fitted)
        return float(squares / left + _EXACT * weight.mean())


def _left_by_fit(precision: np.ndarray, n_fitted: float) -> float:
    """Return the rows' summed precision, less the shares that their leverages take.

    The odds of a row's leverage grow with its precision. Were leverages taken as equal,
    a fit that passed through a few counts among zeros would seem to have no noise.
    """
    logs = np.log(precision[precision > 0])
    if (n_fitted := min(n_fitted, len(logs) - 1)) < 1e-6:
        return float(precision.sum())
    shift = brentq(lambda v: expit(logs + v).sum() - n_fitted, -800, 800)
    return float(n_fitted * np.exp(-shift))


def _quantile(numbers: np.ndarray, share: float, weight: np.ndarray) -> float:
    return float(np.quantile(numbers, share, weights=weight, method="inverted_cdf"))
