"""The sizes and penalties of the table network, for each architecture."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Recipe:
    """Everything about a table network but its columns. It is saved with a model."""

    n_members: int
    n_gates: int
    embedding_dim: int
    key_dim: int
    hidden_dim: int
    direct_effects: bool
    #: Whether each curve has a fixed part from a pilot GLM, behind its first gate. The
    #: penalties then apply to the departure from it.
    has_pilot: bool = False
    #: A factor on the learning rate of the curves' slopes.
    slope_rate: float = 1.0
    #: What one unit of an offset column adds to the outputs.
    offset_scale: float = 1.0

    #: The cost of a gate that is open in every row.
    sparsity: float = 0.0
    #: A gate is charged as if it were at least this far open, so that it can reopen.
    min_penalized_gate: float = 0.0
    #: The cost, in nats over all rows, of each e-fold of a feature's effect beyond the
    #: size that chance would give it in `n_rows`.
    effect_prior: float = 0.0
    #: The same for the size of a column's bends, so that a straight truth stays so.
    shape_prior: float = 0.0
    n_rows: int = 1
    #: As on the objective. Chance gives larger effects where it is low.
    information: float = 1.0
    #: Whether relevance is on one scale for all features, or is the bare sigmoid.
    common_scale: bool = False
    #: Whether relevance also reads the feature's own cell, or only its context.
    row_relevance: bool = False
    #: L2 on all weights, whatever the number of rows.
    weight_decay: float = 0.0
    # L2 on each kind of weight, and L1 on spikes, divided by the number of rows.
    slope_prior: float = 0.0
    bend_prior: float = 0.0
    level_prior: float = 0.0
    embedding_prior: float = 0.0
    key_prior: float = 0.0
    #: Past this many nats, a column's L2 grows only as its log. None keeps it L2.
    tail: float | None = None
    #: In a column of many levels, one with fewer rows than this hardly moves a gate.
    rare_rows: float = 0.0
    #: None leaves the spikes out.
    spike_prior: float | None = None

    #: As on `Network`.
    likelihood_floor: float = 0.0

    dropout: float = 0.0
    #: None for the plain sigmoid gate, else a variant of Heo et al.
    variant: str | None = None
    #: Draws for each member, in a training step and at prediction.
    training_draws: int = 1
    n_draws: int = 1


def max_knots(n_rows: int) -> int:
    """Return the most knots that a numeric column of a tuned network has."""
    return int(np.clip(0.75 * n_rows**0.5, 8, 128))


def tuned(
    n_rows: int,
    n_subjects: int,
    n_columns: int,
    n_outputs: int,
    features_are_context: bool,
    information: float = 1.0,
) -> Recipe:
    """Return the default recipe for a table whose subjects may have several rows."""
    # From 0 with many subjects a column to 1 with few, where gates would learn noise.
    crowding = 1 / (1 + (n_subjects / (10 * n_columns)) ** 2)
    return Recipe(
        # Each further class costs as much as a further network.
        n_members=max(3, round(6 / n_outputs**0.2)),
        n_gates=3 if n_outputs == 1 else 4,
        embedding_dim=4,
        key_dim=2,
        hidden_dim=16,
        direct_effects=True,
        has_pilot=True,
        # Like the priors it fades, or it would erase weak effects in a large table.
        sparsity=1e-3 / (1 / information + n_rows / 30_000),
        # Telling many classes apart takes steeper lines, and sharper bends.
        slope_prior=10 / n_outputs**1.5,
        # Where no feature is context, their curves alone must carry every shape.
        bend_prior=(15 / n_outputs**2.5 if features_are_context else 2.0) * 7**crowding,
        level_prior=20.0,
        embedding_prior=0.3 * 30**crowding,
        key_prior=3**crowding,
        tail=2.0,
        rare_rows=30.0 * n_rows / n_subjects,
        spike_prior=3.0,
        likelihood_floor=0.0 if n_outputs == 1 else 0.05,
        training_draws=4,
        common_scale=True,
        row_relevance=True,
        min_penalized_gate=0.01,
        # Features that gate each other share their work, and each one's part is small.
        effect_prior=1.25 if features_are_context else 2.0,
        shape_prior=0.0 if features_are_context else 6.0,
        n_rows=n_rows,
        information=information,
    )


#: An embedding as wide as the hidden layer can stand for any one-hot input to it.
PAPER = Recipe(
    n_members=1,
    n_gates=1,
    embedding_dim=16,
    key_dim=4,
    hidden_dim=16,
    direct_effects=False,
    weight_decay=1e-4,
)
