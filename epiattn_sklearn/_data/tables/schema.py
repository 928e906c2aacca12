"""What `fit` learns about a table, and the float matrix that it makes of one."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from ..._base.messages import UnseenWarning, counted, some, warn
from .cells import CellError, CellTypeError, Coded, Value, plain_value
from .columns import INFINITY, UNSEEN, Column
from .inference import infer_column
from .specs import resolve_columns
from .spellings import float32_twins
from .table import Table

# Rows are converted about this many cells at a time, which bounds the temporaries.
_BLOCK_CELLS = 2**20
_COLUMNS_IN_WARNING = 10

_Unseen = defaultdict[int, Counter[Value]]
_RuledOut = defaultdict[int, dict[str, str]]


def categorical_positions(table: Table, categorical_features: Any) -> list[int]:
    """Find the columns that a `Schema` would give levels, without any warning.

    A column that `Schema.learn` would refuse is listed too: it is not numbers, and
    whether it matters depends on whether it is used.
    """
    named = _named(table, categorical_features)
    positions = set(named)
    for j in np.flatnonzero(~table.numeric()).tolist():
        try:
            if j not in named and infer_column(table.cells(j), named=False)[0].levels:
                positions.add(j)
        except (CellError, CellTypeError):
            positions.add(j)
    return sorted(positions)


def _named(table: Table, spec: Any) -> set[int]:
    if spec is None or (isinstance(spec, str) and spec == "from_dtype"):
        return set()
    return set(resolve_columns(spec, table, "categorical_features"))


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Put the column's name in front of an error about its cells."""
    try:
        yield
    except CellError as error:
        raise ValueError(f"Column {name!r} {error}") from None
    except CellTypeError as error:
        raise TypeError(f"Column {name!r} {error}") from None


def _unchecked_labels(table: Table) -> list[str] | None:
    """Give the labels that scikit-learn does not compare, since they are not text."""
    if table.labels is None or type(table.labels[0]) is str:
        return None
    return table.names


class Schema:
    """The rules that turn the used columns of a table into a float matrix.

    Attributes
    ----------
    positions : list of int
        The used columns, as positions in X.
    names : list of str
        Their names.
    levels : list of (list or None)
        The sorted levels of each categorical column, and None for the others. The
        list is empty where a column named as categorical held only missing values.
    special_values : dict
        By used column, its special values. A cell that is one of them, rounded to
        float32, is read as that value. They are saved with the model, and not here.
    """

    special_values: Mapping[int, np.ndarray] = MappingProxyType({})

    def __init__(
        self,
        positions: list[int],
        names: list[str],
        columns: list[Column],
        labels: list[str] | None,
    ) -> None:
        self.positions = positions
        self.names = names
        self.levels = [column.levels for column in columns]
        self._columns = columns
        self._labels = labels
        self._positions = np.array(positions, dtype=np.intp)
        self._is_number = np.array([c.kind == "number" for c in columns], dtype=bool)

    @property
    def columns(self) -> list[Column]:
        """The rule for each used column."""
        return self._columns

    @property
    def kinds(self) -> list[str]:
        """Each used column's kind, as `Column` has it."""
        return [column.kind for column in self._columns]

    def with_columns(
        self, positions: list[int], names: list[str], columns: list[Column]
    ) -> "Schema":
        """Return a schema for the same table, with other used columns."""
        return Schema(positions, names, columns, self._labels)

    def display_order(self, column: int) -> list[int]:
        """Return the positions in a column's `levels`, in the order to show them."""
        rule = self._columns[column]
        return rule.order or list(range(len(rule.levels or ())))

    @classmethod
    def learn(
        cls, table: Table, used: list[int], categorical_features: Any = "from_dtype"
    ) -> "Schema":
        """Learn the columns at the positions `used`; the others are never read.

        Text, categories and booleans get levels. `categorical_features` adds the
        columns that it selects, and exempts them from every guess.
        """
        named = _named(table, categorical_features)
        positions = [int(j) for j in used]
        # A number in the first row settles a numeric column without a pass over it.
        settled = table.numeric()
        if settled.any():
            first = table.take(np.arange(1)).numbers(np.flatnonzero(settled))[0]
            settled[settled.copy()] = ~np.isnan(first)
        columns, notes = [], []
        for j in positions:
            if settled[j] and j not in named:
                columns.append(Column("number"))
                continue
            with blaming(table.names[j]):
                cells = table.cells(j, coded=j in named)
                column, note = infer_column(cells, named=j in named)
            if column.levels and (order := table.order(j)):
                # The levels stay sorted, so that the dtype does not change the fit.
                rank = {level: place for place, level in enumerate(order)}
                column.order = np.argsort([rank[v] for v in column.levels]).tolist()
            columns.append(column)
            if note:
                notes.append(f"Column {table.names[j]!r} {note}")
        for note in notes:
            warn(note)
        names = [table.names[j] for j in positions]
        return cls(positions, names, columns, _unchecked_labels(table))

    def encode(self, table: Table, *, quiet: bool = False) -> np.ndarray:
        """Encode a table as a new float64 array of shape (rows, used columns).

        Numbers stay as they are, dates and spans become seconds, and levels their
        position in `levels`. A missing value is NaN and an unseen level is `UNSEEN`,
        with a warning unless `quiet`.
        """
        return next(self.encode_chunks(table, table.n_rows, quiet=quiet))

    def encode_chunks(
        self, table: Table, n_rows: int, *, quiet: bool = False
    ) -> Iterator[np.ndarray]:
        """Yield the result of `encode`, at most `n_rows` rows at a time."""
        self._check_labels(table)
        # Columns of plain numbers are copied together, the rest one by one.
        is_plain = self._is_number & table.numeric()[self._positions]
        block_rows = max(256, _BLOCK_CELLS // table.n_columns)
        unseen: _Unseen = defaultdict(Counter)
        ruled_out: _RuledOut = defaultdict(dict)
        for start in range(0, table.n_rows, n_rows):
            stop = min(start + n_rows, table.n_rows)
            chunk = np.empty((stop - start, len(self.positions)))
            for at in range(start, stop, block_rows):
                block = table.block(at, min(at + block_rows, stop))
                out = chunk[at - start : at - start + block.n_rows]
                self._fill(out, block, is_plain, unseen, ruled_out)
                self._check_finite(out, at)
                self._restore_special(out)
            # Before the last chunk, since a caller need not ask for one more.
            if stop == table.n_rows and any(unseen.values()) and not quiet:
                warn(self._describe(unseen), UnseenWarning)
            yield chunk

    def _fill(
        self,
        out: np.ndarray,
        block: Table,
        is_plain: np.ndarray,
        unseen: _Unseen,
        ruled_out: _RuledOut,
    ) -> None:
        if is_plain.any():
            where = slice(None) if is_plain.all() else is_plain
            out[:, where] = block.numbers(self._positions[where])
        for i in np.flatnonzero(~is_plain).tolist():
            column = self._columns[i]
            if column.kind == "ignored":
                out[:, i] = np.nan
                continue
            with blaming(self.names[i]):
                coded = column.kind in ("level", "empty")
                cells = block.cells(self.positions[i], coded=coded)
                out[:, i] = column.encode(cells, unseen[i], ruled_out[i])

    def _restore_special(self, values: np.ndarray) -> None:
        for i, special in self.special_values.items():
            for twin, own in float32_twins(special).items():
                if (is_twin := values[:, i] == twin).any() and len(own) > 1:
                    raise ValueError(
                        f"Column {self.names[i]!r} holds {twin:.9g}, which a cast to "
                        f"float32 makes of each of the special values {some(own)}. "
                        "Keep the column in float64."
                    )
                values[is_twin, i] = own[0]

    def _check_finite(self, values: np.ndarray, first_row: int) -> None:
        infinite = np.isinf(values)
        if infinite.any():
            row, i = np.argwhere(infinite)[0]
            raise ValueError(
                f"Column {self.names[i]!r}, at row position {first_row + row}, "
                + INFINITY
            )

    def _check_labels(self, table: Table) -> None:
        labels = _unchecked_labels(table)
        if table.labels and self._labels and set(table.names) == set(self._labels):
            labels = table.names  # The labels of fit, perhaps turned into text.
        if labels and self._labels and labels != self._labels:
            pairs = enumerate(zip(labels, self._labels, strict=True))
            j, now, then = next((j, a, b) for j, (a, b) in pairs if a != b)
            raise ValueError(
                f"The columns of X have changed since fit: position {j} is labelled "
                f"{now}, and was labelled {then}. Pass the columns that fit was "
                "given, in the same order."
            )

    def _describe(self, unseen: _Unseen) -> str:
        found = {i: counts for i, counts in sorted(unseen.items()) if counts}
        lines = []
        for i, counts in list(found.items())[:_COLUMNS_IN_WARNING]:
            column = self._columns[i]
            values = [value for value, _ in counts.most_common()]
            hint = column.lookalike(values)
            if not column.levels:
                hint = "the column was empty in fit"
            lines.append(
                f"- column {self.names[i]!r}, {counted(counts.total(), 'row')}: "
                f"{some(values)}{f' ({hint})' if hint else ''}"
            )
        if len(found) > len(lines):
            lines.append(f"- and {counted(len(found) - len(lines), 'more column')}")
        total = sum(counts.total() for counts in found.values())
        return "\n".join(
            [
                f"X has {counted(total, 'cell')} with an unseen level. Correct the "
                "spelling, or refit on rows that have the level.",
                *lines,
            ]
        )

    def unseen_cells(
        self, table: Table, values: np.ndarray
    ) -> dict[int, dict[int, Value | None]]:
        """Return the cells that `encode` made `UNSEEN`, by column and then by row."""
        found = {}
        for i in np.flatnonzero((values == UNSEEN).any(axis=0)).tolist():
            if self.levels[i] is not None:
                rows = np.flatnonzero(values[:, i] == UNSEEN)
                cells = table.cells(self.positions[i], coded=True)
                assert isinstance(cells, Coded)
                found[i] = {int(row): cells.values[cells.codes[row]] for row in rows}
        return found

    def decode(self, values: np.ndarray) -> pd.DataFrame:
        """Turn an encoded matrix back into levels, dates and numbers, for display."""
        values = np.asarray(values, dtype=float)
        columns = zip(self.names, self._columns, values.T, strict=True)
        return pd.DataFrame({name: rule.decode(v) for name, rule, v in columns})

    def encode_cells(self, column: int, cells: list[Any]) -> np.ndarray:
        """Do as `encode` for some cells of one used column, with no warning."""
        values = [None if pd.isna(cell) else plain_value(cell) for cell in cells]
        with blaming(self.names[column]):
            return self._columns[column].encode_values(values)

    def decode_column(self, column: int, values: np.ndarray) -> Any:
        """Do as `decode` for the cells of one used column."""
        return self._columns[column].decode(values)

    def to_state(self) -> dict[str, Any]:
        """Describe the schema in strict JSON types."""
        return {
            "positions": list(self.positions),
            "names": list(self.names),
            "columns": [column.to_state() for column in self._columns],
            "labels": self._labels and list(self._labels),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Schema":
        """Undo `to_state`."""
        columns = [Column.from_state(column) for column in state["columns"]]
        return cls(state["positions"], state["names"], columns, state["labels"])
