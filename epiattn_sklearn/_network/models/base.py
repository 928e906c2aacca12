"""A network together with what turns a user's rows into its inputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
import torch
from scipy.special import entr
from torch import Tensor

from ..._base.batches import stack_array
from ..._glm.objectives import Prediction
from ..modules.base import Network

#: The measures by which rows may be withheld.
CRITERIA = ("probability", "epistemic", "std")


class Reader(ABC):
    """Turns a user's rows into *values*: a float array, checked and encoded."""

    @abstractmethod
    def chunks(self, data: Any) -> Iterator[np.ndarray]:
        """Yield the values of `data`, a batch at a time."""

    @property
    @abstractmethod
    def batch_rows(self) -> int:
        """How many rows one batch takes, to stay within the processor's cache."""

    def split(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """Yield `values` a batch at a time."""
        size = self.batch_rows
        return (values[start : start + size] for start in range(0, len(values), size))

    def encode(self, data: Any) -> np.ndarray:
        """Return the values of all the rows of `data`."""
        return stack_array(self.chunks(data), data.n_rows)


class Model(Reader):
    """The fitted part of an estimator. It predicts on the CPU in float64.

    In float32 a row's result would shift, by about 1e-7, with the rows beside it.
    """

    network: Network

    @abstractmethod
    def inputs(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return the network's arguments, rows first."""

    @abstractmethod
    def to_state(self) -> dict[str, Any]:
        """Describe the model in plain Python values and NumPy arrays."""

    @classmethod
    @abstractmethod
    def from_state(cls, state: dict[str, Any], objective: Any) -> Self:
        """Undo `to_state`."""

    def training_inputs(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return `inputs` for any number of rows, to train or validate on."""
        return self.inputs(values)

    def tensors(self, values: np.ndarray) -> dict[str, Tensor]:
        """Return `inputs` as tensors."""
        inputs = self.inputs(values)
        return {name: torch.tensor(v, device="cpu") for name, v in inputs.items()}

    def draws(self, values: np.ndarray) -> np.ndarray:
        """Return one batch's outputs, (draws times members, outputs, rows)."""
        return self.network(**self.tensors(values)).logits.flatten(0, 1).numpy()

    def weights(self) -> dict[str, np.ndarray]:
        """Return the network's state. Training is in float32, so that loses nothing."""
        return {
            name: (tensor.float() if tensor.is_floating_point() else tensor).numpy()
            for name, tensor in self.network.state_dict().items()
        }

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> Self:
        """Undo `weights`, and get ready to predict."""
        self.network.load_state_dict({k: torch.tensor(v) for k, v in weights.items()})
        self.network.freeze()
        return self


class Predictor(Model):
    """A model whose outputs come from an ensemble, and predict a target.

    Its network has an `intercept` of shape (members, outputs, 1).
    """

    objective: Prediction
    #: Whether the draws are averaged after the link, as probabilities for instance.
    link_first: bool

    @property
    def n_members(self) -> int:
        """The size of the ensemble."""
        return len(self.network.get_parameter("intercept"))

    @property
    def intercept(self) -> np.ndarray:
        """The constant term: a scalar, or (classes,)."""
        mean = self.network.get_parameter("intercept").mean(dim=0)
        return self._by_row(mean)[0] + self.objective.origin

    def start_at(self, baseline: np.ndarray) -> None:
        """Set each member's intercept before training."""
        with torch.no_grad():
            intercept = self.network.get_parameter("intercept")
            intercept.copy_(torch.tensor(baseline[:, None]))

    def shift(self, amount: float | Tensor) -> None:
        """Add a constant, or one for each output, to a trained model."""
        intercept = self.network.get_parameter("intercept")
        # Rounded as it will be saved.
        intercept.copy_((intercept + amount).float())

    def unseen_draws(self, values: np.ndarray, unseen: np.ndarray) -> np.ndarray:
        """Do as `draws`, as if no member had trained on these rows.

        The draws keep their spread, and are moved to the mean of the members that
        `unseen`, (rows, members), marks.
        """
        draws = self.draws(values)
        by_member = draws.reshape(-1, self.n_members, *draws.shape[1:]).mean(axis=0)
        share = unseen.T / unseen.sum(axis=1) - 1 / self.n_members
        return np.asarray(draws + (by_member * share[:, None]).sum(axis=0))

    def combine(self, draws: np.ndarray) -> np.ndarray:
        """Turn the result of `draws` into each row's prediction."""
        return self.objective.predict(draws, link_first=self.link_first)

    def summarise(
        self, values: np.ndarray, summary: Callable[[np.ndarray], dict[str, np.ndarray]]
    ) -> dict[str, np.ndarray]:
        """Apply a function to the `draws` of one batch of a user's rows."""
        return summary(self.draws(values))

    def predict(self, values: np.ndarray) -> np.ndarray:
        """Return the predictions of any number of rows."""
        batches = (
            self.summarise(piece, lambda draws: {"": self.combine(draws)})[""]
            for piece in self.split(values)
        )
        return stack_array(batches, len(values))

    def _by_row(self, terms: Tensor) -> np.ndarray:
        return self.objective.by_row(terms.numpy())


def measure_uncertainty(model: Any, draws: np.ndarray) -> dict[str, np.ndarray]:
    """Return each measure, and the "predicted" class with its "top" probability.

    Every measure grows with uncertainty, so "probability" is one minus the top one.
    """
    each, probability = model.objective.predict_each(draws), model.combine(draws)
    aleatoric = entr(each).sum(axis=2).mean(axis=0)
    epistemic = np.maximum(entr(each.mean(axis=0)).sum(axis=1) - aleatoric, 0)
    predicted = probability.argmax(axis=1)
    return {
        "aleatoric": aleatoric,
        "epistemic": epistemic,
        "total": aleatoric + epistemic,
        "std": each[:, np.arange(len(predicted)), predicted].std(axis=0),
        # Summing the others keeps apart rows whose top probability rounds to 1.
        "probability": np.sort(probability, axis=1)[:, :-1].sum(axis=1),
        "predicted": predicted,
        "top": probability.max(axis=1),
    }
