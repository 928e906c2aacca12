"""The one place where a table enters: checks, column specs and encoding."""

from .columns import UNSEEN
from .schema import Schema, categorical_positions
from .specs import resolve_columns
from .table import Table, read_table
