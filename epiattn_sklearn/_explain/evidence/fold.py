"""What one refitted model claims, and how far its held-out rows agree."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..._base.migrations import stamp, stamp_fold, upgrade
from ..._network.models.table import TableModel
from ...nn._ambient import plain_torch
from .points import Points


class Claim(NamedTuple):
    """An effect in one fold."""

    strength: float
    #: NaN if it was not tested.
    z: float
    #: How many times the effect the held-out rows call for.
    factor: float = 1.0


class Amendment(NamedTuple):
    """What held-out rows would add to a model's surface for a pair of columns."""

    #: By the names of the two columns.
    bases: dict[str, Points]
    #: (first's points, second's points, outputs).
    surface: np.ndarray

    def at(self, cells: dict[str, np.ndarray]) -> np.ndarray:
        """Return it at cells of the two columns, (rows, outputs)."""
        first, second = (b.weights(cells[name]) for name, b in self.bases.items())
        return read_surface(self.surface, first, second)


@dataclass(frozen=True)
class Fold:
    """One refitted model, with the values of its held-out rows and their verdicts."""

    model: TableModel
    values: np.ndarray
    #: The z of the model's output as a whole.
    overall: float
    columns: dict[str, Claim]
    pairs: dict[frozenset[str], Claim]
    #: By (context, feature), the part of a pair's strength that is in that gate.
    gating: dict[tuple[str, str], float]
    #: The weight of each held-out row.
    weight: np.ndarray
    amendments: tuple[Amendment, ...]

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        model = state.pop("model")
        state |= {"_model_type": type(model), "_objective": model.objective}
        return stamp(state | {"_model": model.to_state()})

    @plain_torch(building=True)
    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgrade(stamp_fold(state), type(self))
        parts = state.pop("_model"), state.pop("_objective")
        model = state.pop("_model_type").from_state(*parts)
        vars(self).update(state, model=model)

    def amended_for(self, pairs: Iterable[frozenset[str]]) -> Self:
        """Keep the amendments of these pairs alone. The others would add noise."""
        kept = set(pairs)
        own = tuple(a for a in self.amendments if frozenset(a.bases) in kept)
        return replace(self, amendments=own)


def read_surface(
    surface: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Read a surface at each row, from the two columns' weights."""
    return np.einsum("ibo,ib->io", np.tensordot(first, surface, 1), second)
