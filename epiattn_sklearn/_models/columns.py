"""What the models of a table's columns share."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from .._checks.messages import some, warn
from .._networks.grid import Grid
from .._tables import Schema, Table
from .._tables.offsets import check_offset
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

    @property
    def histograms(self) -> np.ndarray:
        """The share of its column's training rows that each slot of the grid has."""
        return self.network.get_buffer("basis.mass").numpy()

    @property
    def line_slopes(self) -> np.ndarray:
        """At the last knot of a straight line, its range in standard deviations."""
        return self.network.get_buffer("basis.trend")[0].numpy()

    def chunks(self, data: Table) -> Iterator[np.ndarray]:
        """Yield the values of a table, in pieces small enough for one pass."""
        n_rows = max(self.pass_rows, ENCODED_CELLS // len(self.schema.names))
        is_empty = self.histograms[self.grid.starts[:-1]] == 0
        n_left = data.n_rows
        for values in self.schema.encode_chunks(data, n_rows):
            is_empty[is_empty] = np.isnan(values[0, is_empty])
            is_empty[is_empty] = np.isnan(values[:, is_empty]).all(axis=0)
            n_left -= len(values)
            for column in self.roles.offsets:
                check_offset(values[:, column], self.schema.names[column])
            if not n_left and is_empty.any():
                names = [self.schema.names[j] for j in np.flatnonzero(is_empty)]
                warn(
                    f"X has no value at all in {some(names, 10)}, which had no gap in "
                    "fit. The answers treat that as neutral, and may be poor. Check "
                    "the step or the query that fills it."
                )
            yield from self.split(values)

    def inputs(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Locate each cell on the grid."""
        slot, fraction = self.grid.locate(values)
        return {"slot": slot, "fraction": fraction}

    @abstractmethod
    def level_keys(self, column: int, n_levels: int) -> np.ndarray:
        """Return the keys that each level of a context column makes, (levels, keys)."""
