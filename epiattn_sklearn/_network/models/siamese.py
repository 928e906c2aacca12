"""The fitted part of the Siamese encoder."""

from typing import Any, Self

import numpy as np
import torch
from torch import Generator

from ..._data.grid import Grid
from ..._data.tables import Schema
from ..._data.tables.roles import Roles
from ..modules.siamese import HIDDEN_DIM, SiameseNetwork
from .columns import ColumnModel

_BATCH_ELEMENTS = 2**22


class SiameseModel(ColumnModel):
    """A model whose outputs are the embedding."""

    network: SiameseNetwork

    def __init__(
        self,
        schema: Schema,
        grid: Grid,
        roles: Roles,
        generator: Generator,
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
        *options: Any,
    ) -> tuple[Self, dict[str, np.ndarray]]:
        """Return an untrained model for these training rows, and their inputs."""
        n_levels = [None if levels is None else len(levels) for levels in schema.levels]
        grid = Grid.learn(values, n_levels, max_knots=2, extrapolate=True)
        model = cls(schema, grid, roles, generator, *options)
        inputs, basis = model.inputs(values), model.network.basis
        is_lone = grid.rows_at(inputs["slot"]) == 1
        basis.measure(grid, weight=np.ones(len(values)), is_lone=is_lone, **inputs)
        # Missing values pad short signals, and must not become a signal themselves.
        basis.is_level[torch.tensor(grid.starts[:-1][grid.numeric])] = 0
        return model, inputs

    @property
    def batch_rows(self) -> int:
        """How many rows one batch takes, to bound its memory."""
        row = HIDDEN_DIM * len(self.schema.names)
        return int(np.clip(_BATCH_ELEMENTS // row, 64, 2048))

    def context_levels(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        """Return the categorical context's slots, (rows, columns)."""
        columns = [c for c in self.roles.context if not self.grid.numeric[c]]
        return inputs["slot"][:, columns]

    def embed(self, values: np.ndarray) -> np.ndarray:
        """Return one batch's embeddings, (rows, components)."""
        return self.draws(values)[0].T

    def relevance(self, values: np.ndarray) -> np.ndarray:
        """Return one batch's gates, (rows, features)."""
        return self.network.gates(**self.tensors(values))[0].T.numpy()

    def level_keys(self, column: int, n_levels: int) -> np.ndarray:
        """Return the keys of each level, (levels, keys), with all else neutral."""
        slots = np.zeros((n_levels, len(self.schema.names)), dtype=np.int64)
        slots[:, column] = self.grid.slots_of(column).start + np.arange(n_levels)
        slot = torch.from_numpy(slots)
        keys = self.network.keys(slot, torch.zeros_like(slot, dtype=torch.float64))
        return keys.flatten(0, -2).T.numpy()

    def to_state(self) -> dict[str, Any]:
        """Describe the model in plain Python values and NumPy arrays."""
        network = self.network
        return {
            "weights": self.weights(),
            "options": {k: getattr(network, k) for k in ("n_components", "sparsity")},
            "roles": [list(role) for role in self.roles],
            "grid": dict(vars(self.grid)),
            "schema": self.schema.to_state(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], objective: Any) -> Self:
        """Undo `to_state`."""
        schema, grid = Schema.from_state(state["schema"]), Grid(**state["grid"])
        roles = Roles(*state["roles"])
        model = cls(schema, grid, roles, Generator(), **state["options"])
        return model.load_weights(state["weights"])
