"""A model's answers for a user's rows, in which some cells may be missing or wrong."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from ..._base.batches import stack_rows
from ..cells.copula import N_DRAWS
from ..cells.model import Completions
from .interface import Filled, Terms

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
            draws = draws + self._shift(draws.mean(axis=0))
            for name, array in summary(draws.reshape(-1, *draws.shape[2:])).items():
                found[name][self.completions.rows] = array
        return found

    def _shift(self, outputs: np.ndarray) -> np.ndarray:
        """Return how far (completions, outputs, rows) pool from their mean."""
        objective = self.model.objective
        if self.model.link_first and objective.classes is not None:
            return np.zeros(outputs.shape[1:])
        pooled = objective.pool(torch.from_numpy(outputs))
        return np.asarray(pooled.numpy() - outputs.mean(axis=0))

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

    def _trust(self, kind: str) -> np.ndarray | float:
        if kind == "context" or self.model.network.row_gauge is None:
            return 1.0
        return 1 - self.completions.distrust[:, list(self.model.roles.features)]

    def terms(self) -> tuple[Terms, Filled]:
        """Take the answers apart, and return the one row that stands for each."""
        model, (rows, completed, distrust) = self.model, self.completions
        found, each = self.mean(model.given_terms)
        terms, values = found["contributions"], self.values.copy()
        share, variance = np.zeros(values.shape), np.zeros(found["outputs"].shape)
        if each:
            # The shift is due to the replaced cells, each as far as its term varies.
            sizes = each["contributions"].var(axis=1).reshape(*share[rows].shape, -1)
            given = self.values[rows, None]
            is_replaced = ((completed != given) & ~np.isnan(completed)).any(axis=1)
            sizes = (sizes.sum(axis=2) + 1e-300) * is_replaced
            share[rows] = sizes / sizes.sum(axis=1, keepdims=True).clip(1e-300)
            shift = model.objective.by_row(
                self._shift(each["outputs"].transpose(1, 2, 0))
            )
            terms[rows] += np.einsum("rc,r...->rc...", share[rows], shift)
            variance[rows] = each["outputs"].var(axis=1) * model.objective.step**2
            drawn = torch.from_numpy(completed)
            middle, mode = drawn.median(dim=1).values, drawn.mode(dim=1).values
            values[rows] = np.where(model.grid.numeric, middle, mode)
        relevance, inferred = found["relevance"] * self._trust("row"), distrust > 0.5
        output = model.intercept + terms.sum(axis=1)
        return (
            Terms(terms, relevance, found["prediction"], inferred),
            Filled(values, inferred, output, share, variance),
        )
