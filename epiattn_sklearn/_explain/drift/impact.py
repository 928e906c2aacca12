"""What each column's drift does to the output.

A sample of the batch is scored twice: with a column spread as in the batch, and spread
as in training. Rows keep their level where they can, and their rank among the numbers,
so the column stays related to the others, and with no drift nothing moves.
"""

import numpy as np

from ..._network.models.interface import AdditiveModel
from ..._network.models.table import TableModel
from .histograms import Histogram

#: A column costs a pass over all of them, so only this many get their own.
_EXACT_COLUMNS = 40


def impacts(
    model: AdditiveModel,
    sample: np.ndarray,
    histograms: list[tuple[Histogram, Histogram]],
    drifted: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's change of the mean output, and mean change of a row's."""
    now, then = np.empty((2, *sample.shape))
    for column, pair in enumerate(histograms):
        now[:, column], then[:, column] = _transport(sample[:, column], *pair, rng)
    moves = np.zeros((sample.shape[1], len(sample), *np.shape(model.intercept)))
    chosen = np.arange(len(moves))
    if len(moves) > _EXACT_COLUMNS and isinstance(model, TableModel):
        pieces = zip(model.split(now), model.split(then), strict=True)
        moves = -np.concatenate([_estimate(model, *pair) for pair in pieces], axis=1)
        sizes = _sizes(model, moves).mean(axis=1)
        chosen = np.lexsort((-sizes, ~drifted))[:_EXACT_COLUMNS]
    output, changed = model.output(now, noisy=False), now.copy()
    for column in chosen.tolist():
        changed[:, column] = then[:, column]
        moves[column] = output - model.output(changed, noisy=False)
        changed[:, column] = now[:, column]
    mean = moves.mean(axis=1)
    return mean if mean.ndim == 1 else _sizes(model, mean), _sizes(model, moves).mean(1)


def _estimate(model: TableModel, values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return each column's first-order move, (columns, rows[, classes])."""
    n_outputs = model.objective.n_outputs
    if n_outputs == 1:
        return model.first_order_moves(values, others, np.ones((1, 1)))
    each = (np.eye(n_outputs) - 1 / n_outputs)[:, :, None]
    return np.stack([model.first_order_moves(values, others, v) for v in each], axis=-1)


def _sizes(model: AdditiveModel, moves: np.ndarray) -> np.ndarray:
    if model.objective.n_outputs == 1:
        return np.abs(moves)
    return np.sqrt(model.objective.squared_sizes(moves))


def _transport(
    cells: np.ndarray, then: Histogram, now: Histogram, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return a column for these rows that is spread as `now`, and one as `then`."""
    n_rows, number = len(cells), len(then.kinds)
    known = np.argsort(then.kinds)
    at = known[then.kinds[known].searchsorted(cells).clip(max=number - 1)]
    kind = np.where(np.isnan(cells), 0, np.where(then.kinds[at] == cells, at, number))
    order = np.lexsort((rng.random(n_rows), cells, kind))

    before, wanted = (_evenly([*h.shares, h.numbers], n_rows) for h in (now, then))
    # Only the rows that a kind has too many of go to another.
    counts = [np.bincount(kinds, minlength=number + 1) for kinds in (before, wanted)]
    shuffled = np.lexsort((rng.random(n_rows), before))
    moving = shuffled[
        np.arange(n_rows) - before.searchsorted(before) >= counts[1][before]
    ]
    after = before.copy()
    after[rng.permutation(moving)] = np.repeat(
        np.arange(number + 1), (counts[1] - counts[0]).clip(0)
    )

    rank = rng.random(n_rows)
    rank[before == number] = np.linspace(0, 1, counts[0][number])
    columns = np.empty((2, n_rows))
    for column, histogram, kinds in zip(
        columns, (now, then), (before, after), strict=True
    ):
        found = np.append(histogram.kinds, np.nan)[kinds]
        if len(rows := np.flatnonzero(kinds == number)):
            found[rows[rank[rows].argsort()]] = _numbers(histogram, len(rows))
        column[order] = found
    return columns[0], columns[1]


def _evenly(shares: list[float] | np.ndarray, n_rows: int) -> np.ndarray:
    """Return sorted positions in `shares`, each about as often as its share."""
    running = np.cumsum(shares)
    return running.searchsorted((np.arange(n_rows) + 0.5) / n_rows * running[-1])


def _numbers(histogram: Histogram, n_rows: int) -> np.ndarray:
    """Return sorted numbers that are spread as the histogram says."""
    if histogram.moments is None:
        return histogram.knots[_evenly(histogram.knot_shares, n_rows)]
    (low, high), (mean, variance) = histogram.knots, histogram.moments
    place = mean + (12 * variance) ** 0.5 * ((np.arange(n_rows) + 0.5) / n_rows - 0.5)
    return np.asarray(low * (1 - place) + high * place)
