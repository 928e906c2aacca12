"""The sizes and penalties of the table network, for each architecture."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    """Everything about a table network but its columns. The defaults are "tuned"."""

    n_members: int = 4
    n_gates: int = 2
    embedding_dim: int = 4
    key_dim: int = 4
    hidden_dim: int = 16
    #: At most this many knots a numeric column. Two make a straight line.
    max_knots: int = 128
    direct_effects: bool = True
    sparsity: float = 2e-4
    dropout: float = 0.1
    #: None for the plain sigmoid gate, else a variant of Heo et al.
    variant: str | None = None
    #: Draws for each member, in a training step and at prediction.
    training_draws: int = 4
    n_draws: int = 1

    # Priors: each is divided by the number of training rows.
    slope_prior: float = 1.0
    bend_prior: float = 1.0
    level_prior: float = 1.0
    spike_prior: float | None = 1.0
    key_prior: float = 1.0
    embedding_prior: float = 1.0
    weight_decay: float = 0.0

    key_rate: float = 1.0
    bend_rate: float = 0.3
    spike_rate: float = 1.0
    level_rate: float = 1.0
    embedding_rate: float = 1.0
    embedding_init: float = 0.5
    term_dropout: float = 0.0
    average_steps: float = 50.0
    batch_scale: float = 4.0
    patience_steps: int = 100
    lr_scale: float = 1.0


PAPER = Recipe(
    n_members=1,
    n_gates=1,
    embedding_dim=16,
    max_knots=2,
    direct_effects=False,
    sparsity=0.0,
    training_draws=1,
    slope_prior=0.0,
    bend_prior=0.0,
    level_prior=0.0,
    spike_prior=None,
    key_prior=0.0,
    embedding_prior=0.0,
    weight_decay=1e-4,
    average_steps=1.0,
)
