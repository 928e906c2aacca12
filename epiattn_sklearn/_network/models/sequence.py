"""A fitted sequence network, with the scale of each variable."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import ndtri
from torch import Generator, Tensor, from_numpy

from ..._base.batches import stack_rows
from ..._base.disclosure import blurred_knots
from ..._base.messages import progress
from ..._data.sequences import Sequences, lengths
from ..._data.support import Support
from ..._glm.objectives import Prediction, Target
from ..modules.retain import Design, Pass, Retain
from .base import Predictor

#: Each step of a batch has a fixed cost. Were batches to shrink as the rows lengthen,
#: the time would grow with the square of the steps.
_FEWEST_ROWS = 64
#: Only this bound on rows times steps times variables makes a batch smaller.
_BATCH_READINGS = 2**22
_KNOTS = 65
_LONGEST_PERIOD = 128
_SHARE_STEPS = 20
#: The prior standard deviation of the log of the factor on the logits. It is small,
#: since the rows that tell it also chose the epoch, and so flatter the model.
_SHARPNESS_SD = 0.08


class SequenceModel(Predictor):
    """The fitted part of the sequence classifier. Values are (rows, steps, variables).

    `scales` has a (2, knots) array for each variable: values and their scores. It
    has no knots where training had no reading.
    """

    network: Retain
    link_first = True

    def __init__(
        self,
        scales: list[np.ndarray],
        network: Retain,
        objective: Prediction,
        support: Support,
    ) -> None:
        self.support = support
        self.scales, self.network, self.objective = scales, network, objective

    @classmethod
    def start(
        cls,
        values: np.ndarray,
        design: Design,
        objective: Prediction,
        generator: Generator,
    ) -> Self:
        """Return an untrained model for these training rows."""
        learn = _rank_scale if design.rich else _standard_scale
        # A row holds a value once, however often it repeats the reading.
        held = np.sort(values, axis=1)
        held[:, 1:][held[:, 1:] == held[:, :-1]] = np.nan
        held = held.reshape(-1, values.shape[2])
        columns = (column[~np.isnan(column)] for column in np.moveaxis(values, 2, 0))
        scales = [
            learn(column, own) if len(column) else np.empty((2, 0))
            for column, own in zip(columns, held.T, strict=True)
        ]
        period = int(np.clip(lengths(values).max(), 8, _LONGEST_PERIOD))
        design = replace(design, period=period)
        network = Retain(len(scales), design, objective.n_outputs, generator)
        support = Support.learn(held, bool((lengths(values) == 0).any()))
        return cls(scales, network, objective, support)

    @property
    def batch_rows(self) -> int:
        """How many rows of a single step one batch takes."""
        return self.network.batch_cells

    def split(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """Yield `values` a batch at a time."""
        fewest = int(np.clip(_BATCH_READINGS // values[0].size, 1, _FEWEST_ROWS))
        size = max(fewest, self.batch_rows // values.shape[1])
        starts = range(0, len(values), size)
        for start in progress(starts, "Sequences") if len(starts) > 1 else starts:
            yield values[start : start + size]

    def chunks(self, data: Sequences) -> Iterator[np.ndarray]:
        """Yield the values of `data`, a batch at a time."""
        return (piece.astype(float, copy=False) for piece in self.split(data.values))

    def inputs(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Scale the values, carry them forward, and put each row's last step first."""
        score: np.ndarray = np.full(values.shape, np.nan)
        for variable, (knots, scores) in enumerate(self.scales):
            if len(knots):
                column = values[:, :, variable]
                read = ~np.isnan(column)
                score[:, :, variable][read] = np.interp(column[read], knots, scores)
        length = lengths(score)
        fresh = ~np.isnan(score)
        if self.network.design.rich:
            for step in range(1, score.shape[1]):
                np.copyto(score[:, step], score[:, step - 1], where=~fresh[:, step])
        known = ~np.isnan(score)
        score[~known] = 0
        score, known, fresh = (_turned(a, length) for a in (score, known, fresh))
        return {"score": score, "known": known, "fresh": fresh, "length": length}

    def novel(self, values: np.ndarray) -> np.ndarray:
        """Flag rows with a variable that is far out of range, or new since training."""
        return self.support.novel(values, self.support.outside(values))

    def sharpen(self, draws: np.ndarray, target: Target) -> None:
        """Scale the logits as the `draws` of held-out rows call for.

        Dropout, early stopping and averaging each draw them in.
        """
        weight = target.weight / target.weight.mean()
        draws = draws + self._shift(draws, target)
        # About this point, a change of scale leaves the classes' shares nearly alone.
        pull = weight * (1 - np.square(self.combine(draws)).sum(axis=1)) + 1e-12
        centre = np.average(draws.mean(axis=0), axis=1, weights=pull)[:, None]

        def loss(log: float) -> float:
            moved = centre + np.exp(log) * (draws - centre)
            losses = self.objective.row_losses(self.combine(moved), target.values)
            return float(weight @ losses + (log / _SHARPNESS_SD) ** 2 / 2)

        factor = np.exp(minimize_scalar(loss, bounds=(-1, 1)).x)
        self.network.output_weight.copy_((factor * self.network.output_weight).float())

    def match_shares(self, values: np.ndarray, target: Target) -> None:
        """Move the intercept until these rows' mean probabilities are their shares.

        Training hides variables, and the noise of that lifts a rare class's mean
        probability. With nothing hidden, it would be too low.
        """
        draws = np.concatenate([self.draws(v) for v in self.split(values)], axis=2)
        self.shift(from_numpy(self._shift(draws, target)))

    def _shift(self, draws: np.ndarray, target: Target) -> np.ndarray:
        """Return what gives each class its share when added to draws, (outputs, 1)."""
        weight, shift = target.weight / target.weight.mean(), np.zeros(draws.shape[1])
        # Half a row more of each class keeps the shift finite where one is absent.
        wanted = np.bincount(target.values, weight, len(self.objective.classes)) + 0.5
        for _ in range(_SHARE_STEPS):
            step = np.log(
                wanted / (weight @ self.combine(draws + shift[:, None]) + 0.5)
            )
            shift += np.diff(step) if len(shift) == 1 else step
        return shift[:, None]

    def terms(
        self, values: np.ndarray, *, contributions: bool
    ) -> dict[str, np.ndarray]:
        """Take one batch apart, into means and spreads over members and draws."""
        inputs = self.tensors(values)
        parts = (
            self._moments(done, values.shape[1], contributions=contributions)
            for done in self.network.run(**inputs, generator=None)
        )
        found, length = stack_rows(parts, len(values)), inputs["length"].numpy()
        probability = found.pop("probability")
        found = {name: _turned(array, length) for name, array in found.items()}
        return found | {"probability": probability}

    def _moments(
        self, done: Pass, n_steps: int, *, contributions: bool
    ) -> dict[str, np.ndarray]:
        draws = {"relevance": _rows_first(self.network.relevance(done))}
        if contributions:
            draws["step_relevance"] = _rows_first(done.alpha.flatten(0, 1)[..., 0])
            draws["contributions"] = self._by_row(self.network.contributions(done))
        found = {}
        for name, array in draws.items():
            for suffix, moment in ("", array.mean(axis=1)), ("_std", array.std(axis=1)):
                full = np.zeros((len(moment), n_steps, *moment.shape[2:]))
                full[:, : moment.shape[1]] = moment
                found[name + suffix] = full
        found["probability"] = self.combine(done.logits.flatten(0, 1).numpy())
        return found

    def to_state(self) -> dict[str, Any]:
        """Describe the model in plain Python values and NumPy arrays."""
        return {
            "scales": self.scales,
            "design": asdict(self.network.design),
            "n_outputs": self.network.n_outputs,
            "weights": self.weights(),
            "support": dict(vars(self.support)),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], objective: Prediction) -> Self:
        """Undo `to_state`."""
        scales, design = state["scales"], Design(**state["design"])
        network = Retain(len(scales), design, state["n_outputs"], Generator())
        support = Support(**state["support"])
        return cls(scales, network, objective, support).load_weights(state["weights"])


def _rows_first(draws: Tensor) -> np.ndarray:
    return draws.transpose(0, 1).numpy()


def _turned(array: np.ndarray, length: np.ndarray) -> np.ndarray:
    """Reverse each row's first `length` steps, and zero the rest. It undoes itself."""
    source = length[:, None] - 1 - np.arange(array.shape[1])
    turned = array[np.arange(len(array))[:, None], source]
    turned[source < 0] = 0
    return turned


def _rank_scale(readings: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Map quantiles to normal scores, so that an impossible value is merely extreme."""
    ordered = np.sort(readings)
    places = np.append(0, (np.arange(_KNOTS) + 0.5) / _KNOTS * len(ordered))
    knots = blurred_knots(np.unique(ordered[np.append(places.astype(int), -1)]), held)
    rank = ordered.searchsorted(knots) + ordered.searchsorted(knots, side="right")
    rank = rank.clip(1, 2 * len(ordered) - 1)
    return np.array([knots, ndtri(rank / (2 * len(ordered))).clip(-3, 3)])


def _standard_scale(readings: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Standardise, and hold later values to the training range."""
    knots = blurred_knots(np.unique([readings.min(), readings.max()]), held)
    if len(knots) == 1:
        return np.array([knots, [0.0]])
    # Squares of the raw values could overflow.
    unit = np.abs(knots).max()
    small = readings / unit
    return np.array([knots, (knots / unit - small.mean()) / small.std()])
