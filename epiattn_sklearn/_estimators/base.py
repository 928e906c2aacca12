"""What every estimator that trains a network shares."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import torch
from pandas.api.types import is_numeric_dtype
from sklearn.base import BaseEstimator, ClassifierMixin
from torch import Generator

from .._networks.fitted import Model
from .._tables import read_labels, read_weights
from .._training import Schedule, resolve_device, whole_blocks
from .parameters import RULES, Rule, check_parameters
from .state import stamp, upgrade


class NetworkEstimator(BaseEstimator):
    """Checks arguments, owns the randomness, and keeps its state as arrays."""

    _model_type: ClassVar[type[Model]]
    _rules: ClassVar[Mapping[str, Rule]] = RULES
    #: Private attributes that fitting sets.
    _fitted_state: ClassVar[tuple[str, ...]] = ("_model",)
    _model: Any

    learning_rate: float
    batch_size: int | str
    max_iter: int
    early_stopping: bool
    n_iter_no_change: int | str
    device: str
    callbacks: Any
    verbose: int
    random_state: Any

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's ``locals()`` as attributes, untouched."""
        self.__dict__.update({k: v for k, v in arguments.items() if k != "self"})

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if "_model" in state:
            state["_model"] = self._model.to_state()
        return stamp(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgrade(state, type(self))
        if "_model" in state:
            state["_model"] = self._model_type.from_state(state["_model"])
        self.__dict__.update(state)

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """Start a fit afresh, and leave the estimator unfitted unless it succeeds."""
        self._check_parameters()
        self._forget()
        try:
            yield
        except BaseException:
            self._forget()
            raise

    def _check_parameters(self) -> None:
        check_parameters(self, self._rules)
        resolve_device(self.device)

    def _forget(self) -> None:
        for name in list(vars(self)):
            public = name.endswith("_") and not name.startswith("_")
            if public or name in self._fitted_state:
                delattr(self, name)

    def _randomness(self, stream: int = 0) -> tuple[np.random.Generator, Generator]:
        """Return private generators. With no seed, they leave NumPy's global alone."""
        seed = self.random_state
        if isinstance(seed, np.random.RandomState | np.random.Generator):
            seed = int.from_bytes(seed.bytes(8))
        rng = np.random.default_rng(None if seed is None else [int(seed), stream])
        return rng, torch.Generator().manual_seed(int(rng.integers(2**63)))

    def _schedule(self, n_rows: int) -> Schedule:
        """Return how to train on `n_rows`, with each "auto" settled."""
        batch_size = self.batch_size
        if isinstance(batch_size, str):
            batch_size = whole_blocks(np.clip(3 * n_rows**0.5, 96, 2048))
        patience = self.n_iter_no_change
        if isinstance(patience, str):
            # An epoch of a small table is only a few steps.
            patience = int(np.clip(100 / -(-n_rows // batch_size), 3, 10))
        return Schedule(
            learning_rate=float(self.learning_rate),
            batch_size=int(batch_size),
            max_epochs=int(self.max_iter),
            n_rows=n_rows,
            patience=int(patience) if self.early_stopping else None,
            average_steps=50,
            device=resolve_device(self.device),
            verbose=bool(self.verbose),
            callbacks=self.callbacks or (),
        )


class LabelScoreMixin(ClassifierMixin):
    """Lets `score` take the labels and weights that `fit` takes.

    scikit-learn's metrics refuse dates, and numbers of object dtype.
    """

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of rows that `predict` gets right, by their weights."""
        predicted = self.predict(X)
        labels = read_labels(y, len(predicted))
        weights = read_weights(sample_weight, len(predicted))
        if is_numeric_dtype(labels) != is_numeric_dtype(read_labels(predicted[:1])):
            raise ValueError(
                f"y holds labels such as {labels[0]!r}, but the classes are "
                f"{self.classes_!r}. Pass labels of the type given to fit."
            )
        return float(np.average(predicted == labels, weights=weights / weights.max()))
