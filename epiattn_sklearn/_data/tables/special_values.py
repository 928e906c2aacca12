"""Special values: numbers that are no quantities, such as -8 for "no record"."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..._base.arguments import number
from ..._base.messages import some
from .schema import Schema
from .specs import resolve_keys
from .table import Table

_MAX_VALUES = 100
_FINITE = number("a finite number", math.isfinite)
#: Special values are sought among this many values at each end of a column.
_AT_EACH_END = 4
#: They are compared with this many of the values next to them.
_NEIGHBOURS = 5


def read_special_values(
    special_values: Any, table: Table, schema: Schema
) -> list[np.ndarray]:
    """Return the sorted special values of each used column."""
    none = np.empty(0)
    if special_values is None:
        return [none] * len(schema.names)
    if not isinstance(special_values, Mapping | pd.Series):
        special = _read_listed(special_values, "special_values")
        return [special if kind == "number" else none for kind in schema.kinds]
    given = dict(special_values.items())
    positions = resolve_keys(list(given), table, "special_values")
    by_position = dict(zip(positions, given.values(), strict=True))
    found = []
    for position, name, kind in zip(
        schema.positions, schema.names, schema.kinds, strict=True
    ):
        special = _read_listed(
            by_position.get(position, ()), f"special_values for {name!r}"
        )
        if len(special) and kind not in ("number", "empty"):
            raise ValueError(
                f"special_values names {name!r}, which does not hold plain numbers. "
                "Each level of a category has an offset of its own already, and a "
                "special date should become missing. Take the column out."
            )
        found.append(special)
    return found


def _read_listed(given: Any, argument: str) -> np.ndarray:
    listed = list(given) if pd.api.types.is_list_like(given) else [given]
    for value in listed:
        _FINITE.check(value, f"Each of {argument}, where NaN needs no listing,")
    if len(listed) > _MAX_VALUES:
        raise ValueError(
            f"{argument} has {len(listed):,} values; the limit is {_MAX_VALUES}. Name "
            "the column in categorical_features instead."
        )
    return np.unique(np.array(listed, dtype=float))


def check_special_values(
    given: Any, table: Table, schema: Schema, constrained: dict[int, np.ndarray]
) -> None:
    """Refuse constrained columns with frequent, unlisted values far from the rest.

    An entry in a dict is the last word on its column, and an empty list on all.
    """
    settled, suspects = [], []
    if isinstance(given, Mapping | pd.Series) and len(given):
        settled = resolve_keys(list(given.keys()), table, "special_values")
    elif pd.api.types.is_list_like(given) and not len(given):
        return
    wanted = dict(schema.special_values)
    for j, cells in constrained.items():
        if schema.kinds[j] == "number" and schema.positions[j] not in settled:
            known = wanted.get(j, np.empty(0))
            cells = cells[~np.isnan(cells) & ~np.isin(cells, known)]
            values, counts = np.unique(cells, return_counts=True)
            low = _apart(values, counts, signed=True)
            high = -_apart(-values[::-1], counts[::-1], signed=False)
            if len(low) or len(high):
                wanted[j] = np.union1d(known, np.append(low, high))
                suspects.append(schema.names[j])
    if suspects:
        listed = {
            name: _plain(wanted.get(j, ()))
            for j, name in enumerate(schema.names)
            if j in wanted or schema.positions[j] in settled
        }
        raise ValueError(
            f"A constraint is on {some(suspects)}, with frequent values far from the "
            "rest. If those are codes, it would force a wrong effect on them, so pass "
            f"special_values={listed}. Give a column that has no codes an empty list, "
            "or pass special_values=[] if none has any."
        )


def _plain(numbers: Iterable[float]) -> list[float]:
    return [int(v) if v % 1 == 0 else float(v) for v in sorted(numbers)]


def _apart(values: np.ndarray, counts: np.ndarray, *, signed: bool) -> np.ndarray:
    """Return the lowest of the sorted values, if they are frequent and stand apart.

    With `signed`, being the only negative ones is one way to stand apart.
    """
    frequent = counts >= max(5, 0.001 * counts.sum())
    for count in range(min(_AT_EACH_END, len(values) - _NEIGHBOURS), 0, -1):
        # Halved, the difference of any two finite numbers is finite.
        first, rest = values[:count] / 2, values[count:] / 2
        if not frequent[count - 1]:
            continue
        void, near = rest[0] - first[-1], slice(count, count + _NEIGHBOURS)
        is_cut_off = void > 4 * np.diff(rest[:_NEIGHBOURS]).max()
        # In a sparse tail every step is long, but no value repeats.
        is_spike = counts[count - 1] > 5 * counts[near].max()
        quartiles = np.quantile(rest, [0.25, 0.75])
        is_far = void > quartiles[1] - quartiles[0] or (
            signed and first[-1] < 0 <= rest[0]
        )
        if is_far and (is_cut_off or is_spike):
            return values[:count][frequent[:count]]
    return values[:0]
