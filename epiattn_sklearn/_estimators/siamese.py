"""The encoder that gates a signal by its context and learns from pairs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._networks.fitted import stack_array
from .._networks.siamese import SiameseModel
from .._rules.components import level_components
from .._tables import Schema, Table, learn_classes, read_groups, read_table
from .._tables.messages import some
from .._training import Rows, Schedule, train, validation_masks
from .base import NetworkEstimator
from .docstrings import fill_docstring
from .parameters import COUNT, NON_NEGATIVE, RULES
from .roles import assign_roles, split_by_kind, split_columns

#: A step scores every pair of its rows, so its cost grows with their square.
_AUTO_BATCH_ROWS = 256
_MAX_BATCH_ROWS = 8192


@fill_docstring
class SiameseEpiAttentionEncoder(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, NetworkEstimator
):
    """Embed signals, gated by their context, so that rows with one label lie close.

    The context, such as the site that made a recording, gates each standardised
    element of the signal. A network with one hidden layer embeds the result. It is
    trained on pairs of rows with a contrastive loss, which pulls rows of one label
    together and pushes others at least 1 apart.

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
    >>> encoder = SiameseEpiAttentionEncoder(n_components=2, max_iter=2)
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
    validation_fraction: float
    cv: Any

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
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.required = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return self._model.network.n_components

    def fit(self, X: Any, y: Any, *, groups: Any = None) -> Self:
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
            The encoder, which is left unfitted if fitting fails or is interrupted.
        """
        with self._fitting():
            table = read_table(X, self, reset=True)
            _, target = learn_classes(y, table.n_rows, expect_many=True)
            if not _has_both_pairs(target):
                raise ValueError(
                    "The encoder learns from pairs with equal labels and pairs with "
                    f"different ones, but y has {target.max() + 1} labels in "
                    f"{len(target)} rows. Give rows that belong together one label."
                )
            groups = read_groups(groups, table.n_rows)
            used, roles = assign_roles(
                table, *self._split(table), None, context_is_named=False
            )
            schema = Schema.learn(table, used, self.categorical_features)
            self.feature_columns_ = [schema.names[j] for j in roles.features]
            self.context_columns_ = [schema.names[j] for j in roles.context]

            rng, generator = self._randomness()
            model, inputs = SiameseModel.start(
                schema,
                schema.encode(table),
                roles,
                generator,
                n_components=int(self.n_components),
                sparsity=float(self.sparsity),
            )
            trains, validates = self._hold_out(target, groups, rng)
            rows, validation = _couples(inputs, target, trains, rng), None
            if validates is not None:
                validation = _couples(inputs, target, validates, rng)
            schedule = self._schedule(int(trains.sum()))
            trained = train(model.network, rows, validation, schedule, generator)
            self._model, self.n_iter_ = model, trained.n_epochs
        return self

    def _split(self, table: Table) -> tuple[list[int], list[int]]:
        specs = self.context_columns, self.feature_columns
        if all(spec is None for spec in specs):
            return split_by_kind(table, self.categorical_features)
        return split_columns(table, *specs)

    def _hold_out(
        self, target: np.ndarray, groups: np.ndarray | None, rng: np.random.Generator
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
            rng=rng,
        )
        if validates is not None:
            sides = trains[:, 0], validates[:, 0]
            if all(_has_both_pairs(target[side]) for side in sides):
                return sides
        if self.cv is not None:
            raise ValueError(
                "Each side of the last split of cv needs two rows with one label and "
                "a row with another. Choose larger splits, or drop cv."
            )
        return every, None

    def _schedule(self, n_rows: int) -> Schedule:
        schedule = super()._schedule(n_rows)
        size = schedule.batch_size
        if self.batch_size == "auto":
            size = min(size, _AUTO_BATCH_ROWS)
        if not 4 <= size <= _MAX_BATCH_ROWS:
            raise ValueError(
                f"batch_size must be from 4 to {_MAX_BATCH_ROWS}, since a step scores "
                f"every pair of its rows, got {size}."
            )
        return replace(schedule, batch_size=-(-size // 2))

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
        check_is_fitted(self)
        table = read_table(X, self, reset=False)
        passes = (method(self._model, values) for values in self._model.chunks(table))
        return stack_array(passes, table.n_rows), table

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
        check_is_fitted(self)
        schema = self._model.schema
        levelled = {
            schema.names[j]: (j, levels)
            for j in self._model.roles.context
            if (levels := schema.levels[j])
        }
        if str(column) not in levelled:
            raise ValueError(
                f"column must be a context column with levels, got {column!r}; those "
                f"are {some(list(levelled)) or 'none'}. If its numbers are codes, name "
                "it in categorical_features and fit again."
            )
        position, levels = levelled[str(column)]
        keys = self._model.level_keys(position, len(levels))
        return level_components(keys, levels, str(column))


def _has_both_pairs(target: np.ndarray) -> bool:
    return 1 < len(np.unique(target)) < len(target)


def _couples(
    inputs: dict[str, np.ndarray],
    target: np.ndarray,
    mask: np.ndarray,
    rng: np.random.Generator,
) -> Rows:
    """Deal rows into couples of one label, so that every batch has pairs alike.

    An odd row out joins the first row of its label, which is itself if it is alone.
    """
    rows = rng.permutation(np.flatnonzero(mask))
    rows = rows[target[rows].argsort(kind="stable")]
    _, starts, sizes = np.unique(target[rows], return_index=True, return_counts=True)
    odd = sizes % 2 == 1
    rows = np.insert(rows, (starts + sizes)[odd], rows[starts[odd]])
    # Validation batches are not shuffled, and each should mix the labels.
    couples = rng.permutation(rows.reshape(-1, 2))
    return Rows(
        {name: array[couples] for name, array in inputs.items()},
        target[couples[:, 0]],
        np.ones((len(couples), 1)),
    )
