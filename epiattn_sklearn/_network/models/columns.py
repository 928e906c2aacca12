"""What the models of a table's columns share."""

import copy
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.extmath import svd_flip

from ..._base.messages import UnseenWarning, some, warn
from ..._data.grid import Grid
from ..._data.support import Support
from ..._data.tables import Schema, Table
from ..._data.tables.lookup import find_columns
from ..._data.tables.roles import Roles, check_offset
from ..._glm.objectives import Prediction
from ..._glm.objectives.quantities import FARTHEST_LOG
from .base import Model, Reader

ENCODED_CELLS = 2**20


class Tabular(Reader):
    """Values that are (rows, used columns), and what the training rows' were like."""

    schema: Schema
    grid: Grid
    roles: Roles
    support: Support
    objective: Any

    @property
    @abstractmethod
    def histograms(self) -> np.ndarray:
        """The share of its column's training rows that each slot of the grid has."""

    def chunks(self, data: Table) -> Iterator[np.ndarray]:
        """Yield the values of a table, a batch at a time."""
        n_rows = max(self.batch_rows, ENCODED_CELLS // len(self.schema.names))
        is_empty = self.histograms[self.grid.starts[:-1]] == 0
        n_left = data.n_rows
        for values in self.schema.encode_chunks(data, n_rows):
            is_empty[is_empty] = np.isnan(values[0, is_empty])
            is_empty[is_empty] = np.isnan(values[:, is_empty]).all(axis=0)
            n_left -= len(values)
            for column in self.roles.offsets:
                check_offset(values[:, column], self.schema.names[column])
                check_offset_size(values[:, column], self.objective)
            if not n_left and is_empty.any():
                names = [self.schema.names[j] for j in np.flatnonzero(is_empty)]
                warn(
                    f"X has no value at all in {some(names, 10)}, which was never "
                    "missing in fit, so the answers may be poor. Check the step or the "
                    "query that fills it.",
                    UnseenWarning,
                )
            yield from self.split(values)

    def renamed(self, names: list[str]) -> Self:
        """Return a view in which the columns of X have these names."""
        view = copy.copy(self)
        view.schema = copy.copy(self.schema)
        view.schema.names = [names[position] for position in self.schema.positions]
        return view

    def plain(self, values: np.ndarray) -> np.ndarray:
        """Return the values with NaN for those that are special."""
        return self.grid.plain(values)

    def novel(self, values: np.ndarray) -> np.ndarray:
        """Flag the rows with a surprising level, a far number or no value at all."""
        unseen = (values < 0) & self.support.closed(self.grid)
        odd = np.where(self.grid.numeric, self.support.outside(values), unseen)
        if (special := self.grid.match_special(values)).any():
            odd = np.where(special, self.histograms[special] == 0, odd)
        return self.support.novel(values, odd)

    def typical_rows(self, n_rows: int) -> np.ndarray:
        """Make up values in which each column, on its own, is spread as in training.

        They are the same on every call.
        """
        rng = np.random.default_rng(0)
        mass = self.histograms
        rows = np.empty((n_rows, len(self.schema.names)))
        for column, start in enumerate(self.grid.starts[:-1]):
            slots, special = self.grid.slots_of(column), self.grid.special_slots(column)
            cells = np.append(self.grid.knots[slots], self.grid.knots[special])
            if not self.grid.numeric[column]:
                cells = np.arange(len(cells), dtype=float)
            shares = np.cumsum(np.append(mass[start : slots.stop], mass[special]))
            places = (rng.permutation(n_rows) + 0.5) / n_rows * shares[-1]
            rows[:, column] = np.append(np.nan, cells)[shares.searchsorted(places)]
        return rows


class ColumnModel(Tabular, Model):
    """A network on a table, in which each column has a role."""

    @property
    def feature_names(self) -> list[str]:
        """The names of the gated columns."""
        return [self.schema.names[column] for column in self.roles.features]

    @property
    def context_names(self) -> list[str]:
        """The names of the columns that are context to the gates."""
        return [self.schema.names[column] for column in self.roles.context]

    @property
    def histograms(self) -> np.ndarray:
        """The share of its column's training rows that each slot of the grid has."""
        return self.network.get_buffer("basis.mass").numpy()

    @property
    def line_slopes(self) -> np.ndarray:
        """At the last knot of a straight line, its range in standard deviations."""
        return self.network.get_buffer("basis.trend")[0].numpy()

    def inputs(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Locate each cell on the grid."""
        slot, fraction = self.grid.locate(values)
        return {"slot": slot, "fraction": fraction}

    @abstractmethod
    def level_keys(self, column: int, n_levels: int) -> np.ndarray:
        """Return the keys that each level of a context column makes, (levels, keys)."""


def check_offset_size(offset: np.ndarray, objective: Prediction) -> None:
    """Refuse an offset that cannot be on the scale of the output."""
    reach = np.abs(offset).max(initial=0)
    if reach > FARTHEST_LOG and objective.link_name != "identity":
        raise ValueError(
            f"offset_column reaches {reach:.3g}, but it is added to an output in "
            f"{objective.unit_name}. Pass the log of an exposure or a tariff, or the "
            "logit of a probability."
        )


def embed_levels(model: ColumnModel, column: Any) -> pd.DataFrame:
    """Return each level's keys, centred and rotated, which keeps their distances."""
    among = "a context column of the model"
    (place,) = find_columns([column], model.context_names, "column", among=among)
    position = model.roles.context[place]
    levels = model.schema.levels[position]
    if not levels:
        raise ValueError(
            f"Column {column!r} has no levels to embed. If its numbers are codes, name "
            "it in categorical_features and fit again."
        )
    keys = model.level_keys(position, len(levels))
    left, lengths, right = np.linalg.svd(keys - keys.mean(axis=0), full_matrices=False)
    order = model.schema.display_order(position)
    return pd.DataFrame(
        svd_flip(left, right)[0][order] * lengths,
        pd.Index([levels[k] for k in order], name=str(column), tupleize_cols=False),
        [f"pc{axis + 1}" for axis in range(len(lengths))],
    )
