"""From fitted effects to tables that each hold only what no smaller one can."""

import math
from collections.abc import Sequence

import numpy as np

from .bins import Bins, Term, least_steps

#: Effects have this many decimals of the output's unit, which any spreadsheet keeps.
_DECIMALS = 9


def margins(weight: np.ndarray) -> list[np.ndarray]:
    """Return, for each axis, the map from a table's cells to its best additive fit.

    Each is (bins, cells), and the fit is by least squares under `weight`.
    """
    if weight.ndim == 1:
        return [np.eye(len(weight))]
    n_first, index = len(weight), np.indices(weight.shape).reshape(2, -1)
    design = np.eye(sum(weight.shape))[index[0]]
    design[np.arange(weight.size), n_first + index[1]] = 1
    root = np.sqrt(weight.ravel())
    found = np.linalg.pinv(design * root[:, None], 1e-9) * root
    return [found[:n_first], found[n_first:]]


def purify(terms: Sequence[Term], intercept: float) -> tuple[list[Term], float]:
    """Move each pair's margins to its columns, and their means to the intercept.

    A pair's bins must be unions of its columns'. No training row's output changes.
    """
    own = {t.columns: t._replace(effect=t.effect.copy()) for t in terms}
    for pair in [term for term in own.values() if len(term.bins) == 2]:
        parts = [each @ pair.effect.ravel() for each in margins(pair.rows)]
        pair.effect[:] -= parts[0][:, None] + parts[1]
        for bins, part in zip(pair.bins, parts, strict=True):
            main = own[bins.column,]
            main.effect[:] += part[main.bins[0].places_in(bins)]
        down = _fill(pair.bins[0], pair.rows.sum(axis=1))
        across = _fill(pair.bins[1], pair.rows.sum(axis=0))
        pair.effect[:] = down @ pair.effect @ across.T
    for main in [term for term in own.values() if len(term.bins) == 1]:
        mean = np.average(main.effect, weights=main.rows)
        main.effect[:] = _fill(main.bins[0], main.rows) @ (main.effect - mean)
        intercept += mean
    return list(own.values()), intercept


def _fill(bins: Bins, rows: np.ndarray) -> np.ndarray:
    """Return the map that fills the bins with no rows, (bins, bins).

    A range copies the nearest that has some. Any other takes the mean of all rows.
    """
    found = np.where(rows[:, None] > 0, np.eye(len(rows)), rows / rows.sum())
    if bins.pools is None and len(held := np.flatnonzero(rows[: bins.n_plain])):
        index = np.arange(bins.n_plain)
        found[index] = found[held[np.abs(index[:, None] - held).argmin(axis=1)]]
    return found


def rounded(
    terms: Sequence[Term], intercept: float, unit: float, directions: Sequence[int]
) -> tuple[list[Term], float]:
    """Round effects of about the size of `unit`, so that constraints hold exactly."""
    scale = _DECIMALS - math.floor(math.log10(unit))
    # Sums of whole numbers are exact.
    size = 10.0 ** -max(min(scale, 300), -290)
    whole = [term._replace(effect=np.rint(term.effect / size)) for term in terms]
    for column in np.flatnonzero(directions).tolist():
        main, *pairs = (term for term in whole if column in term.columns)
        edges, least = least_steps([main, *pairs], column, directions[column])
        # Where several tables step, a margin outweighs the rounding of their sum.
        shared = [e for t in pairs for e in t.bins[t.columns.index(column)].edges]
        alone = least_steps([main], column, directions[column])[1]
        lacking = np.maximum(np.isin(edges, shared) - least, -alone).clip(0)
        main.effect[1 : len(edges) + 1] += directions[column] * lacking.cumsum()
    shown = np.vectorize(lambda v: round(float(v) * size, scale) + 0.0, [float])
    return [t._replace(effect=shown(t.effect)) for t in whole], round(intercept, scale)
