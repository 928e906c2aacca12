"""Check sequences, and bring them into one array of (rows, steps, variables)."""

from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from .._base.messages import some
from .tables.cells import plain_array
from .tables.table import as_frame

MAX_STEPS = 5_000
MAX_CELLS = 500_000_000

_EXPECTED = (
    "X must be an array of shape (rows, steps, variables), or a list with one "
    "(steps, variables) array or frame for each row"
)


class Binned(np.ndarray):
    """An array of sequences that knows its rows' ids and its variables' names.

    A Pipeline hands on nothing but the array, so the names travel on it. Choosing
    rows or steps keeps them, as do copies and pickles. Anything else drops them.
    """

    ids: pd.Index | None = None
    variables: list[str] | None = None

    def __getitem__(self, key: Any) -> Any:
        result = self.view(np.ndarray)[key]
        if self.variables is None or np.ndim(result) != 3:
            return result
        keys = list(key) if isinstance(key, tuple) else [key]
        at = next((i for i, k in enumerate(keys) if k is Ellipsis), len(keys))
        before, after = keys[:at], keys[at + 1 :]
        keys = before + [slice(None)] * (3 - len(before) - len(after)) + after
        if not all(isinstance(k, slice) or np.ndim(k) == 1 for k in keys):
            return result
        if not isinstance(keys[2], slice) or keys[2] != slice(None):
            return result
        ids = None if self.ids is None else self.ids[keys[0]]
        return labelled(result, ids, self.variables)

    def _named(self, values: np.ndarray) -> Any:
        if self.variables is None:
            return values
        return labelled(values, self.ids, list(self.variables))

    def copy(self, order: Any = "C") -> Any:
        """Copy the array with its names."""
        return self._named(self.view(np.ndarray).copy(order))

    def astype(self, *args: Any, **options: Any) -> Any:
        """Convert the array, keeping its names."""
        return self._named(self.view(np.ndarray).astype(*args, **options))

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return labelled, (self.view(np.ndarray), self.ids, self.variables)

    def __array_wrap__(
        self, array: np.ndarray, context: Any = None, return_scalar: bool = False
    ) -> Any:
        plain = array.view(np.ndarray)
        return plain[()] if return_scalar else plain


def labelled(values: np.ndarray, ids: pd.Index | None, variables: list[str]) -> Binned:
    """Return a view of `values` that carries these names."""
    view = values.view(Binned)
    view.ids, view.variables = ids, variables
    return view


@dataclass(frozen=True)
class Sequences:
    """The caller's sequences, padded with NaN and never written to."""

    values: np.ndarray
    index: pd.Index | None
    names: list[str] | None

    @property
    def n_rows(self) -> int:
        """The number of sequences."""
        return len(self.values)

    def take(self, rows: np.ndarray) -> "Sequences":
        """Take the sequences at these positions. Their padding stays."""
        rows = np.asarray(rows, dtype=np.intp)
        index = None if self.index is None else self.index[rows]
        return Sequences(self.values[rows], index, self.names)


def lengths(values: np.ndarray) -> np.ndarray:
    """Count each row's steps up to its last reading."""
    read = ~np.isnan(values).all(axis=2)
    return (read * np.arange(1, values.shape[1] + 1)).max(axis=1)


def check_size(shape: tuple[int, ...]) -> None:
    """Refuse sequences that are too long, or too many to hold."""
    n_rows, n_steps, n_variables = shape
    if n_steps > MAX_STEPS or n_rows * n_steps * n_variables > MAX_CELLS:
        raise ValueError(
            f"The sequences have {n_rows:,} rows, {n_steps:,} steps and "
            f"{n_variables:,} variables; the limits are {MAX_STEPS:,} steps and "
            f"{MAX_CELLS:,} cells. Use wider steps, or keep fewer of them."
        )


def read_sequences(X: Any, estimator: Any, *, reset: bool) -> Sequences:
    """Check X, and record its variables on `estimator` or compare them with its own."""
    data = _gather(X)
    values = data.values
    if not values.size:
        raise ValueError(
            f"X is empty: its (rows, steps, variables) are {values.shape}. Check the "
            "filter or the file that it came from."
        )
    if np.isinf(np.fmax.reduce(values, None)) or np.isinf(np.fmin.reduce(values, None)):
        row, step, variable = np.argwhere(np.isinf(values))[0]
        raise ValueError(
            f"X holds infinity, first in row {row}, step {step}, variable {variable}. "
            "Replace it with NaN, for a missing value."
        )
    if reset:
        estimator.n_features_in_ = values.shape[2]
        if data.names is not None:
            estimator.feature_names_in_ = np.array(data.names, dtype=object)
    elif values.shape[2] != estimator.n_features_in_:
        raise ValueError(
            f"X has {values.shape[2]} variables, but {type(estimator).__name__} was "
            f"fitted on {estimator.n_features_in_}. Pass the same variables, on the "
            "last axis, with NaN for those that were not read."
        )
    elif data.names is not None:
        _check_names(
            list(getattr(estimator, "feature_names_in_", data.names)), data.names
        )
    return data


def _gather(X: Any) -> Sequences:
    index = X.index if isinstance(X, pd.Series) else None
    is_list = isinstance(X, list | tuple | pd.Series) or (
        isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype == object
    )
    if is_list:
        return _pad(list(X), index)
    shape = getattr(X, "shape", None)
    if shape is None or len(shape) != 3:
        found = type(X).__name__ + ("" if shape is None else f" of shape {shape}")
        raise ValueError(
            f"{_EXPECTED}; got {found}. SequenceBinner makes one from a long table, "
            "and X[None] from a single sequence."
        )
    check_size(shape)
    if isinstance(X, Binned):
        return Sequences(_floats(X, "X"), X.ids, X.variables)
    return Sequences(_floats(X, "X"), None, None)


def _pad(rows: list[Any], index: pd.Index | None) -> Sequences:
    arrays, names = [], None
    for position, row in enumerate(rows):
        frame = row if isinstance(row, pd.DataFrame) else as_frame(row)
        if isinstance(frame, pd.DataFrame | nw.DataFrame):
            own = [str(name) for name in frame.columns]
            names = names or own
            _check_names(names, own)
        array = _floats(row, f"Row {position} of X")
        arrays.append(array)
        if array.ndim != 2 or array.shape[1] != arrays[0].shape[1]:
            raise ValueError(
                f"{_EXPECTED}, all with the same variables; row {position} has shape "
                f"{array.shape}. Use NaN for a variable that was not read."
            )
    if not arrays:
        return Sequences(np.empty((0, 0, 0)), None, None)
    shape = (len(arrays), max(1, *map(len, arrays)), arrays[0].shape[1])
    check_size(shape)
    values = np.full(shape, np.nan)
    for padded, array in zip(values, arrays, strict=True):
        padded[: len(array)] = array
    return Sequences(values, index, names)


def _floats(cells: Any, what: str) -> np.ndarray:
    try:
        array = plain_array(np.asarray(cells))
        if isinstance(cells, np.ma.MaskedArray):
            array = np.where(np.ma.getmaskarray(cells), np.nan, array)
        if array.dtype.kind == "O":
            array = np.where(pd.isna(array), np.nan, array).astype(float)
        if array.dtype.kind not in "fiub":
            raise TypeError(f"its dtype is {array.dtype}")
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{what} must hold real numbers in a regular shape, but {error}. Give each "
            "level of a category a variable of its own, and NaN where it is missing."
        ) from None
    return array if array.dtype.kind == "f" else array.astype(float)


def _check_names(expected: list[str], found: list[str]) -> None:
    if found != expected:
        pairs = zip(found, expected, strict=False)
        odd = [name for name, other in pairs if name != other] or found
        raise ValueError(
            f"The variables must be {some(expected, 6)}, in that order, but X has "
            f"{some(odd)} in their place. Select and order them alike in every row."
        )
