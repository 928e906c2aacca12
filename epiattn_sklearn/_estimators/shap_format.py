"""Additive results in the form that shap's plots read."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._data.tables import Schema

if TYPE_CHECKING:
    import shap

_DAY = 86_400
_LONGEST_CONTEXT = 40


@dataclass(frozen=True)
class _Moment:
    """A date, a span or a marked number. As text, scatter would give each a tick."""

    number: float
    text: str

    def __float__(self) -> float:
        return self.number

    def __str__(self) -> str:
        return self.text


def as_shap(
    terms: np.ndarray,
    base: Any,
    values: np.ndarray,
    inferred: np.ndarray,
    schema: Schema,
    classes: Any,
    grouped: Sequence[int] | None = None,
) -> "shap.Explanation":
    """Wrap `terms`, (rows, columns[, classes]), with the cells as numbers and shown.

    The columns at the positions `grouped` share one term, the last.
    """
    # Importing shap builds colour maps in a way that matplotlib 3.11 warns about.
    with warnings.catch_warnings(action="ignore", category=PendingDeprecationWarning):
        import shap

    names, cells = list(schema.names), schema.decode(values)
    columns = [_column(values[:, j], cells[name]) for j, name in enumerate(names)]
    for row, j in np.argwhere(inferred):
        numbers, labels = columns[j]
        text = as_inferred(cell_text(values[row, j], labels[row]))
        is_level = isinstance(labels[row], str)
        labels[row] = text if is_level else _Moment(float(numbers[row]), text)
    if grouped is not None:
        context = _joined([columns[j][1] for j in grouped], len(values))
        kept = [j for j in range(len(names)) if j not in grouped]
        names, columns = [names[j] for j in kept], [columns[j] for j in kept]
        names.append("context (grouped)" if "context" in names else "context")
        columns.append(context)
    shown = np.empty(terms.shape[:2], dtype=object)
    for j, (_, column) in enumerate(columns):
        shown[:, j] = [_label(c) if isinstance(c, str) else c for c in column]
    return shap.Explanation(
        terms.copy(),
        base_values=np.broadcast_to(base, terms[:, 0].shape).copy(),
        data=np.column_stack([numbers for numbers, _ in columns]),
        display_data=shown,
        # One dollar sign starts no formula, and such a name still works as an index.
        feature_names=[n.replace("$", r"\$") if n.count("$") > 1 else n for n in names],
        output_names=[str(label) for label in classes] if terms.ndim == 3 else None,
    )


def cell_text(value: float, cell: Any) -> str:
    """Return a cell as a reader would write it, given also its encoded value."""
    if pd.isna(cell):
        return "missing" if np.isnan(value) else "unseen level"
    if isinstance(cell, float):
        return f"{cell:.6g}" if abs(cell) < 1e6 else f"{cell:,.0f}"
    if isinstance(cell, pd.Timestamp | pd.Timedelta):
        return str(cell).removesuffix(" 00:00:00")
    return str(cell)


def as_inferred(text: str) -> str:
    """Mark the text of a cell that the model did not take as given."""
    return f"inferred (was {text})"


def _column(values: np.ndarray, cells: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Return where a column's cells lie on an axis, and how they are shown."""
    if cells.dtype.kind == "f":
        return values, list(values)
    # Missing values get an index too, since every level is given a tick.
    distinct, first, indices = np.unique(values, return_index=True, return_inverse=True)
    texts = list(map(cell_text, distinct, cells.iloc[first]))
    if cells.dtype.kind not in "mM":
        return indices.astype(float), [texts[at] for at in indices]
    days = values / _DAY
    numbers = days if cells.dtype.kind == "m" else 1970 + days / 365.2425
    pairs = zip(numbers.tolist(), indices, strict=True)
    return numbers, [_Moment(number, texts[at]) for number, at in pairs]


def _joined(columns: list[list[Any]], n_rows: int) -> tuple[np.ndarray, list[Any]]:
    """Return several shown columns as one, whose levels are their combinations."""
    texts = [
        ", ".join(cell_text(np.nan, column[row]) for column in columns) or "none"
        for row in range(n_rows)
    ]
    indices = pd.factorize(np.array(texts, dtype=object), sort=True)[0]
    cut = _LONGEST_CONTEXT
    return indices.astype(float), [t if len(t) <= cut else f"{t[:cut]}…" for t in texts]


def _label(text: str) -> str:
    # shap's bar plot strips final zeros even from text, which would turn A10 into A1.
    return text.replace("$", r"\$") + " " * text.endswith("0")
