"""Relevance, from a network's gates and terms.

A feature's *context* relevance is the size of its term over the training values,
behind the gates of this row. Its *row* relevance is the root mean square change in the
term, were its cell taken from another training row. A curve is centred, so that is the
hypotenuse of the context relevance and the term itself.
"""

import numpy as np
import torch
from torch import Tensor

from ..._base.arguments import one_of
from ..modules.table import Parts, TableNetwork

KIND = one_of("row", "context")
#: The least effect that sets the scale, or something would always seem to matter.
_LEAST_SCALE = 1.0
#: The strongest feature's relevance sets the scale at this quantile of the rows ...
_QUANTILE = 0.99
#: ... where a row relevance is this. Above it, relevance bends to stay below 1.
_KNEE = 0.8


def context_relevance(network: TableNetwork, parts: Parts, gates: Tensor) -> Tensor:
    """Return (draws times members, rows, features), not yet held to 1.

    A feature's gates count in proportion to the size of what they gate.
    """
    if network.gauge is None:
        share = parts.scales / parts.scales.sum(dim=2, keepdim=True)
    else:
        share = parts.scales * network.gauge.unsqueeze(1)
    return (gates * share.unsqueeze(3)).sum(dim=3).flatten(0, 1).mT


def row_relevance(
    network: TableNetwork, context: Tensor, terms: Tensor, is_unseen: Tensor
) -> Tensor:
    """Return (..., rows, features), as `context` is, from 0 to 1.

    `terms` are the features', (..., features, outputs, rows). `is_unseen` flags
    the unseen levels, (rows, used columns).
    """
    if network.row_gauge is None:
        return context.clamp(0, 1)
    of_context, of_term = network.row_gauge
    size = (of_context * context.square() + of_term * _squares(terms)).sqrt()
    # Unlike a clip, this keeps extreme cells in their order.
    knee = size.new_tensor([_KNEE])
    excess = (size - knee).relu()
    size = torch.minimum(size, knee) + (1 - knee) * excess / (excess + 1 - knee)
    return torch.where(is_unseen[:, list(network.roles.features)], 0.0, size)


def set_scale(network: TableNetwork, batches: list[tuple[Tensor, Tensor]]) -> None:
    """Put all features on one scale, from training rows' context relevance and terms.

    A gate times a curve is unchanged when one doubles and the other halves. This picks
    the gates for which all the curves have the same size. That size is the strongest
    effect in the rows, and at least `_LEAST_SCALE`.
    """
    assert network.gauge is not None
    contexts, terms = zip(*batches, strict=True)
    context, term = torch.cat(contexts).numpy(), torch.cat(terms, dim=-1)
    # The ensemble's term is smaller than its members' where they cancel.
    variance = _squares(term - term.mean(dim=-1, keepdim=True)).mean(dim=0).numpy()
    factor = np.sqrt(variance / np.square(context).mean(axis=0).clip(1e-30))
    scale = _scale(context * factor)
    # Both are rounded as they will be saved.
    network.gauge.copy_(torch.from_numpy(factor / scale).float())
    if network.row_gauge is not None:
        changes = np.sqrt(np.square(context * factor) + _squares(term).numpy())
        # Two cells differ by the root of 2 times what one differs from the mean.
        unit = _scale(changes / 2**0.5) * 2**0.5 / _KNEE
        network.row_gauge.copy_(
            torch.from_numpy(np.square([scale / unit, 1 / unit])).float()
        )


def _scale(sizes: np.ndarray) -> float:
    return max(_LEAST_SCALE, float(np.quantile(sizes, _QUANTILE, axis=0).max()))


def _squares(terms: Tensor) -> Tensor:
    """Reduce (..., features, outputs, rows) to squares, (..., rows, features).

    Of several classes, it is the mean square of the log-odds between two.
    """
    outputs = terms.ndim - 2
    if (n_outputs := terms.shape[outputs]) == 1:
        return terms.squeeze(outputs).square().mT
    centred = terms - terms.mean(dim=outputs, keepdim=True)
    return 2 * centred.square().sum(dim=outputs).mT / (n_outputs - 1)
