"""What fitting and predicting ask about a target.

A target's *values* are y as numbers. *Outputs* are what a network gives for them,
before the link. *Draws* are the outputs of every member and draw, in an array of shape
(draws times members, outputs, rows).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from torch import Tensor


class Target(NamedTuple):
    """What some rows should predict, (rows,) each."""

    values: np.ndarray
    weight: np.ndarray
    #: A known part of each row's output, in the outputs' own unit.
    offset: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, weight: np.ndarray) -> "Target":
        """Return a target with no offset."""
        return cls(values, weight, np.zeros(len(values)))

    def take(self, rows: np.ndarray) -> "Target":
        """Return the target of these rows."""
        return Target(*(array[rows] for array in self))


class Quadratic(NamedTuple):
    """Each row's loss near some outputs, for a dispersion of 1."""

    #: (rows, outputs) the negative gradient.
    residual: np.ndarray
    #: (rows,) the expected second derivative; of several classes, its mean.
    curvature: np.ndarray
    #: From a change of the outputs, (rows, outputs), to the Hessian times it ...
    times: Callable[[np.ndarray], np.ndarray]
    #: ... and to the exact loss there, (rows,).
    loss: Callable[[np.ndarray], np.ndarray]

    def columns(self) -> Iterator[np.ndarray]:
        """Yield each column of the rows' Hessians, (rows, outputs)."""
        return map(self.times, np.eye(self.residual.shape[1]))


class Objective(ABC):
    """What training needs to know about a target."""

    @abstractmethod
    def weigh(self, target: Target, *, whole: bool) -> "Weighing":
        """Decide from the training rows how much each value of the target counts.

        `whole` is false where the rows are only one chunk of a stream.
        """

    @abstractmethod
    def strata(self, target: np.ndarray) -> np.ndarray:
        """Return each row's stratum, of which every split should have its share."""

    @abstractmethod
    def loss(self, outputs: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        """Return the mean loss of outputs (draws, members, outputs, rows).

        `weight` is (rows, members).
        """

    def validation_loss(
        self, outputs: Tensor, target: Tensor, weight: Tensor, likelihood_floor: float
    ) -> Tensor:
        """Return what early stopping watches. Only labels use a `Network`'s floor."""
        return self.loss(outputs, target, weight)

    def training_loss(self, outputs: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        """Return what a step descends, which is `loss` unless that needs all rows."""
        return self.loss(outputs, target, weight)


class Weighing(NamedTuple):
    """A factor on each row's weight, by its class. Without any, all count alike."""

    factors: np.ndarray | None = None

    @property
    def typical(self) -> float:
        """The mean factor over the classes."""
        return 1.0 if self.factors is None else self.factors.mean() or 1.0

    def __call__(self, target: np.ndarray) -> np.ndarray:
        """Return each row's factor."""
        return np.ones(len(target)) if self.factors is None else self.factors[target]


class Prediction(Objective):
    """An objective whose outputs, through a link, predict the target."""

    n_outputs: int
    #: How much a row tells of the output, up to 1. Rare events tell little.
    information: float = 1.0
    #: What a model that ignores X predicts, in words.
    constant_name: ClassVar[str]
    #: What a numeric prediction is, in words.
    prediction_name: ClassVar[str] = "the prediction"
    #: What one row of the loss is, in words.
    row_name: ClassVar[str] = "row"
    #: The sorted labels, or None for a numeric target.
    classes: Any = None

    @property
    @abstractmethod
    def link_name(self) -> str:
        """One of "logit", "softmax", "log" and "identity"."""

    @property
    def has_log_link(self) -> bool:
        """Whether the output is the log of the prediction."""
        return self.link_name == "log"

    @property
    def unit_name(self) -> str:
        """The unit of the output, as it follows "in"."""
        return {"log": "logs", "identity": "y's units"}.get(self.link_name, "log-odds")

    @property
    def loss_unit(self) -> float:
        """What turns `row_losses` into the loss that scikit-learn's metrics give."""
        return 1.0

    @property
    def origin(self) -> float:
        """What `by_row` leaves out of the intercept."""
        return 0.0

    @property
    def step(self) -> float:
        """What `by_row` makes of one unit of output."""
        return 1.0

    def exposures(self, target: np.ndarray) -> np.ndarray:
        """Return how much each row counts in a mean effect, apart from its weight."""
        return np.ones(len(target))

    def unscaled(self) -> Self:
        """Return the objective that shows outputs as the network gives them."""
        return self

    @abstractmethod
    def encode(self, y: Any, n_rows: int, argument: str) -> np.ndarray:
        """Return the target of further rows, which came as `argument`."""

    @abstractmethod
    def baseline(self, target: Target, n_rows: int) -> np.ndarray:
        """Return the best constant outputs, (outputs,), for `n_rows` that count."""

    @abstractmethod
    def predict(self, draws: np.ndarray, *, link_first: bool) -> np.ndarray:
        """Combine draws, rows first, averaging after the link or before it."""

    @abstractmethod
    def traced_predict(self, draws: Tensor, *, link_first: bool) -> Tensor:
        """Do as `predict` on tensors, in operations that ONNX has."""

    @abstractmethod
    def pool(self, outputs: Tensor) -> Tensor:
        """Return what predicts the mean prediction of (draws, outputs, rows)."""

    @abstractmethod
    def by_row(self, terms: np.ndarray) -> np.ndarray:
        """Turn outputs or their terms, (..., outputs, rows), into what users see."""

    @abstractmethod
    def squared_sizes(self, terms: np.ndarray) -> np.ndarray:
        """Reduce terms from `by_row` to one square each, in the outputs' own unit."""

    @abstractmethod
    def row_losses(self, prediction: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Return the loss of each row's prediction."""

    @abstractmethod
    def quadratic(self, outputs: np.ndarray, target: Target) -> Quadratic:
        """Return the loss near outputs, (rows, outputs), which include the offset."""

    def dispersion(
        self, quadratic: Quadratic, weight: np.ndarray, n_fitted: float
    ) -> float:
        """Return the variance of the summed, weighted residuals over their curvature.

        It allows for unequal weights, and for `n_fitted` degrees of freedom spent.
        Labels and events have no dispersion, so it is a squared residual's mean weight.
        """
        squares = weight * (np.square(quadratic.residual).sum(axis=1) + 1e-12)
        return float(weight @ squares / squares.sum())
