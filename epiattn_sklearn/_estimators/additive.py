"""What every fitted estimator of a table offers, whether or not it is a network."""

from typing import Any

import numpy as np
import pandas as pd

from .._base.batches import stack_rows
from .._data.tables import Schema, Table, read_table
from .._data.tables.table import as_frame
from .._network.models.interface import AdditiveModel
from .base import NetworkEstimator, read_batches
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
    view._model = estimator._model.renamed(names)  # noqa: SLF001
    if isinstance(view, NetworkEstimator):
        view._name_roles(view._model)  # noqa: SLF001
    return view
