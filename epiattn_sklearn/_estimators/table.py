"""What the networks of a table share, whatever y is."""

from collections.abc import Callable
from dataclasses import field
from typing import Any

import numpy as np
import pandas as pd

from .._base.batches import stack_rows
from .._network.fitting.data import Given, TrainingData
from .._network.fitting.table import fit_chunk, fit_table
from .._network.models.table import TableModel
from .additive import AdditiveEstimator
from .base import NetworkEstimator, fitted_of, read_batches
from .docstrings import estimator_class


@estimator_class
class TableEstimator(AdditiveEstimator, NetworkEstimator):
    """The arguments and methods of every network that predicts from a table."""

    feature_columns: Any = None
    categorical_features: Any = "from_dtype"
    monotonic_cst: Any = None
    special_values: Any = None
    offset_column: Any = None
    unpenalized_columns: Any = None
    architecture: str = "tuned"
    n_estimators: int | str = "auto"
    sparsity: float | str = "auto"
    dropout: float = 0.1
    frequency_weights: bool = False
    store_relevance: bool = True

    _fit = staticmethod(fit_table)
    _model_type = TableModel
    _model: TableModel = field(init=False)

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
        table, batches = read_batches(self, X)
        found = (self._model.relevance(v, with_std=return_std) for v in batches)
        frames = tuple(
            pd.DataFrame(moment, table.index, self.feature_columns_, copy=False)
            for moment in stack_rows(found, table.n_rows).values()
        )
        return frames if return_std else frames[0]
