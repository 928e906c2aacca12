"""A network on some of another's columns: to train at less cost, or at one time."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from ..._data.grid import Grid
from ..._data.tables.roles import Roles
from .curves import look_up
from .table import TableNetwork


class Narrowing:
    """A new network on a `whole` one's `kept` columns, in turn, and the way back."""

    def __init__(
        self, whole: TableNetwork, kept: Sequence[int], generator: Generator
    ) -> None:
        self.whole, self.kept = whole, list(kept)
        grid, recipe = whole.grid, whole.recipe
        columns, place = np.array(kept, dtype=int), np.full(len(grid.numeric), -1)
        place[columns] = np.arange(len(columns))

        def staying(owners: Any) -> np.ndarray:
            """Return the positions of those kept, in the new order of columns."""
            order = place[owners].argsort(kind="stable")
            return order[place[owners][order] >= 0]

        special, end = staying(grid.special_columns), grid.starts[-1]
        slots = np.r_[0, 1 + staying(grid.column_of_slot[1:end]), end + special]
        narrow = Grid(
            starts=np.cumsum(np.append(1, np.diff(grid.starts)[columns])),
            numeric=grid.numeric[columns],
            knots=grid.knots[slots],
            extrapolate=grid.extrapolate,
            special_columns=place[grid.special_columns[special]],
            offsets=place[list(grid.offsets)].tolist(),
        )
        features, context, directions, _, unpenalized = (
            np.array(v, dtype=int) for v in whole.roles
        )
        gated, gates = staying(features), np.arange(recipe.n_gates)
        roles = Roles(
            place[features[gated]].tolist(),
            place[context[staying(context)]].tolist(),
            directions[columns].tolist(),
            narrow.offsets,
            place[unpenalized].tolist(),
        )
        self.network = TableNetwork(narrow, roles, recipe, whole.n_outputs, generator)
        self._slot = torch.full((len(grid.knots),), -1, dtype=torch.int32)
        self._slot[slots] = torch.arange(len(slots), dtype=torch.int32)
        # By the start of a tensor's name: the axis that is cut, and what stays.
        self._cuts: dict[str | tuple[str, ...], tuple[int, np.ndarray]] = {
            ("basis.", "pilot"): (-1, slots),
            "additive": (0, columns),
            ("embeddings.slopes", "values.slopes"): (1, columns),
            ("embeddings.", "values."): (1, slots),
            "attention.hidden_weight": (1, staying(context)),
            ("attention.query", "attention.key", "attention.gate"): (1, gated),
            ("masks", "gate_noise"): (2, gated),
            "logit_scale_weight": (2, (gated[:, None] * len(gates) + gates).ravel()),
            "gauge": (0, gated),
        }
        source = whole.state_dict()
        for name, tensor in self.network.state_dict().items():
            if name.startswith(("basis.", "intercept", "pilot", "additive")):
                tensor.copy_(source[name][self._part(name)])

    def _part(self, name: str) -> tuple[object, ...]:
        """Return the index of the narrow network's share of a tensor."""
        for start, (axis, index) in self._cuts.items():
            if name.startswith(start):
                before = (...,) if axis < 0 else (slice(None),) * axis
                return (*before, torch.tensor(index))
        return (...,)

    def inputs(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Turn the whole network's inputs into the narrow one's."""
        narrow = {
            "slot": self._slot[inputs["slot"][:, self.kept]],
            "fraction": inputs["fraction"][:, self.kept],
        }
        if self.whole.pilot is None:
            return inputs | narrow
        table = (self.whole.pilot * (self._slot < 0)).flatten(0, 1)
        pieces = zip(
            *(
                inputs[k].split(1 + 2**22 // inputs[k].shape[1] // len(table))
                for k in ("slot", "fraction")
            ),
            strict=True,
        )
        rest = torch.cat([look_up(table, *cells).sum(dim=1).T for cells in pieces])
        return inputs | narrow | {"rest": rest.unflatten(1, self.whole.pilot.shape[:2])}

    def widen(self) -> None:
        """Give the whole network these weights, and its others the pilot's effect."""
        target = self.whole.state_dict()
        for name, tensor in self.network.state_dict().items():
            if name.startswith(("values.", "attention.hidden_weight")):
                target[name].zero_()
            target[name][self._part(name)] = tensor.to(target[name])
        self.whole.freeze()


class _AtOneTime(Narrowing):
    def __init__(self, whole: TableNetwork) -> None:
        time, whole = len(whole.grid.numeric) - 1, copy.copy(whole)
        unpenalized = [j for j in whole.roles.unpenalized if j != time]
        whole.roles = whole.roles._replace(unpenalized=unpenalized)
        super().__init__(whole, range(time), Generator())
        source = whole.state_dict()
        for name, tensor in self.network.state_dict().items():
            tensor.copy_(source[name][self._part(name)])


def _shifts(network: TableNetwork) -> Tensor:
    """Return what each period adds to the hidden layer, (members, hidden, periods)."""
    slots = network.grid.slots_of(len(network.grid.numeric) - 1)
    embeddings = network.tables().embeddings[:, slots]
    by_member = embeddings.unflatten(0, (network.recipe.n_members, -1))
    return network.attention.hidden_weight[:, -1] @ by_member


def direct_effects(network: TableNetwork) -> Tensor:
    """Return each period's own term, (members, periods)."""
    slots = network.grid.slots_of(len(network.grid.numeric) - 1)
    terms = network.tables().values[:, slots]
    terms = terms.unflatten(0, (network.recipe.n_members, -1)).mean(dim=1)
    return terms * network.recipe.direct_effects


@torch.no_grad()
def in_period(
    whole: TableNetwork, period: int, curves: np.ndarray | None
) -> TableNetwork:
    """Return a network on the other columns that gives the outputs of one period.

    Any `curves`, (periods, members, its slots), are added behind each of the gates.
    """
    network = _AtOneTime(whole).network
    if curves is not None:
        curve = torch.from_numpy(curves[period].repeat(whole.recipe.n_gates, axis=0))
        rises, width = curve - curve.roll(1, dims=1), network.basis.width
        network.values.levels.add_(curve)
        network.values.bends.add_((rises / width).where(width > 0, 0))
    network.attention.hidden_bias.add_(_shifts(whole)[:, :, [period]])
    network.intercept.add_(direct_effects(whole)[:, period, None, None])
    network.freeze()
    return network


@torch.no_grad()
def make_proportional(network: TableNetwork) -> None:
    """Hold every gate as it is on average over the periods."""
    network.attention.hidden_bias.add_(_shifts(network).mean(dim=2, keepdim=True))
    network.attention.hidden_weight[:, -1] = 0
    # Rounded as it will be saved.
    network.float().freeze()
