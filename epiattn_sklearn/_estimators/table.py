"""The half of an estimator that knows about tables: explanations and streams."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Tags
from torch import Generator

from .._base.batches import stack_rows
from .._base.messages import some, warn
from .._data.grid import Grid
from .._data.tables import Schema, Table
from .._data.tables.roles import (
    assign_roles,
    check_roles,
    find_offset,
    read_directions,
    read_offset,
    read_unpenalized,
)
from .._data.tables.special_values import read_codes, warn_of_codes
from .._glm.screening import screen
from .._network.models.covariance import Covariance
from .._network.models.importance import shuffle_effects
from .._network.models.table import Columns, TableModel
from .._network.modules.recipe import PAPER, Recipe, max_knots, tuned
from .._network.training import Rows, Schedule, train
from .._network.training.batches import Inputs
from .._network.training.columns import start_members
from .._network.training.data import FitState, Split, TrainingData
from .._network.training.schedule import plan_chunk, plan_table
from .additive import AdditiveEstimator
from .base import NetworkEstimator

#: The importances shuffle each column of at most this many rows ...
_IMPORTANCE_ROWS = 512
#: ... and of fewer in a wide table, where each shuffle costs more.
_IMPORTANCE_CELLS = 200_000


class TableEstimator(AdditiveEstimator, NetworkEstimator):
    """The methods of a table estimator that do not depend on what y is."""

    _model_type = TableModel
    _model: TableModel
    #: From the other half: whether more gates and longer training pay.
    _is_precise: Any

    categorical_features: Any
    monotonic_cst: Any
    special_values: Any
    offset_column: Any
    unpenalized_columns: Any
    architecture: str
    n_estimators: int | str
    sparsity: float | str
    dropout: float
    store_relevance: bool
    #: From the other half, as `_learn_target` but for a chunk of a stream.
    _learn_stream_target: Callable[..., np.ndarray]

    @abstractmethod
    def _split(self, table: Table) -> tuple[list[int], list[int]]:
        """Return the positions of the feature columns and of the context columns."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _read_offset(self, rows: Table) -> np.ndarray | None:
        found = find_offset(self.offset_column, rows)
        return read_offset(rows, found[0]) if found else None

    def _name_roles(self, model: TableModel) -> None:
        self.feature_columns_ = model.feature_names
        self.context_columns_ = model.context_names

    def _encode(self, data: TrainingData) -> TrainingData:
        table = data.rows
        used, roles = assign_roles(
            table,
            *self._split(table),
            self.monotonic_cst,
            context_is_named=getattr(self, "context_columns", None) is not None,
            offsets=find_offset(self.offset_column, table),
        )
        schema = Schema.learn(table, used, self.categorical_features)
        check_roles(schema, roles, data.objective.n_outputs)
        codes = read_codes(self.special_values, table, schema)
        for column in roles.offsets:
            codes[column] = np.empty(0)
        schema.codes = {j: own for j, own in enumerate(codes) if len(own)}
        values = schema.encode(table)
        for column in np.flatnonzero(roles.directions).tolist():
            if schema.kinds[column] == "number":
                warn_of_codes(schema.names[column], values[:, column], codes[column])
        n_levels = [None if levels is None else len(levels) for levels in schema.levels]
        is_paper = self.architecture == "paper"
        n_knots = PAPER.max_knots if is_paper else max_knots(data.n_observed)
        grid = Grid.learn(values, n_levels, n_knots, is_paper, codes, roles.offsets)
        unpenalized = read_unpenalized(self.unpenalized_columns, table, used)
        columns = Columns(
            schema,
            roles._replace(unpenalized=unpenalized),
            grid,
            grid.locate_all(values),
        )
        return replace(data, values=values, columns=columns)

    def _choose_columns(self, data: TrainingData) -> TrainingData:
        if self.architecture != "tuned":
            return data
        columns = data.columns
        found = screen(
            columns.grid,
            columns.inputs,
            columns.roles,
            data.counted,
            data.objective,
            data.row_groups,
            selects=data.whole and self.sparsity != 0,
        )
        return replace(data, screening=found)

    def _recipe(self, data: TrainingData) -> Recipe:
        """Return the architecture's recipe, amended by the arguments."""
        recipe, objective, roles = PAPER, data.objective, data.columns.roles
        if found := data.screening:
            shape = (
                data.n_observed,
                len(found.kept or roles.directions),
                objective.n_outputs,
            )
            recipe = tuned(*shape, roles.features_steer, objective.information)
            recipe = replace(recipe, n_gates=max(recipe.n_gates, 4 * self._is_precise))
        if not isinstance(self.n_estimators, str):
            recipe = replace(recipe, n_members=int(self.n_estimators))
        if not isinstance(self.sparsity, str):
            recipe = replace(recipe, sparsity=float(self.sparsity))
        if self.sparsity == 0:
            recipe = replace(recipe, effect_prior=0.0)
        return replace(
            recipe, dropout=float(self.dropout), offset_scale=1 / (objective.step or 1)
        )

    def _build(
        self, data: TrainingData, generator: Generator
    ) -> tuple[TableModel, Inputs]:
        spikes = data.screening.spikes if data.screening else None
        model = TableModel.start(
            data.columns,
            data.values,
            data.target.weight,
            self._recipe(data),
            data.objective,
            spikes,
            generator,
        )
        self._name_roles(model)
        return model, data.columns.inputs

    def _schedule(self, model: TableModel, data: TrainingData, n_rows: int) -> Schedule:
        schedule = plan_table(
            self, n_rows, model.objective.n_outputs, precise=self._is_precise
        )
        return replace(
            schedule, tolerance=model.objective.information * schedule.tolerance
        )

    def _train(self, fit: FitState) -> int:
        start_members(self._model, fit.data, fit.split.training)
        return super()._train(fit)

    def _partial_fit(
        self, X: Any, y: Any, sample_weight: Any, **of_target: Any
    ) -> None:
        self._check_parameters()
        first = not self.__sklearn_is_fitted__()
        read_target = partial(self._learn_stream_target, first=first, **of_target)
        with self._rollback_to(dict(vars(self))):
            table = self._read(X, reset=first)
            data = self._training_data(
                table, y, sample_weight, read_target, whole=False
            )
            seen = 0 if first else self._n_rows_seen
            rng, generator = self._randomness(stream=seen)
            if first:
                data = self._choose_columns(self._encode(data))
                model, inputs = self._start(data, generator)
            else:
                data = self._encode_chunk(data)
                model = self._model.continued(seen + data.n_observed, data.objective)
                inputs = model.training_inputs(data.values)
            # Scaled to 1 in each call, class weights would vanish from calls of one.
            y, weight, _ = data.target
            factor = np.average(data.weighing(y), weights=weight / weight.max())
            factor /= data.weighing.typical
            rows = Rows.for_all(
                inputs, y, data.weighted.weight, model.n_members, factor
            )
            n_rows = seen + max(1, rows.n_rows * data.n_observed // len(y))
            schedule = replace(plan_chunk(self, rows.n_rows, seen), n_rows=n_rows)
            start_members(model, data, rows)
            self._progress = train(
                model.network,
                model.objective,
                rows,
                None,
                schedule,
                generator,
                self._progress,
                streaming=True,
            ).progress
            self._model, self._n_rows_seen = model, n_rows
            self.n_iter_ = 1 if first else self.n_iter_ + 1
            self._finish(FitState(data, Split(rows), schedule, rng, generator))

    def _encode_chunk(self, data: TrainingData) -> TrainingData:
        """Do as `_encode` for a later chunk of a stream, by the first one's rules."""
        model, table = self._model, data.rows
        directions = np.zeros(table.n_columns, dtype=int)
        directions[model.schema.positions] = model.roles.directions
        if (read_directions(self.monotonic_cst, table) != directions).any():
            raise ValueError(
                f"monotonic_cst has changed to {self.monotonic_cst!r} since training "
                "began. Set it back, or start again with fit or a clone."
            )
        if find_offset(self.offset_column, table) != [
            model.schema.positions[j] for j in model.roles.offsets
        ]:
            raise ValueError(
                f"offset_column has changed to {self.offset_column!r} since training "
                "began. Set it back, or start again with fit or a clone."
            )
        codes = read_codes(self.special_values, table, model.schema)
        known = (model.grid.knots[model.grid.code_slots(j)] for j in range(len(codes)))
        codes = [
            own[: 0 if j in model.roles.offsets else None]
            for j, own in enumerate(codes)
        ]
        if not all(map(np.array_equal, codes, known)):
            raise ValueError(
                f"special_values has changed to {self.special_values!r} since training "
                "began. Set it back, or start again with fit or a clone."
            )
        values = model.schema.encode(table)
        if columns := model.outgrown(values[data.weighted.weight > 0]):
            warn(
                f"These rows outgrow the first training rows in {some(columns)}: they "
                "have gaps, codes or numbers outside the knots that the model has no "
                "place to learn. Start again from rows that cover the whole range."
            )
        return replace(data, values=values)

    def _summarise(self, fit: FitState) -> None:
        data = fit.data
        sample = data.values[data.sample(fit.rng)]
        # Made-up rows steady the scale where a chunk of a stream is small.
        spare = 0 if data.whole else max(0, min(256, self._n_rows_seen) - len(sample))
        made_up = self._model.typical_rows(spare) if spare else sample[:0]
        self._model.scale_relevance(np.concatenate([sample[:1024], made_up]))
        importances = self._importances(sample, fit.rng)
        if hasattr(self, "feature_importances_"):
            # A few more rows of a stream move them little.
            share = min(1, (len(sample) - 1) / _IMPORTANCE_ROWS)
            importances = share * importances + (1 - share) * self.feature_importances_
        self.feature_importances_ = importances
        self.__dict__.pop("feature_relevance_", None)
        if data.whole:
            model = self._model
            model.covariance = Covariance.learn(
                model, data.values, data.counted, data.row_groups
            )
        if self.store_relevance and data.whole:
            self.feature_relevance_ = self._training_relevance(data)

    def _training_relevance(self, data: TrainingData) -> np.ndarray:
        """Return the relevance in each of the user's rows, counted or not."""
        model, source = self._model, data.source

        def relevance(values: np.ndarray) -> np.ndarray:
            return self._relevance(model.split(values), len(values), with_std=False)[0]

        if data.rows is source:
            return relevance(data.values)
        found = np.full((source.n_rows, len(model.roles.features)), np.nan)
        rows, first = np.unique(data.origin, return_index=True)
        found[rows] = relevance(data.values[first])
        if len(others := np.setdiff1d(np.arange(source.n_rows), rows)):
            # A row of weight 0 may hold anything, and must not stop the fit.
            with suppress(ValueError, TypeError):
                cells = model.schema.encode(source.take(others), quiet=True)
                found[others] = relevance(cells)
        return found

    def _importances(self, sample: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        n_rows = np.clip(
            _IMPORTANCE_CELLS // sample.shape[1] ** 2, 32, _IMPORTANCE_ROWS
        )
        # The model of a small table is less sure than any closer measure of it.
        n_rows = min(n_rows, max(100, len(sample) // 4))
        effects = shuffle_effects(self._model, sample[:n_rows], rng)
        importances = np.zeros(self.n_features_in_)
        importances[self._model.schema.positions] = effects if effects.any() else 1
        return importances / importances.sum()

    def feature_relevance(self, X: Any, *, return_std: bool = False) -> Any:
        """Return how far each feature's gate is open in each row, from 0 to 1.

        All features share one scale: a relevance twice as high stands for an effect
        twice as large in that row's context. A relevance of 1 is the model's strongest
        effect, so long as that reaches one log-odds (for a regressor, half a standard
        deviation of y, or 1 under a log link). So it is low everywhere when nothing
        matters. Under ``architecture="paper"`` it is the bare gate.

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


def rows_seen(estimator: TableEstimator) -> tuple[int, bool]:
    """Return how many rows an estimator has trained on, and whether in a stream."""
    return estimator._n_rows_seen, estimator._progress is not None
