"""What the user asked of a fit, and every "auto" rule that makes a schedule of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Generator

from .batches import whole_blocks

#: A step scores every pair of its rows, so its cost grows with their square.
_AUTO_PAIR_ROWS = 256
_MAX_PAIR_ROWS = 8192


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

    #: Whether this is a second fit, in which every row trains.
    is_refit: bool = False
    #: Whether a table's rows train in an order by value, and its columns by name.
    by_content: bool = False

    @property
    def splitter(self) -> Any:
        """What chooses the held-out rows, or None if they are random."""
        return None if self.is_refit else self.cv

    def randomness(self, stream: int = 0) -> tuple[np.random.Generator, Generator]:
        """Return private generators. With no seed, they leave NumPy's global alone."""
        seed = self.random_state
        if isinstance(seed, np.random.RandomState | np.random.Generator):
            seed = int.from_bytes(seed.bytes(8))
        rng = np.random.default_rng(None if seed is None else [int(seed), stream])
        return rng, Generator().manual_seed(int(rng.integers(2**63)))


@dataclass(frozen=True)
class Schedule:
    """How to train."""

    learning_rate: float
    batch_size: int
    max_epochs: int
    #: All the rows seen so far. Priors fade as it grows.
    n_rows: int
    #: Epochs without improvement before stopping. None never stops early.
    patience: int | None = None
    #: Steps before an epoch may be kept as the best, unless it is the last.
    least_steps: int = 0
    #: A smaller fall in the loss is no improvement.
    tolerance: float = 2e-4
    #: Multiplies the learning rate, which errors quote as the user gave it.
    step_scale: float = 1.0
    #: Steps that the running average of the weights spans. 1 is no averaging.
    average_steps: float = 1.0
    #: Steps over which the network's penalty grows to its full size.
    ramp_steps: int = 50
    device: str = "cpu"
    verbose: bool = False
    callbacks: Sequence[Any] = ()
    #: Whether the rows are one chunk of a stream.
    streaming: bool = False
    #: Whether the network has nothing to add to its pilot, and trains for callbacks.
    keeps_pilot: bool = False

    def with_batches_of(self, n_rows: float) -> "Schedule":
        """Enlarge the batches to about `n_rows`, with steps that make up for it."""
        batch_size = max(whole_blocks(n_rows), self.batch_size)
        growth = min(batch_size, self.n_rows) / min(self.batch_size, self.n_rows)
        return replace(
            self,
            batch_size=batch_size,
            step_scale=growth**0.75,
            average_steps=max(1.0, self.average_steps / growth),
        )


def plan(settings: Settings, n_rows: int) -> Schedule:
    """Return the schedule for `n_rows` that the other rules start from."""
    batch_size = settings.batch_size
    if isinstance(batch_size, str):
        batch_size = whole_blocks(np.clip(3 * n_rows**0.5, 96, 2048))
    patience = settings.n_iter_no_change
    if isinstance(patience, str):
        # An epoch of a small table is only a few steps.
        patience = int(np.clip(100 / -(-n_rows // batch_size), 3, 10))
    return Schedule(
        learning_rate=float(settings.learning_rate),
        batch_size=int(batch_size),
        max_epochs=int(settings.max_iter),
        n_rows=n_rows,
        patience=int(patience) if settings.early_stopping else None,
        average_steps=1 if settings.architecture == "paper" else 50,
        device=resolve_device(settings.device),
        verbose=bool(settings.verbose),
        callbacks=settings.callbacks or (),
    )


def plan_table(
    settings: Settings, n_rows: int, n_outputs: int, *, precise: bool
) -> Schedule:
    """Fit the batches and the stopping rule to a table's rows and outputs.

    `precise` says that the loss keeps falling for long, as a quantity's error does.
    """
    schedule = plan(settings, n_rows)
    if settings.architecture == "paper":
        return schedule
    steps, growth = n_rows / schedule.batch_size, min(2, n_outputs**0.5)
    # A short fit may end within 50 steps, and useless effects must be gone by then.
    ramp_steps = int(np.clip(3 * steps, 10, 50))
    schedule = replace(schedule, ramp_steps=ramp_steps, least_steps=25)
    if settings.early_stopping and settings.n_iter_no_change == "auto":
        # Larger batches must not leave fewer steps in which to improve.
        wait, most = (200, 20) if precise else (70 * growth, 10)
        schedule = replace(
            schedule,
            patience=round(np.clip(wait / steps, 2, most)),
            average_steps=schedule.average_steps * (4 if precise else 1),
        )
    if settings.batch_size != "auto" or precise:
        return schedule
    # In small batches, each step's fixed cost would take most of the time.
    schedule = schedule.with_batches_of(1.5 * growth * schedule.batch_size)
    # Past four classes, steps so long leave too much noise in the many curves.
    calm = max(0.6, growth / n_outputs**0.5)
    return replace(schedule, step_scale=calm * schedule.step_scale)


def plan_chunk(settings: Settings, n_rows: int, n_seen: int) -> Schedule:
    """Return one epoch on `n_rows` of a stream that has already shown `n_seen`."""
    schedule = plan(settings, n_rows)
    # Adam's step is as long for one row as for many, so a few late rows would
    # shake all that the earlier ones taught.
    calm = min(1.0, max(n_rows / 64, 32 / (n_seen + 1)))
    return replace(
        schedule,
        learning_rate=schedule.learning_rate * calm,
        max_epochs=1,
        patience=None,
        streaming=True,
    )


def plan_couples(settings: Settings, n_rows: int) -> Schedule:
    """Return the schedule for `n_rows` that are served two at a time."""
    schedule = plan(settings, n_rows)
    size = schedule.batch_size
    if settings.batch_size == "auto":
        size = min(size, _AUTO_PAIR_ROWS)
    if not 4 <= size <= _MAX_PAIR_ROWS:
        raise ValueError(
            f"batch_size must be from 4 to {_MAX_PAIR_ROWS}, since a step scores "
            f"every pair of its rows, got {size}."
        )
    return replace(schedule, batch_size=-(-size // 2))


def resolve_device(device: Any) -> str:
    """Check that `device` exists on this machine."""
    try:
        parsed = torch.device(device)
    except (RuntimeError, TypeError):
        parsed = None
    counts = {
        "cpu": lambda: 1,
        "cuda": torch.cuda.device_count,
        "mps": lambda: int(torch.backends.mps.is_available()),
    }
    if parsed is None or parsed.type not in counts:
        raise ValueError(
            f"device must be 'cpu', 'cuda', 'cuda:N' or 'mps', got {device!r}."
        )
    found = counts[parsed.type]()
    if (parsed.index or 0) >= found:
        raise ValueError(
            f"device={device!r} is not available: torch {torch.__version__} finds "
            f"{found} {parsed.type} devices here. Use device='cpu', or install a "
            "build of torch for your hardware."
        )
    return str(parsed)
