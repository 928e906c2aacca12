"""The half of an estimator that knows about tables: explanations and streams."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import Tags
from torch import Generator

from .._checks.messages import some, warn
from .._explanation import Explanation
from .._models.passes import stack_rows
from .._models.table import TableModel
from .._networks.recipe import PAPER, Recipe, is_scant, tuned
from .._tables import Schema, Table, read_table
from .._tables.roles import Roles, assign_roles, read_directions
from .._training import Rows, Schedule, train
from .._training.schedule import plan_chunk, plan_table
from ..nn._ambient import plain_torch
from .base import Lesson, NetworkEstimator

#: The importances shuffle each column of at most this many rows ...
_IMPORTANCE_ROWS = 512
#: ... and of fewer in a wide table, where the cost is rows times columns squared.
_IMPORTANCE_CELLS = 200_000


class TableEstimator(NetworkEstimator):
    """The methods of a table estimator that do not depend on what y is."""

    _model_type = TableModel
    _model: TableModel

    categorical_features: Any
    monotonic_cst: Any
    architecture: str
    n_estimators: int | str
    sparsity: float | str
    dropout: float
    store_relevance: bool
    feature_importances_: np.ndarray
    #: From the other half, as `_learn_target` but for a chunk of a stream.
    _learn_stream_target: Callable[..., np.ndarray]

    @abstractmethod
    def _split(self, table: Table) -> tuple[list[int], list[int]]:
        """Return the positions of the feature columns and of the context columns."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _read(self, X: Any, *, reset: bool) -> Table:
        return read_table(X, self, reset=reset)

    def _name_roles(self, model: TableModel) -> None:
        self.feature_columns_ = model.feature_names
        self.context_columns_ = model.context_names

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

    def _schedule(self, model: TableModel, n_rows: int) -> Schedule:
        steer = model.roles.features_steer
        scant = is_scant(n_rows, len(model.schema.names), steer)
        return plan_table(self, n_rows, scant=scant, features_steer=steer)

    def _start(
        self, lesson: Lesson, generator: Generator
    ) -> tuple[TableModel, np.ndarray, dict[str, np.ndarray]]:
        table, weight, objective = lesson.data, lesson.row_weight, self._objective()
        used, roles = assign_roles(
            table,
            *self._split(table),
            self.monotonic_cst,
            context_is_named=getattr(self, "context_columns", None) is not None,
        )
        schema = Schema.learn(table, used, self.categorical_features)
        _check_constraints(schema, roles, objective.n_outputs)
        values = schema.encode(table)
        recipe = self._recipe(int(np.count_nonzero(weight)), objective.n_outputs, roles)
        model, inputs = TableModel.start(
            schema, values, lesson.target, weight, roles, recipe, objective, generator
        )
        self._name_roles(model)
        return model, values, inputs

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Train for one pass over these rows, going on from any earlier training.

        The columns' roles, knots and levels are those of the first call, or of an
        earlier `fit`, so make the first rows many and typical. A warning says when
        later rows outgrow them. Nothing is held out and nothing stops early.

        Parameters
        ----------
        X : array-like of shape (rows, columns)
            The next rows.
        y : array-like of shape (rows,)
            Their labels.
        classes : array-like, optional
            Every class. Needed in the first call if its `y` lacks some.
        sample_weight : array-like of shape (rows,), optional
            Only their ratios within the call matter.

        Returns
        -------
        self
            The classifier, without a `feature_relevance_`.
        """
        self._check_parameters()
        first = not self.__sklearn_is_fitted__()
        with self._fitting() if first else plain_torch():
            table = self._read(X, reset=first)
            target = self._learn_stream_target(y, table.n_rows, classes, first=first)
            lesson = self._lesson(table, target, sample_weight, whole=False)
            seen = 0 if first else self._n_rows_seen
            rng, generator = self._randomness(stream=seen)
            model, values, inputs = (
                self._begin(lesson, generator) if first else self._resume(lesson)
            )
            # Scaled to 1 in each call, class weights would vanish from calls of one.
            shares = lesson.row_weight / lesson.row_weight.max()
            factor = np.average(lesson.weighing(target), weights=shares)
            factor /= lesson.weighing.typical
            rows = Rows.for_all(inputs, target, lesson.weight, model.n_members, factor)
            schedule = plan_chunk(self, rows.n_rows, seen)
            progress = getattr(self, "_progress", None)
            self._progress = train(
                model.network,
                model.objective,
                rows,
                None,
                schedule,
                generator,
                progress,
                streaming=True,
            ).progress
            self._model, self._n_rows_seen = model, schedule.n_rows
            self.n_iter_ = 1 if first else self.n_iter_ + 1
            self._describe(values, values[lesson.sample(rng)], rng)
        return self

    def _resume(
        self, lesson: Lesson
    ) -> tuple[TableModel, np.ndarray, dict[str, np.ndarray]]:
        """Do as `_start` for a later chunk of a stream."""
        model, table = self._model, lesson.data
        directions = np.zeros(table.n_columns, dtype=int)
        directions[model.schema.positions] = model.roles.directions
        if (read_directions(self.monotonic_cst, table) != directions).any():
            raise ValueError(
                f"monotonic_cst has changed to {self.monotonic_cst!r} since training "
                "began. Set it back, or start again with fit or a clone."
            )
        values = model.encode(table)
        if columns := model.outgrown(values[lesson.weight > 0]):
            warn(
                f"These rows outgrow the first training rows in {some(columns)}: they "
                "have gaps, or numbers outside the knots, that the model has no place "
                "to learn. Start again from rows that cover the whole range."
            )
        return model, values, model.training_inputs(values)

    def _describe(
        self, values: np.ndarray, sample: np.ndarray, rng: np.random.Generator
    ) -> None:
        # Made-up rows steady the scale where a chunk of a stream is small.
        spare = max(0, 256 - max(len(sample), 256 - self._n_rows_seen + len(sample)))
        made_up = self._model.typical_rows(spare) if spare else sample[:0]
        self._model.set_gauge(np.concatenate([sample[:1024], made_up]))
        importances = self._importances(sample, rng)
        if hasattr(self, "feature_importances_"):
            # A few more rows of a stream move them little.
            share = min(1, (len(sample) - 1) / _IMPORTANCE_ROWS)
            importances = share * importances + (1 - share) * self.feature_importances_
        self.feature_importances_ = importances
        self.__dict__.pop("feature_relevance_", None)
        if self.store_relevance and not hasattr(self, "_progress"):
            self.feature_relevance_ = self._relevance(
                self._model.split(values), len(values), with_std=False
            )[0]
        super()._describe(values, sample, rng)

    def _importances(self, sample: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        n_rows = np.clip(
            _IMPORTANCE_CELLS // sample.shape[1] ** 2, 32, _IMPORTANCE_ROWS
        )
        # The model of a small table is less sure than any closer measure of it.
        n_rows = min(n_rows, max(100, len(sample) // 4))
        effects = self._model.permutation_effects(sample[:n_rows], rng)
        importances = np.zeros(self.n_features_in_)
        importances[self._model.schema.positions] = effects if effects.any() else 1
        return importances / importances.sum()

    def feature_relevance(self, X: Any, *, return_std: bool = False) -> Any:
        """Return how far each feature's gate is open in each row, from 0 to 1.

        All features share one scale: a relevance twice as high stands for an effect
        twice as large in that row's context. A relevance of 1 is the model's strongest
        effect, or one log-odds if none is as strong, so it is low everywhere when
        nothing matters. Under ``architecture="paper"`` it is the bare gate.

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
        moments = (self._model.relevance(v, with_std=with_std) for v in passes)
        return list(stack_rows(moments, n_rows).values())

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
            _unseen=self._model.schema.unseen_cells(table, values),
        )


def with_names(estimator: TableEstimator, names: list[str]) -> TableEstimator:
    """Return a view, with column names, of an estimator fitted on an array."""
    view = object.__new__(type(estimator))
    view.__dict__.update(vars(estimator))
    view.feature_names_in_ = np.array(names, dtype=object)
    view._model = estimator._model.renamed(names)
    view._name_roles(view._model)
    return view


def _check_constraints(schema: Schema, roles: Roles, n_outputs: int) -> None:
    for column in np.flatnonzero(roles.directions):
        if n_outputs > 1:
            raise ValueError(
                f"monotonic_cst needs two classes, got {n_outputs}. Drop it, or fit "
                "one class against the rest."
            )
        if schema.levels[column] is not None:
            raise ValueError(
                f"monotonic_cst constrains {schema.names[column]!r}, which is "
                "categorical. Convert its levels to numbers in their order, or drop "
                "the constraint."
            )
