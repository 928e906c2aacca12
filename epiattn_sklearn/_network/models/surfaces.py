"""A table model's terms, tabulated for single columns and for pairs of them."""

from collections.abc import Sequence

import numpy as np
import torch

from ..modules.base import Noise
from ..modules.table import Parts
from .table import TableModel


def tabulate(
    model: TableModel, points: Sequence[np.ndarray], background: np.ndarray
) -> tuple[list[np.ndarray], dict[tuple[int, int], np.ndarray]]:
    """Return mean terms over the `background` rows, with columns set to `points`.

    The first result has each column's own term, (its points, outputs). The second has,
    by (context, feature), the feature's term, (context points, feature points,
    outputs). Random gates stay at their means.
    """
    network, features = model.network, list(model.roles.features)

    def parts(values: np.ndarray) -> Parts:
        return network.parts(**model.tensors(values), noise=Noise())

    def by_point(terms: torch.Tensor) -> np.ndarray:
        shown = model.objective.by_row(terms.numpy())
        return shown.reshape(terms.shape[-1], *terms.shape[:-1])

    # Queries and values read one column alone, so one row serves every column.
    n_points = max(map(len, points))
    own = parts(np.column_stack([np.resize(each, n_points) for each in points]))

    def terms(blocks: np.ndarray) -> np.ndarray:
        """Average (blocks, rows, columns) into (points, blocks, features, outputs)."""
        keys = parts(blocks.reshape(-1, blocks.shape[2])).keys
        gates = torch.stack(
            [
                network.attention.attend(queries, keys, None)[0]
                .unflatten(-1, blocks.shape[:2])
                .mean(dim=-1)
                for queries in own.queries.split(1, dim=-1)
            ]
        )
        summed = torch.einsum("pmfgb,mfgop->bfop", gates, own.values)
        return by_point(summed / model.n_members)

    alone = np.zeros((n_points, len(points), network.n_outputs))
    alone[:, features] = terms(background[None])[:, 0]
    alone[:, network.context_only] = by_point(own.direct.mean(dim=0))

    surfaces, size = {}, max(1, model.batch_rows // len(background))
    for context in model.roles.context:
        blocks = np.repeat(background[None], len(points[context]), axis=0)
        blocks[:, :, context] = points[context][:, None]
        batches = [terms(blocks[at : at + size]) for at in range(0, len(blocks), size)]
        table = np.concatenate(batches, axis=1).swapaxes(0, 1)
        for place, feature in enumerate(features):
            if feature != context:
                surfaces[context, feature] = table[:, : len(points[feature]), place]
    return [alone[: len(each), j] for j, each in enumerate(points)], surfaces
