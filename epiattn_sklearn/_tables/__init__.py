"""The one place where data enters: checks, column specs, encoding and labels."""

from .schema import UNSEEN, Schema, categorical_positions
from .specs import resolve_columns
from .table import Table, read_table
from .targets import (
    encode_labels,
    learn_classes,
    read_groups,
    read_labels,
    read_weights,
)

__all__ = [
    "UNSEEN",
    "Schema",
    "Table",
    "categorical_positions",
    "encode_labels",
    "learn_classes",
    "read_groups",
    "read_labels",
    "read_table",
    "read_weights",
    "resolve_columns",
]
