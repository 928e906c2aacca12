"""What the trainer asks of a network."""

from typing import Any, NamedTuple

from torch import Tensor, nn

_NOISE_BUFFERS = ("masks", "gate_noise", "logit_noise")


class Output(NamedTuple):
    """The result of a forward pass."""

    #: (draws, members, outputs, rows). Two classes have one output.
    logits: Tensor
    #: A scalar added to the loss. In training it is ramped in.
    penalty: Tensor | float = 0.0


class Noise(NamedTuple):
    """The random numbers of a batch. Each begins with (draws, members)."""

    #: For dropout, for the gates, and for the logits of "ua+".
    masks: Tensor | None = None
    gates: Tensor | None = None
    logits: Tensor | None = None


class Network(nn.Module):
    """A batched ensemble that the trainer can fit.

    ``forward`` takes a batch's inputs by name, and `generator`, the CPU generator
    for all noise in training mode. In evaluation mode it must be deterministic and
    treat each row alone. It returns an `Output`.
    """

    #: Validation mixes this much certainty into each likelihood, which caps a row's
    #: loss. The ensemble outvotes a member's few confident errors, so they should not
    #: end training.
    likelihood_floor = 0.0
    #: Whether ``forward`` also takes other rows for each member, as `OwnRows` serves.
    takes_own_rows = False
    #: Whether a score averages the draws after the link, as the model's predictions do.
    link_first = True

    def keep_noise(self, noise: Noise) -> None:
        """Store draws with the weights, so that predictions repeat on any machine."""
        for name, draws in zip(_NOISE_BUFFERS, noise, strict=True):
            self.register_buffer(name, draws)

    @property
    def fixed_noise(self) -> Noise:
        """The draws that every prediction uses, for all rows alike."""
        return Noise(*(getattr(self, name) for name in _NOISE_BUFFERS))

    def freeze(self) -> None:
        """Get ready to predict, in float64."""
        self.double().eval().requires_grad_(False)

    def thaw(self) -> None:
        """Get ready to train, in float32."""
        self.float().requires_grad_(True)

    def parameter_groups(
        self, learning_rate: float, n_rows: int
    ) -> list[dict[str, Any]]:
        """Return Adam's parameter groups, for a training set of `n_rows`."""
        return [{"params": list(self.parameters()), "lr": learning_rate}]

    def prior(self) -> Tensor | float:
        """Return a penalty that weighs as much as one row's loss."""
        return 0.0
