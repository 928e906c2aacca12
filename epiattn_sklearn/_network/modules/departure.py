"""How a table network leaves its pilot before training, and how far it stays away."""

import torch
from torch import Generator, Tensor

from ...nn._gate import normal
from .gates import PilotGate
from .table import CHANCE, TableNetwork

#: A pilot's curve of this many standard errors is halved, if its column interacts.
_STRONG = 10.0
#: The initial size of an interaction between two columns.
_NUDGE = 0.3
#: A curve of this root mean square is five times as wide as a regressor's y.
_HUGE = 10.0


def _squares(network: TableNetwork) -> Tensor:
    """Return the mean square of each column's pilot curve, (1, used columns)."""
    assert network.pilot is not None
    squares = network.pilot.square().mean(dim=(0, 1))[None]
    return network.basis.column_sums(squares * network.basis.mass)


@torch.no_grad()
def hold_huge_curves(network: TableNetwork) -> None:
    """Keep the gates of near copies half open, or their curves would cease to cancel.

    A query and a key that are both 0 give each other no gradient.
    """
    layer = network.attention
    is_huge = (_squares(network)[0] > _HUGE**2)[list(network.roles.features)]
    for name, weight in layer.named_parameters():
        if name.startswith(("query", "key")):
            weight[:, is_huge] = 0
    if isinstance(layer.gate, PilotGate):
        layer.gate.noise_share[:, is_huge] = 0


@torch.no_grad()
def loosen(network: TableNetwork, generator: Generator) -> None:
    """Get the columns that interact ready to learn how.

    An additive model makes up for interactions by curves that the network would have to
    unlearn. So their strong curves, which are soon learned again, are scaled down.
    """
    assert network.pilot is not None
    basis, recipe, interacts = network.basis, network.recipe, 1 - network.additive
    hold_huge_curves(network)
    squares = _squares(network)
    z2 = squares * recipe.n_rows * recipe.information / CHANCE**2
    cut = interacts * z2 / (z2 + _STRONG**2) * (squares <= _HUGE**2)
    cut[:, list(network.roles.unpenalized)] = 0
    network.pilot *= 1 - basis.spread(cut)

    # Two curves that cancel give their gates a gradient from the first step. Without
    # them, only one half of a reversal of sign is learned.
    size = (
        _NUDGE
        * interacts
        * network.free.flatten()
        / interacts.sum().clamp(min=1) ** 0.75
    )
    size[network.context_only] = 0
    curves = network.values
    for weight, scale in (curves.slopes, size), (curves.levels, size[basis.column]):
        by_gate = weight.unflatten(0, (recipe.n_members, recipe.n_gates, -1))
        if recipe.n_gates > 2:
            by_gate[:, 1] = scale * normal(by_gate[:, 1].shape, generator)
            by_gate[:, 2] = -by_gate[:, 1]


def keep_departure(network: TableNetwork, start: TableNetwork, share: float) -> None:
    """Keep this share of a trained network's departure from its `start`, the pilot."""
    network.scale_pilot_keys(share)
    for weight in network.values.parameters():
        weight.mul_(share)
    if network.recipe.variant == "ua+":
        network.logit_scale_weight.mul_(share)
    for name in ("intercept", "pilot"):
        getattr(network, name).lerp_(getattr(start, name), 1 - share)
    # Rounded as it will be saved.
    network.float().freeze()
