"""The classifier for sequences, and the result of its `explain`."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Tags

from .._base.arguments import COUNT, RULES
from .._base.batches import stack_rows
from .._data.sequences import Sequences, read_sequences
from .._network.fitting.sequences import fit_sequences
from .._network.models.sequence import SequenceModel
from .base import read_batches
from .classifiers import NetworkClassifier
from .docstrings import estimator_class


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SequenceExplanation:
    """Predictions, each taken apart into one exact term for each step and variable.

    Means and standard deviations are over members and draws. All are 0 after a row's
    last reading.

    Attributes
    ----------
    variables : list of str
        The names of the variables: x0, x1 and so on where they have none.
    index : pandas.Index
        The rows' ids, or else their positions.
    contributions, contributions_std : ndarray of shape (rows, steps, variables)
        In log-odds of ``classes_[1]``. For three or more classes they have a last
        axis of classes, and are logits centred over it.
    relevance, relevance_std : ndarray of shape (rows, steps, variables)
        As ``feature_relevance``.
    step_relevance, step_relevance_std : ndarray of shape (rows, steps)
        The attention over time.
    intercept : float or ndarray of shape (classes,)
        The part of the output that is the same in every row.
    output : ndarray of shape (rows,) or (rows, classes)
        ``intercept + contributions.sum((1, 2))``: the mean logit over draws.
    probability : ndarray of shape (rows, classes)
        As ``predict_proba``: the mean probability over draws.

    Examples
    --------
    $sequences
    >>> model.explain(X[:2]).top(3).shape
    (6, 9)
    """

    variables: list[str]
    index: pd.Index
    contributions: np.ndarray
    contributions_std: np.ndarray
    relevance: np.ndarray
    relevance_std: np.ndarray
    step_relevance: np.ndarray
    step_relevance_std: np.ndarray
    intercept: Any
    probability: np.ndarray
    _classes: np.ndarray
    _values: np.ndarray

    @property
    def output(self) -> np.ndarray:
        """The intercept plus all contributions."""
        return np.asarray(self.intercept + self.contributions.sum(axis=(1, 2)))

    def __repr__(self) -> str:
        return (
            "<SequenceExplanation of {} rows by {} steps by {} variables; see .top() "
            "and .to_frame()>".format(*self.relevance.shape)
        )

    def to_frame(self) -> pd.DataFrame:
        """List every step and variable of every row.

        Returns
        -------
        DataFrame of shape (rows * steps * variables, 8)
            Indexed as the rows, with ``step``, ``variable``, ``value`` (NaN where it
            was not read in that step), ``last_value`` (the latest reading by then),
            ``contribution``, ``relevance`` and the ``_std`` of both. For three or more
            classes, contributions are to the predicted class, which a further column
            ``class`` names.
        """
        every = np.arange(self.relevance[0].size)
        return self._cells(np.tile(every, (len(self.index), 1)))

    def top(self, k: int = 3) -> pd.DataFrame:
        """List each row's strongest reasons, by the size of their contribution.

        Parameters
        ----------
        k : int, default=3
            Reasons for each row, up to steps times variables.

        Returns
        -------
        DataFrame of shape (rows * k, 9)
            ``rank``, from 1, and the columns of `to_frame`.
        """
        COUNT.check(k, "k")
        sizes = np.abs(self._for_predicted(self.contributions))
        order = np.argsort(-sizes.reshape(len(sizes), -1), kind="stable")[:, :k]
        frame = self._cells(order)
        frame.insert(0, "rank", np.indices(order.shape)[1].ravel() + 1)
        return frame

    def _for_predicted(self, terms: np.ndarray) -> np.ndarray:
        if terms.ndim == 3:
            return terms
        return terms[np.arange(len(terms)), :, :, self.probability.argmax(axis=1)]

    def _cells(self, chosen: np.ndarray) -> pd.DataFrame:
        """Tabulate the cells at `chosen`, each row's positions in steps * variables."""
        row = np.indices(chosen.shape)[0].ravel()
        step, variable = np.divmod(chosen.ravel(), len(self.variables))
        steps = np.arange(self._values.shape[1])[:, None]
        latest = np.maximum.accumulate(~np.isnan(self._values) * steps, axis=1)
        arrays = {
            "value": self._values,
            "last_value": np.take_along_axis(self._values, latest, axis=1),
            "contribution": self._for_predicted(self.contributions),
            "contribution_std": self._for_predicted(self.contributions_std),
            "relevance": self.relevance,
            "relevance_std": self.relevance_std,
        }
        names = np.array(self.variables, dtype=object)
        columns = {"step": step, "variable": names[variable]}
        columns |= {name: array[row, step, variable] for name, array in arrays.items()}
        if self.contributions.ndim == 4:
            columns["class"] = self._classes[self.probability.argmax(axis=1)[row]]
        return pd.DataFrame(columns, index=self.index[row])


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
    $sequences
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
