"""Uncertainty-Aware Attention over the positions of a feature map."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from .._base.arguments import AUTO, COUNT, NONE, RULES, Rule, integer
from ._gate import GaussianGate, dropout_mask, normal, normal_parameter

_SQUASH = Rule("a function such as torch.sigmoid", callable) | NONE | AUTO


class SpatialAttention(nn.Module):
    """Weigh each position of a feature map by a random attention.

    The image layer of Heo et al., *Uncertainty-Aware Attention for Reliable
    Interpretation and Prediction*. Three 3x3 convolutions, with dropout before each
    and a ReLU between them, give a logit for each position. A `GaussianGate` turns
    it into one weight, which all channels share. The map keeps its shape, so the
    layer can follow any 2-d convolution.

    Like dropout, it is random in training mode only. To predict from several draws,
    put the network in evaluation mode and then this layer alone in training mode.

    Parameters
    ----------
    in_channels : int
        Channels of the feature map.
    variant : {"ua", "independent", "stochastic", "deterministic"}, default="ua"
        As in `GaussianGate`.
    squash : callable, None or "auto", default="auto"
        Maps logits, (rows, height, width), to weights. "auto" is the paper's choice:
        None for the first two variants, whose weights are then unbounded, and the
        sigmoid for the others.
    hidden_channels : int, optional
        Width of the first two convolutions, by default `in_channels`.
    dropout : float, default=0.05
        The share of each convolution's input that is dropped. The paper drops 0.95,
        which helped on rotated digits where the default did harm.
    generator : torch.Generator, optional
        Draws the initial weights.

    Examples
    --------
    >>> import torch
    >>> from epiattn_sklearn.nn import SpatialAttention
    >>> convolution, layer = torch.nn.Conv2d(1, 8, 5), SpatialAttention(8)
    >>> maps = convolution(torch.ones(2, 1, 16, 20))
    >>> layer(maps).shape
    torch.Size([2, 8, 12, 16])
    >>> mean, std = layer.mean_and_std(maps)
    >>> std.shape
    torch.Size([2, 12, 16])
    """

    def __init__(
        self,
        in_channels: int,
        *,
        variant: str = "ua",
        squash: Callable[[Tensor], Tensor] | Literal["auto"] | None = "auto",
        hidden_channels: int | None = None,
        dropout: float = 0.05,
        generator: Generator | None = None,
    ) -> None:
        super().__init__()
        hidden = in_channels if hidden_channels is None else hidden_channels
        COUNT.check(in_channels, "in_channels")
        COUNT.check(hidden, "hidden_channels")
        RULES["dropout"].check(dropout, "dropout")
        self.in_channels, self.dropout = in_channels, dropout
        if squash == "auto":
            squash = None if variant in ("ua", "independent") else torch.sigmoid
        _SQUASH.check(squash, "squash")
        self.gate = GaussianGate(variant, squash=squash)

        n_moments = 2 if variant == "ua" else 1
        sizes = [
            (hidden, in_channels, 1),
            (hidden, hidden, 1),
            (n_moments, hidden, 0.1),
        ]
        self.weights = nn.ParameterList(
            normal_parameter((out, fan, 3, 3), gain * (2 / 9 / fan) ** 0.5, generator)
            for out, fan, gain in sizes
        )
        biases = [torch.zeros(out) for out, _, _ in sizes]
        # Unsquashed, a logit of 0 would start by blanking the map.
        biases[-1][0] = float(squash is None)
        self.biases = nn.ParameterList(map(nn.Parameter, biases))

    def forward(self, x: Tensor, *, generator: Generator | None = None) -> Tensor:
        """Return the weighted map, shaped as `x`. Arguments are as in `attention`."""
        return self.attention(x, generator=generator).unsqueeze(1) * x

    def attention(self, x: Tensor, *, generator: Generator | None = None) -> Tensor:
        """Return one draw of the attention, or in evaluation mode its noiseless value.

        Parameters
        ----------
        x : Tensor of shape (rows, in_channels, height, width)
            The feature map.
        generator : torch.Generator, optional
            Draws the dropout masks and the gate's noise.

        Returns
        -------
        Tensor of shape (rows, height, width)
            The weight of each position.
        """
        return self._attend(x, self.training, generator)

    def mean_and_std(
        self, x: Tensor, *, n_draws: int = 30, generator: Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """Estimate the attention's mean and spread from draws, in either mode.

        Parameters
        ----------
        x, generator
            As in `attention`.
        n_draws : int, default=30
            Draws of both the dropout and the gate. At least 2.

        Returns
        -------
        mean, std : Tensor of shape (rows, height, width)
            The mean and the standard deviation over the draws.
        """
        integer(2).check(n_draws, "For a spread, n_draws")
        draws = torch.stack([self._attend(x, True, generator) for _ in range(n_draws)])
        return draws.mean(dim=0), draws.std(dim=0)

    def _attend(self, x: Tensor, random: bool, generator: Generator | None) -> Tensor:
        if x.ndim != 4 or x.shape[1] != self.in_channels:
            raise ValueError(
                f"x must have shape (rows, {self.in_channels}, height, width), got "
                f"{tuple(x.shape)}."
            )
        for depth, (weight, bias) in enumerate(
            zip(self.weights, self.biases, strict=True)
        ):
            if depth:
                x = x.relu()
            if random and self.dropout:
                x = x * dropout_mask(x.shape, self.dropout, generator).to(x)
            x = F.conv2d(x, weight, bias, padding=1)
        noise = normal(x[:, 0].shape, generator).to(x) if random else None
        return self.gate(*x.unbind(1), noise=noise)
