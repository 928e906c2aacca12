"""A feature's contribution as its value varies and the context stays."""

import numpy as np
import pandas as pd

from .._models.table import TableModel
from .._splits.samples import fixed_sample

_POINTS = 40
_CONTEXTS = 100


def effect_curve(
    fitted: TableModel, values: np.ndarray, column: int, code: int
) -> pd.DataFrame:
    """Return a column's mean ``contribution`` in these rows, at each ``value``.

    The values are those that the rows hold: their commonest levels, or their numbers
    short of the extreme 1% at each end. `code` picks one of three or more classes.
    """
    seen = values[~np.isnan(values[:, column]), column]
    points, counts = np.unique(seen, return_counts=True)
    if fitted.schema.levels[column] is not None:
        commonest = points[np.argsort(-counts, kind="stable")]
        points = np.sort(commonest[commonest >= 0][:_POINTS])
    elif len(points) > _POINTS:
        quantiles = np.quantile(seen, np.linspace(0.01, 0.99, _POINTS))
        if quantiles[0] == quantiles[-1]:
            quantiles = np.quantile(points, np.linspace(0, 1, _POINTS))
        points = np.union1d(
            quantiles, np.linspace(quantiles[0], quantiles[-1], _POINTS)
        )

    rows, means = values[fixed_sample(len(values), _CONTEXTS)], []
    for point in points:
        rows[:, column] = point
        mean = fitted.contributions(rows)[:, column].mean(axis=0)
        means.append(mean[code] if mean.ndim else mean)
    shown = np.repeat(rows[:1], len(points), axis=0)
    shown[:, column] = points
    cells = fitted.schema.decode(shown).iloc[:, column]
    return pd.DataFrame({"value": cells, "contribution": np.array(means, dtype=float)})
