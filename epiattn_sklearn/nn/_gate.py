"""The random gates of Uncertainty-Aware Attention, and the draws that layers need.

Draws come from an explicit generator, so that fits in threads do not race.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional as F

VARIANTS = ("ua", "independent", "stochastic", "deterministic")


def softplus(x: Tensor) -> Tensor:
    """Apply softplus, which older MPS gets wrong unless `x` is contiguous."""
    # On the CPU a copy would change which elements are vectorised, and so rounded.
    return F.softplus(x if x.is_cpu else x.contiguous())


class GaussianGate(nn.Module):
    """Turn attention logits into random attention weights.

    The gate of Heo et al., *Uncertainty-Aware Attention for Reliable
    Interpretation and Prediction*: ``squash(mean + softplus(scale) * noise)`` with
    standard normal noise. Like dropout, it draws noise in training mode only,
    unless `noise` is passed.

    Parameters
    ----------
    variant : {"ua", "independent", "stochastic", "deterministic"}, default="ua"
        ``"ua"`` takes its scale from the caller, so that it can depend on the
        input. ``"independent"`` learns a scale that ignores the input.
        ``"stochastic"`` draws 0 or 1 with probability ``squash(mean)``, and passes
        on that probability's gradient. ``"deterministic"`` adds no noise.
    squash : callable or None, default=torch.sigmoid
        Maps logits to weights. None leaves them as they are.
    scale_shape : tuple of int, default=()
        Shape of the scale that ``"independent"`` learns. It must broadcast against
        the logits.

    Examples
    --------
    >>> import torch
    >>> from epiattn_sklearn.nn import GaussianGate
    >>> hidden = torch.ones(5, 8)
    >>> mean, scale = torch.nn.Linear(8, 16)(hidden).chunk(2, dim=1)
    >>> attended = GaussianGate()(mean, scale) * hidden
    >>> attended.shape
    torch.Size([5, 8])
    """

    def __init__(
        self,
        variant: str = "ua",
        *,
        squash: Callable[[Tensor], Tensor] | None = torch.sigmoid,
        scale_shape: Sequence[int] = (),
    ) -> None:
        super().__init__()
        if variant not in VARIANTS:
            raise ValueError(f"variant must be one of {VARIANTS}, got {variant!r}.")
        if variant == "stochastic" and squash is None:
            raise ValueError(
                "The stochastic variant needs probabilities, got squash=None. "
                "Use squash=torch.sigmoid."
            )
        self.variant = variant
        self.squash = squash
        if variant == "independent":
            self.scale = nn.Parameter(torch.zeros(tuple(scale_shape)))

    def forward(
        self,
        mean: Tensor,
        scale: Tensor | None = None,
        *,
        noise: Tensor | None = None,
        generator: Generator | None = None,
    ) -> Tensor:
        """Draw attention weights.

        Parameters
        ----------
        mean : Tensor of any shape
            The mean of the logits.
        scale : Tensor, optional
            Their standard deviation before the softplus, shaped as `mean`. Needed
            by ``"ua"`` and ignored by the other variants.
        noise : Tensor, optional
            Standard normal values that broadcast against `mean`. A leading axis
            gives several draws at once.
        generator : torch.Generator, optional
            Draws the noise where none is passed.

        Returns
        -------
        Tensor
            The weights, shaped as `mean` and `noise` broadcast. The deterministic
            variant keeps the shape of `mean`.
        """
        if self.variant == "ua" and scale is None:
            raise ValueError(
                "The 'ua' gate needs a scale beside the mean, got None. Pass one, or "
                "use variant='independent' to learn it."
            )
        if self.variant == "deterministic" or (noise is None and not self.training):
            return self._squash(mean)
        if noise is None:
            noise = normal(mean.shape, generator).to(mean)
        if self.variant == "stochastic":
            probability = self._squash(mean)
            sample = (torch.special.ndtr(noise) < probability).to(mean.dtype)
            return sample + (probability - probability.detach())
        if scale is None or self.variant == "independent":
            scale = self.scale
        return self._squash(torch.addcmul(mean, softplus(scale), noise))

    def _squash(self, logits: Tensor) -> Tensor:
        return logits if self.squash is None else self.squash(logits)

    def extra_repr(self) -> str:
        """Name the variant when the module is printed."""
        return repr(self.variant)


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
