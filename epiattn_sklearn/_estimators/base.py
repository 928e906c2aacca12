"""The base that owns `fit`, for every estimator that trains a network."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Generator

from .._checks.arguments import RULES, Rule, check_parameters, is_integer
from .._checks.formats import stamp, upgrade
from .._checks.messages import warn
from .._models.base import Model, Predictor
from .._splits.copies import find_copies, looks_counted
from .._splits.validation import validation_masks
from .._tables import read_groups, read_weights
from .._tables.targets import read_vector
from .._training import OwnRows, Rows, Schedule, resolve_device, train
from .._training.schedule import plan
from ..nn._ambient import plain_torch
from .lessons import Course, HeldOut, Lesson

#: Held-out rows must be this many to show that a fit is worse than a constant.
_ROWS_TO_JUDGE = 20


class NetworkEstimator(BaseEstimator, ABC):
    """Checks arguments, owns the randomness, fits, and keeps its state as arrays.

    An estimator is this base with two halves. One knows what a row is, and gives
    `_read` and `_start`. The other knows what y is, and gives `_learn_target` and
    `_objective`.
    """

    _model_type: ClassVar[type[Model]]
    _rules: ClassVar[Mapping[str, Rule]] = RULES
    #: Private attributes that fitting sets.
    _fitted_state: ClassVar[tuple[str, ...]] = (
        "_model",
        "_doubts",
        "_n_rows_seen",
        "_progress",
    )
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

    def _train_more(self, course: Course) -> None:
        """Train any further network, once the model is fitted."""

    def _describe(
        self,
        lesson: Lesson,
        values: np.ndarray,
        held_out: HeldOut | None,
        rng: np.random.Generator,
    ) -> None:
        """Set attributes from the rows of a finished fit. Each half adds its own."""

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
            Labels of any type for a classifier, and numbers for a regressor.
        sample_weight : array-like of shape (rows,), optional
            Only their ratios matter, unless `frequency_weights` makes them counts. A
            row of weight 0 is as if absent, with any level or class that only it has.
        groups : array-like of shape (rows,), optional
            Rows of one group, such as a patient, stay on one side of every split
            made for early stopping.
        X_val, y_val, sample_weight_val : optional
            Rows to stop early on, in place of rows held out from `X`.

        Returns
        -------
        self
            The fitted estimator. Input that is refused leaves it as it was. Training
            that diverges or is interrupted leaves it unfitted.
        """
        self._check_parameters()
        self._check_validation_rows(X_val, y_val, sample_weight_val)
        with self._or_back_to(dict(vars(self))):
            self._forget()
            unfitted = dict(vars(self))
            data = self._read(X, reset=True)
            lesson = self._lesson(
                data, y, sample_weight, self._learn_target, whole=True
            )
            groups = read_groups(groups, data.n_rows)
            rng, generator = self._randomness()
            lesson, model, values, inputs = self._begin_fit(
                lesson, generator, holds_out=X_val is None
            )
            if X_val is None:
                rows, validation, unseen = self._hold_out(
                    model, lesson, inputs, X, groups, rng
                )
                tested = values, lesson.target, lesson.weight
            else:
                rows = Rows.for_all(
                    inputs, lesson.target, lesson.weight, model.n_members
                )
                tested = self._given_rows(
                    model, lesson, X_val, y_val, sample_weight_val
                )
                validation = Rows.for_all(
                    model.training_inputs(tested[0]), *tested[1:], model.n_members
                )
                unseen = np.ones((len(tested[0]), model.n_members), dtype=bool)
            n_observed = rows.n_rows * lesson.n_observed // len(values)
            schedule = replace(self._schedule(model, rows.n_rows), n_rows=n_observed)
        with self._or_back_to(unfitted):
            self.n_iter_ = train(
                model.network, lesson.objective, rows, validation, schedule, generator
            ).n_epochs
            self._model, self._n_rows_seen = model, n_observed
            self._train_more(
                Course(
                    lesson,
                    values,
                    rows,
                    validation,
                    tested,
                    unseen,
                    schedule,
                    generator,
                )
            )
            held_out = None if unseen is None else HeldOut.sample(*tested, unseen, rng)
            self._describe(lesson, values, held_out, rng)
            if held_out is not None:
                _warn_if_useless(model, lesson, held_out)
        return self

    def _lesson(
        self,
        source: Any,
        y: Any,
        sample_weight: Any,
        read_target: Callable[[Any, int], np.ndarray],
        *,
        whole: bool,
    ) -> Lesson:
        """Return the rows that count, each as often as it counts."""
        weight = read_weights(sample_weight, source.n_rows)
        data, origin = source, np.flatnonzero(weight)
        if len(origin) < source.n_rows:
            data, y = source.take(origin), read_vector(y, source.n_rows, "y")[origin]
        target, weight = read_target(y, len(origin)), weight[origin]
        objective = self._objective()
        weighing = objective.weigh(target, weight, whole=whole)
        lesson = Lesson(
            source,
            data,
            origin,
            target,
            weight,
            objective,
            weighing,
            len(origin),
            whole,
        )
        counts = getattr(self, "frequency_weights", False) and sample_weight is not None
        return lesson.spelled_out() if counts else lesson

    @plain_torch(building=True)
    def _begin(
        self, lesson: Lesson, generator: Generator
    ) -> tuple[Any, np.ndarray, dict[str, np.ndarray]]:
        """Return `_start`'s results, with any intercept at the best constant."""
        model, values, inputs = self._start(lesson, generator)
        if isinstance(model, Predictor):
            model.start_at(lesson.baseline)
        return model, values, inputs

    def _begin_fit(
        self, lesson: Lesson, generator: Generator, *, holds_out: bool
    ) -> tuple[Lesson, Any, np.ndarray, dict[str, np.ndarray]]:
        """Do as `_begin`, but start again with copies merged if there are many.

        On both sides of a split, copies would reward learning rows by heart.
        """
        seed = generator.get_state()
        model, values, inputs = self._begin(lesson, generator)
        are_counts = getattr(self, "frequency_weights", None)
        if are_counts is False and looks_counted(
            values, lesson.target, lesson.row_weight
        ):
            warn(
                f"sample_weight looks like counts: {len(values):,} distinct rows that "
                f"stand for {lesson.row_weight.sum():,.0f}. By default only the "
                "weights' ratios matter, so the fit is as cautious as on few rows. If "
                "they are counts, set frequency_weights=True; if not, divide them by "
                "their mean to silence this warning."
            )
        own_split = self.cv is None or is_integer(self.cv)
        at_random = holds_out and self.early_stopping and own_split
        if at_random and not are_counts and isinstance(model, Predictor):
            copies = find_copies(values, lesson.target)
            if copies is not None:
                lesson = lesson.merged(copies)
                model, values, inputs = self._begin(lesson, generator.set_state(seed))
        return lesson, model, values, inputs

    def _hold_out(
        self,
        model: Any,
        lesson: Lesson,
        inputs: dict[str, np.ndarray],
        X: Any,
        groups: np.ndarray | None,
        rng: np.random.Generator,
    ) -> tuple[Rows, Rows | None, np.ndarray | None]:
        """Return the rows to train on and, if any, those to stop on and their mask."""
        target, weight = lesson.target, lesson.weight
        if not self.early_stopping:
            return Rows.for_all(inputs, target, weight, model.n_members), None, None
        trains, validates = validation_masks(
            model.objective.strata(target),
            weight,
            groups,
            n_members=model.n_members,
            fraction=self.validation_fraction,
            cv=self.cv,
            X=X,
            origin=lesson.origin,
            rng=rng,
        )
        rows = Rows(inputs, target, trains * weight[:, None])
        if validates is None:
            return rows, None, None
        kind = OwnRows if model.network.takes_own_rows else Rows
        return rows, kind(inputs, target, validates * weight[:, None]), validates

    def _given_rows(
        self, model: Any, lesson: Lesson, X: Any, y: Any, sample_weight: Any
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the values, target and weight of the user's own rows to stop on."""
        data = self._read(X, reset=False)
        weight = read_weights(sample_weight, data.n_rows, "sample_weight_val")
        if len(kept := np.flatnonzero(weight)) < data.n_rows:
            data, y = data.take(kept), read_vector(y, data.n_rows, "y_val")[kept]
        target = model.objective.encode(y, data.n_rows, "y_val")
        weight = weight[kept] / weight.max() * lesson.weighing(target)
        return model.encode(data), target, weight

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
    def _or_back_to(self, attributes: dict[str, Any]) -> Iterator[None]:
        """Do some fitting, and have these attributes again unless it succeeds."""
        try:
            with plain_torch():
                yield
        except BaseException:
            self.__dict__ = attributes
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


def _warn_if_useless(model: Predictor, lesson: Lesson, held_out: HeldOut) -> None:
    """Say so if held-out rows show that ignoring X would have been better."""
    if len(held_out.target) < _ROWS_TO_JUDGE:
        return
    constant = np.repeat(lesson.baseline[None, :, None], len(held_out.target), axis=2)
    predictions = (model.combine(draws) for draws in held_out.draws(model))
    own, plain = (
        model.objective.row_losses(prediction, held_out.target)
        for prediction in (np.concatenate([*predictions]), model.combine(constant))
    )
    share = held_out.weight / held_out.weight.sum()
    excess = share @ (own - plain)
    error = np.linalg.norm(share * (own - plain - excess))
    # Unless they are X_val, the constant was fitted to these rows, to its advantage.
    excess -= 2 / len(lesson.target) * (share @ plain)
    if excess > max(2 * error, 0.02 * share @ plain, 1e-9):
        warn(
            f"This fit is worse than {model.objective.constant_name}: on its held-out "
            f"rows, its loss is {share @ own:.3g} against {share @ plain:.3g}. Do not "
            "rely on its predictions or its relevance. Check the target and the "
            "validation rows, drop useless columns, or lower learning_rate."
        )


def model_of(estimator: NetworkEstimator) -> Any:
    """Return an estimator's fitted model. Later layers have no other way to it."""
    check_is_fitted(estimator)
    return estimator._model


def read_rows(estimator: NetworkEstimator, X: Any) -> Any:
    """Check new rows as a fitted estimator does, and return their data."""
    check_is_fitted(estimator)
    return estimator._read(X, reset=False)
