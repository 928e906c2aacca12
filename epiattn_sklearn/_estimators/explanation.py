"""The result of `explain`."""

from dataclasses import dataclass, field, replace
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._base.arguments import COUNT, FLAG
from .._base.messages import counted, show
from .shap_format import as_inferred, as_shap, cell_text

if TYPE_CHECKING:
    import shap

NO_FACTORS = (
    "Terms are factors only for two classes, or under the losses 'poisson', 'gamma' "
    "and 'tweedie'."
)
_SHOWN_ROWS, _SHOWN_COLUMNS = 10, 12


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Explanation:
    """Predictions, each taken apart into one exact term for each column.

    ``explanation[rows]`` is the explanation of some of the rows, chosen by a position,
    a slice, a list of positions or a boolean mask.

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
    inferred : DataFrame of bool, of shape (rows, columns)
        The cells that were filled in, or set aside as probably wrong. The contribution
        of such a cell is for what it could be, given the rest of its row.

    Examples
    --------
    $context_switch
    >>> explanation = model.explain(task.data[:5])
    >>> explanation.contributions.shape
    (5, 18)
    >>> list(explanation.top(2))
    ['rank', 'column', 'value', 'contribution', 'relevance', 'inferred']
    >>> explanation[3].contributions.shape
    (1, 18)
    """

    columns: list[str]
    contributions: np.ndarray
    intercept: Any
    probability: Any
    # A factory, since a default would stay on the class once a result drops the field.
    prediction: Any = field(default_factory=lambda: None)
    relevance: pd.DataFrame
    #: None for a regressor.
    _classes: Any
    _in_logs: bool = False
    #: The cells as the model read them, and the schema that turns them back.
    _values: np.ndarray
    _schema: Any
    #: Cells that the schema cannot turn back, by column and then by row: levels that
    #: the model had not seen, and dates in their own zone.
    _unseen: dict[int, dict[int, Any]] | None = None
    #: As in `Terms`.
    _inferred: np.ndarray | None = None
    output: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        output = self.intercept + self.contributions.sum(axis=1)
        object.__setattr__(self, "output", output)
        unused = "probability" if self._classes is None else "prediction"
        object.__delattr__(self, unused)

    @property
    def inferred(self) -> pd.DataFrame:
        """Whether each cell was filled in, or set aside as probably wrong."""
        flags = False if self._inferred is None else self._inferred
        return pd.DataFrame(flags, self.relevance.index, self.columns, copy=True)

    # No __len__: NumPy would then take an explanation for endlessly nested rows.
    def __getitem__(self, rows: Any) -> "Explanation":
        key = rows if isinstance(rows, slice) else np.asarray(rows)
        if isinstance(rows, tuple) or not (
            isinstance(key, slice)
            or (key.ndim == 1 and (key.dtype.kind in "iub" or not key.size))
            or (key.ndim == 0 and key.dtype.kind in "iu")
        ):
            raise TypeError(
                "An Explanation is indexed by the positions of rows, or by a boolean "
                f"mask, got {show(rows)}. For labels and columns, use to_frame()."
            )
        if not isinstance(key, slice) and not key.size:
            key = slice(0)
        kept = np.atleast_1d(np.arange(len(self.output))[key])
        unseen = {
            column: {new: cells[old] for new, old in enumerate(kept) if old in cells}
            for column, cells in (self._unseen or {}).items()
        }
        is_regressor = self._classes is None
        return replace(
            self,
            contributions=self.contributions[kept],
            probability=None if is_regressor else self.probability[kept],
            prediction=self.prediction[kept] if is_regressor else None,
            relevance=self.relevance.iloc[kept],
            _values=self._values[kept],
            _unseen=unseen,
            _inferred=self.inferred.to_numpy()[kept],
        )

    def _table(self) -> tuple[str, pd.DataFrame]:
        """Return a caption, and one row by column or else the first of several."""
        n_rows, n_columns = self.contributions.shape[:2]
        caption = (
            f"Explanation of {counted(n_rows, 'row')} by {counted(n_columns, 'column')}"
        )
        if not n_rows:
            return caption, pd.DataFrame()
        head = self[:_SHOWN_ROWS]
        best = predicted_classes(head)
        terms, intercept = of_class(head.contributions, best), self.intercept
        if self._classes is None:
            scale = "logs" if self._in_logs else "y's units"
            ends = {"prediction": head.prediction}
        elif len(self._classes) == 2:
            scale = f"log-odds of class {self._classes[1]}"
            ends = {"probability": head.probability[:, 1]}
        else:
            scale, intercept = "centred logits", intercept[best]
            ends = {"class": self._classes[best]}
            ends["probability"] = head.probability.max(axis=1)
        intercept, digits = np.full(len(terms), intercept, float), _decimals(terms)
        caption += f", in {scale}"
        if n_rows == 1:
            ends = {"intercept": intercept} | ends
            caption += "".join(
                f"; {name} {v[0] if name == 'class' else format(v[0], '.4g')}"
                for name, v in ends.items()
            )
            table = self.top(2 * _SHOWN_COLUMNS).set_index("column")
            texts = pd.Series(
                [cell_text(np.nan, v) for v in table["value"]], table.index
            )
            table["value"] = texts.mask(table["inferred"], texts.map(as_inferred))
            sizes = {"contribution": digits, "relevance": 3}
            return caption, table[["value", *sizes]].round(sizes)
        order = np.argsort(-np.abs(terms).sum(axis=0), kind="stable")
        shown, rest = np.split(order, [_SHOWN_COLUMNS])
        parts = [*ends.items(), ("intercept", intercept)]
        parts += [(self.columns[j], terms[:, j].round(digits)) for j in shown]
        if len(rest):
            pooled = terms[:, rest].sum(axis=1).round(digits)
            parts.append((counted(len(rest), "other"), pooled))
        if (flags := head.inferred.to_numpy()).any():
            names = np.array(self.columns)
            parts.append(("inferred", [", ".join(names[row]) for row in flags]))
        table = pd.concat([pd.Series(v, name=name) for name, v in parts], axis=1)
        caption += f"; the first {_SHOWN_ROWS} rows" * (n_rows > _SHOWN_ROWS)
        return caption, table.set_axis(head.relevance.index)

    def __repr__(self) -> str:
        caption, table = self._table()
        return f"{caption}\n{table.to_string(float_format=_number, line_width=88)}"

    def _repr_html_(self) -> str:
        caption, table = self._table()
        # The classes keep a notebook from reading dollar signs as formulas.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(caption)}</p>'
            f"{table.to_html(float_format=_number)}</div>"
        )

    def to_frame(self, *, factors: bool = False) -> pd.DataFrame:
        """Return the contributions as a frame with the rows' index.

        `inferred` has the same labels, and marks the terms of inferred cells.

        Parameters
        ----------
        factors : bool, default=False
            Give their exponentials, whose product with ``exp(intercept)`` is the
            prediction under a log link, or the odds of the second of two classes.

        Returns
        -------
        DataFrame of shape (rows, columns) or (rows, columns * classes)
            For three or more classes, the header has the levels column and class.
        """
        FLAG.check(factors, "factors")
        in_logs = self._in_logs if self._classes is None else len(self._classes) == 2
        if factors and not in_logs:
            raise ValueError(f"{NO_FACTORS} Leave factors out.")
        header = self.columns
        if self.contributions.ndim == 3:
            header = pd.MultiIndex.from_product(
                [self.columns, self._classes], names=["column", "class"]
            )
        flat = self.contributions.reshape(len(self.output), len(header))
        flat = np.exp(flat) if factors else flat
        return pd.DataFrame(flat, index=self.relevance.index, columns=header, copy=True)

    def top(self, k: int = 3) -> pd.DataFrame:
        """List each row's largest contributions, whichever their sign.

        For the columns that speak for a decision, use `reasons`.

        Parameters
        ----------
        k : int, default=3
            Terms for each row, up to the number of columns.

        Returns
        -------
        DataFrame of shape (rows * k, 6)
            Indexed as the rows, with ``rank`` (from 1), ``column``, ``value``,
            ``contribution``, ``relevance`` (NaN for a column that is only context) and
            ``inferred``. A value is shown as given, and a missing one as None or NaN.
            For three or more classes, contributions are to the predicted class, which a
            further column ``class`` names.
        """
        COUNT.check(k, "k")
        k = min(k, len(self.columns))
        every, predicted = np.arange(len(self.output)), predicted_classes(self)
        contributions = of_class(self.contributions, predicted)
        order = np.argsort(-np.abs(contributions), axis=1, kind="stable")
        cells = every.repeat(k), order[:, :k].ravel()
        relevance = self.relevance.reindex(columns=self.columns).to_numpy()
        terms = {
            "rank": np.tile(np.arange(1, k + 1), len(every)),
            "column": np.array(self.columns, dtype=object)[cells[1]],
            "value": given_cells(self)[cells],
            "contribution": contributions[cells],
            "relevance": relevance[cells],
            "inferred": self.inferred.to_numpy()[cells],
        }
        if self.contributions.ndim == 3:
            terms["class"] = self._classes[predicted].repeat(k)
        return pd.DataFrame(terms, index=self.relevance.index[cells[0]])

    def to_shap(self) -> "shap.Explanation":
        """Wrap the contributions for shap's plots. They are not Shapley values.

        Returns
        -------
        shap.Explanation
            With `contributions` as its values and `intercept` as its base, and with
            inferred cells marked. For three or more classes, plot one at a time:
            ``result[:, :, k]``.
        """
        terms, base = self.contributions, self.intercept
        cells = self._values, self.inferred.to_numpy()
        return as_shap(terms, base, *cells, self._schema, self._classes)


def values_of(explanation: Explanation) -> np.ndarray:
    """Return an explanation's cells as the model read them, (rows, columns)."""
    return explanation._values


def given_cells(explanation: Explanation) -> np.ndarray:
    """Return the cells as objects, with unseen levels and zones as they were given."""
    decoded = explanation._schema.decode(explanation._values)
    shown = decoded.to_numpy(dtype=object, copy=True)
    for column, by_row in (explanation._unseen or {}).items():
        shown[list(by_row), column] = list(by_row.values())
    return shown


def predicted_classes(explanation: Explanation) -> np.ndarray:
    """Return the position of each row's predicted class, or 0 for a regressor."""
    if explanation._classes is None:
        return np.zeros(len(explanation.output), dtype=int)
    return np.asarray(explanation.probability.argmax(axis=1))


def of_class(terms: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Take one class a row from (rows, columns, classes); one output has no axis."""
    return terms if terms.ndim == 2 else terms[np.arange(len(terms)), :, classes]


def _decimals(terms: np.ndarray) -> int:
    """Return how many decimals give the largest term four digits."""
    return 3 - int(np.floor(np.log10(np.abs(terms).max() or 1)))


def _number(value: float) -> str:
    return f"{value + 0.0:.4g}" if abs(value) < 1e4 else f"{value:,.0f}"
