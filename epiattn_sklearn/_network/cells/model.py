"""Which cells of a row are inferred or suspected, and the rows that they could be."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from .copula import N_DRAWS, USUAL_ERROR_RATE, Copula, Draws
from .normal import Conditional

#: A row is novel where a cell's uncertainty, from 0 to 1, times its column's importance
#: exceeds this.
_NOVEL = 0.25
#: A column is predicted where its row explains this share of it, beyond chance.
_LEAST_EXPLAINED = 0.05


class Completions(NamedTuple):
    """What some rows could be, were their missing and wrong cells known."""

    #: (changed rows,) the positions of the rows in which any cell was replaced.
    rows: np.ndarray
    #: (changed rows, draws, used columns)
    values: np.ndarray
    #: (all rows, used columns) 1 for a cell that was filled in, and for the others the
    #: chance that they are wrong.
    distrust: np.ndarray

    @classmethod
    def none(cls, values: np.ndarray) -> Self:
        """Take every cell as given."""
        empty = np.empty((0, N_DRAWS, values.shape[1]))
        return cls(np.empty(0, np.int64), empty, np.zeros(values.shape))


@dataclass(frozen=True)
class RowModel:
    """A copula, and what a fit allows it to do. Arrays are (used columns,).

    Methods take rows twice: as `values`, and as `plain` with NaN for special values.
    """

    copula: Copula
    #: How many rows the copula was learnt from.
    n_rows: int
    #: The share of cells that predictions expect to be wrong.
    error_rate: float
    is_level: Tensor
    #: Whether training had too few missing values to learn what one means.
    seldom_missing: Tensor
    #: Whether the user lets the column be inferred.
    is_allowed: Tensor
    #: A constrained column or an offset, which must move nothing but its own term.
    is_held: Tensor
    #: As a share of the strongest column's.
    importance: Tensor

    def unknown(self, values: Tensor) -> Tensor:
        """Flag the missing and unseen cells whose effect training could not teach."""
        return (values.isnan() & self.seldom_missing) | (self.is_level & (values < 0))

    def filled(self, values: Tensor) -> Tensor:
        """Flag those of them that are inferred."""
        return self.unknown(values) & self.is_allowed & (self.n_scores > 0)

    @cached_property
    def n_scores(self) -> Tensor:
        """How many scores describe each column."""
        return self.copula.margins.column.bincount(minlength=len(self.is_level))

    @cached_property
    def is_predicted(self) -> Tensor:
        """(scores,) whether the rest of a row says anything about the score.

        If not, a far number may as well be a true extreme, and is not replaced.
        """
        explained = 1 - 1 / (self.copula.precision.diagonal() * self.copula.variance)
        return explained > _LEAST_EXPLAINED + min(0.5, len(explained) / self.n_rows)

    def by_column(self, by_score: Tensor) -> Tensor:
        """Average (rows, scores) into (rows, used columns), with 0 for no score."""
        columns = self.copula.margins.column
        sums = by_score.new_zeros(by_score.shape[0], len(self.is_level))
        return sums.index_add(1, columns, by_score) / self.n_scores.clamp(min=1)

    def complete(self, values: np.ndarray, plain: np.ndarray) -> Completions:
        """Draw the cells that are filled in, and those that are taken for wrong."""
        cells, copula = torch.tensor(values, device="cpu"), self.copula
        rows = (self.filled(cells).any(dim=1) | (self.error_rate > 0)).nonzero()[:, 0]
        if not len(rows):
            return Completions.none(values)
        known = torch.where(
            self.is_held, torch.nan, torch.tensor(plain, device="cpu")[rows]
        )
        draws = copula.draw(copula.given(known), self.error_rate)
        distrust = torch.zeros_like(cells)
        changed, distrust[rows] = self.changes(cells[rows], draws)
        rows, draws = rows[changed], Draws(*(part[changed] for part in draws))
        completed = self.substitute(cells[rows], draws)
        return Completions(rows.numpy(), completed.numpy(), distrust.numpy())

    def changes(self, values: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        """Return the `rows` and the `distrust` of `Completions`."""
        filled = self.filled(values)
        is_wrong = draws.is_wrong & self.is_predicted
        changed = filled.any(dim=1) | is_wrong.flatten(1).any(dim=1)
        distrust = filled.double() + self.by_column(
            draws.probability * self.is_predicted
        )
        return changed.nonzero()[:, 0], distrust

    def substitute(self, values: Tensor, draws: Draws) -> Tensor:
        """Put drawn cells in the place of the others, (rows, draws, used columns)."""
        margins, values = self.copula.margins, values.repeat_interleave(N_DRAWS, dim=0)
        drawn = values.index_copy(
            1, margins.columns, margins.cells(draws.scores.flatten(0, 1))
        )
        is_wrong = (draws.is_wrong & self.is_predicted).flatten(0, 1)
        is_wrong = self.by_column(is_wrong.double()) > 0
        # No one level can stand for the rare ones that are pooled.
        is_pooled = self.is_level & (drawn < 0)
        replaced = (self.filled(values) & ~is_pooled) | is_wrong
        return torch.where(replaced, drawn, values).unflatten(0, (-1, N_DRAWS))

    def audit(self, plain: np.ndarray) -> tuple[Conditional, Tensor]:
        """Return the unknown scores' distribution, and each cell's chance to be wrong.

        Every column is heard and judged here, whatever predictions may change.
        """
        state = self.copula.given(torch.tensor(plain, device="cpu"))
        draws = self.copula.draw(state, self.error_rate or USUAL_ERROR_RATE)
        return state, self.by_column(draws.probability)

    def novel(self, values: Tensor, state: Conditional, probability: Tensor) -> Tensor:
        """Flag rows with a conflict, or a cell hard to infer, in a column that matters.

        The last two arguments are the result of `audit`.
        """
        unexplained = self.by_column(state.variance / self.copula.variance)
        unexplained = torch.where(self.filled(values), unexplained, 1.0)
        uncertainty = torch.where(self.unknown(values), unexplained, probability)
        return (uncertainty * self.importance > _NOVEL).any(dim=1)

    def to_state(self) -> dict[str, Any]:
        """Describe the model in plain Python values and NumPy arrays."""
        own = {each.name: getattr(self, each.name) for each in fields(self)}
        arrays = {k: v.numpy() for k, v in own.items() if torch.is_tensor(v)}
        return own | arrays | {"copula": self.copula.to_state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo `to_state`."""
        arrays = {k: torch.tensor(v) for k, v in state.items() if np.ndim(v)}
        parts: Any = state | arrays | {"copula": Copula.from_state(state["copula"])}
        return cls(**parts)
