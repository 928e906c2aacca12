"""What the user asked of a fit."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from torch import Generator


@dataclass(frozen=True, kw_only=True)
class Settings:
    """An estimator's checked arguments. Those that it does not take are None."""

    learning_rate: float
    batch_size: int | str
    max_iter: int
    early_stopping: bool
    validation_fraction: float
    cv: Any
    n_iter_no_change: int | str
    device: str
    callbacks: Any
    verbose: int
    random_state: Any

    #: The context where no spec names any. "features" makes it the features, always.
    default_context: Literal["categorical", "all", "none", "features"]
    context_columns: Any = None
    feature_columns: Any = None
    categorical_features: Any = None
    monotonic_cst: Any = None
    special_values: Any = None
    offset_column: Any = None
    unpenalized_columns: Any = None
    impute: Any = None
    cell_error_rate: Any = None

    architecture: Any = None
    variant: Any = None
    n_draws: Any = None
    n_estimators: Any = None
    sparsity: Any = None
    dropout: Any = None
    hidden_size: Any = None
    n_components: Any = None
    frequency_weights: Any = None
    store_relevance: Any = None

    def randomness(self, stream: int = 0) -> tuple[np.random.Generator, Generator]:
        """Return private generators. With no seed, they leave NumPy's global alone."""
        seed = self.random_state
        if isinstance(seed, np.random.RandomState | np.random.Generator):
            seed = int.from_bytes(seed.bytes(8))
        rng = np.random.default_rng(None if seed is None else [int(seed), stream])
        return rng, Generator().manual_seed(int(rng.integers(2**63)))
