"""The encoder that gates a signal by its context and learns from pairs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from torch import Generator

from .._base.arguments import COUNT, NON_NEGATIVE, RULES
from .._base.batches import stack_array
from .._base.splits import validation_masks
from .._data.tables import Schema, Table, read_table
from .._data.tables.roles import assign_roles, split_or_guess
from .._data.vectors import learn_classes
from .._glm.objectives import Pairs
from .._glm.objectives.pairs import contrast_blocks, has_both_pairs
from .._network.models.columns import embed_levels
from .._network.models.siamese import SiameseModel
from .._network.training import Schedule, couples
from .._network.training.batches import Inputs
from .._network.training.data import Split, TrainingData
from .._network.training.schedule import plan_couples
from .base import NetworkEstimator, model_of
from .docstrings import fill_docstring


@fill_docstring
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

    _model_type = SiameseModel
    _model: SiameseModel
    _rules = RULES | {"n_components": COUNT, "sparsity": NON_NEGATIVE}

    context_columns: Any
    feature_columns: Any
    categorical_features: Any
    n_components: int
    sparsity: float

    def __init__(
        self,
        *,
        context_columns: Any = None,
        feature_columns: Any = None,
        categorical_features: Any = "from_dtype",
        n_components: int = 8,
        sparsity: float = 0.01,
        learning_rate: float = 0.01,
        batch_size: int | str = "auto",
        max_iter: int = 200,
        early_stopping: bool = True,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | str = "auto",
        cv: Any = None,
        device: str = "cpu",
        callbacks: Any = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self._store(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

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

    def _read(self, X: Any, *, reset: bool) -> Table:
        return read_table(X, self, reset=reset)

    def _learn_target(self, y: Any, weight: np.ndarray, offset: Any) -> np.ndarray:
        return learn_classes(y, len(weight), expect_many=True)[1]

    def _objective(self) -> Pairs:
        return Pairs()

    def _schedule(self, model: Any, data: TrainingData, n_rows: int) -> Schedule:
        return plan_couples(self, n_rows)

    def _encode(self, data: TrainingData) -> TrainingData:
        table = data.rows
        specs = self.context_columns, self.feature_columns, self.categorical_features
        used, roles = assign_roles(
            table, *split_or_guess(table, *specs), None, context_is_named=False
        )
        schema = Schema.learn(table, used, self.categorical_features)
        return replace(data, values=schema.encode(table), columns=(schema, roles))

    def _build(
        self, data: TrainingData, generator: Generator
    ) -> tuple[SiameseModel, Inputs]:
        schema, roles = data.columns
        model, inputs = SiameseModel.start(
            schema,
            data.values,
            roles,
            generator,
            n_components=int(self.n_components),
            sparsity=float(self.sparsity),
        )
        self.feature_columns_ = model.feature_names
        self.context_columns_ = model.context_names
        return model, inputs

    def _hold_out(
        self,
        model: SiameseModel,
        data: TrainingData,
        inputs: Inputs,
        X: Any,
        rng: np.random.Generator,
    ) -> Split:
        labels = data.target.values
        trains, validates = self._sides(X, labels, data.groups, rng)
        block = contrast_blocks(labels, model.context_levels(inputs))
        rows = couples(inputs, labels, block, trains, rng)
        if validates is None:
            return Split(rows)
        return Split(rows, couples(inputs, labels, block, validates, rng))

    def _sides(
        self,
        X: Any,
        target: np.ndarray,
        groups: np.ndarray | None,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return masks of the rows to train on and, if any, of those to stop on."""
        every = np.ones(len(target), dtype=bool)
        if not self.early_stopping:
            return every, None
        strata = target
        if self.cv is None:
            if groups is not None and not groups.any():
                raise ValueError(
                    "groups holds a single group, so none can be held out for early "
                    "stopping. Drop groups, or set early_stopping=False."
                )
            sizes = np.bincount(target)
            if groups is None and np.median(sizes) * self.validation_fraction < 2:
                # A share of each small label would hold no pair: take whole labels.
                groups = target
            if groups is not None:
                # Unlike a classifier, an encoder need not train on every label.
                strata = np.zeros_like(target)
        trains, validates = validation_masks(
            strata,
            every,
            groups,
            n_members=1,
            fraction=self.validation_fraction,
            cv=self.cv,
            X=X,
            origin=np.arange(len(target)),
            rng=rng,
        )
        if validates is not None:
            sides = trains[:, 0], validates[:, 0]
            if all(has_both_pairs(target[side]) for side in sides):
                return sides
        if self.cv is not None:
            raise ValueError(
                "Each side of the last split of cv needs two rows with one label and "
                "a row with another. Choose larger splits, or drop cv."
            )
        return every, None

    def transform(self, X: Any) -> np.ndarray:
        """Return each row's embedding, (rows, n_components).

        It never depends on the rows beside it.
        """
        return self._apply(SiameseModel.embed, X)[0]

    def feature_relevance(self, X: Any) -> pd.DataFrame:
        """Return how far each element's gate is open in each row, from 0 to 1.

        Parameters
        ----------
        X : array-like of shape (rows, columns)
            Rows like those given to `fit`.

        Returns
        -------
        DataFrame of shape (rows, feature columns)
            With the index of `X`. A missing number has a gate too, on a signal of 0.
        """
        gates, table = self._apply(SiameseModel.relevance, X)
        return pd.DataFrame(gates, table.index, self.feature_columns_, copy=False)

    def _apply(
        self, method: Callable[[SiameseModel, np.ndarray], np.ndarray], X: Any
    ) -> tuple[np.ndarray, Table]:
        table, passes = self._passes(X)
        results = (method(self._model, values) for values in passes)
        return stack_array(results, table.n_rows), table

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
