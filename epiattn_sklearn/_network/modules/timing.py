"""Take the last column, follow-up time, out of a network's gates."""

import copy

import torch
from torch import Generator, Tensor

from .narrowing import Narrowing
from .table import TableNetwork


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
def in_period(whole: TableNetwork, period: int) -> TableNetwork:
    """Return a network on the other columns that gives the outputs of one period."""
    network = _AtOneTime(whole).network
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
