"""Read a long table of readings: one id, time, variable and value a row."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from .._base.messages import counted, show, some
from .tables.cells import CellError, Cells, Coded
from .tables.columns import QUANTITIES, Column
from .tables.inference import infer_column
from .tables.lookup import find_columns
from .tables.schema import blaming
from .tables.table import as_frame, read_table

#: A clock or a stopwatch: the hours may pass 24.
_CLOCK = re.compile(r"\s*(-?)(\d{1,6}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s*")


class Readings:
    """Some columns of a long table, or of a list with one such table a subject.

    Attributes
    ----------
    sizes : list of int or None
        For a list, the rows of each table.
    """

    def __init__(self, X: Any) -> None:
        self.sizes = None
        if isinstance(X, list | tuple | pd.Series):
            tables = [_frame(table) for table in X]
            if not tables:
                raise ValueError(
                    "X is an empty list. Pass at least one subject's table."
                )
            self.sizes = [len(table) for table in tables]
            X = _join([table for table in tables if len(table)] or tables[:1])
        self._frame = _frame(X)
        self._names = [str(label) for label in self._frame.columns]
        self.n_rows = len(self._frame)
        # Columns are found by name, so no estimator needs to remember their order.
        self._table = (
            read_table(X, BaseEstimator(), reset=True) if self.n_rows else None
        )

    def has(self, name: Any) -> bool:
        """Tell whether there is a column of that name."""
        return str(name) in self._names

    def _cells(self, name: Any, *, coded: bool = False) -> Cells:
        remedy = (
            "Set id_column, time_column, variable_column and value_column to its names."
        )
        (position,) = find_columns([name], self._names, "The binner", remedy=remedy)
        if self._table is None:
            return Coded(np.empty(0, dtype=int), [])
        with blaming(name):
            return self._table.cells(position, coded=coded)

    def labels(self, name: Any) -> tuple[np.ndarray, pd.Index]:
        """Return an index for each row, and the labels in order of first appearance."""
        cells = self._cells(name, coded=True)
        assert isinstance(cells, Coded)
        merged, labels = pd.factorize(np.array(cells.values, dtype=object))
        codes = np.append(merged, -1)[cells.codes]
        require(codes >= 0, name)
        codes, used = pd.factorize(codes)
        return codes, pd.Index(labels[used].tolist(), name=name)

    def rule(self, name: Any) -> Column:
        """Learn how a column writes its numbers, dates or time spans."""
        cells = _clocks_as_spans(self._cells(name))
        with blaming(name):
            column, _ = infer_column(cells, named=False)
        return column if column.kind in QUANTITIES else Column("number")

    def quantities(self, name: Any, rule: Column) -> np.ndarray:
        """Return a column as floats, with dates and time spans in seconds."""
        cells = _clocks_as_spans(self._cells(name))
        try:
            floats = rule.encode(cells, Counter())
        except CellError as error:
            words = cells.values if isinstance(cells, Coded) else []
            if odd := [word for word in words if _is_unreadable(word, rule)]:
                raise ValueError(
                    f"Column {name!r} must hold {rule.kind}s throughout, but has "
                    f"{some(odd)}. Convert or drop those rows; a category needs one "
                    "variable for each level, with the value 1."
                ) from None
            raise ValueError(f"Column {name!r} {error}") from None
        if np.isinf(floats).any():
            raise ValueError(f"Column {name!r} holds infinity. Drop those rows.")
        return floats

    def take(self, groups: Sequence[np.ndarray]) -> list[Any]:
        """Return one table for each array of row positions."""
        return [self._frame[rows].to_native() for rows in groups]


def require(present: np.ndarray, name: Any) -> None:
    """Refuse missing values in a column that places a reading."""
    if not present.all():
        raise ValueError(
            f"Column {name!r} is missing in {counted((~present).sum(), 'row')}, first "
            f"at position {present.argmin()}. Fill or drop them. A fixed fact such as "
            "age takes the time of the subject's start."
        )


def _frame(X: Any) -> nw.DataFrame[Any]:
    frame = as_frame(X)
    if isinstance(frame, nw.DataFrame):
        return frame
    raise TypeError(
        "Readings must be a pandas or polars DataFrame with one reading a row, or a "
        f"list of them with one for each subject; got {type(X).__name__} {show(X)}."
    )


def _join(frames: list[nw.DataFrame[Any]]) -> Any:
    if len({frame.implementation for frame in frames}) > 1:
        raise TypeError("X mixes kinds of frame. Pass all pandas or all polars.")
    tables = [frame.to_native() for frame in frames]
    if isinstance(tables[0], pd.DataFrame):
        # Only shared columns count: one that some tables lack would read as missing.
        return pd.concat(tables, join="inner", ignore_index=True)
    shared = sorted(set.intersection(*(set(frame.columns) for frame in frames)))
    # narwhals cannot join one table's integers to another's floats.
    library = nw.get_native_namespace(frames[0])
    if frames[0].implementation.is_polars():
        return library.concat([t[:, shared] for t in tables], how="vertical_relaxed")
    if frames[0].implementation.is_pyarrow():
        tables = [table.select(shared) for table in tables]
        return library.concat_tables(tables, promote_options="permissive")
    return nw.concat(frames).to_native()


def _is_unreadable(value: Any, rule: Column) -> bool:
    try:
        rule.encode_values([value])
    except CellError:
        return True
    return False


def _clocks_as_spans(cells: Cells) -> Cells:
    if not isinstance(cells, Coded):
        return cells
    # A category dtype only saves memory here.
    return replace(cells, values=[_span(v) for v in cells.values], is_category=False)


def _span(value: Any) -> Any:
    if not isinstance(value, str) or not (match := _CLOCK.fullmatch(value)):
        return value
    sign, hours, minutes, seconds = match.groups(default="0")
    span = pd.Timedelta(seconds=int(hours) * 3600 + int(minutes) * 60 + float(seconds))
    return -span if sign else span
