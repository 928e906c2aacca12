"""The levels and ranges in which a report compares actual with expected."""

from typing import Any

import numpy as np

from .._base.disclosure import blur
from ..metrics._cells import Partition, cut, cut_frame, of_levels
from .rows import Groupings, Scored


def read_cells(
    X: Any, scored: Scored, groupings: Groupings, *, is_transformed: bool
) -> dict[str, Partition]:
    """Cut every column of X, whether or not the model reads it, and every grouping."""
    is_frame, found = hasattr(X, "columns"), {}
    # Behind a scaler or an encoder, the user's own columns say more than the model's.
    if not (is_frame and is_transformed):
        found = _of_model(scored)
    if is_frame:
        found |= cut_frame(X, scored.kept, known=found)
    for name, (indices, groups) in groupings.items():
        if name not in ("", "true class"):
            cells = of_levels(indices, groups, scored.weights)
            if name not in found:
                found[name] = cells
            elif not _is_same(cells, found[name]):
                found[f"{name} (groups)"] = cells
    return {name: cells for name, cells in found.items() if len(cells.labels) > 1}


def blurred_values(scored: Scored) -> np.ndarray:
    """Return the rows with numbers at which a curve can be drawn for all to see."""
    values, plain = scored.values.copy(), scored.fitted.plain(scored.values)
    for column in np.flatnonzero(scored.fitted.grid.numeric):
        if len(cells := plain[is_plain := ~np.isnan(plain[:, column]), column]):
            way = np.where(cells > cells.min(), 1, -1)
            values[is_plain, column] = blur(cells, cells, way)
    return values


def _is_same(first: Partition, second: Partition) -> bool:
    pairs = np.unique(first.indices * len(second.labels) + second.indices)
    return len(pairs) == len(first.labels) == len(second.labels)


def _of_model(scored: Scored) -> dict[str, Partition]:
    schema, found = scored.fitted.schema, {}
    shown = schema.decode(scored.values)
    for column, name in enumerate(schema.names):
        if (levels := schema.levels[column]) is None:
            special = scored.fitted.grid.special_values(column)
            found[name] = cut(shown[name], scored.weights, special)
            continue
        cells = scored.values[:, column]
        indices = np.where(cells < 0, len(levels), cells)
        indices = np.nan_to_num(indices, nan=len(levels) + 1).astype(int)
        groups = [*levels, "an unseen level", np.nan]
        found[name] = of_levels(indices, groups, scored.weights)
    return found
