"""The column that is added to a model's output as it is."""

from typing import Any

import numpy as np

from .._checks.messages import counted
from .schema import Schema
from .specs import resolve_columns
from .table import Table


def find_offset(spec: Any, table: Table) -> list[int]:
    """Return the position of the offset column in a list, which is empty for None."""
    if spec is None:
        return []
    if len(found := resolve_columns(spec, table, "offset_column")) != 1:
        raise ValueError(
            f"offset_column must name one column, got {spec!r}. Add several offsets up "
            "into one column."
        )
    return found


def read_offset(table: Table, position: int) -> np.ndarray:
    """Return the numbers of an offset column."""
    schema = Schema.learn(table, [position])
    if schema.kinds[0] not in ("number", "empty"):
        raise ValueError(
            f"offset_column {schema.names[0]!r} must hold numbers on the scale of the "
            "output, such as the log of a tariff. Convert it with pandas.to_numeric."
        )
    return check_offset(schema.encode(table)[:, 0], schema.names[0])


def check_offset(numbers: np.ndarray, name: str) -> np.ndarray:
    """Refuse a missing offset, for which no value is neutral."""
    if n_missing := int(np.isnan(numbers).sum()):
        raise ValueError(
            f"offset_column {name!r} is missing in {counted(n_missing, 'row')}. Give "
            "each row its offset, or drop those rows."
        )
    return numbers
