"""The result of `explain`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from ._checks.arguments import COUNT

if TYPE_CHECKING:
    import shap


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Explanation:
    """Predictions, each taken apart into one exact term for each column.

    Attributes
    ----------
    columns : list of str
        The columns that the model uses, in input order.
    contributions : ndarray of shape (rows, columns) or (rows, columns, classes)
        For two classes, in log-odds of ``classes_[1]``. For more, in logits that
        are centred over the classes. For a regressor, in y's units, or in logs under
        the losses "poisson", "gamma" and "tweedie".
    intercept : float or ndarray of shape (classes,)
        The part of the output that is the same in every row.
    output : ndarray of shape (rows,) or (rows, classes)
        ``intercept + contributions.sum(1)``. Its sigmoid or softmax is
        `probability`, except for `UncertaintyAttentionClassifier`, where it is the
        mean logit over draws. For a regressor it is `prediction`, or the log of it.
    probability : ndarray of shape (rows, classes)
        As ``predict_proba``. Only for a classifier.
    prediction : ndarray of shape (rows,)
        As ``predict``. Only for a regressor.
    relevance : DataFrame of shape (rows, feature columns)
        As ``feature_relevance``.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier
    >>> X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    >>> model = SelfEpiAttentionClassifier(max_iter=3, random_state=0).fit(X, y)
    >>> explanation = model.explain(X[:5])
    >>> explanation.contributions.shape
    (5, 30)
    >>> list(explanation.top(2))
    ['rank', 'column', 'value', 'contribution', 'relevance']
    """

    columns: list[str]
    contributions: np.ndarray
    intercept: Any
    # Factories, since a default would stay on the class once a result drops the field.
    probability: Any = field(default_factory=lambda: None)
    prediction: Any = field(default_factory=lambda: None)
    relevance: pd.DataFrame
    #: None for a regressor.
    _classes: Any
    _in_logs: bool = False
    #: The cells as the model read them, and the schema that turns them back.
    _values: np.ndarray
    _schema: Any
    #: The levels that the model had not seen, by column and then by row.
    _unseen: dict[int, dict[int, Any]] | None = None
    output: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        output = self.intercept + self.contributions.sum(axis=1)
        object.__setattr__(self, "output", output)
        unused = "probability" if self._classes is None else "prediction"
        object.__delattr__(self, unused)

    def __repr__(self) -> str:
        return (
            f"<Explanation of {len(self.output)} rows by {len(self.columns)} columns; "
            "see .top(), .to_frame() and .to_shap()>"
        )

    def to_frame(self) -> pd.DataFrame:
        """Return the contributions as a frame with the rows' index.

        Returns
        -------
        DataFrame of shape (rows, columns) or (rows, columns * classes)
            For three or more classes, the header has the levels column and class.
        """
        header = self.columns
        if self.contributions.ndim == 3:
            header = pd.MultiIndex.from_product(
                [self.columns, self._classes], names=["column", "class"]
            )
        flat = self.contributions.reshape(len(self.output), -1)
        return pd.DataFrame(flat, index=self.relevance.index, columns=header, copy=True)

    def top(self, k: int = 3) -> pd.DataFrame:
        """List each row's strongest reasons, by the size of their contribution.

        Parameters
        ----------
        k : int, default=3
            Reasons for each row, up to the number of columns.

        Returns
        -------
        DataFrame of shape (rows * k, 5)
            Indexed as the rows, with ``rank`` (from 1), ``column``, ``value``,
            ``contribution`` and ``relevance`` (NaN for a column that is only
            context). An unseen level is shown as given, and a gap as None or NaN.
            For three or more classes, contributions are to the predicted class,
            which a further column ``class`` names.
        """
        COUNT.check(k, "k")
        k = min(k, len(self.columns))
        every = np.arange(len(self.output))
        contributions, extra = self.contributions, {}
        if contributions.ndim == 3:
            predicted = self.probability.argmax(axis=1)
            contributions = contributions[every, :, predicted]
            extra["class"] = self._classes[predicted].repeat(k)
        order = np.argsort(-np.abs(contributions), axis=1, kind="stable")
        cells = every.repeat(k), order[:, :k].ravel()
        relevance = self.relevance.reindex(columns=self.columns).to_numpy()
        shown = self._schema.decode(self._values).to_numpy(dtype=object, copy=True)
        for column, by_row in (self._unseen or {}).items():
            shown[list(by_row), column] = list(by_row.values())
        reasons = {
            "rank": np.tile(np.arange(1, k + 1), len(every)),
            "column": np.array(self.columns, dtype=object)[cells[1]],
            "value": shown[cells],
            "contribution": contributions[cells],
            "relevance": relevance[cells],
        }
        return pd.DataFrame(reasons | extra, index=self.relevance.index[cells[0]])

    def to_shap(self) -> "shap.Explanation":
        """Wrap the contributions for shap's plots. They are not Shapley values.

        Returns
        -------
        shap.Explanation
            With `contributions` as its values and `intercept` as its base. For three
            or more classes, plot one at a time: ``result[:, :, k]``.
        """
        from ._shap_format import as_shap

        return as_shap(
            self.contributions,
            self.intercept,
            self._values,
            self._schema.decode(self._values),
            self._classes,
        )


class Cells(NamedTuple):
    """The cells that an explanation is about, both (rows, columns)."""

    #: As the model read them.
    values: np.ndarray
    #: As levels, dates and numbers.
    shown: pd.DataFrame


def cells_of(explanation: Explanation) -> Cells:
    """Return an explanation's cells, for the checks and the figures."""
    return Cells(explanation._values, explanation._schema.decode(explanation._values))
