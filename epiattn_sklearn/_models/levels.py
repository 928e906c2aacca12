"""The embedding of a context column's levels."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.extmath import svd_flip

from .._tables.lookup import find_columns
from .columns import ColumnModel


def embed_levels(model: ColumnModel, column: Any) -> pd.DataFrame:
    """Return each level's keys, centred and rotated, which keeps their distances."""
    among = "a context column of the model"
    (place,) = find_columns([column], model.context_names, "column", among=among)
    position = model.roles.context[place]
    levels = model.schema.levels[position]
    if not levels:
        raise ValueError(
            f"Column {column!r} has no levels to embed. If its numbers are codes, name "
            "it in categorical_features and fit again."
        )
    keys = model.level_keys(position, len(levels))
    left, lengths, right = np.linalg.svd(keys - keys.mean(axis=0), full_matrices=False)
    order = model.schema.display_order(position)
    return pd.DataFrame(
        svd_flip(left, right)[0][order] * lengths,
        pd.Index([levels[k] for k in order], name=str(column), tupleize_cols=False),
        [f"pc{axis + 1}" for axis in range(len(lengths))],
    )
