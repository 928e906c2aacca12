"""The sizes and penalties of the table network, for each architecture."""

from dataclasses import dataclass, field, replace

import numpy as np

#: A table with fewer is wide.
_ROWS_A_COLUMN = 20
#: Among fewer, the network's own priors find the useless ones.
MANY_COLUMNS = 80


@dataclass(frozen=True)
class Recipe:
    """Everything about a table network but its columns. It is saved with a model."""

    n_members: int
    n_gates: int
    embedding_dim: int
    key_dim: int
    hidden_dim: int
    #: At most this many knots a numeric column. Two make a straight line.
    max_knots: int
    direct_effects: bool

    #: The cost of a gate that is open in every row.
    sparsity: float = 0.0
    #: A gate is charged as if it were at least this far open, so that it can reopen.
    ajar: float = 0.0
    #: The cost, in nats over all rows, of each e-fold of a feature's effect beyond the
    #: size that chance would give it in `n_rows`.
    effect_prior: float = 0.0
    #: The places of the features that are spared it, since they are surely no noise.
    proven: list[int] = field(default_factory=list)
    #: The like for the size of a column's bends, so that a straight truth stays so.
    shape_prior: float = 0.0
    n_rows: int = 1
    #: As on the objective. Chance gives larger effects where it is low.
    information: float = 1.0
    #: Whether relevance is on one scale for all features, or is the bare sigmoid.
    common_scale: bool = False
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
    #: In a column of many levels, one with fewer rows than this hardly steers a gate.
    rare_rows: float = 0.0
    #: None leaves the spikes out.
    spike_prior: float | None = None

    #: As on `Network`.
    forgiveness: float = 0.0

    dropout: float = 0.0
    #: None for the plain sigmoid gate, else a variant of Heo et al.
    variant: str | None = None
    #: Draws for each member, in a training step and at prediction.
    training_draws: int = 1
    n_draws: int = 1


def is_wide(n_rows: int, n_columns: int) -> bool:
    """Tell whether the rows are too few to pick features or to fix shapes."""
    return n_rows < _ROWS_A_COLUMN * n_columns


def is_scant(n_rows: int, n_columns: int, features_steer: bool) -> bool:
    """Tell whether the rows are too few to find which features steer which.

    From about 800 rows, long training with several gates does find them.
    """
    return features_steer and n_rows < 500 and is_wide(n_rows, n_columns)


def tuned(n_rows: int, n_columns: int, n_outputs: int, features_steer: bool) -> Recipe:
    """Return the default recipe for a table of this shape."""
    recipe = Recipe(
        # Small tables are the ones that people search grids on, and each further
        # class costs as much as a further network.
        n_members=3 if n_outputs > 15 else 4 if n_rows < 1000 or n_outputs > 5 else 6,
        n_gates=3 if n_outputs == 1 else 4,
        embedding_dim=4,
        key_dim=2,
        hidden_dim=16,
        max_knots=int(np.clip(0.75 * n_rows**0.5, 8, 128)),
        direct_effects=True,
        sparsity=1e-3,
        # Telling many classes apart takes steeper lines, and sharper bends.
        slope_prior=10 / n_outputs**1.5,
        # Where features steer no gate, their curves alone must carry every shape.
        bend_prior=15 / n_outputs**2.5 if features_steer else 2.0,
        level_prior=20.0,
        embedding_prior=0.3,
        key_prior=1.0,
        tail=2.0,
        rare_rows=30.0,
        spike_prior=3.0,
        forgiveness=0.0 if n_outputs == 1 else 0.05,
        training_draws=4,
        common_scale=True,
        ajar=0.01,
        # Features that gate each other share their work, and each one's part is small.
        effect_prior=1.25 if features_steer else 2.0,
        shape_prior=0.0 if features_steer else 6.0,
        n_rows=n_rows,
    )
    if not is_wide(n_rows, n_columns):
        return recipe
    # Stay near a ridge model.
    recipe = replace(
        recipe,
        n_gates=1 if is_scant(n_rows, n_columns, features_steer) else recipe.n_gates,
        sparsity=2e-4,
        slope_prior=0.4 * recipe.slope_prior,
        bend_prior=100.0,
        embedding_prior=10.0,
        key_prior=3.0,
        tail=None,
    )
    if n_columns < MANY_COLUMNS:
        return recipe
    # Screening has not narrowed them, so each of the many has a small share at most.
    return replace(
        recipe,
        n_gates=1,
        slope_prior=recipe.slope_prior * n_columns / 30,
        bend_prior=500.0,
        key_prior=30.0,
    )


def for_signal(recipe: Recipe, information: float, *, is_dense: bool | None) -> Recipe:
    """Suit the penalties to how much a row tells, and to what screening found."""
    return replace(
        recipe,
        information=information,
        sparsity=information * recipe.sparsity,
        # Where screening found nothing, the luckiest column must not look real.
        effect_prior=recipe.effect_prior * {True: 0.3, None: 1, False: 3}[is_dense],
    )


#: An embedding as wide as the hidden layer can stand for any one-hot input to it.
PAPER = Recipe(
    n_members=1,
    n_gates=1,
    embedding_dim=16,
    key_dim=4,
    hidden_dim=16,
    max_knots=2,
    direct_effects=False,
    weight_decay=1e-4,
)
