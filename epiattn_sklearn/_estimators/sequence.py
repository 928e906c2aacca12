"""The classifier for sequences."""

from dataclasses import field
from typing import Any

import pandas as pd
from sklearn.utils import Tags

from .._base.arguments import COUNT, RULES
from .._base.batches import stack_rows
from .._data.sequences import Sequences, read_sequences
from .._network.fitting.sequences import fit_sequences
from .._network.models.sequence import SequenceModel
from .base import read_batches
from .classification import NetworkClassifier
from .docstrings import estimator_class
from .sequence_explanation import SequenceExplanation


@estimator_class
class SequenceAttentionClassifier(NetworkClassifier):
    """A classifier of sequences that says which variable mattered, and when.

    It is RETAIN with the random attention of Heo et al., *Uncertainty-Aware Attention
    for Reliable Interpretation and Prediction*. Two LSTMs read the steps from the
    last to the first; one weighs the steps and the other the variables. A prediction
    is the mean probability over draws that are fixed in `fit` and shared by all rows.

    X is an array of shape (rows, steps, variables) in raw units, with NaN for a missing
    value, or a list of (steps, variables) arrays or frames. A row ends at its last
    reading, so NaN pads the shorter ones, and the number of steps may change after
    `fit`. `SequenceBinner` makes X from a long table.

    Parameters
    ----------
    variant : {"ua", "ua+", "independent", "stochastic", "deterministic"}, \
default="ua"
        The attention. "ua" has Gaussian logits whose scale depends on the row, and
        "ua+" makes the output logit Gaussian too. "independent" learns scales that
        ignore the row, "stochastic" draws all or nothing, and "deterministic" leaves
        only dropout.
    architecture : {"tuned", "paper"}, default="tuned"
        "paper" is one network on standardised values, with the mean for missing ones.
        "tuned" scales by rank, carries values forward, lets each variable's effect
        bend, and learns from whether it was read and from its last, lowest and
        highest readings.
    n_estimators : int or "auto", default="auto"
        Networks in the ensemble. "auto" is 4, or 1 for "paper".
    hidden_size : int, default=8
        The width of a step's embedding and of each LSTM.
    n_draws : int, default=30
        Draws for a prediction, shared evenly among the networks and rounded up.
    dropout : float, default=0.3
        The share of the LSTMs' outputs that is dropped, in training and in each draw.
    learning_rate : float, default=0.02
        Adam's step size.
    batch_size, max_iter, early_stopping, validation_fraction, cv, n_iter_no_change
        The training schedule, as in `UncertaintyAttentionClassifier`.
    class_weight, device, callbacks, verbose, random_state
        As in `UncertaintyAttentionClassifier`.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The sorted labels.
    n_features_in_ : int
        The number of variables.
    feature_names_in_ : ndarray of shape (columns,)
        Their names, where X came from frames or from `SequenceBinner`.
    n_iter_ : int
        The epochs run.

    Examples
    --------
    >>> import numpy as np
    >>> from epiattn_sklearn import SequenceAttentionClassifier
    >>> X = np.random.default_rng(0).normal(size=(50, 6, 3))
    >>> y = X[:, -1, 0] > 0
    >>> model = SequenceAttentionClassifier(max_iter=2, random_state=0).fit(X, y)
    >>> model.explain([X[0], X[1, :4]]).contributions.shape
    (2, 6, 3)
    """

    variant: str = "ua"
    architecture: str = "tuned"
    n_estimators: int | str = "auto"
    hidden_size: int = 8
    n_draws: int = 30
    dropout: float = 0.3

    _fit = staticmethod(fit_sequences)
    _model_type = SequenceModel
    _model: SequenceModel = field(init=False)
    _rules = RULES | {"hidden_size": COUNT}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = tags.input_tags.sparse = False
        tags.input_tags.three_d_array = True
        return tags

    def _read(self, X: Any, *, reset: bool) -> Sequences:
        return read_sequences(X, self, reset=reset)

    def _terms(
        self, X: Any, *, contributions: bool
    ) -> tuple[Sequences, dict[str, Any]]:
        data, batches = read_batches(self, X)
        parts = (self._model.terms(v, contributions=contributions) for v in batches)
        return data, stack_rows(parts, data.n_rows)

    def feature_relevance(self, X: Any, *, return_std: bool = False) -> Any:
        """Return the attention paid to each variable at each step, from 0 to 1.

        It is the step's share of the attention over time, times how far the
        variable's gate is open there. It does not say whether the value was unusual;
        the contributions of `explain` do.

        Parameters
        ----------
        X : array-like of shape (rows, steps, variables)
            Sequences of the variables given to `fit`.
        return_std : bool, default=False
            Also return the standard deviation over members and draws.

        Returns
        -------
        relevance : ndarray of shape (rows, steps, variables)
            0 after a row's last reading.
        std : ndarray of shape (rows, steps, variables)
            Only with `return_std`.
        """
        _, found = self._terms(X, contributions=False)
        relevance = found["relevance"]
        return (relevance, found["relevance_std"]) if return_std else relevance

    def explain(self, X: Any) -> SequenceExplanation:
        """Take each prediction apart into one exact term for each step and variable.

        Parameters
        ----------
        X : array-like of shape (rows, steps, variables)
            Sequences of the variables given to `fit`.

        Returns
        -------
        SequenceExplanation
            Contributions, which add up to the output, and relevance, with the spread
            of both.
        """
        data, found = self._terms(X, contributions=True)
        unnamed = [f"x{variable}" for variable in range(self.n_features_in_)]
        return SequenceExplanation(
            variables=list(data.names or getattr(self, "feature_names_in_", unnamed)),
            index=pd.RangeIndex(data.n_rows) if data.index is None else data.index,
            intercept=self._model.intercept,
            _classes=self.classes_,
            _values=data.values.astype(float),
            **found,
        )
