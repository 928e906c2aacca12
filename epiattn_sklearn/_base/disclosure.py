"""Keep the values of single rows out of all that is stored or published."""

import sys
from typing import Any

import numpy as np

#: A value or a statistic may be disclosed if it is of at least this many rows.
MIN_ROWS = 5
#: The shares of a sample below each number of its `summary`.
_PLACES = (np.arange(511) + 0.5) / 511


def blur(
    numbers: Any, cells: np.ndarray, way: Any = 1, *, decimal: bool = False
) -> np.ndarray:
    """Round those of `numbers` that some of the `cells` hold, but fewer than five.

    They go up or down, as `way` is 1 or -1, by a step of about the distance to the
    fifth nearest cell. Steps are `decimal`, for reading. Otherwise they are counted
    from the cells' mean in their spread, so that a fit does not depend on its units.
    """
    ordered, numbers = np.sort(cells[~np.isnan(cells)]), np.array(numbers, dtype=float)
    if not (is_rare := is_thin(n_holding(numbers, ordered))).any():
        return numbers
    rare, way = numbers[is_rare], np.broadcast_to(way, numbers.shape)[is_rare]
    with np.errstate(all="ignore"):
        gap = _gaps(rare, ordered)
        if decimal:
            origin, step = 0.0, 10 ** np.floor(np.log10(gap))
            step *= np.select([gap >= 5 * step, gap >= 2 * step], [5, 2], 1)
        else:
            origin, unit = _origin_and_unit(ordered)
            step = unit * 2 ** np.floor(np.log2(gap / unit) + 1e-9)
        moved = origin + way * step * np.ceil(way * (rare - origin) / step - 1e-9)
        # A round number may itself be what a few rows hold.
        for _ in range(8):
            step = step / 2
            moved += way * step * is_thin(n_holding(moved, ordered, step * 1e-6))
        if decimal:
            moved = np.array([float(f"{each:.15g}") for each in moved])
        moved = np.where(np.isfinite(moved), moved, way * sys.float_info.max)
    numbers[is_rare] = way * np.maximum(way * moved, way * rare)
    return numbers


def blurred_knots(knots: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Blur sorted knots into distinct ones, of which the two ends move outwards."""
    moved = blur(knots, cells, np.where(np.arange(len(knots)), 1, -1))
    return np.union1d(moved[moved < knots.max(initial=-np.inf)], moved[-1:])


def counted_cells(cells: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Repeat cells by their counts, as far as those matter to `blur`."""
    return cells.repeat(np.ceil(counts.clip(max=MIN_ROWS)).astype(int))


def is_thin(n_rows: np.ndarray) -> np.ndarray:
    """Flag the counts of rows that are too few to disclose anything of, but not 0."""
    return (n_rows > 0) & (n_rows < MIN_ROWS)


def is_dominant(cells: np.ndarray) -> np.ndarray:
    """Flag the few cells that a mean and a variance would give away. NaN is no cell.

    Each adds more to the sum of squares than all but the four farthest together.
    """
    if (is_missing := np.isnan(cells)).all():
        return ~is_missing
    squares = (cells - np.nanmedian(cells)).astype(float) ** 2
    return np.asarray(squares > np.sort(squares[~is_missing])[: 1 - MIN_ROWS].sum())


def n_holding(numbers: Any, ordered: np.ndarray, slack: Any = 0.0) -> np.ndarray:
    """Count the sorted cells that are within `slack` of each number."""
    first = ordered.searchsorted(numbers - slack)
    return np.asarray(ordered.searchsorted(numbers + slack, side="right") - first)


def summary(sample: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray:
    """Return a fixed number of sorted values that are spread as a sample is.

    They are quantiles of a histogram with blurred edges. A summary is its own summary.
    Each sample of several lies along the last axis.
    """
    if sample.ndim > 1:
        return np.array([summary(each, weight) for each in sample])
    order = sample.argsort(kind="stable")
    if np.array_equal(order, np.arange(len(_PLACES))):
        return sample
    ordered = sample[order]
    edges = np.union1d(blur(ordered, ordered, -1), blur(ordered, ordered))
    total = np.append(
        0, np.cumsum(np.ones(len(order)) if weight is None else weight[order])
    )
    below, up_to = (ordered.searchsorted(edges, side) for side in ("left", "right"))
    shares = total[np.c_[below, up_to].ravel()] / total[-1]
    return np.sort(np.interp(_PLACES, shares, edges.repeat(2)))


def mixture(first: np.ndarray, second: np.ndarray, share: float) -> np.ndarray:
    """Return the summary of two samples, of which the first has `share` of the rows."""
    both = np.concatenate([summary(first), summary(second)], axis=-1)
    weight = np.repeat([share, 1 - share], len(_PLACES))
    found = np.quantile(both, _PLACES, -1, weights=weight, method="inverted_cdf")
    return np.moveaxis(found, 0, -1).copy()


def _gaps(numbers: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Return each number's distance to its fifth nearest cell, or else to 0."""
    if len(ordered) < MIN_ROWS:
        return np.full(len(numbers), np.abs(ordered).max() or 1.0)
    places = ordered.searchsorted(numbers)[:, None] + np.arange(2 * MIN_ROWS)
    near = np.pad(ordered, MIN_ROWS, constant_values=np.inf)[places]
    gaps = np.sort(np.abs(near - numbers[:, None]))[:, MIN_ROWS - 1]
    return gaps.clip(max=sys.float_info.max)


def _origin_and_unit(ordered: np.ndarray) -> tuple[float, float]:
    """Return a mean and a standard deviation to which no extreme cell adds."""
    inner = ordered[MIN_ROWS - 1 : 1 - MIN_ROWS]
    if len(inner) < MIN_ROWS or inner[0] == inner[-1]:
        return 0.0, 1.0
    # Squares of the raw numbers could overflow.
    largest = np.abs(inner).max()
    return largest * (inner / largest).mean(), largest * (inner / largest).std()
