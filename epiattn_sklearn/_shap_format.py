"""Additive results in the form that shap's plots read."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    import shap


def as_shap(
    terms: np.ndarray,
    base: Any,
    values: np.ndarray,
    cells: pd.DataFrame,
    classes: np.ndarray,
) -> "shap.Explanation":
    """Wrap `terms`, (rows, columns[, classes]), with the cells as numbers and shown."""
    import shap

    return shap.Explanation(
        terms.copy(),
        base_values=np.broadcast_to(base, terms[:, 0].shape).copy(),
        data=values.copy(),
        display_data=cells.to_numpy(dtype=object),
        feature_names=list(cells.columns),
        output_names=[str(label) for label in classes] if terms.ndim == 3 else None,
    )
