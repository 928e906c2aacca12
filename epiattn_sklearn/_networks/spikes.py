"""Which exact values of a number may have a term of their own."""

import numpy as np
from scipy.special import xlogy

#: Fewer rows than this can show no spike.
_LEAST_ROWS = 5
#: Standard errors by which a value must stand out from the rows on each side of it.
#: Under a smooth truth, about one value in 50,000 does.
_TWO_SIDES = 3.5
#: The same for the least and the greatest value, which have one side.
_ONE_SIDE = 4.5
#: A column with this many such values is made of them, like an amount from a tariff.
_MANY = 3


def find_spikes(
    knot: np.ndarray, fraction: np.ndarray, strata: np.ndarray, n_knots: int
) -> np.ndarray:
    """Flag, (knots,), the knots whose rows' target is unlike their neighbours'.

    Each row lies `fraction` of the way from its `knot` to the next.
    """
    # Even cells are the knots, and odd ones the stretches between them.
    cell = 2 * knot + (fraction > 0) + (fraction == 1)
    sizes = np.bincount(cell, minlength=2 * n_knots)
    frequent = sizes[::2] >= _LEAST_ROWS
    if not frequent.any():
        return frequent
    n_strata = int(strata.max()) + 1
    counts = np.bincount(cell * n_strata + strata, minlength=len(sizes) * n_strata)
    counts = counts.reshape(-1, n_strata)
    ends, totals = sizes.cumsum(), counts.cumsum(axis=0)

    def before(n_rows: np.ndarray) -> np.ndarray:
        """Count the strata of the first `n_rows` in order, splitting a cell evenly."""
        n_rows = n_rows.clip(0, ends[-1])
        last = ends.searchsorted(n_rows)
        unused = (ends[last] - n_rows) / sizes[last].clip(1)
        return np.asarray(totals[last] - unused[:, None] * counts[last])

    own, stop = counts[::2], ends[::2]
    start, reach = stop - sizes[::2], np.maximum(2 * sizes[::2], 30)
    left = _contrast(own, before(start) - before(start - reach))
    right = _contrast(own, before(stop + reach) - before(stop))
    # Each further stratum is a further chance to stand out.
    allowance = 2 * np.log(max(n_strata - 1, 1))
    weaker = np.minimum(left**2, right**2) * (left * right > 0)
    inner = frequent & (weaker > _TWO_SIDES**2 + allowance).any(axis=1)
    if inner.sum() >= _MANY:
        return frequent
    is_end = (start == 0) | (stop == ends[-1])
    apart = ((left + right) ** 2 > _ONE_SIDE**2 + allowance).any(axis=1)
    return np.asarray(inner | (frequent & is_end & apart))


def _contrast(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compare each stratum's share in two sets of counts, in standard errors.

    This is the signed root of the deviance, which holds for rare strata too.
    """

    def fit(hits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        hits = hits.clip(0)
        n_rows = hits.sum(axis=1, keepdims=True)
        share = hits / n_rows.clip(1e-9)
        return share, xlogy(hits, share) + xlogy(n_rows - hits, 1 - share)

    (one, one_fit), (other, other_fit) = fit(first), fit(second)
    deviance = 2 * (one_fit + other_fit - fit(first + second)[1])
    return np.asarray(np.sign(one - other) * np.sqrt(deviance.clip(0)))
