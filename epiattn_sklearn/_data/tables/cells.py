"""Cells and labels in a form that no longer depends on their library or type."""

import datetime as dt
import enum
import math
import numbers
import unicodedata
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ..._base.messages import show

Value: TypeAlias = str | bool | int | float | pd.Timestamp | pd.Timedelta

# Below this many cells, building a hash table costs more than it saves.
FEW_CELLS = 16
_NUMERIC_CONTENT = {"floating", "integer", "mixed-integer-float", "decimal", "empty"}


class CellError(ValueError):
    """Cells that cannot be read. The message continues "Column 'name' ..."."""


class CellTypeError(TypeError):
    """A cell of an unsupported type. The message continues like `CellError`'s."""


@dataclass
class Coded:
    """Cells as positions in a list of values.

    `values` may repeat. A missing value is None in `values`, or -1 in `codes`.
    """

    codes: np.ndarray
    values: list[Value | None]
    is_category: bool = False

    @classmethod
    def of(cls, cells: Any, *, is_category: bool = False) -> "Coded":
        """Code a one-dimensional NumPy or pandas array."""
        if len(cells) <= FEW_CELLS:
            codes, distinct = np.arange(len(cells)), cells
        else:
            try:
                codes, distinct = pd.factorize(cells)
            except (TypeError, NotImplementedError):
                # Unhashable cells: `plain_value` names the first one.
                codes, distinct = np.arange(len(cells)), cells
        # NumPy's tolist turns nanosecond dates into integers.
        items = distinct if distinct.dtype.kind in "mM" else distinct.tolist()
        is_category |= any(isinstance(item, enum.Enum) for item in items)
        return cls(codes, [plain_value(item) for item in items], is_category)

    def counts(self) -> np.ndarray:
        """Count the rows of each entry of `values`."""
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    def spread(self, per_value: Any, missing: float) -> np.ndarray:
        """Turn one number a value into one a row, with `missing` for no value."""
        return np.append(np.asarray(per_value, dtype=float), missing)[self.codes]


Cells = np.ndarray | Coded
"""An array of numbers, dates or time spans, or anything else as `Coded`."""


def plain_array(array: np.ndarray) -> np.ndarray:
    """Bring an array to this machine's byte order, and its times to a plain unit."""
    dtype = array.dtype
    if dtype.kind in "mM":
        # A tick may be several units, as in datetime64[10ms].
        unit = np.datetime_data(dtype)[0]
        unit = "ns" if unit in ("ps", "fs", "as") else unit
        return array.astype(f"{dtype.kind}8[{unit}]", copy=False)
    return array if dtype.isnative else array.astype(dtype.newbyteorder("="))


def unmasked(array: np.ma.MaskedArray) -> np.ndarray:
    """Turn masked cells into missing values."""
    if array.dtype.kind in "mM":
        times = plain_array(array.data).copy()
        times[np.ma.getmaskarray(array)] = "NaT"
        return times
    return np.array(array.tolist(), dtype=object)


def from_array(array: np.ndarray, *, coded: bool) -> Cells:
    """Read a NumPy column. Objects that are all numbers become an array."""
    array = plain_array(array)
    if not coded and array.dtype.kind in "fiumM":
        return array
    if not coded and array.dtype.kind == "O" and not isinstance(array[0], str):
        present = ~pd.isna(array)
        if pd.api.types.infer_dtype(array[present]) in _NUMERIC_CONTENT:
            floats = np.full(len(array), np.nan)
            try:
                floats[present] = array[present]
            except OverflowError:
                floats[present] = [plain_value(cell) for cell in array[present]]
            return floats
    return Coded.of(array)


def plain_value(cell: Any) -> Value | None:
    """Give equal cells one representation: 1.0 is 1, and missing values are None."""
    if isinstance(cell, enum.Enum):
        return plain_value(cell.value)
    if isinstance(cell, str):
        # An accent may be stored with its letter or after it.
        return unicodedata.normalize("NFC", str(cell))
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return None
    if isinstance(cell, bool | np.bool_):
        return bool(cell)
    # NumPy registers timedelta64 as an integer, so it comes before the numbers.
    if isinstance(cell, dt.timedelta | np.timedelta64):
        return None if pd.isna(cell) else pd.Timedelta(cell)
    if isinstance(cell, float | numbers.Real | Decimal):
        return _plain_number(cell)
    if isinstance(cell, pd.Period):
        return cell.start_time
    if isinstance(cell, dt.date | np.datetime64):
        if pd.isna(cell):
            return None
        moment = pd.Timestamp(cell)
        return moment if moment.tz is None else moment.tz_convert(None)
    if isinstance(cell, dt.time):
        return pd.Timedelta(cell.replace(tzinfo=None).isoformat())
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, pd.Interval):
        # A missing value turns the bin (0, 5] into (0.0, 5.0].
        opening, closing = "[("[cell.open_left], "])"[cell.open_right]
        return f"{opening}{plain_value(cell.left)}, {plain_value(cell.right)}{closing}"
    if isinstance(cell, uuid.UUID):
        return str(cell)
    if isinstance(cell, numbers.Complex):
        raise CellError(
            f"holds {show(cell)}. Complex data not supported: pass the real and "
            "imaginary parts as two columns."
        )
    raise CellTypeError(
        f"holds {show(cell)}, of type {type(cell).__name__}. Each cell of the X "
        "argument must be a string, a number, a boolean, a date or a time span. "
        "Expand the column into such columns, or drop it."
    )


def _plain_number(cell: Any) -> int | float | None:
    try:
        number = float(cell)
    except OverflowError:
        return math.inf
    if math.isnan(number):
        return None
    return int(cell) if abs(number) <= 2.0**64 and cell == int(cell) else number


def is_blank(value: Value | None) -> bool:
    """Tell whether a value is missing, or text with nothing in it."""
    return value is None or (isinstance(value, str) and not value.strip())


def kind_of(value: Value) -> str:
    """Classify a value as 'text', 'date', 'span' or 'number'."""
    if isinstance(value, str):
        return "text"
    if isinstance(value, pd.Timestamp):
        return "date"
    return "span" if isinstance(value, pd.Timedelta) else "number"


def kind_of_array(array: np.ndarray) -> str:
    """Classify an array as 'date', 'span' or 'number'."""
    return {"M": "date", "m": "span"}.get(array.dtype.kind, "number")


def to_float(value: Any) -> float:
    """Convert a number, date or time span as `to_floats` does."""
    if isinstance(value, pd.Timestamp | pd.Timedelta):
        return float(to_floats(np.array([value.to_numpy()]))[0])
    return float(value)


def to_floats(array: np.ndarray) -> np.ndarray:
    """Convert to float64, with dates (from 1970) and time spans in seconds."""
    if array.dtype.kind not in "mM":
        return array.astype(float, copy=False)
    array = plain_array(array)
    per_second = {"ms": 10**3, "us": 10**6, "ns": 10**9}.get(
        np.datetime_data(array.dtype)[0]
    )
    if per_second is None:
        array, per_second = array.astype(f"{array.dtype.kind}8[s]"), 1
    # Whole seconds first, so that one moment gives one float in every unit.
    whole, rest = np.divmod(array.view(np.int64), per_second)
    return np.where(np.isnat(array), np.nan, whole + rest / per_second)


def from_seconds(seconds: np.ndarray, kind: str) -> np.ndarray:
    """Undo `to_floats` for a 'date' or a 'span', to the microsecond."""
    missing = np.isnan(seconds)
    rest, whole = np.modf(np.where(missing, 0, seconds))
    ticks = whole.astype(np.int64) * 10**6 + np.rint(rest * 1e6).astype(np.int64)
    ticks[missing] = np.iinfo(np.int64).min
    return ticks.view("M8[us]" if kind == "date" else "m8[us]")


def as_objects(values: Any) -> np.ndarray:
    """Convert to an array of objects, where NumPy would make integers of some dates."""
    if not isinstance(values, list | tuple | pd.Series | pd.Index):
        array = plain_array(np.asarray(values))
        if array.dtype.kind in "mM":
            if np.datetime_data(array.dtype)[0] != "ns":
                return array.astype(object)
            return pd.Index(array.ravel()).to_numpy(object).reshape(array.shape)
    return np.asarray(values, dtype=object)


def comparable(label: Any) -> Any:
    """Return a label that equals its twins: a date in any type or unit is one date."""
    is_time = isinstance(label, dt.date | dt.timedelta | np.datetime64 | np.timedelta64)
    return plain_value(label) if is_time else label


def find_labels(labels: Iterable[Any], classes: Any) -> list[int]:
    """Return the position of each label among `classes`, or -1."""
    known = {comparable(label): k for k, label in enumerate(as_objects(classes))}
    return [known.get(comparable(label), -1) for label in labels]
