"""Rows held as tensors, and served a batch at a time."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Generator, Tensor
from torch.utils.data import Dataset

Batch = tuple[dict[str, Tensor], Tensor]
#: A network's arguments by name, rows first.
Inputs = dict[str, np.ndarray]

#: Training batches are whole blocks of this many rows, filled up by a few repeats.
#: Threads then share out whole SIMD vectors. torch rounds leftover elements in
#: another way, which would make the model depend on the number of threads.
BLOCK = 32


def whole_blocks(n_rows: float) -> int:
    """Round a batch size to whole blocks."""
    return BLOCK * round(n_rows / BLOCK)


class Rows(Dataset[Batch]):
    """Inputs, targets and each member's weight on each row.

    All members see the same batches. A member skips a row, one that it holds out
    for instance, through a weight of zero.

    Parameters
    ----------
    inputs : dict of arrays
        The network's arguments, rows first. They are shared, not copied.
    target : array of shape (rows,)
        As the objective encodes it.
    weight : array of shape (rows, members)
        On any scale.
    mean_weight : float, default=1
        What the weights are scaled to average.
    """

    def __init__(
        self,
        inputs: Mapping[str, np.ndarray],
        target: np.ndarray,
        weight: np.ndarray,
        mean_weight: float = 1.0,
    ) -> None:
        used = weight.any(axis=1)
        # Normalised over all rows, since a batch may hold only light or heavy ones.
        weight = weight / weight.max()
        weight = weight * (mean_weight * used.sum() / weight.sum(axis=0))
        self.positions = torch.from_numpy(np.flatnonzero(used))
        self.inputs = {name: _tensor(array) for name, array in inputs.items()}
        self.inputs["weight"] = _tensor(weight)
        self.target = _tensor(target)
        #: The user's rows that these stand for.
        self.n_rows = len(self.positions)

    @classmethod
    def for_all(
        cls,
        inputs: Mapping[str, np.ndarray],
        target: np.ndarray,
        weight: np.ndarray,
        n_members: int,
        mean_weight: float = 1.0,
        *,
        trains: np.ndarray | bool = True,
    ) -> "Rows":
        """Return rows of `weight`, (rows,), for each member that `trains` on them."""
        if not weight.any():
            raise ValueError(
                "class_weight gives every one of these rows a weight of zero. Pass "
                "rows of other classes too."
            )
        weights = np.repeat(weight[:, None], n_members, axis=1) * trains
        return cls(inputs, target, weights, mean_weight)

    def mapped(self, change: Callable[[dict[str, Tensor]], dict[str, Tensor]]) -> Self:
        """Return the same rows with changed inputs."""
        rows = copy.copy(self)
        rows.inputs = change(self.inputs)
        return rows

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: Any) -> Batch:
        rows = self.positions[index]
        inputs = {name: tensor[rows] for name, tensor in self.inputs.items()}
        return inputs, self.target[rows]


class OwnRows(Rows):
    """The same, but each member is served only the rows that it weighs.

    Inputs and targets gain an axis of members after that of the rows.
    """

    def __init__(
        self, inputs: Mapping[str, np.ndarray], target: np.ndarray, weight: np.ndarray
    ) -> None:
        super().__init__(inputs, target, weight)
        own = [np.flatnonzero(column) for column in weight.T]
        counts = np.array([len(rows) for rows in own])
        # A member with fewer rows repeats some, at a weight of zero.
        positions = np.stack([np.resize(rows, counts.max()) for rows in own], axis=1)
        is_first = np.arange(len(positions))[:, None] < counts
        scale = _tensor(is_first * (len(positions) / len(self.positions)))
        self.positions = torch.from_numpy(positions)
        self.weight = self.inputs.pop("weight").gather(0, self.positions) * scale

    def __getitem__(self, index: Any) -> Batch:
        inputs, target = super().__getitem__(index)
        return {**inputs, "weight": self.weight[index]}, target


def couples(
    inputs: dict[str, np.ndarray],
    target: np.ndarray,
    block: np.ndarray,
    mask: np.ndarray,
    rng: np.random.Generator,
) -> Rows:
    """Deal rows into couples of one label, so that every batch has pairs alike.

    An odd row out joins the first row of its label, which is itself if it is alone.
    The target is (couples, 2, 2): the label and the `block` of each row.
    """
    rows = rng.permutation(np.flatnonzero(mask))
    rows = rows[target[rows].argsort(kind="stable")]
    _, starts, sizes = np.unique(target[rows], return_index=True, return_counts=True)
    odd = sizes % 2 == 1
    rows = np.insert(rows, (starts + sizes)[odd], rows[starts[odd]])
    # Validation batches are not shuffled, and each should mix the labels.
    couples = rng.permutation(rows.reshape(-1, 2))
    result = Rows(
        {name: array[couples] for name, array in inputs.items()},
        np.c_[target, block][couples],
        np.ones((len(couples), 1)),
    )
    result.n_rows = int(mask.sum())
    return result


class Batches:
    """Batches of near-equal size, in a new order each epoch if given a generator."""

    def __init__(
        self, rows: Rows, batch_size: int, generator: Generator | None = None
    ) -> None:
        self.rows = rows
        self.batch_size = batch_size
        self.generator = generator

    def __len__(self) -> int:
        return -(-len(self.rows) // self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        if self.generator is None:
            order = torch.arange(len(self.rows))
        else:
            order = torch.randperm(len(self.rows), generator=self.generator)
        block = 1
        if self.generator is not None and len(self) > 1 and not self.batch_size % BLOCK:
            block = BLOCK
            order = torch.cat([order, order[: -len(order) % BLOCK]])
        # A last batch of a few rows would take a full step on a noisy gradient.
        for index in order.view(-1, block).tensor_split(len(self)):
            yield self.rows[index.flatten()]


def _tensor(array: np.ndarray) -> Tensor:
    dtype = np.float32 if array.dtype.kind == "f" else None
    return torch.from_numpy(np.require(array, dtype, ["C", "W"]))
