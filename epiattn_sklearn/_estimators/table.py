"""What the estimators of a table share, whatever y is."""

from collections.abc import Callable
from dataclasses import field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .._base.batches import stack_rows
from .._data.tables import Schema, Table, read_table
from .._data.tables.table import as_frame
from .._network.fitting.data import Given, TrainingData
from .._network.fitting.table import fit_chunk, fit_table
from .._network.models.interface import AdditiveModel
from .._network.models.relevance import KIND
from .._network.models.table import TableModel
from .base import NetworkEstimator, fitted_of, read_batches
from .docstrings import estimator_class
from .explanation import Explanation


class AdditiveEstimator:
    """A mixin for an estimator whose `_model` is an `AdditiveModel`.

    With it, `resolve` reaches the estimator, and so do attribution, intervals,
    drift, figures and reports. One with gates also has a method `feature_relevance`.
    """

    _model: AdditiveModel
    #: As `means_counts` reads it.
    frequency_weights: bool | str
    #: (columns of X,) shares that add up to 1.
    feature_importances_: np.ndarray

    def _read(self, X: Any, *, reset: bool) -> Table:
        return read_table(X, self, reset=reset)

    def explain(self, X: Any) -> Explanation:
        """Take each prediction apart into one exact term for each column.

        Parameters
        ----------
        $rows_like_fit

        Returns
        -------
        Explanation
            Contributions, which add up to the output, and the relevance of any gates.
        """
        table, batches = read_batches(self, X)
        model = self._model
        parts = ({"values": v, **model.terms(v)._asdict()} for v in batches)
        stacked = stack_rows(parts, table.n_rows)
        values, contributions, relevance, prediction, inferred = stacked.values()
        classes = model.objective.classes
        return Explanation(
            columns=list(model.schema.names),
            contributions=contributions,
            intercept=model.intercept,
            probability=None if classes is None else prediction,
            prediction=prediction if classes is None else None,
            relevance=pd.DataFrame(
                relevance, table.index, model.feature_names, copy=False
            ),
            _classes=classes,
            _in_logs=model.objective.has_log_link,
            _values=values,
            _inferred=inferred,
            _schema=model.schema,
            _unseen=as_given(model.schema, table, values),
        )


def as_given(
    schema: Schema, table: Table, values: np.ndarray
) -> dict[int, dict[int, Any]]:
    """Return the cells that encoding loses: unseen levels, and dates with a zone."""
    found = schema.unseen_cells(table, values)
    for j, (kind, levels) in enumerate(zip(schema.kinds, schema.levels, strict=True)):
        if kind == "date" or any(isinstance(v, pd.Timestamp) for v in levels or ()):
            cells = enumerate(_column(table, schema.positions[j]))
            zoned = {i: pd.Timestamp(v) for i, v in cells if getattr(v, "tzinfo", None)}
            found[j] = found.get(j, {}) | zoned
    return found


def _column(table: Table, position: int) -> list[Any]:
    """Return a frame's cells untouched, unless its type of date rules a zone out."""
    if table.labels is None:
        return []
    if table.index is not None:
        cells = table.data.iloc[:, position]
        is_naive = isinstance(cells.dtype, np.dtype) and cells.dtype.kind == "M"
        return [] if is_naive else list(cells.tolist())
    cells = as_frame(table.data).get_column(table.names[position])
    return list(cells.to_list()) if getattr(cells.dtype, "time_zone", None) else []


def with_names(estimator: AdditiveEstimator, names: list[str]) -> Any:
    """Return a view, with column names, of an estimator fitted on an array."""
    view: Any = object.__new__(type(estimator))
    view.__dict__.update(vars(estimator))
    view.feature_names_in_ = np.array(names, dtype=object)
    view._model = estimator._model.renamed(names)
    if isinstance(view, NetworkEstimator):
        view._name_roles(view._model)
    return view


@estimator_class
class TableEstimator(AdditiveEstimator, NetworkEstimator):
    """The arguments and methods of every network that predicts from a table."""

    feature_columns: Any = None
    categorical_features: Any = "from_dtype"
    monotonic_cst: Any = None
    special_values: Any = None
    offset_column: Any = None
    unpenalized_columns: Any = None
    impute: Any = True
    cell_error_rate: float = 0.0
    architecture: str = "tuned"
    n_estimators: int | str = "auto"
    sparsity: float | str = "auto"
    dropout: float = 0.1
    frequency_weights: bool | str = "auto"
    store_relevance: bool = True

    _fit = staticmethod(fit_table)
    _model_type = TableModel
    _model: TableModel = field(init=False)

    @cached_property
    def feature_relevance_(self) -> np.ndarray:
        """The relevance in each training row, which only `fit` sets."""
        raise AttributeError(
            f"This {type(self).__name__} has no feature_relevance_. Only fit sets it, "
            "unless store_relevance=False. It would give the training rows away, so it "
            "is not saved, pickled or sent back by a parallel worker. Call "
            "feature_relevance(X) on the rows instead."
        )

    def _partial_fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        read_target: Callable[[Given], tuple[Any, np.ndarray]],
    ) -> None:
        settings = self._settings()
        earlier = fitted_of(self) if self.__sklearn_is_fitted__() else None
        with self._rollback():
            given = self._given(X, y, sample_weight, settings)
            data = TrainingData.of(given, *read_target(given), whole=False)
            self._keep(fit_chunk(data, earlier, settings))

    def feature_relevance(
        self, X: Any, *, kind: str = "row", return_std: bool = False
    ) -> Any:
        """Return how much each feature counts in each row, from 0 to 1.

        A relevance is the root mean square change in the feature's term, were its cell
        taken from another training row. All features share one scale, on which 0.8 is
        a change that the strongest feature reaches in 1% of the training rows, and at
        least 1.4 log-odds (for a regressor, 0.7 standard deviations of y, or 1.4 under
        a log link). So it is low everywhere when nothing matters. Above 0.8 the scale
        bends, so that extreme cells keep their order. A relevance falls with the chance
        that the cell is wrong, and is 0 for a cell that is unseen or was filled in.

        Under ``architecture="paper"``, both kinds are the bare gate. In a model from a
        release before 0.4.0, both are the context relevance.

        Parameters
        ----------
        $rows_like_fit
        kind : {"row", "context"}, default="row"
            "context" is how much the feature could count in the row's context, whatever
            its own value: the same in every row, unless columns interact.
        return_std : bool, default=False
            Also return the standard deviation over members and draws.

        Returns
        -------
        relevance : DataFrame of shape (rows, feature columns)
            With the index of `X`.
        std : DataFrame of shape (rows, feature columns)
            Only with `return_std`.
        """
        KIND.check(kind, "kind")
        table, batches = read_batches(self, X)

        def moments(values: np.ndarray) -> dict[str, np.ndarray]:
            answers = self._model.answers(values)
            found = {"mean": answers.relevance(kind)}
            if return_std:
                found["std"] = answers.relevance_std(kind)
            return found

        frames = tuple(
            pd.DataFrame(moment, table.index, self.feature_columns_, copy=False)
            for moment in stack_rows(map(moments, batches), table.n_rows).values()
        )
        return frames if return_std else frames[0]
