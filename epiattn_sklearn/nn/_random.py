"""Random tensors from an explicit generator, so that fits in threads do not race."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor, nn


def normal(
    shape: Sequence[int], generator: Generator | None, dtype: torch.dtype | None = None
) -> Tensor:
    """Draw standard normal values on the generator's device."""
    device = None if generator is None else generator.device
    return torch.randn(tuple(shape), generator=generator, device=device, dtype=dtype)


def normal_parameter(
    shape: Sequence[int], std: float, generator: Generator | None
) -> nn.Parameter:
    """Make a parameter of centred normal values."""
    return nn.Parameter(normal(shape, generator) * std)


def paired_normal(
    n_draws: int, shape: Sequence[int], generator: Generator | None
) -> Tensor:
    """Draw (n_draws, *shape) normal float32 values in pairs of opposite sign.

    The pairs cancel the first-order error of a mean over few draws.
    """
    half = normal(((n_draws + 1) // 2, *shape), generator, torch.float32)
    return torch.cat([half, -half])[:n_draws]


def dropout_mask(
    shape: Sequence[int], rate: float, generator: Generator | None
) -> Tensor:
    """Draw a float32 dropout mask: 0 with probability `rate`, and mean 1."""
    device = None if generator is None else generator.device
    uniform = torch.rand(
        tuple(shape), generator=generator, device=device, dtype=torch.float32
    )
    return (uniform >= rate).float() / (1 - rate)
