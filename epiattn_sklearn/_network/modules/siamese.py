"""The Siamese encoder's network.

embedding = W2 relu(W1 (a * x) + b1),   a_j = sigmoid(q_j(x_j) · k_j(c) / d_k)
"""

from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor, nn

from ..._data.grid import Grid
from ..._data.tables.roles import Roles
from ...nn import EpiAttention
from ...nn._gate import normal_parameter
from .base import Network, Output
from .curves import Curves, SlotStatistics, look_up

_CONTEXT_DIM = 8
HIDDEN_DIM = 64
_WEIGHT_PRIOR = 0.05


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

        self.basis = SlotStatistics(grid)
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
            (HIDDEN_DIM, n_features), n_features**-0.5, generator
        )
        self.hidden_bias = nn.Parameter(torch.zeros(HIDDEN_DIM, 1))
        self.output_weight = normal_parameter(
            (n_components, HIDDEN_DIM), (HIDDEN_DIM * n_components) ** -0.5, generator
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
