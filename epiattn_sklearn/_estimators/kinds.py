"""Which columns gate which, in each of the three kinds of table estimator."""

from dataclasses import replace
from typing import Any

from .._data.tables import Table, resolve_columns
from .._data.tables.roles import split_columns, split_or_guess
from .._network.modules.recipe import Recipe
from .._network.training.data import TrainingData
from .table import TableEstimator


class EpiGates(TableEstimator):
    """Context columns gate feature columns."""

    context_columns: Any
    feature_columns: Any

    def _split(self, table: Table) -> tuple[list[int], list[int]]:
        specs = self.context_columns, self.feature_columns, self.categorical_features
        return split_or_guess(table, *specs)


class TimeGates(TableEstimator):
    """As `EpiGates`, but follow-up time is context enough where there is no spec."""

    context_columns: Any
    feature_columns: Any

    def _split(self, table: Table) -> tuple[list[int], list[int]]:
        if self.context_columns is None and self.feature_columns is None:
            return list(range(table.n_columns)), []
        return split_columns(table, self.context_columns, self.feature_columns)


class SelfGates(TableEstimator):
    """Each column is gated by all the others."""

    feature_columns: Any

    def _split(self, table: Table) -> tuple[list[int], list[int]]:
        spec = slice(None) if self.feature_columns is None else self.feature_columns
        columns = resolve_columns(spec, table, "feature_columns")
        return columns, columns


class RandomGates(TableEstimator):
    """Gates are random, with roles as in Self or, given a spec, as in Epi."""

    context_columns: Any
    feature_columns: Any
    variant: str
    n_draws: int

    def _split(self, table: Table) -> tuple[list[int], list[int]]:
        if self.context_columns is None and self.feature_columns is None:
            every = list(range(table.n_columns))
            return every, every
        return split_columns(table, self.context_columns, self.feature_columns)

    def _recipe(self, data: TrainingData) -> Recipe:
        recipe = super()._recipe(data)
        each = -(-int(self.n_draws) // recipe.n_members)
        return replace(recipe, variant=str(self.variant), n_draws=each)
