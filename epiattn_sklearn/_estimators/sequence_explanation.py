"""The result of `explain` for sequences."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._base.arguments import COUNT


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
    >>> import numpy as np
    >>> from epiattn_sklearn import SequenceAttentionClassifier
    >>> X = np.random.default_rng(0).normal(size=(50, 6, 3))
    >>> model = SequenceAttentionClassifier(max_iter=2, random_state=0)
    >>> model = model.fit(X, X[:, -1, 0] > 0)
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
