"""What attribution, drift, figures, reports and exports ask of a fitted model."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from ..._base.batches import stack_array
from ..._glm.objectives import Prediction
from ..cells.copula import N_DRAWS
from ..cells.model import RowModel
from .columns import Tabular
from .covariance import Covariance

#: A cell is marked as inferred if its chance to be wrong is above this.
INFERRED = 0.5


class Terms(NamedTuple):
    """A prediction taken apart."""

    #: (rows, used columns) or (rows, used columns, classes).
    contributions: np.ndarray
    #: (rows, gated columns).
    relevance: np.ndarray
    #: As the objective predicts: (rows, classes) probabilities, or (rows,) numbers.
    prediction: np.ndarray
    #: (rows, used columns) whether the cell was filled in, or is probably wrong.
    inferred: np.ndarray


class Filled(NamedTuple):
    """A user's rows, each with the likeliest value in place of an inferred cell.

    An answer is a mean over several such rows, and so differs a little from this one's.
    """

    values: np.ndarray
    #: As in `Terms`.
    inferred: np.ndarray
    #: (rows,) whether the answer is such a mean.
    is_averaged: np.ndarray


class AdditiveModel(Tabular):
    """A model of a table whose output is an intercept plus one term a column.

    It need not be a network. *Values* are encoded rows, (rows, used columns), and any
    number of them may be passed. Questions about gates take a `TableModel` instead.

    `terms`, `predict`, `filled` and `completed` are for a user's rows, and may infer
    cells. The other methods take values as given, as rows that we make up need.
    """

    objective: Prediction
    #: None where there are no intervals.
    covariance: Covariance | None = None
    #: None where no cell is inferred or suspected.
    row_model: RowModel | None = None
    #: The names of the gated columns, if there are any.
    feature_names: Any
    #: (slots,) at the last knot of a straight line, its range in standard deviations.
    line_slopes: Any
    #: The constant term: a scalar, or (classes,).
    intercept: Any

    @property
    @abstractmethod
    def is_context(self) -> np.ndarray:
        """(used columns,) whether the column can change another's term."""

    @property
    @abstractmethod
    def screened(self) -> np.ndarray:
        """(used columns,) whether the column's term is 0 in every row."""

    @property
    @abstractmethod
    def interacts(self) -> np.ndarray:
        """(used columns,) from 0 to 1, how surely the column interacts with another."""

    @abstractmethod
    def terms(self, values: np.ndarray) -> Terms:
        """Take the answers for one piece from `split` apart."""

    @abstractmethod
    def contributions(self, values: np.ndarray) -> np.ndarray:
        """Return the terms, (rows, used columns[, classes])."""

    @abstractmethod
    def output(self, values: np.ndarray, *, noisy: bool = True) -> np.ndarray:
        """Return their sum with the intercept. Without `noisy`, no gate is random."""

    @abstractmethod
    def predict(self, values: np.ndarray) -> np.ndarray:
        """Return probabilities, (rows, classes), or numbers, (rows,)."""

    def filled(self, values: np.ndarray) -> Filled:
        """Return any number of a user's rows with their inferred cells filled in."""
        found = Filled(
            values.copy(), np.zeros(values.shape, bool), np.zeros(len(values), bool)
        )
        if self.row_model:
            for at in self.split(np.arange(len(values))):
                done = self.row_model.complete(values[at], self.plain(values[at]))
                drawn, changed = torch.from_numpy(done.values), at[done.rows]
                middle, mode = drawn.median(dim=1).values, drawn.mode(dim=1).values
                found.values[changed] = np.where(self.grid.numeric, middle, mode)
                found.inferred[at] = done.distrust > INFERRED
                found.is_averaged[changed] = True
        return found

    def completed(
        self, values: np.ndarray, measure: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Measure what each of a user's rows could be, into (rows, draws, ...)."""

        def batch(piece: np.ndarray) -> np.ndarray:
            found = measure(piece)[:, None].repeat(N_DRAWS, axis=1)
            if self.row_model:
                rows, drawn, _ = self.row_model.complete(piece, self.plain(piece))
                if len(rows):
                    found[rows] = np.split(measure(np.concatenate(drawn)), len(rows))
            return found

        return stack_array(map(batch, self.split(values)), len(values))

    def member_terms(self, values: np.ndarray) -> np.ndarray:
        """Return each member's terms, (rows, members, used columns[, classes])."""
        return self.contributions(values)[:, None]
