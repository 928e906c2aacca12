"""What a user asks of a scorecard: its bins, its pairs and the terms to keep."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from .._base.messages import show, some, warn
from .._data.tables import Table
from .._data.tables.lookup import find_columns
from .._data.tables.specs import resolve_keys
from .._data.tables.table import as_table
from .._network.models.interface import AdditiveModel
from .bins import Bins
from .glm import Key
from .model import ScorecardModel
from .pairs import Pair
from .wording import INTERCEPT, Wording


class Request(NamedTuple):
    """A scorecard's arguments, by position among the used columns."""

    max_pairs: int
    pairs: list[Pair] | None
    max_bins: int
    min_bin_share: float
    bins: Mapping[int, Bins]

    @classmethod
    def read(cls, card: Any, table: Table, network: AdditiveModel) -> Self:
        """Read a scorecard's arguments, once its network is fitted."""
        return cls(
            int(card.max_pairs),
            None if card.pairs is None else _read_pairs(card.pairs, table, network),
            int(card.max_bins),
            float(card.min_bin_share),
            _read_bins(card.bins, table, network),
        )


def check_names(pairs: Any, bins: Any, X: Any) -> None:
    """Refuse the names that X lacks, and malformed pairs, before any training."""
    if not (pairs or bins):
        return
    table, found = as_table(X), []
    resolve_keys(list(bins or ()), table, "bins")
    for pair in pairs or ():
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise ValueError(
                f"pairs must be a list such as [('age', 'sex')], and holds "
                f"{show(pair)}."
            )
        columns = set(resolve_keys(list(pair), table, "pairs"))
        if len(columns) < 2 or columns in found:
            raise ValueError(
                f"pairs holds {show(pair)}, which repeats a column or an earlier pair. "
                "Take it out."
            )
        found.append(columns)


def used_columns(
    keys: list[Any], table: Table, model: AdditiveModel, name: str
) -> list[int]:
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


def _read_pairs(pairs: Any, table: Table, model: AdditiveModel) -> list[Pair]:
    """Return each pair's columns, in the order given."""
    found = (used_columns(list(pair), table, model, "pairs") for pair in pairs)
    return [(a, b) for a, b in found]


def _read_bins(
    bins: Mapping[Any, Any] | None, table: Table, model: AdditiveModel
) -> dict[int, Bins]:
    """Return the bins of each column named."""
    if not bins:
        return {}
    found, schema, wording = {}, model.schema, Wording(model.schema)
    every = Bins.wholes(schema)
    columns = used_columns(list(bins), table, model, "bins")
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


def read_keep(keep: Any, model: ScorecardModel) -> set[Key]:
    """Return the columns of each term named, which are none for the intercept."""
    wording, names = Wording(model.schema), model.schema.names
    keys = [table.columns for table in model.tables]
    terms = {" & ".join(names[j] for j in k[::way]): k for k in keys for way in (-1, 1)}
    terms |= {wording.term(key): key for key in keys} | {INTERCEPT: ()}
    given = [
        " & ".join(map(str, each)) if isinstance(each, list | tuple) else str(each)
        for each in (keep if pd.api.types.is_list_like(keep) else [keep])
    ]
    find_columns(given, list(terms), "keep", among="a term of the scorecard")
    return {terms[name] for name in given}
