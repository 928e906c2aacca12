"""What the models of a table's columns share."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from .._networks.grid import Grid
from .._tables import Schema, Table
from .._tables.roles import Roles
from .base import Model

ENCODED_CELLS = 2**20


class ColumnModel(Model):
    """A model whose values are (rows, used columns), each column with a role."""

    schema: Schema
    grid: Grid
    roles: Roles

    @property
    def feature_names(self) -> list[str]:
        """The names of the gated columns."""
        return [self.schema.names[column] for column in self.roles.features]

    @property
    def context_names(self) -> list[str]:
        """The names of the columns that steer the gates."""
        return [self.schema.names[column] for column in self.roles.context]

    def chunks(self, data: Table) -> Iterator[np.ndarray]:
        """Yield the values of a table, in pieces small enough for one pass."""
        n_rows = max(self.pass_rows, ENCODED_CELLS // len(self.schema.names))
        for values in self.schema.encode_chunks(data, n_rows):
            yield from self.split(values)

    def inputs(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Locate each cell on the grid."""
        slot, fraction = self.grid.locate(values)
        return {"slot": slot, "fraction": fraction}

    @abstractmethod
    def level_keys(self, column: int, n_levels: int) -> np.ndarray:
        """Return the keys that each level of a context column makes, (levels, keys)."""
