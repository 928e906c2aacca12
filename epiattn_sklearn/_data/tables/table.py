"""Check the container X, and hide which library it comes from."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import validate_data

from ..._base.messages import some
from .cells import (
    Cells,
    Coded,
    as_objects,
    from_array,
    plain_array,
    plain_value,
    unmasked,
)
from .lookup import find_columns

MAX_COLUMNS = 100_000
# Up to this many, pandas hands over single cells faster than whole columns.
_CELL_BY_CELL = 100


class Table:
    """The caller's X, unconverted and never written to.

    This class reads a dense array, and its subclasses the other containers.

    Attributes
    ----------
    data : frame, array or sparse matrix
    labels : list or None
        A frame's own column labels.
    n_rows, n_columns : int
    index : pandas.Index or None
    """

    def __init__(self, data: Any, labels: list[Any] | None = None) -> None:
        self.data = data
        self.labels = labels
        self.n_rows, self.n_columns = data.shape
        self.index = data.index if isinstance(data, pd.DataFrame) else None

    @cached_property
    def names(self) -> list[str]:
        """The column names as text: x0, x1 and so on where X has none."""
        if self.labels is None:
            return [f"x{j}" for j in range(self.n_columns)]
        return [str(label) for label in self.labels]

    @cached_property
    def _label_set(self) -> set[Any]:
        return set(self.labels or ())

    def has_label(self, key: Any) -> bool:
        """Tell whether a column has this very label, and not only its text."""
        return pd.api.types.is_hashable(key) and key in self._label_set

    def order(self, position: int) -> list[Any] | None:
        """Return the levels of a frame's ordered category, in their order."""
        frame = as_frame(self.data)
        if not isinstance(frame, nw.DataFrame):
            return None
        series = frame.get_column(frame.columns[position])
        if isinstance(series.dtype, nw.Enum):
            levels = series.dtype.categories
        elif series.dtype == nw.Categorical and not frame.implementation.is_polars():
            coded = series.to_arrow()
            levels = coded.dictionary.to_pylist() if coded.type.ordered else ()
        else:
            return None
        plain = dict.fromkeys(map(plain_value, levels))
        return [level for level in plain if level is not None] or None

    def find(self, keys: Iterable[Any], argument: str) -> list[int]:
        """Return the positions of the columns with these names or labels."""
        remedy = ""
        if self.labels is None:
            remedy = (
                "X has no column names. Use positions, or pass a DataFrame; an earlier "
                'step keeps names with set_output(transform="pandas").'
            )
        return find_columns(keys, self.names, argument, remedy=remedy)

    def take(self, rows: np.ndarray) -> "Table":
        """Take the rows at these positions, with their labels, index and dtypes."""
        return type(self)(take_rows(self.data, np.asarray(rows, np.intp)), self.labels)

    def block(self, start: int, stop: int) -> "Table":
        """Take a run of rows in the form quickest to read, which may lose dtypes."""
        if start == 0 and stop >= self.n_rows:
            return self
        data = self.data if self.index is None else self.data.iloc
        return type(self)(data[start:stop], self.labels)

    def numeric(self) -> np.ndarray:
        """Mark the columns that `numbers` can take, by their dtype."""
        return np.full(self.n_columns, self.data.dtype.kind in "fiu")

    def numbers(self, positions: np.ndarray) -> np.ndarray:
        """Take columns of plain numbers together, as a dense array."""
        everything = len(positions) == self.n_columns
        return self.data if everything else self.data[:, positions]

    def cells(self, position: int, *, coded: bool = False) -> Cells:
        """Take one column; with `coded`, always as `Coded`."""
        return from_array(self.data[:, position], coded=coded)


class _SparseTable(Table):
    @cached_property
    def _by_column(self) -> Any:
        return self.data.tocsc()

    def block(self, start: int, stop: int) -> Table:
        return Table(self.data[start:stop].toarray())

    def numbers(self, positions: np.ndarray) -> np.ndarray:
        block: Any = super().numbers(positions)
        return block.toarray()

    def cells(self, position: int, *, coded: bool = False) -> Cells:
        return from_array(self._by_column[:, [position]].toarray()[:, 0], coded=coded)


class _PandasTable(Table):
    def block(self, start: int, stop: int) -> Table:
        if (stop - start) * self.n_columns > _CELL_BY_CELL:
            return super().block(start, stop)
        cell = self.data.iat
        objects = np.empty((stop - start, self.n_columns), dtype=object)
        for i, j in np.ndindex(objects.shape):
            objects[i, j] = cell[start + i, j]
        return Table(objects)

    def numeric(self) -> np.ndarray:
        dtypes = self.data.dtypes.tolist()
        return np.array([isinstance(d, np.dtype) and d.kind in "fiu" for d in dtypes])

    def numbers(self, positions: np.ndarray) -> np.ndarray:
        everything = len(positions) == self.n_columns
        frame = self.data if everything else self.data.take(positions, axis=1)
        return frame.to_numpy(dtype=float)

    def cells(self, position: int, *, coded: bool = False) -> Cells:
        series = self.data.iloc[:, position]
        dtype = series.dtype
        if isinstance(dtype, np.dtype | pd.SparseDtype):
            return from_array(series.to_numpy(), coded=coded)
        if isinstance(dtype, pd.CategoricalDtype):
            return Coded.of(series.array, is_category=True)
        storage = getattr(dtype, "pyarrow_dtype", dtype)
        if hasattr(storage, "index_type"):  # an Arrow dictionary
            decoded = series.astype(pd.ArrowDtype(storage.value_type))
            return Coded.of(decoded.array, is_category=True)
        if not coded and dtype.kind in "fiu":
            return series.to_numpy(dtype=float, na_value=np.nan)
        if not coded and dtype.kind in "mM":
            unit = getattr(storage, "unit", "s")
            if getattr(storage, "tz", None):
                series = series.dt.tz_convert("UTC").dt.tz_localize(None)
            return series.astype(f"{dtype.kind}8[{unit}]").to_numpy()
        return Coded.of(series.array)


class _OtherFrame(Table):
    """Any other frame that narwhals knows, such as one of polars or Arrow."""

    @cached_property
    def _frame(self) -> nw.DataFrame[Any]:
        return nw.from_native(self.data, eager_only=True)

    def numeric(self) -> np.ndarray:
        return np.array([_is_number(d) for d in self._frame.schema.dtypes()])

    def numbers(self, positions: np.ndarray) -> np.ndarray:
        return np.array([self.cells(j) for j in positions.tolist()]).T

    def cells(self, position: int, *, coded: bool = False) -> Cells:
        series = self._frame.get_column(self.names[position])
        dtype = series.dtype
        if not coded and _is_number(dtype):
            # NumPy has no integer of 128 bits.
            wide = dtype in (nw.Int128, nw.UInt128)
            return (
                (series.cast(nw.Float64) if wide else series).to_numpy().astype(float)
            )
        if dtype in (nw.Date, nw.Datetime, nw.Duration):
            return from_array(series.to_numpy(), coded=coded)
        objects = np.fromiter(series.to_list(), dtype=object, count=self.n_rows)
        return Coded.of(objects, is_category=dtype in (nw.Categorical, nw.Enum))


def _is_number(dtype: Any) -> bool:
    return bool(dtype.is_float() or dtype.is_integer())


def read_table(X: Any, estimator: Any, *, reset: bool) -> Table:
    """Check the shape and the column names of X, without converting its values.

    With `reset`, record them on `estimator` as `n_features_in_` and
    `feature_names_in_`. Otherwise check X against those.
    """
    table = as_table(X)
    _check_size(table)
    fitted_names = getattr(estimator, "feature_names_in_", None)
    # Other labels turn into text on their way through a file or another library.
    known = None if reset or fitted_names is None else fitted_names.tolist()
    if table.labels is not None and known == table.names:
        return table
    if table.labels is not None:
        _check_distinct(table.names)
        _check_distinct(table.labels)
    header = table.data
    reordered = table.labels is not None and set(known or ()) == set(table.names)
    if reordered or isinstance(table, _OtherFrame):
        # scikit-learn compares only text, and 1.7 finds none in a frame of polars 2.
        header = pd.DataFrame(columns=table.names)
    try:
        validate_data(estimator, header, reset=reset, skip_check_array=True)
    except ValueError as error:
        remedy = "Pass the columns that fit was given, in the same order"
        if fitted_names is not None and table.labels is not None:
            remedy += ", for example X[list(model.feature_names_in_)]"
        raise ValueError(f"{str(error).rstrip()}\n{remedy}.") from None
    return table


def as_table(X: Any) -> Table:
    """Wrap any supported container, checking only that it has rows and columns."""
    if isinstance(X, np.ndarray) and X.dtype.names and X.ndim == 1:
        X = pd.DataFrame({name: _as_array(X[name]) for name in X.dtype.names})
    if isinstance(X, pd.DataFrame):
        types = zip(X.columns, X.dtypes.tolist(), strict=True)
        if swapped := {k: d.name for k, d in types if not getattr(d, "isnative", True)}:
            X = X.astype(swapped)
        return _PandasTable(X, X.columns.tolist())
    frame = as_frame(X)
    if isinstance(frame, nw.DataFrame):
        return _OtherFrame(frame.to_native(), frame.columns)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(
            f"X is a lazy frame ({type(X).__name__}), whose rows are not in memory. "
            "Pass X.collect() (polars) or X.compute() (Dask), or one part at a time."
        )
    array: Any = X if sparse.issparse(X) else _as_array(X)
    if array.ndim == 0:
        raise TypeError(
            "X must be a pandas or polars frame, an array, nested lists or a sparse "
            f"matrix; got {type(X).__name__}. Load the rows into a DataFrame first."
        )
    if array.ndim != 2:
        raise ValueError(
            f"X must have rows and columns, but its shape is {array.shape}. Reshape "
            "your data: X.iloc[[i]] keeps one row of a frame as a table and "
            "X[[name]] one column; for an array, use reshape(1, -1) or reshape(-1, 1)."
        )
    if array.dtype.kind == "c":
        raise ValueError(
            "Complex data not supported: pass the real and imaginary parts of X as "
            "separate columns."
        )
    return _SparseTable(array.tocsr()) if sparse.issparse(X) else Table(array)


def as_frame(X: Any) -> Any:
    """Return X as a frame of narwhals, or else as it is."""
    arrow = nw.dependencies.get_pyarrow()
    if arrow is not None and isinstance(X, arrow.RecordBatch):
        # narwhals knows only tables, and NumPy would take a batch without its names.
        X = arrow.Table.from_batches([X])
    return nw.from_native(X, pass_through=True)


def take_rows(X: Any, rows: Any) -> Any:
    """Take rows by position from whatever some estimator accepts, keeping its type."""
    arrow = nw.dependencies.get_pyarrow()
    if arrow is not None and isinstance(X, arrow.Table | arrow.RecordBatch):
        # scikit-learn would take the columns of a batch.
        return X.take(np.asarray(rows, dtype=np.intp))
    return _safe_indexing(X, rows)


def _as_array(X: Any) -> np.ndarray:
    if isinstance(X, np.ma.MaskedArray):
        return unmasked(X)
    if not isinstance(X, list | tuple):
        return plain_array(np.asarray(X))
    if not X:
        return np.empty((0, 0))
    if isinstance(X[0], dict):
        raise TypeError("X is a list of dicts. Pass pandas.DataFrame(X) instead.")
    widths = {len(row) for row in X if isinstance(row, list | tuple | np.ndarray)}
    if len(widths) > 1:
        raise ValueError(
            f"The rows of X differ in length, from {min(widths)} to {max(widths)} "
            "cells. Give every row one cell a column, with None where it is missing."
        )
    # Left to itself, NumPy would turn the numbers beside any text into text.
    rows = [as_objects(row) if isinstance(row, np.ndarray) else row for row in X]
    return np.array(rows, dtype=object)


def _check_size(table: Table) -> None:
    shape = (table.n_rows, table.n_columns)
    if table.n_rows == 0:
        raise ValueError(
            f"X has no rows: 0 sample(s) (shape={shape}) while a minimum of 1 is "
            "required. Check the filter or the file that it came from."
        )
    if table.n_columns == 0:
        raise ValueError(
            f"X has no columns: 0 feature(s) (shape={shape}) while a minimum of 1 is "
            "required. Check the step that selects them."
        )
    if table.n_columns > MAX_COLUMNS:
        raise ValueError(
            f"X has {table.n_columns:,} columns; the limit is {MAX_COLUMNS:,}. Select "
            "or reduce them first. Categories need no one-hot encoding."
        )


def _check_distinct(names: Sequence[Any]) -> None:
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(
            f"X has duplicate column names: {some(repeated)}. Rename them, or keep "
            "the first of each with X.loc[:, ~X.columns.duplicated()]."
        )
