"""The attention layer of a table network."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Generator, Tensor

from ..._data.tables.roles import Roles
from ...nn import EpiAttention, GaussianGate, SelfEpiAttention
from .recipe import Recipe

#: With this many rows, a gate's full noise is about a strong effect's standard error.
_NOISY_ROWS = 64


class PilotGate(GaussianGate):
    """A random gate whose first, the pilot's, is calmer the more rows there are.

    It stays half open, where the full noise would be a third of the effect.
    """

    noise_share: Tensor

    def __init__(self, variant: str, shape: Sequence[int], n_rows: float) -> None:
        super().__init__(variant, scale_shape=shape)
        share = torch.ones(1, *shape[1:])
        share[:, :, 0] = min(1.0, _NOISY_ROWS / n_rows) ** 0.5
        self.register_buffer("noise_share", share)

    def forward(
        self,
        mean: Tensor,
        scale: Tensor | None = None,
        *,
        noise: Tensor | None = None,
        generator: Generator | None = None,
    ) -> Tensor:
        """Draw the gates, as `GaussianGate` does."""
        drawn = super().forward(mean, scale, noise=noise, generator=generator)
        calm = torch.sigmoid(mean)
        return calm + self.noise_share * (drawn - calm)


def attention_layer(roles: Roles, recipe: Recipe, generator: Generator) -> EpiAttention:
    """Return the layer in which these features meet this context."""
    n_features = len(roles.features)
    variant = {None: "deterministic", "ua+": "ua"}.get(recipe.variant, recipe.variant)
    shape = (recipe.n_members, n_features, recipe.n_gates, 1)
    gate = GaussianGate(str(variant), scale_shape=shape)
    if recipe.has_pilot and variant != "deterministic":
        gate = PilotGate(str(variant), shape, recipe.n_rows * recipe.information)
    shared: dict[str, Any] = {
        "embedding_dim": recipe.embedding_dim,
        "key_dim": recipe.key_dim,
        "hidden_dim": recipe.hidden_dim,
        "n_gates": recipe.n_gates,
        "n_members": recipe.n_members,
        "gate": gate,
        "generator": generator,
    }
    if list(roles.features) == list(roles.context):
        return SelfEpiAttention(n_features, **shared)
    place = {column: position for position, column in enumerate(roles.context)}
    return EpiAttention(
        n_features,
        len(roles.context),
        context_embedding_dim=recipe.embedding_dim,
        own_context=[place.get(column) for column in roles.features],
        **shared,
    )
