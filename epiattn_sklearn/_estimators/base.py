"""The base that owns `fit`, for every estimator that trains a network."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Generator

from .._checks.arguments import RULES, Rule, check_parameters
from .._checks.formats import stamp, upgrade
from .._models.base import Model, Predictor
from .._objectives.base import Weighing
from .._splits.samples import random_sample
from .._splits.validation import validation_masks
from .._tables import read_groups, read_weights
from .._training import OwnRows, Rows, Schedule, resolve_device, train
from .._training.schedule import plan
from ..nn._ambient import plain_torch

#: At most this many training rows describe the fitted model.
_SAMPLE_ROWS = 4096


@dataclass(frozen=True)
class Lesson:
    """Checked rows to learn from."""

    #: What `_read` returns. It has `n_rows`, and `index` for the results.
    data: Any
    target: np.ndarray
    #: The user's weights.
    row_weight: np.ndarray
    weighing: Weighing

    @property
    def weight(self) -> np.ndarray:
        """Each row's weight in the loss."""
        return self.row_weight / self.row_weight.max() * self.weighing(self.target)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Return the positions of a bounded sample of the rows, in random order."""
        return random_sample(self.row_weight, _SAMPLE_ROWS, rng)


class NetworkEstimator(BaseEstimator, ABC):
    """Checks arguments, owns the randomness, fits, and keeps its state as arrays.

    An estimator is this base with two halves. One knows what a row is, and gives
    `_read` and `_start`. The other knows what y is, and gives `_learn_target` and
    `_objective`.
    """

    _model_type: ClassVar[type[Model]]
    _rules: ClassVar[Mapping[str, Rule]] = RULES
    #: Private attributes that fitting sets.
    _fitted_state = ("_model", "_doubts", "_n_rows_seen", "_progress")
    _model: Any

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

    @abstractmethod
    def _read(self, X: Any, *, reset: bool) -> Any:
        """Check X and return its data."""

    @abstractmethod
    def _start(
        self, lesson: Lesson, generator: Generator
    ) -> tuple[Any, np.ndarray, dict[str, np.ndarray]]:
        """Return an untrained model, and the lesson's values and inputs."""

    @abstractmethod
    def _learn_target(self, y: Any, n_rows: int) -> np.ndarray:
        """Check y, set the attributes that describe it, and return it as numbers."""

    @abstractmethod
    def _objective(self) -> Any:
        """Return the objective, once `_learn_target` has run."""

    def _schedule(self, model: Any, n_rows: int) -> Schedule:
        """Return how `fit` trains this model."""
        return plan(self, n_rows)

    def _describe(
        self, values: np.ndarray, sample: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Set attributes from the values and a sample. Each half adds its own."""

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train the model.

        Parameters
        ----------
        X : array-like of shape (rows, ...)
            The training rows, raw. They are never modified.
        y : array-like of shape (rows,)
            Labels of any type.
        sample_weight : array-like of shape (rows,), optional
            Only their ratios matter. A weight of 0 leaves a row out.
        groups : array-like of shape (rows,), optional
            Rows of one group, such as a patient, stay on one side of every split
            made for early stopping.
        X_val, y_val, sample_weight_val : optional
            Rows to stop early on, in place of rows held out from `X`.

        Returns
        -------
        self
            The fitted estimator. If fitting fails or is interrupted, it is left
            unfitted.
        """
        with self._fitting():
            self._check_validation_rows(X_val, y_val, sample_weight_val)
            data = self._read(X, reset=True)
            target = self._learn_target(y, data.n_rows)
            lesson = self._lesson(data, target, sample_weight, whole=True)
            groups = read_groups(groups, data.n_rows)
            rng, generator = self._randomness()
            model, values, inputs = self._begin(lesson, generator)
            if X_val is None:
                rows, validation = self._hold_out(model, lesson, inputs, groups, rng)
            else:
                rows = Rows.for_all(inputs, target, lesson.weight, model.n_members)
                validation = self._given_rows(
                    model, lesson, X_val, y_val, sample_weight_val
                )
            schedule = self._schedule(model, rows.n_rows)
            self.n_iter_ = train(
                model.network, self._objective(), rows, validation, schedule, generator
            ).n_epochs
            self._model, self._n_rows_seen = model, rows.n_rows
            self._describe(values, values[lesson.sample(rng)], rng)
        return self

    def _lesson(
        self, data: Any, target: np.ndarray, sample_weight: Any, *, whole: bool
    ) -> Lesson:
        weight = read_weights(sample_weight, data.n_rows)
        weighing = self._objective().weigh(target, weight, whole=whole)
        return Lesson(data, target, weight, weighing)

    @plain_torch(building=True)
    def _begin(
        self, lesson: Lesson, generator: Generator
    ) -> tuple[Any, np.ndarray, dict[str, np.ndarray]]:
        """Return `_start`'s results, with any intercept at the best constant."""
        model, values, inputs = self._start(lesson, generator)
        if isinstance(model, Predictor):
            n_rows = int(np.count_nonzero(lesson.row_weight))
            model.start_at(
                model.objective.baseline(lesson.target, lesson.weight, n_rows)
            )
        return model, values, inputs

    def _hold_out(
        self,
        model: Any,
        lesson: Lesson,
        inputs: dict[str, np.ndarray],
        groups: np.ndarray | None,
        rng: np.random.Generator,
    ) -> tuple[Rows, Rows | None]:
        """Return the rows to train on and, if any, those to stop on."""
        target, weight = lesson.target, lesson.weight
        if not self.early_stopping:
            return Rows.for_all(inputs, target, weight, model.n_members), None
        trains, validates = validation_masks(
            model.objective.strata(target),
            weight,
            groups,
            n_members=model.n_members,
            fraction=self.validation_fraction,
            cv=self.cv,
            rng=rng,
        )
        rows = Rows(inputs, target, trains * weight[:, None])
        if validates is None:
            return rows, None
        kind = OwnRows if model.network.takes_own_rows else Rows
        return rows, kind(inputs, target, validates * weight[:, None])

    def _given_rows(
        self, model: Any, lesson: Lesson, X: Any, y: Any, sample_weight: Any
    ) -> Rows:
        """Return the user's own rows to stop on."""
        data = self._read(X, reset=False)
        target = model.objective.encode(y, data.n_rows, "y_val")
        weight = read_weights(sample_weight, data.n_rows, "sample_weight_val")
        weight = Lesson(data, target, weight, lesson.weighing).weight
        inputs = model.training_inputs(model.encode(data))
        return Rows.for_all(inputs, target, weight, model.n_members)

    def _check_validation_rows(self, X_val: Any, y_val: Any, weight: Any) -> None:
        if X_val is None and y_val is None and weight is None:
            return
        if X_val is None or y_val is None:
            absent = "X_val" if X_val is None else "y_val"
            raise ValueError(f"{absent} is missing. Pass X_val and y_val together.")
        if not self.early_stopping:
            raise ValueError(
                "X_val was passed, but early_stopping=False would ignore it. Set "
                "early_stopping=True, or leave X_val out."
            )

    def _passes(self, X: Any) -> tuple[Any, Iterator[np.ndarray]]:
        """Return the data of new rows, and their values a pass at a time."""
        data = read_rows(self, X)
        return data, self._model.chunks(data)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.required = True
        return tags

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

    @plain_torch(building=True)
    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(upgrade(state, type(self)))
        if "_model" in state:
            self._model = self._model_type.from_state(self._model, self._objective())

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """Start a fit afresh, and leave the estimator unfitted unless it succeeds."""
        self._check_parameters()
        self._forget()
        try:
            with plain_torch():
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


def model_of(estimator: NetworkEstimator) -> Any:
    """Return an estimator's fitted model. Later layers have no other way to it."""
    check_is_fitted(estimator)
    return estimator._model


def read_rows(estimator: NetworkEstimator, X: Any) -> Any:
    """Check new rows as a fitted estimator does, and return their data."""
    check_is_fitted(estimator)
    return estimator._read(X, reset=False)
