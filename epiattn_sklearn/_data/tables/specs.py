"""Resolve column specs as ColumnTransformer does."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector

from ..._base.arguments import is_integer
from ..._base.messages import show
from .lookup import from_position
from .table import Table


def resolve_columns(spec: Any, table: Table, argument: str) -> list[int]:
    """Find the sorted, distinct positions of the columns that a spec selects.

    Integers are always positions, and any other label is a name. A slice of names
    includes its end. `argument` held the spec, and is named in errors.
    """
    if isinstance(spec, make_column_selector):
        spec = [str(label) for label in spec(_for_selector(table, argument))]
    elif callable(spec):
        spec = spec(table.data)
    if isinstance(spec, slice):
        _refuse_ambiguous([spec.start, spec.stop], table, argument)
        return _from_slice(spec, table, argument)
    if _is_name(spec, table) or is_integer(spec):
        spec = [spec]
    if not np.iterable(spec) or isinstance(spec, dict | bytes):
        raise _wrong_type(spec, argument)
    keys = list(spec)
    if keys and all(isinstance(key, bool | np.bool_) for key in keys):
        if len(keys) != table.n_columns:
            raise ValueError(
                f"{argument} is a mask of length {len(keys)}, but X has "
                f"{table.n_columns} columns. Give one boolean a column."
            )
        return np.flatnonzero(keys).tolist()
    if all(_is_name(key, table) for key in keys):
        return sorted(set(table.find(keys, argument)))
    if all(is_integer(key) for key in keys):
        positions = {from_position(key, table.names, argument) for key in keys}
        _refuse_ambiguous(keys, table, argument)
        return sorted(positions)
    raise _wrong_type(spec, argument)


def resolve_keys(keys: list[Any], table: Table, argument: str) -> list[int]:
    """Find the column of each key of a dict: by its label, or else as in a spec."""
    integers = [key for key in keys if is_integer(key)]
    labels = [key for key in integers if table.has_label(key)]
    if not labels:
        return [resolve_columns([key], table, argument)[0] for key in keys]
    if others := [key for key in integers if not table.has_label(key)]:
        raise ValueError(
            f"{argument} has the keys {labels[0]}, which is the label of a column, and "
            f"{others[0]}, which is not. Use the columns' labels throughout."
        )
    return table.find(keys, argument)


def _is_name(key: Any, table: Table) -> bool:
    if isinstance(key, bool | np.bool_) or is_integer(key):
        return False
    return isinstance(key, str) or table.has_label(key)


def _refuse_ambiguous(keys: list[Any], table: Table, argument: str) -> None:
    names = table.names
    known = set(names)
    for key in filter(is_integer, keys):
        meant = names[key] if -len(names) <= key < len(names) else None
        if str(key) in known and meant not in (None, str(key)):
            raise ValueError(
                f"{argument} has the integer {key}, which is a position and means the "
                f"column labelled {meant}, but another column is labelled {key}. To "
                f"say which, write its label as text: '{meant}' or '{key}'."
            )


def _wrong_type(spec: Any, argument: str) -> ValueError:
    return ValueError(
        f"{argument} must be a name, a position, a list of only names or only "
        f"positions, a slice, a boolean mask or a callable of X; got {show(spec)}."
    )


def _from_slice(spec: slice, table: Table, argument: str) -> list[int]:
    start, stop = spec.start, spec.stop
    ends = [end for end in (start, stop) if end is not None]
    if spec.step is not None and not (is_integer(spec.step) and spec.step):
        raise _wrong_type(spec, argument)
    if ends and all(_is_name(end, table) for end in ends):
        found = dict(zip(ends, table.find(ends, argument), strict=True))
        every = pd.RangeIndex(table.n_columns)
        spec = every.slice_indexer(found.get(start), found.get(stop), spec.step)
    elif not all(is_integer(end) for end in ends):
        raise _wrong_type(spec, argument)
    return sorted(range(table.n_columns)[spec])


def _for_selector(table: Table, argument: str) -> pd.DataFrame:
    """Give make_column_selector, which knows only pandas, X's names and types."""
    if isinstance(table.data, pd.DataFrame):
        return table.data.iloc[:1].set_axis(table.names, axis=1)
    if table.labels is None:
        raise ValueError(
            f"{argument} is a make_column_selector, which needs a DataFrame, but X "
            f"is a {type(table.data).__name__}. Pass a DataFrame; an earlier step "
            'puts one out with set_output(transform="pandas").'
        )
    schema = nw.from_native(table.data).schema
    return pd.DataFrame(
        {name: pd.Series(dtype=_pandas_dtype(dtype)) for name, dtype in schema.items()}
    )


def _pandas_dtype(dtype: Any) -> Any:
    if dtype.is_float() or dtype.is_integer():
        name = str(dtype).lower()
        return name if hasattr(np, name) else "int64"
    if dtype == nw.Datetime and dtype.time_zone:
        return "datetime64[ns, UTC]"
    return {
        "String": str,
        "Boolean": bool,
        "Categorical": "category",
        "Enum": "category",
        "Date": "datetime64[ns]",
        "Datetime": "datetime64[ns]",
        "Duration": "timedelta64[ns]",
        "Decimal": float,
    }.get(type(dtype).__name__, object)
