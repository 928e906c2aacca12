"""The base of the three table classifiers."""

import copy
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import Tags
from torch import Generator

from .._explanation import Explanation
from .._networks.fitted import stack_rows
from .._networks.fitted_table import TableModel
from .._networks.recipe import PAPER, Recipe, is_scant, tuned
from .._networks.table import Roles
from .._tables import Schema, Table, read_table
from .._training import Schedule
from .network_classifier import NetworkClassifier
from .roles import assign_roles

#: The importances shuffle each column of at most this many rows ...
IMPORTANCE_ROWS = 512
#: ... and of fewer in a wide table, where the cost is rows times columns squared.
_IMPORTANCE_CELLS = 200_000


class TableClassifier(NetworkClassifier):
    """Relevance and explanations for rows of a table."""

    _model_type = TableModel
    _model: TableModel

    categorical_features: Any
    monotonic_cst: Any
    architecture: str
    n_estimators: int | str
    sparsity: float | str
    dropout: float
    store_relevance: bool

    @abstractmethod
    def _split(self, table: Table) -> tuple[list[int], list[int]]:
        """Return the positions of the feature columns and of the context columns."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _read(self, X: Any, *, reset: bool) -> Table:
        return read_table(X, self, reset=reset)

    def _renamed(self, names: list[str]) -> Self:
        """Return a view of a classifier fitted on an array, with column names."""
        view = object.__new__(type(self))
        view.__dict__.update(vars(self))
        schema, roles = copy.copy(self._model.schema), self._model.roles
        schema.names = [names[position] for position in schema.positions]
        view._model = TableModel(schema, self._model.grid, self._model.network)
        view.feature_names_in_ = np.array(names, dtype=object)
        view._name_roles(schema, roles)
        return view

    def _name_roles(self, schema: Schema, roles: Roles) -> None:
        self.feature_columns_ = [schema.names[column] for column in roles.features]
        self.context_columns_ = [schema.names[column] for column in roles.context]

    def _recipe(self, n_rows: int, n_outputs: int, roles: Roles) -> Recipe:
        """Return the architecture's recipe, amended by the arguments."""
        recipe = PAPER
        if self.architecture == "tuned":
            n_columns = len(roles.directions)
            recipe = tuned(n_rows, n_columns, n_outputs, roles.features_steer)
        if not isinstance(self.n_estimators, str):
            recipe = replace(recipe, n_members=int(self.n_estimators))
        if not isinstance(self.sparsity, str):
            recipe = replace(recipe, sparsity=float(self.sparsity))
        return replace(recipe, dropout=float(self.dropout))

    def _schedule(self, n_rows: int) -> Schedule:
        schedule = super()._schedule(n_rows)
        if self.architecture == "paper":
            return replace(schedule, average_steps=1)
        return schedule

    def _fit_schedule(self, n_rows: int, model: Any) -> Schedule:
        """Fit the batches and the stopping rule to the shape of the table."""
        schedule, roles = self._schedule(n_rows), model.roles
        if self.architecture == "paper":
            return schedule
        scant = is_scant(n_rows, len(roles.directions), roles.features_steer)
        if self.early_stopping and self.n_iter_no_change == "auto":
            # With many useless columns, the loss stalls until their gates close.
            schedule = replace(schedule, grace_steps=30)
            if scant:
                schedule = replace(schedule, patience=6, tolerance=0.5 / n_rows)
            elif n_rows >= max(50 * schedule.batch_size, 20_000):
                # After such long epochs, waiting longer hardly lowers the loss.
                patience = 2 if roles.features_steer else 1
                schedule = replace(schedule, patience=patience, tolerance=5e-4)
        if scant and self.batch_size == "auto":
            # Each step's fixed cost would take most of the time.
            return schedule.with_batches_of(224)
        return schedule

    def _start(
        self, data: Table, weight: np.ndarray, n_outputs: int, generator: Generator
    ) -> tuple[TableModel, np.ndarray, dict[str, np.ndarray]]:
        used, roles = assign_roles(
            data,
            *self._split(data),
            self.monotonic_cst,
            context_is_named=getattr(self, "context_columns", None) is not None,
        )
        schema = Schema.learn(data, used, self.categorical_features)
        _check_constraints(schema, roles, len(self.classes_))
        self._name_roles(schema, roles)
        values = schema.encode(data)
        recipe = self._recipe(int(np.count_nonzero(weight)), n_outputs, roles)
        model, inputs = TableModel.start(
            schema, values, weight, roles, recipe, n_outputs, generator
        )
        return model, values, inputs

    def _describe(
        self, values: np.ndarray, sample: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.feature_importances_ = self._importances(sample, rng)
        if self.store_relevance:
            self.feature_relevance_ = self._relevance(
                self._model.split(values), len(values), with_std=False
            )[0]

    def _importances(self, sample: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        n_rows = np.clip(_IMPORTANCE_CELLS // sample.shape[1] ** 2, 32, IMPORTANCE_ROWS)
        # The model of a small table is less sure than any closer measure of it.
        n_rows = min(n_rows, max(100, len(sample) // 4))
        effects = self._model.permutation_effects(sample[:n_rows], rng)
        importances = np.zeros(self.n_features_in_)
        importances[self._model.schema.positions] = effects if effects.any() else 1
        return importances / importances.sum()

    def feature_relevance(self, X: Any, *, return_std: bool = False) -> Any:
        """Return how far each feature's gate is open in each row, from 0 to 1.

        Parameters
        ----------
        X : array-like of shape (rows, columns)
            Rows like those given to `fit`.
        return_std : bool, default=False
            Also return the standard deviation over members and draws.

        Returns
        -------
        relevance : DataFrame of shape (rows, feature columns)
            With the index of `X`.
        std : DataFrame of shape (rows, feature columns)
            Only with `return_std`.
        """
        table, passes = self._passes(X)
        moments = self._relevance(passes, table.n_rows, with_std=return_std)
        frames = tuple(self._by_feature(moment, table) for moment in moments)
        return frames if return_std else frames[0]

    def _relevance(
        self, passes: Iterator[np.ndarray], n_rows: int, *, with_std: bool
    ) -> list[np.ndarray]:
        def moments(values: np.ndarray) -> dict[str, np.ndarray]:
            draws = self._model.relevance(*self._model.parts(values)).numpy()
            mean = {"mean": draws.mean(axis=0)}
            return mean | {"std": draws.std(axis=0)} if with_std else mean

        return list(stack_rows(map(moments, passes), n_rows).values())

    def _by_feature(self, matrix: np.ndarray, table: Table) -> pd.DataFrame:
        return pd.DataFrame(matrix, table.index, self.feature_columns_, copy=False)

    def explain(self, X: Any) -> Explanation:
        """Take each prediction apart into one exact term for each column.

        Parameters
        ----------
        X : array-like of shape (rows, columns)
            Rows like those given to `fit`.

        Returns
        -------
        Explanation
            Contributions, which add up to the output, and relevance.
        """
        table, passes = self._passes(X)
        parts = ({"values": v, **self._model.terms(v)._asdict()} for v in passes)
        stacked = stack_rows(parts, table.n_rows)
        values, contributions, relevance, probability = stacked.values()
        return Explanation(
            columns=list(self._model.schema.names),
            contributions=contributions,
            intercept=self._model.intercept,
            probability=probability,
            relevance=self._by_feature(relevance, table),
            _classes=self.classes_,
            _values=values,
            _schema=self._model.schema,
        )


def _check_constraints(schema: Schema, roles: Roles, n_classes: int) -> None:
    for column in np.flatnonzero(roles.directions):
        if n_classes > 2:
            raise ValueError(
                f"monotonic_cst needs two classes, got {n_classes}. Drop it, or fit "
                "one class against the rest."
            )
        if schema.levels[column] is not None:
            raise ValueError(
                f"monotonic_cst constrains {schema.names[column]!r}, which is "
                "categorical. Convert its levels to numbers in their order, or drop "
                "the constraint."
            )
