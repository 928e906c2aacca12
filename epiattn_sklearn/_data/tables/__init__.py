"""The one place where a table enters: checks, column specs and encoding."""

from .columns import UNSEEN
from .schema import Schema, categorical_positions
from .specs import resolve_columns
from .table import Table, read_table

__all__ = [
    "UNSEEN",
    "Schema",
    "Table",
    "categorical_positions",
    "read_table",
    "resolve_columns",
]
