"""Read the bins and the pairs that a user fixes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .._base.messages import show, some, warn
from .._data.tables import Table
from .._data.tables.specs import resolve_keys
from .._network.models.interface import AdditiveModel
from .bins import Bins
from .pairs import Pair
from .wording import Wording


def _used(keys: list[Any], table: Table, model: AdditiveModel, name: str) -> list[int]:
    """Return the places of some columns of X among those that may have a table."""
    positions, found = model.schema.positions, []
    offsets = [positions[j] for j in model.roles.offsets]
    for position in resolve_keys(keys, table, name):
        if position not in positions or position in offsets:
            raise ValueError(
                f"{name} names {table.names[position]!r}, which the estimator does not "
                "read, or adds as an offset. Take it out."
            )
        found.append(positions.index(position))
    return found


def read_pairs(pairs: Any, table: Table, model: AdditiveModel) -> list[Pair] | None:
    """Return each pair's columns, in the order given."""
    if pairs is None:
        return None
    found: list[Pair] = []
    for pair in pairs:
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise ValueError(
                f"pairs must be a list such as [('age', 'sex')], and holds "
                f"{show(pair)}."
            )
        a, b = _used(list(pair), table, model, "pairs")
        if a == b or (a, b) in found or (b, a) in found:
            raise ValueError(
                f"pairs holds {show(pair)}, which repeats a column or an earlier pair. "
                "Take it out."
            )
        found.append((a, b))
    return found


def read_bins(
    bins: Mapping[Any, Any] | None, table: Table, model: AdditiveModel
) -> dict[int, Bins]:
    """Return the bins of each column named."""
    if not bins:
        return {}
    found, schema, wording = {}, model.schema, Wording(model.schema)
    every = Bins.wholes(schema)
    columns = _used(list(bins), table, model, "bins")
    for j, own in zip(columns, bins.values(), strict=True):
        name, whole = f"bins[{schema.names[j]!r}]", every[j]
        if not pd.api.types.is_list_like(own):
            raise ValueError(
                f"{name} must be a list of edges, or of lists of levels, got "
                f"{show(own)}."
            )
        if whole.pools is None:
            try:
                edges = np.array([wording.read_edge(whole, v, "edge") for v in own])
            except ValueError as error:
                raise ValueError(f"{name} is refused: {error}") from None
            if not (edges[1:] > edges[:-1]).all():
                raise ValueError(f"{name} must be rising edges, got {show(own)}.")
            found[j] = replace(whole, edges=edges[np.isfinite(edges)])
            continue
        # Levels that are not listed share a last bin.
        pools = np.full(len(whole.pools), -1)
        for place, pool in enumerate(own):
            levels = list(pool) if pd.api.types.is_list_like(pool) else [pool]
            index = schema.encode_cells(j, levels)
            # It is no error, since a fold of a search may lack a level.
            known = index[index >= 0].astype(int)
            if (pools[known] >= 0).any():
                raise ValueError(f"{name} lists a level of {show(pool)} twice.")
            if len(known) < len(levels):
                absent = [v for v, k in zip(levels, index, strict=True) if not k >= 0]
                warn(f"{name} lists {some(absent)}, which no training row has.")
            pools[known] = place
        found[j] = replace(whole, pools=np.arange(len(pools))).merged(pools)
    return found
