"""From column specs and constraints to what each column does."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..._base.messages import counted, some
from .schema import Schema
from .specs import resolve_columns, resolve_keys
from .table import Table


class Roles(NamedTuple):
    """What each used column does, by its position among the used columns."""

    features: Sequence[int]
    context: Sequence[int]
    #: For each used column: 1 for a rising effect, -1 for a falling one, else 0.
    directions: Sequence[int]
    #: The column, if any, that is added to the output as it is.
    offsets: Sequence[int] = ()
    #: The columns whose lines and levels are not shrunk.
    unpenalized: Sequence[int] = ()

    @property
    def features_are_context(self) -> bool:
        """Whether some feature is also context."""
        return not set(self.features).isdisjoint(self.context)


def assign_roles(
    table: Table,
    features: list[int],
    context: list[int],
    monotonic_cst: Any,
    *,
    context_is_named: bool,
    offsets: Sequence[int] = (),
) -> tuple[list[int], Roles]:
    """Return the used columns' positions in X, and their roles."""
    features, context = (
        [j for j in own if j not in offsets] for own in (features, context)
    )
    if not features:
        raise ValueError(
            f"No feature column is left among {some(table.names)}. Take a column out "
            "of context_columns, or name at least one in feature_columns."
        )
    directions = read_directions(monotonic_cst, table)
    constrained = set(np.flatnonzero(directions).tolist())
    both = constrained & set(context) if context_is_named else set()
    if clash := both or constrained - set(features):
        raise ValueError(
            f"monotonic_cst constrains {some([table.names[j] for j in sorted(clash)])}"
            ", which must be a feature and not context: as context, it could reverse "
            "its direction. Name it in feature_columns alone, or drop the constraint. "
            "A categorical column must first become numbers in its order."
        )
    context = [column for column in context if column not in constrained]
    used = sorted({*features, *context, *offsets})
    place = {column: position for position, column in enumerate(used)}
    return used, Roles(
        features=[place[column] for column in features],
        context=[place[column] for column in context],
        directions=directions[used].tolist(),
        offsets=[place[column] for column in offsets],
    )


def read_directions(constraints: Any, table: Table) -> np.ndarray:
    """Return 1, -1 or 0 for each column of the table."""
    directions = np.zeros(table.n_columns, dtype=int)
    if constraints is None:
        return directions
    if isinstance(constraints, Mapping | pd.Series):
        given = dict(constraints.items())
        columns = resolve_keys(list(given), table, "monotonic_cst")
        pairs = list(zip(columns, given.values(), strict=True))
    elif np.shape(constraints) == directions.shape:
        pairs = list(enumerate(constraints))
    else:
        raise ValueError(
            "monotonic_cst must be a dict by column name, or one value for each of "
            f"the {table.n_columns} columns, got {constraints!r}."
        )
    for column, direction in pairs:
        if np.ndim(direction) or direction not in (-1, 0, 1):
            raise ValueError(
                f"monotonic_cst for column {table.names[column]!r} must be 1 (rising), "
                f"-1 (falling) or 0, got {direction!r}."
            )
        directions[column] = direction
    return directions


def check_roles(schema: Schema, roles: Roles, n_outputs: int) -> None:
    """Refuse a constraint or an offset that the column or the target cannot have."""
    constrained = np.flatnonzero(roles.directions).tolist()
    if n_outputs > 1 and (roles.offsets or constrained):
        argument = "offset_column" if roles.offsets else "monotonic_cst"
        raise ValueError(
            f"{argument} needs two classes, got {n_outputs}. Drop it, or fit one class "
            "against the rest."
        )
    for column in roles.offsets:
        if schema.levels[column] is not None:
            raise ValueError(
                f"offset_column {schema.names[column]!r} is also named in "
                "categorical_features. Take it out of those."
            )
    for column in constrained:
        if schema.levels[column] is not None:
            raise ValueError(
                f"monotonic_cst constrains {schema.names[column]!r}, which is "
                "categorical. Convert its levels to numbers in their order, or drop "
                "the constraint."
            )


def read_unpenalized(spec: Any, table: Table, used: list[int]) -> list[int]:
    """Return the places, among the used columns, of those that are not to be shrunk."""
    columns = (
        [] if spec is None else resolve_columns(spec, table, "unpenalized_columns")
    )
    if unused := [table.names[j] for j in columns if j not in used]:
        raise ValueError(
            f"unpenalized_columns names {some(unused)}, which the model does not read. "
            "Add it to feature_columns, or take it out."
        )
    return [used.index(j) for j in columns]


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
