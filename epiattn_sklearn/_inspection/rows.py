"""Rows, backgrounds and groupings, in the form that the inspections work on."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from .._estimators.table_classifier import TableClassifier
from .._networks.fitted_table import TableModel
from .._tables.messages import some
from .reach import find_classifier, unwrap

TYPICAL_ROWS = 100
MAX_BACKGROUND = 1_000
#: Seconds before a progress bar appears.
_PATIENCE = 5.0


def require_table(model: Any) -> TableClassifier:
    """Return the fitted classifier inside `model`, which must be one for tables."""
    classifier = find_classifier(model)
    if not isinstance(classifier, TableClassifier):
        raise TypeError(
            f"This needs a table classifier, got {type(classifier).__name__}. "
            "Its own explain method takes its predictions apart."
        )
    return classifier


def reach_table(model: Any, X: Any) -> tuple[TableClassifier, Any]:
    """Do as `unwrap`, for the table classifiers alone."""
    require_table(model)
    return unwrap(model, X)


def encode(model: Any, X: Any) -> tuple[TableClassifier, np.ndarray]:
    """Return the classifier inside `model`, and the values that it makes of X."""
    classifier, rows = reach_table(model, X)
    table = classifier._read(rows, reset=False)
    return classifier, classifier._model.schema.encode(table)


def typical_rows(fitted: TableModel, n_rows: int = TYPICAL_ROWS) -> np.ndarray:
    """Make up rows like the training rows, the same ones on every call."""
    return fitted.typical_rows(n_rows, np.random.default_rng(0))


def read_background(model: Any, background: Any) -> np.ndarray:
    """Return the values that stand in for a column which is left out."""
    if background is None:
        return typical_rows(require_table(model)._model)
    try:
        values = encode(model, background)[1]
    except (TypeError, ValueError) as error:
        error.add_note("This is about background, which must be rows like those of X.")
        raise
    return values[sample(len(values), MAX_BACKGROUND)]


def sample(n_rows: int, limit: int) -> np.ndarray:
    """Return the sorted positions of at most `limit` rows, the same on every call."""
    return np.sort(np.random.default_rng(0).permutation(n_rows)[:limit])


def read_grouping(by: Any, X: Any, n_rows: int) -> tuple[np.ndarray, pd.Index]:
    """Return each row's group as a code, and the sorted groups with any gap last."""
    if isinstance(by, str):
        names = list(getattr(X, "columns", []))
        if by not in names:
            found = f"its columns are {some(names)}" if names else "it has no names"
            raise ValueError(
                f"by={by!r} is not a column of X: {found}. Name one, or pass a value "
                "for each row."
            )
        by = X[by]
    if not isinstance(getattr(by, "dtype", None), pd.CategoricalDtype):
        by = np.asarray(by, dtype=object)
    if by.shape != (n_rows,):
        raise ValueError(
            f"The grouping must have one value for each of the {n_rows} rows, got "
            f"shape {by.shape}. Pass a column's name, or one list of labels."
        )
    codes, groups = pd.factorize(by, sort=True)
    labels = list(groups) + [np.nan] * bool((codes < 0).any())
    index = pd.Index(labels, dtype=object, name="group", tupleize_cols=False)
    return np.where(codes < 0, len(groups), codes), index


def find_column(name: Any, columns: list[str], argument: str, role: str) -> int:
    """Return the position of `name` in `columns`, which are the model's `role`."""
    if str(name) not in columns:
        raise ValueError(
            f"{argument}={name!r} is not among the model's {role}, which are "
            f"{some(columns, 10)}. Name one of those."
        )
    return columns.index(str(name))


def check_count(value: Any, name: str, least: int = 1) -> None:
    """Refuse anything but a whole number of at least `least`."""
    if not isinstance(value, Integral) or value < least:
        raise ValueError(
            f"{name} must be a whole number of at least {least}, got {value!r}."
        )


def of_class(terms: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Take one class a row from (rows, columns, classes); two classes have no axis."""
    return terms if terms.ndim == 2 else terms[np.arange(len(terms)), :, codes]


def progress(steps: Iterable[Any], label: str, total: int | None = None) -> Any:
    """Iterate, with a progress bar if that turns out to take long."""
    return tqdm(steps, desc=label, total=total, delay=_PATIENCE, leave=False)
