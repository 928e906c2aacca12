"""The Siamese encoder's network, its contrastive loss, and its fitted model.

embedding = W2 relu(W1 (a * x) + b1),   a_j = sigmoid(q_j(x_j) · k_j(c) / d_k)
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Generator, Tensor, nn

from .._tables import Schema, Table
from .._training import Network, Output
from ..nn import EpiAttention
from ..nn._random import normal_parameter
from .curves import Basis, Curves, look_up
from .fitted import Model
from .grid import Grid
from .table import Roles

_CONTEXT_DIM = 8
_HIDDEN_DIM = 64
_WEIGHT_PRIOR = 0.05
_PASS_ELEMENTS = 2**22


class SiameseNetwork(Network):
    """One branch of the Siamese pair. Both rows of a pair go through it."""

    def __init__(
        self,
        grid: Grid,
        roles: Roles,
        n_components: int,
        sparsity: float,
        generator: Generator,
    ) -> None:
        super().__init__()
        self.features, self.context = list(roles.features), list(roles.context)
        self.n_components, self.sparsity = n_components, sparsity
        n_features = len(self.features)

        self.basis = Basis(grid)
        lines = partial(
            Curves, self.basis, bend_std=0, spikes=False, generator=generator
        )
        self.signal = lines(1, std=1)
        # Never trained, so that what is gated is the standardised number itself.
        nn.init.ones_(self.signal.slopes)
        # Small, so that levels end up apart by training and not by their start.
        self.embeddings = lines(_CONTEXT_DIM, std=0.01)
        place = {column: position for position, column in enumerate(self.context)}
        self.attention = EpiAttention(
            n_features,
            len(self.context),
            context_embedding_dim=_CONTEXT_DIM,
            own_context=[place.get(column) for column in self.features],
            generator=generator,
        )
        # A query then starts out the same for every value, and the context leads.
        nn.init.zeros_(self.attention.query_weight)
        self.hidden_weight = normal_parameter(
            (_HIDDEN_DIM, n_features), n_features**-0.5, generator
        )
        self.hidden_bias = nn.Parameter(torch.zeros(_HIDDEN_DIM, 1))
        self.output_weight = normal_parameter(
            (n_components, _HIDDEN_DIM), (_HIDDEN_DIM * n_components) ** -0.5, generator
        )

    def keys(self, slot: Tensor, fraction: Tensor) -> Tensor:
        """Return the keys, as `EpiAttention.keys`, of cells (rows, columns)."""
        table = self.embeddings(self.basis)
        context = look_up(table, slot[:, self.context], fraction[:, self.context])
        return self.attention.keys(context.transpose(0, 1)[None])

    def gates(self, slot: Tensor, fraction: Tensor) -> tuple[Tensor, Tensor]:
        """Return the attention and what it multiplies, both (features, rows)."""
        table = self.signal(self.basis)
        signal = look_up(table, slot[:, self.features], fraction[:, self.features])
        queries = self.attention.queries(signal.unsqueeze(2))
        gates = self.attention.attend(queries, self.keys(slot, fraction))
        return gates[0, 0, :, 0], signal[0]

    def forward(
        self, slot: Tensor, fraction: Tensor, generator: Generator | None = None
    ) -> Output:
        """Embed cells (rows, columns), or (couples, 2, columns), in place of logits."""
        gates, signal = self.gates(slot.flatten(0, -2), fraction.flatten(0, -2))
        hidden = torch.addmm(self.hidden_bias, self.hidden_weight, gates * signal)
        embedding = self.output_weight @ hidden.relu()
        return Output(embedding[None, None], self.sparsity * gates.mean())

    def loss(self, output: Output, target: Tensor, weight: Tensor) -> Tensor:
        """Return the contrastive loss of a batch of couples, one class a couple."""
        return contrastive_loss(output.logits[0, 0].T, target.repeat_interleave(2))

    def prior(self) -> Tensor:
        """Keep the weights from growing to make up for gates that close."""
        size = self.hidden_weight.square().sum() + self.output_weight.square().sum()
        return _WEIGHT_PRIOR * size

    def parameter_groups(
        self, learning_rate: float, n_rows: int
    ) -> list[dict[str, Any]]:
        """Slow the layer that sums all features, whose steps add up over them."""
        apart = (self.hidden_weight, self.signal.slopes)
        others = [p for p in self.parameters() if all(p is not q for q in apart)]
        slow = learning_rate * min(1, 3 * len(self.features) ** -0.5)
        return [
            {"params": others, "lr": learning_rate},
            {"params": [self.hidden_weight], "lr": slow},
        ]


def contrastive_loss(embedding: Tensor, target: Tensor) -> Tensor:
    """Score every pair of rows of `embedding`, (rows, components).

    At distance d, a pair of one class costs d² and any other pair max(0, 1 - d)².
    Each kind is averaged apart, or many classes would drown out the first.
    """
    gram = embedding @ embedding.T
    lengths = gram.diagonal()
    # Above 0, where the root has no gradient.
    squared = (lengths + lengths.unsqueeze(1) - 2 * gram).clamp(min=1e-12)
    unlike = target != target.unsqueeze(1)
    alike = (~unlike).fill_diagonal_(False)
    pull = (squared * alike).sum() / alike.sum().clamp(min=1)
    push = ((1 - squared.sqrt()).relu().square() * unlike).sum()
    return (pull + push / unlike.sum().clamp(min=1)) / 2


class SiameseModel(Model):
    """The fitted part of the encoder. Its "logits" are the embedding."""

    network: SiameseNetwork

    def __init__(
        self,
        schema: Schema,
        grid: Grid,
        roles: Roles,
        generator: Generator,
        *,
        n_components: int,
        sparsity: float,
    ) -> None:
        self.schema, self.grid, self.roles = schema, grid, roles
        self.network = SiameseNetwork(grid, roles, n_components, sparsity, generator)

    @classmethod
    def start(
        cls,
        schema: Schema,
        values: np.ndarray,
        roles: Roles,
        generator: Generator,
        **options: Any,
    ) -> tuple[Self, dict[str, np.ndarray]]:
        """Return an untrained model for these training rows, and their inputs."""
        n_levels = [None if levels is None else len(levels) for levels in schema.levels]
        grid = Grid.learn(values, n_levels, max_knots=2, extrapolate=True)
        model = cls(schema, grid, roles, generator, **options)
        inputs, basis = model.inputs(values), model.network.basis
        basis.measure(grid, weight=np.ones(len(values)), **inputs)
        # Gaps pad short signals, and must not become a signal themselves.
        basis.is_level[torch.tensor(grid.starts[:-1][grid.numeric])] = 0
        return model, inputs

    @property
    def pass_rows(self) -> int:
        """How many rows one pass takes, to bound its memory."""
        row = _HIDDEN_DIM * len(self.schema.names)
        return int(np.clip(_PASS_ELEMENTS // row, 64, 2048))

    def chunks(self, data: Table) -> Iterator[np.ndarray]:
        """Yield the values of a table, in pieces small enough for one pass."""
        return self.schema.encode_chunks(data, self.pass_rows)

    def inputs(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Locate each cell on the grid."""
        return dict(zip(("slot", "fraction"), self.grid.locate(values), strict=True))

    def embed(self, values: np.ndarray) -> np.ndarray:
        """Return one pass's embeddings, (rows, components)."""
        return self.logits(values)[0].T.numpy()

    def relevance(self, values: np.ndarray) -> np.ndarray:
        """Return one pass's gates, (rows, features)."""
        return self.network.gates(**self.tensors(values))[0].T.numpy()

    def level_keys(self, column: int, n_levels: int) -> np.ndarray:
        """Return the keys of each level, (levels, keys), with all else neutral."""
        slot = torch.zeros(n_levels, len(self.schema.names), dtype=torch.long)
        slot[:, column] = self.grid.slots_of(column).start + torch.arange(n_levels)
        keys = self.network.keys(slot, torch.zeros_like(slot, dtype=torch.float64))
        return keys.flatten(0, -2).T.numpy()

    def to_state(self) -> dict[str, Any]:
        """Describe the model in plain Python values and NumPy arrays."""
        network = self.network
        return {
            "weights": self.weights(),
            "options": {k: getattr(network, k) for k in ("n_components", "sparsity")},
            "roles": [list(role) for role in self.roles],
            "grid": self.grid.to_state(),
            "schema": self.schema.to_state(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo `to_state`."""
        schema, grid = Schema.from_state(state["schema"]), Grid(**state["grid"])
        roles = Roles(*state["roles"])
        model = cls(schema, grid, roles, Generator(), **state["options"])
        return model.load_weights(state["weights"])
