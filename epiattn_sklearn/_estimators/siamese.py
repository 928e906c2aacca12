"""The encoder that gates a signal by its context and learns from pairs."""

from dataclasses import field
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from .._base.arguments import COUNT, NON_NEGATIVE, RULES
from .._base.batches import stack_array
from .._data.vectors import learn_classes
from .._glm.objectives import Pairs
from .._network.fitting.data import Given
from .._network.fitting.encoder import fit_encoder
from .._network.models.columns import embed_levels
from .._network.models.siamese import SiameseModel
from .base import NetworkEstimator, model_of, read_batches
from .docstrings import estimator_class


@estimator_class
class SiameseEpiAttentionEncoder(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, NetworkEstimator
):
    """Embed signals, gated by their context, so that rows with one label lie close.

    The context, such as the site that made a recording, gates each standardised
    element of the signal. A network with one hidden layer embeds the result. It is
    trained on pairs of rows with a contrastive loss, which pulls rows of one label
    together and pushes others at least 1 apart. Where labels keep to one level of the
    context, as subjects do to a site, rows are contrasted within that level.

    With no spec, the categorical columns gate the numeric ones. A missing number is
    neutral, so pad short signals with NaN.

    Parameters
    ----------
    $specs
    categorical_features : column spec or "from_dtype", default="from_dtype"
        Name integer codes here; text, category and boolean columns need no naming.
    n_components : int, default=8
        Size of a row's embedding.
    sparsity : float, default=0.01
        The cost of the mean gate. It closes the gates that do not help.
    learning_rate : float, default=0.01
        Adam's step size.
    batch_size : int or "auto", default="auto"
        Rows in a step, all pairs of which are scored: from 4 to 8,192, rounded up
        to an even number. "auto" is at most 256.
    max_iter : int, default=200
        The most epochs.
    early_stopping : bool, default=True
        Stop when the loss on pairs of held-out rows stops falling.
    validation_fraction : float, default=0.1
        The share of rows held out. Where they would make no pair of each kind, all
        rows are trained on and the training loss is watched.
    n_iter_no_change, cv, device, callbacks, verbose, random_state
        As in `EpiAttentionClassifier`. Of `cv`, the last split is used.

    Attributes
    ----------
    feature_columns_, context_columns_ : list of str
        The names of the signal's columns and of the context's.
    n_iter_, n_features_in_, feature_names_in_
        As in `EpiAttentionClassifier`.

    Examples
    --------
    >>> from epiattn_sklearn import SiameseEpiAttentionEncoder
    >>> from epiattn_sklearn.datasets import make_context_switch
    >>> task = make_context_switch(300, random_state=0)
    >>> encoder = SiameseEpiAttentionEncoder(n_components=2, max_iter=2, random_state=0)
    >>> encoder.fit_transform(task.data, task.target).shape
    (300, 2)
    >>> encoder.context_embedding("g").shape
    (4, 4)
    """

    context_columns: Any = None
    feature_columns: Any = None
    categorical_features: Any = "from_dtype"
    n_components: int = 8
    sparsity: float = 0.01
    learning_rate: float = 0.01

    _fit = staticmethod(fit_encoder)
    _model_type = SiameseModel
    _model: SiameseModel = field(init=False)
    _rules = RULES | {"n_components": COUNT, "sparsity": NON_NEGATIVE}

    @property
    def _n_features_out(self) -> int:
        return self._model.network.n_components

    def fit(self, X: Any, y: Any, *, groups: Any = None) -> Self:  # type: ignore[override]
        """Learn the gates and the embedding.

        Parameters
        ----------
        X : array-like of shape (rows, columns)
            The signal's elements and its context, raw. They are never modified.
        y : array-like of shape (rows,)
            Labels of any type: a class, or an identity with as few as two rows.
            Two rows are alike where their labels are equal.
        groups : array-like of shape (rows,), optional
            Rows of one group, such as a subject, stay on one side of the split made
            for early stopping.

        Returns
        -------
        self
            The encoder. Input that is refused leaves it as it was. Training that
            diverges or is interrupted leaves it unfitted.
        """
        return super().fit(X, y, groups=groups)

    def _learn_target(self, given: Given) -> tuple[Pairs, np.ndarray]:
        return Pairs(), learn_classes(given.y, given.rows.n_rows, expect_many=True)[1]

    def _objective(self) -> Pairs:
        return Pairs()

    def transform(self, X: Any) -> np.ndarray:
        """Return each row's embedding, (rows, n_components).

        It never depends on the rows beside it.
        """
        table, batches = read_batches(self, X)
        return stack_array(map(self._model.embed, batches), table.n_rows)

    def feature_relevance(self, X: Any) -> pd.DataFrame:
        """Return how far each element's gate is open in each row, from 0 to 1.

        Parameters
        ----------
        $rows_like_fit

        Returns
        -------
        DataFrame of shape (rows, feature columns)
            With the index of `X`. A missing number has a gate too, on a signal of 0.
        """
        table, batches = read_batches(self, X)
        gates = stack_array(map(self._model.relevance, batches), table.n_rows)
        return pd.DataFrame(gates, table.index, self.feature_columns_, copy=False)

    def context_embedding(self, column: str) -> pd.DataFrame:
        """Place the levels of a categorical context column by how they set the gates.

        Parameters
        ----------
        column : str
            One of `context_columns_`.

        Returns
        -------
        DataFrame of shape (levels, components)
            Each level's keys, with any other context neutral, on their principal
            axes ``pc1``, ``pc2`` and so on. All distances are kept; they cannot be
            compared between fits.
        """
        return embed_levels(model_of(self), column)
