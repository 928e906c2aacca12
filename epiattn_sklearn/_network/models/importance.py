"""How far the output moves when one column is shuffled."""

import numpy as np

from .table import TableModel

#: Shuffling a column costs a pass over all of them, so only this many get their own.
_EXACT_COLUMNS = 40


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
            effects += model.first_order_shifts(piece, other, rng) / len(values)
        chosen = np.argsort(-effects)[: min(_EXACT_COLUMNS, np.count_nonzero(effects))]
    else:
        chosen = np.arange(len(effects))
    before, shuffled = model.output(values, noisy=False), values.copy()
    for column in chosen:
        shuffled[:, column] = others[:, column]
        effects[column] = np.abs(model.output(shuffled, noisy=False) - before).mean()
        shuffled[:, column] = values[:, column]
    return effects
