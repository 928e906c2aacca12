"""A network together with what turns a user's rows into its inputs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .._training import Network, log_probabilities


class Model(ABC):
    """The fitted part of an estimator. It predicts on the CPU in float64.

    In float32 a row's result would shift, by about 1e-7, with the rows beside it.
    *Values* are rows as a float array, checked and encoded.
    """

    network: Network

    @abstractmethod
    def chunks(self, data: Any) -> Iterator[np.ndarray]:
        """Yield the values of `data`, in pieces small enough for one pass."""

    @abstractmethod
    def inputs(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return the network's arguments, rows first."""

    @abstractmethod
    def to_state(self) -> dict[str, Any]:
        """Describe the model in plain Python values and NumPy arrays."""

    @classmethod
    @abstractmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo `to_state`."""

    @property
    @abstractmethod
    def pass_rows(self) -> int:
        """How many rows one pass takes, to stay within the processor's cache."""

    def split(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """Yield `values` in pieces small enough for one pass."""
        size = self.pass_rows
        return (values[start : start + size] for start in range(0, len(values), size))

    def encode(self, data: Any) -> np.ndarray:
        """Return the values of all the rows of `data`."""
        return stack_array(self.chunks(data), data.n_rows)

    def training_inputs(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return `inputs` for any number of rows, to train or validate on."""
        return self.inputs(values)

    def tensors(self, values: np.ndarray) -> dict[str, Tensor]:
        """Return `inputs` as tensors."""
        return {name: torch.tensor(v) for name, v in self.inputs(values).items()}

    def logits(self, values: np.ndarray) -> Tensor:
        """Return (draws times members, outputs, rows) for one pass."""
        return self.network(**self.tensors(values)).logits.flatten(0, 1)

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


class ClassifierModel(Model):
    """A model whose logits come from an ensemble, and are for classes."""

    #: Whether probabilities are averaged over members and draws, rather than logits.
    averages_probabilities: bool

    @abstractmethod
    def novel(self, values: np.ndarray) -> np.ndarray:
        """Flag the rows that are unlike any training row."""

    @property
    def n_members(self) -> int:
        """The size of the ensemble."""
        return len(self.network.get_parameter("intercept"))

    def log_probability(self, logits: Tensor) -> np.ndarray:
        """Combine members and draws into log probabilities, (rows, classes)."""
        if self.averages_probabilities:
            total = log_probabilities(logits).logsumexp(dim=0)
            return total.log_softmax(dim=0).T.numpy()
        return log_probabilities(logits.mean(dim=0)).T.numpy()


def by_row(tensor: Tensor) -> np.ndarray:
    """Turn logits or terms (..., outputs, rows) into what users see.

    That is (rows, ...) for two classes, else (rows, ..., classes) centred over classes.
    """
    array = tensor.movedim(-1, 0).numpy()
    if array.shape[-1] == 1:
        return array[..., 0]
    return array - array.mean(axis=-1, keepdims=True)


def stack_rows(
    parts: Iterator[dict[str, np.ndarray]], n_rows: int
) -> dict[str, np.ndarray]:
    """Copy each pass's arrays, rows first, into arrays for all `n_rows`.

    Small results kept between the passes' large temporaries would fragment the heap,
    by gigabytes over a million rows.
    """
    whole: dict[str, np.ndarray] = {}
    start = 0
    for part in parts:
        for name, array in part.items():
            if name not in whole:
                whole[name] = np.empty((n_rows, *array.shape[1:]), array.dtype)
            whole[name][start : start + len(array)] = array
        start += len(array)
    return whole


def stack_array(parts: Iterator[np.ndarray], n_rows: int) -> np.ndarray:
    """Do as `stack_rows` for one array a pass."""
    return stack_rows(({"": part} for part in parts), n_rows)[""]
