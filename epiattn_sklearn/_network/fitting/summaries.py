"""The stages after training: calibration, relevance, importances and a last check."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..._base.batches import fixed_sample, stack_array, stack_rows
from ..._base.disclosure import mixture, summary
from ..._base.messages import ReliabilityWarning, warn
from ..._data.support import inner_knot
from ..models.base import CRITERIA, Predictor, measure_uncertainty
from ..models.table import TableModel
from .data import Fitted, HeldOut, TrainingData

#: Held-out rows must be this many to give a quantile, or to show that a fit is useless.
_ENOUGH_ROWS = 20
#: At most this many rows set the scale of relevance.
SCALE_ROWS = 1024
#: The importances shuffle each column of at most this many rows ...
_IMPORTANCE_ROWS = 512
#: ... and of fewer in a wide table, where each shuffle costs more.
_IMPORTANCE_CELLS = 200_000
#: The slopes at the columns' ends are measured in this many rows, or in one batch.
_SLOPE_ROWS = 32
#: Shuffling a column costs a pass over all of them, so only this many get their own.
_EXACT_COLUMNS = 40


def keep_uncertainties(
    fitted: Fitted,
    data: TrainingData,
    held_out: HeldOut | None,
    rng: np.random.Generator,
) -> None:
    """Keep a classifier's uncertainty about some rows, as `uncertainty_limit` needs."""
    model = fitted.model

    def measure(draws: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
        return stack_rows((measure_uncertainty(model, v) for v in draws), len(sample))

    # A model is surer of its training rows, so they serve only for want of others.
    if held_out is not None and len(held_out.values) >= _ENOUGH_ROWS:
        sample = held_out.values
        as_new = measure(held_out.draws(model))
    else:
        sample, as_new = data.values[data.sample(rng)], None
    as_seen = measure(map(model.draws, model.split(sample)))
    found = {k: np.array([(as_new or as_seen)[k], as_seen[k]]) for k in CRITERIA}
    if earlier := fitted.uncertainties:
        # A few more rows of a stream move the thresholds little.
        share = min(1, len(sample) / min(fitted.n_rows_seen, 256))
        found = {k: mixture(found[k], earlier[k], share) for k in CRITERIA}
    fitted.uncertainties = {k: summary(v) for k, v in found.items()}


def warn_of_dominant_row(data: TrainingData) -> None:
    """Say so if one row's y can decide a regressor's fit."""
    if (row := data.objective.dominant_row(data.target)) is not None:
        warn(
            f"y is {data.objective.decode(data.target.values[row]):.6g} at row "
            f"position {data.origin[row]}, which is so far from all other rows that it "
            "can decide the fit. If it is a total or a mistake, remove it. If it is "
            "real, loss='absolute_error' resists it."
        )


def match_total(model: TableModel, data: TrainingData) -> None:
    """Shift a model of logs: their mean is below the log of the mean."""
    means = (model.draws(v)[:, 0].mean(axis=0) for v in model.split(data.values))
    outputs = stack_array(means, len(data.values))
    model.shift(data.objective.best_shift(outputs, *data.weighted[:2]))


def describe_columns(
    fitted: Fitted, data: TrainingData, rng: np.random.Generator, least_rows: int = 0
) -> None:
    """Set the scale of relevance, and the importances.

    Made-up rows, up to `least_rows`, steady the scale in a small chunk of a stream.
    """
    model, sample = fitted.model, data.values[data.sample(rng)]
    spare = least_rows - len(sample)
    made_up = model.typical_rows(spare) if spare > 0 else sample[:0]
    model.scale_relevance(np.concatenate([sample[:SCALE_ROWS], made_up]))
    n_rows = np.clip(_IMPORTANCE_CELLS // sample.shape[1] ** 2, 32, _IMPORTANCE_ROWS)
    # The model of a small table is less sure than any closer measure of it.
    n_rows = min(n_rows, max(100, len(sample) // 4))
    importances = importances_of([model], sample[:n_rows], data.rows.n_columns, rng)
    if fitted.importances is not None:
        # A few more rows of a stream move them little.
        share = min(1, (len(sample) - 1) / _IMPORTANCE_ROWS)
        importances = share * importances + (1 - share) * fitted.importances
    fitted.importances = importances


def measure_slopes(model: TableModel, values: np.ndarray) -> None:
    """Keep the root mean square slope at each end of a curve that then stays flat."""
    grid, rng = model.grid, np.random.default_rng(0)
    rows = values[fixed_sample(len(values), min(_SLOPE_ROWS, model.batch_rows))]
    signs = rng.choice([-1.0, 1.0], (model.network.n_outputs, len(rows)))
    is_curved = grid.numeric & (np.diff(grid.starts) > 2) & (not grid.extrapolate)
    is_curved[list(grid.offsets)] = False
    slopes = np.zeros((2, len(is_curved)))
    for way, found in zip((1, -1), slopes, strict=True):
        ends = np.zeros_like(slopes)
        for column in np.flatnonzero(is_curved).tolist():
            slots = grid.slots_of(column)
            inner = inner_knot(model.histograms[slots][::way])
            ends[:, column] = grid.knots[slots][::way][[0, inner]]
        outer, within = (
            model.first_order_moves(rows, np.where(is_curved, end, rows), signs)
            for end in ends
        )
        rise = np.square((outer - within) / (model.objective.step or 1)).mean(axis=1)
        with np.errstate(over="ignore"):
            np.divide(np.sqrt(rise), np.ptp(ends, axis=0), out=found, where=is_curved)
    model.support = replace(model.support, slopes=slopes)


def importances_of(
    models: list[TableModel],
    values: np.ndarray,
    n_columns: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return each column of X's share in the effects of shuffling, over all models."""
    effects = sum(shuffle_effects(model, values, rng) for model in models)
    importances = np.zeros(n_columns)
    importances[models[0].schema.positions] = effects if np.any(effects) else 1
    return importances / importances.sum()


def training_relevance(model: TableModel, data: TrainingData) -> np.ndarray:
    """Return the relevance in each of the user's rows, counted or not."""
    source = data.source

    def relevance(values: np.ndarray) -> np.ndarray:
        found = (model.answers(v).relevance("row") for v in model.split(values))
        return stack_array(found, len(values))

    if data.rows is source:
        return relevance(data.values)
    found = np.full((source.n_rows, len(model.roles.features)), np.nan)
    rows, first = np.unique(data.origin, return_index=True)
    found[rows] = relevance(data.values[first])
    if len(others := np.setdiff1d(np.arange(source.n_rows), rows)):
        # A row of weight 0 may hold anything, and must not stop the fit.
        with suppress(ValueError, TypeError):
            cells = model.schema.encode(source.take(others), quiet=True)
            found[others] = relevance(cells)
    return found


def warn_if_useless(
    model: Predictor, data: TrainingData, held_out: HeldOut | None
) -> None:
    """Say so if held-out rows show that ignoring X would have been better."""
    if held_out is None or len(held_out.values) < _ENOUGH_ROWS:
        return
    y, weight, offset = held_out.target
    constant = data.baseline[None, :, None] + offset
    predictions = (model.combine(draws) for draws in held_out.draws(model))
    own, plain = (
        model.objective.row_losses(prediction, y)
        for prediction in (np.concatenate([*predictions]), model.combine(constant))
    )
    share = weight / weight.sum()
    excess = share @ (own - plain)
    error = np.linalg.norm(share * (own - plain - excess))
    # Unless they are X_val, the constant was fitted to these rows, to its advantage.
    excess -= 2 / len(data.values) * (share @ plain)
    if excess > max(2 * error, 0.02 * share @ plain, 1e-9):
        warn(
            f"This fit is worse than {model.objective.constant_name}: on its held-out "
            f"rows, its loss is {share @ own:.3g} against {share @ plain:.3g}. Do not "
            "rely on its predictions or its relevance. Check the target and the "
            "validation rows, drop useless columns, or lower learning_rate.",
            ReliabilityWarning,
        )


def shuffle_effects(
    model: TableModel, values: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return each used column's mean absolute effect, in time linear in their number.

    In a wide table the strongest are measured, and the others estimated. Random gates
    stay at their means, which spares the cost of all the draws.
    """
    others = rng.permuted(values, axis=0)
    effects = np.zeros(values.shape[1])
    if len(effects) > _EXACT_COLUMNS:
        for piece, other in zip(model.split(values), model.split(others), strict=True):
            # Several outputs are read along one random direction a row.
            signs = rng.choice([-1.0, 1.0], (model.objective.n_outputs, len(piece)))
            if len(signs) > 1:
                signs = (signs - signs.mean(axis=0)) / len(signs) ** 0.5
            moves = model.first_order_moves(piece, other, signs)
            effects += np.abs(moves).sum(axis=1) / len(values)
        chosen = np.argsort(-effects)[: min(_EXACT_COLUMNS, np.count_nonzero(effects))]
    else:
        chosen = np.arange(len(effects))
    before, shuffled = model.output(values, noisy=False), values.copy()
    for column in chosen:
        shuffled[:, column] = others[:, column]
        effects[column] = np.abs(model.output(shuffled, noisy=False) - before).mean()
        shuffled[:, column] = values[:, column]
    return effects
