"""Which cells of a user's rows are uncertain, and what they could be instead."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.stats import t

from ..._base.batches import stack_rows
from ..cells.copula import FREEDOM, LISTED, Copula
from .answers import Arrays
from .interface import AdditiveModel

#: The quantiles that stand for a number: the median, a 90% interval, and two between.
_QUANTILES = t.ppf([0.5, 0.05, 0.95, 0.25, 0.75], FREEDOM).tolist()
#: A less likely level is not plausible.
_LEAST_SHARE = 0.05


def audit(model: AdditiveModel, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each cell is missing or unseen, and else its chance to be wrong.

    The chances are NaN if there is no model of the row.
    """
    if (rows := model.row_model) is None:
        return np.zeros(values.shape, dtype=bool), np.full(values.shape, np.nan)
    pieces = (
        {
            "unknown": rows.unknown(torch.tensor(piece, device="cpu")).numpy(),
            "probability": rows.audit(model.plain(piece))[1].numpy(),
        }
        for piece in model.split(values)
    )
    unknown, probability = stack_rows(pieces, len(values)).values()
    return unknown, probability


def describe_cells(
    model: AdditiveModel, values: np.ndarray, output: Callable[[np.ndarray], np.ndarray]
) -> Arrays:
    """List the uncertain cells, with how far each could move `output`."""
    assert model.row_model is not None
    unknown, probability = audit(model, values)
    row, column = np.nonzero(unknown | (probability >= LISTED))
    is_unknown, given = unknown[row, column], values[row, column]
    chance = np.where(is_unknown, 1.0, probability[row, column])
    plausible, impact = np.empty((len(row), len(_QUANTILES))), np.empty(len(row))
    for part in model.split(np.arange(len(row))):
        at, own = row[part], (np.arange(len(part)), column[part])
        # Above this, another cell is probably wrong if this one is, and is not merely
        # the other explanation of one conflict.
        is_blank = probability[at] > 1 - chance[part, None] / 2
        is_blank[own] = True
        known = np.where(is_blank, np.nan, model.plain(values[at]))
        plausible[part] = _plausible(model.row_model.copula, known)[:, *own].T
        distinct, place = np.unique(at, return_inverse=True)
        filled = model.filled(values[distinct]).values[place]
        now = np.where(is_unknown[part], filled[own], given[part])
        trials = np.repeat(filled[None], 1 + len(_QUANTILES), axis=0)
        tried = np.vstack([now, plausible[part].T])
        trials[:, *own] = np.where(np.isnan(tried), now, tried)
        outputs = output(np.concatenate(trials)).reshape(len(trials), len(part), -1)
        impact[part] = np.ptp(outputs, axis=0).max(axis=1)
    expected, low, high = plausible[:, :3].T
    is_number = model.grid.numeric[column]
    return {
        "row": row,
        "column": column,
        "value": given,
        "kind": np.select(
            [np.isnan(given), is_unknown], ["missing", "unseen"], "conflict"
        ),
        "probability": chance,
        "expected": expected,
        "low": np.where(is_number, low, np.nan),
        "high": np.where(is_number, high, np.nan),
        "impact": np.where(np.isnan(expected), np.nan, impact),
    }


def _plausible(copula: Copula, known: np.ndarray) -> np.ndarray:
    """Return what the unknown cells could be, (quantiles, rows, used columns).

    A column of levels has its likeliest ones in order, and NaN where they run out.
    """
    margins, state = copula.margins, copula.given(torch.from_numpy(known))
    deviation = state.variance.sqrt() * copula.scale
    cells = torch.stack([margins.cells(state.mean + z * deviation) for z in _QUANTILES])
    shares, levels = margins.level_shares(state.mean)
    shares, order = shares.sort(descending=True)
    # No one level stands for the rare ones that are pooled.
    ranked = (
        torch.where(levels < 0, torch.nan, levels).expand_as(order).gather(2, order)
    )
    ranked[..., 1:][shares[..., 1:] < _LEAST_SHARE] = torch.nan
    ranked = ranked.permute(2, 0, 1)[: len(cells)]
    cells[..., margins.n_numbers :] = torch.nan
    cells[: len(ranked), :, margins.n_numbers :] = ranked
    found = np.full((len(cells), *known.shape), np.nan)
    found[..., margins.columns.numpy()] = cells.numpy()
    return found
