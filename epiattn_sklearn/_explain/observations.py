"""Weights, read as the model reads them."""

from typing import Any, NamedTuple

import numpy as np

from .._base.copies import spell_out
from .._data.tables.table import as_table, take_rows
from .._data.vectors import read_vector, read_weights


class Observations(NamedTuple):
    """Rows as a user's model takes them, each of which was observed once."""

    X: Any
    y: np.ndarray
    #: Positive, or None where each is 1.
    weight: np.ndarray | None
    #: The position of each among the rows that were given.
    origin: np.ndarray
    groups: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Observations":
        """Return those at these positions."""
        others: list[Any] = [v if v is None else v[rows] for v in self[1:]]
        return Observations(take_rows(self.X, rows), *others)


def observations(
    X: Any, y: Any, sample_weight: Any, *, are_counts: bool
) -> Observations:
    """Leave out the rows of weight 0, and make as many rows of a count."""
    table = as_table(X)
    weight = read_weights(sample_weight, table.n_rows)
    y, origin = read_vector(y, table.n_rows, "y"), np.flatnonzero(weight)
    weight = weight[origin]
    if are_counts:
        whole = weight.round().clip(1, 1e15).astype(np.int64)
        repeats = spell_out(whole, table.n_columns)
        # Thinned evenly, huge counts would lack the noise of a sample of that size.
        drawn = np.random.default_rng(0).binomial(whole, repeats / whole)
        origin, weight = origin.repeat(drawn), (weight / repeats).repeat(drawn)
    is_whole = np.array_equal(origin, np.arange(table.n_rows))
    X = table.data if is_whole else take_rows(table.data, origin)
    return Observations(X, y[origin], None if (weight == 1).all() else weight, origin)
