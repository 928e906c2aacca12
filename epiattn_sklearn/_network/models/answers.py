"""A model's answers for a user's rows, in which some cells may be missing or wrong."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._base.batches import stack_rows
from ..cells.copula import N_DRAWS
from ..cells.model import Completions
from .interface import INFERRED, Terms

if TYPE_CHECKING:
    from .table import TableModel

Arrays = dict[str, np.ndarray]


class Answers(NamedTuple):
    """One batch of rows. An answer is the mean over each row's completions."""

    model: "TableModel"
    values: np.ndarray
    completions: Completions

    def each(self, measure: Callable[[np.ndarray], Arrays]) -> Arrays:
        """Measure the completions, into arrays of shape (changed rows, draws, ...)."""
        completed = self.completions.values.reshape(-1, self.values.shape[1])
        if not len(completed):
            return {}
        found = stack_rows(map(measure, self.model.split(completed)), len(completed))
        return {k: v.reshape(-1, N_DRAWS, *v.shape[1:]) for k, v in found.items()}

    def mean(self, measure: Callable[[np.ndarray], Arrays]) -> tuple[Arrays, Arrays]:
        """Return each row's mean over its completions, and the result of `each`."""
        found, each = measure(self.values), self.each(measure)
        for name, array in each.items():
            found[name][self.completions.rows] = array.mean(axis=1)
        return found, each

    def summarise(self, summary: Callable[[np.ndarray], Arrays]) -> Arrays:
        """Apply a function to each row's draws, over members and completions alike."""
        model = self.model
        found = summary(model.draws(self.values))
        if each := self.each(lambda v: {"draws": model.draws(v).T}):
            # (draws times members, completions, outputs, rows)
            draws = each["draws"].transpose(3, 1, 2, 0)
            outputs = torch.from_numpy(draws.mean(axis=0))
            draws = draws + pooling_shift(model, outputs).numpy()
            for name, array in summary(draws.reshape(-1, *draws.shape[2:])).items():
                found[name][self.completions.rows] = array
        return found

    def relevance(self, kind: str) -> np.ndarray:
        """Return (rows, features). A cell counts only as far as it is trusted."""
        found, _ = self.mean(lambda v: {"": self.model.given_relevance(v, kind)})
        return found[""] * self._trust(kind)

    def relevance_std(self, kind: str) -> np.ndarray:
        """Return its standard deviation over members, draws and completions."""

        def moments(values: np.ndarray) -> Arrays:
            draws = self.model.relevance_draws(values, kind)
            return {"mean": draws.mean(axis=1), "variance": draws.var(axis=1)}

        found, each = self.mean(moments)
        if each:
            found["variance"][self.completions.rows] += each["mean"].var(axis=1)
        return np.asarray(np.sqrt(found["variance"]) * self._trust(kind))

    def _trust(self, kind: str) -> Any:
        return trust(self.model, self.completions.distrust, kind)

    def terms(self) -> Terms:
        """Take the answers apart."""
        model, (rows, completed, distrust) = self.model, self.completions
        found, each = self.mean(model.given_terms)
        terms = found["contributions"]
        if each:
            parts = self.values[rows], completed, each["contributions"]
            share = shares_in_shift(model, *map(torch.from_numpy, parts))
            outputs = torch.from_numpy(each["outputs"]).movedim(0, 2)
            shift = model.objective.by_row(pooling_shift(model, outputs).numpy())
            terms[rows] += np.einsum("rc,r...->rc...", share.numpy(), shift)
        relevance = found["relevance"] * self._trust("row")
        return Terms(terms, relevance, found["prediction"], distrust > INFERRED)


def trust(model: "TableModel", distrust: Any, kind: str) -> Any:
    """Return the factor on relevance, from an array or tensor (rows, used columns)."""
    if kind == "context" or model.network.row_gauge is None:
        return 1.0
    return 1 - distrust[:, list(model.roles.features)]


def pooling_shift(model: "TableModel", outputs: Tensor) -> Tensor:
    """Return how far (completions, outputs, rows) pool from their mean."""
    if model.link_first and model.objective.classes is not None:
        return torch.zeros_like(outputs[0])
    return model.objective.pool(outputs) - outputs.mean(dim=0)


def shares_in_shift(
    model: "TableModel", values: Tensor, completed: Tensor, terms: Tensor
) -> Tensor:
    """Share that shift among the replaced cells, each as far as its term varies.

    The last two arguments are (rows, completions, used columns, ...).
    """
    is_replaced = ((completed != values.unsqueeze(1)) & ~completed.isnan()).any(dim=1)
    departures = (terms - terms.mean(dim=1, keepdim=True)) / (
        model.objective.step or 1.0
    )
    # The constant outweighs rounding, so that terms that do not vary share equally.
    sizes = (
        departures.square().unsqueeze(-1).flatten(3).sum(dim=(1, 3)) + 1e-20
    ) * is_replaced
    total = sizes.sum(dim=1, keepdim=True)
    return sizes / torch.where(total > 0, total, 1.0)
