"""What attribution, drift, figures, reports and exports ask of a fitted model."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol, Self

import numpy as np

from ..._data.grid import Grid
from ..._data.support import Support
from ..._data.tables import Schema, Table
from ..._data.tables.roles import Roles
from ..._glm.objectives import Prediction
from .covariance import Covariance


class Terms(NamedTuple):
    """A prediction taken apart."""

    #: (rows, used columns) or (rows, used columns, classes).
    contributions: np.ndarray
    #: (rows, gated columns).
    relevance: np.ndarray
    #: As the objective predicts: (rows, classes) probabilities, or (rows,) numbers.
    prediction: np.ndarray


class AdditiveModel(Protocol):
    """A model of a table whose output is an intercept plus one term a column.

    It need not be a network. *Values* are encoded rows, (rows, used columns), and any
    number of them may be passed. Questions about gates take a `TableModel` instead.
    """

    schema: Schema
    roles: Roles
    objective: Prediction
    #: The knots, levels and special values of each column.
    grid: Grid
    #: None where there are no intervals.
    covariance: Covariance | None
    support: Support

    @property
    def feature_names(self) -> list[str]:
        """The names of the gated columns, if there are any."""

    @property
    def line_slopes(self) -> np.ndarray:
        """At the last knot of a straight line, its range in standard deviations."""

    @property
    def histograms(self) -> np.ndarray:
        """The share of its column's training rows that each slot of the grid has."""

    @property
    def intercept(self) -> np.ndarray:
        """The constant term: a scalar, or (classes,)."""

    @property
    def steers(self) -> np.ndarray:
        """(used columns,) whether the column can change another's term."""

    @property
    def screened(self) -> np.ndarray:
        """(used columns,) whether the column's term is 0 in every row."""

    @property
    def interacts(self) -> np.ndarray:
        """(used columns,) from 0 to 1, how surely the column interacts with another."""

    def renamed(self, names: list[str]) -> Self:
        """Return a view in which the columns of X have these names."""

    def chunks(self, data: Table) -> Iterator[np.ndarray]:
        """Yield the values of a table, in pieces as `split` makes them."""

    def terms(self, values: np.ndarray) -> Terms:
        """Take one such piece apart."""

    def encode(self, data: Table) -> np.ndarray:
        """Return the values of a table."""

    def split(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """Yield `values` in pieces of a size that suits the model."""

    def contributions(self, values: np.ndarray) -> np.ndarray:
        """Return the terms, (rows, used columns[, classes])."""

    def output(self, values: np.ndarray, *, noisy: bool = True) -> np.ndarray:
        """Return their sum with the intercept. Without `noisy`, no gate is random."""

    def predict(self, values: np.ndarray) -> np.ndarray:
        """Return probabilities, (rows, classes), or numbers, (rows,)."""

    def novel(self, values: np.ndarray) -> np.ndarray:
        """Flag the rows that are unlike any training row."""

    def typical_rows(self, n_rows: int) -> np.ndarray:
        """Make up values in which each column, alone, is spread as in training."""
