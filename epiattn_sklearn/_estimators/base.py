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

from .._base.arguments import RULES, Rule, check_parameters, is_integer
from .._base.copies import find_copies, looks_counted
from .._base.messages import warn
from .._base.migrations import stamp, upgrade
from .._base.splits import validation_masks
from .._data.vectors import read_groups, read_vector, read_weights
from .._glm.objectives import Prediction, Target
from .._glm.objectives.quantities import FARTHEST_LOG
from .._network.models.base import Model, Predictor
from .._network.training import OwnRows, Rows, Schedule, resolve_device
from .._network.training.batches import Inputs
from .._network.training.columns import train_model
from .._network.training.data import FitState, HeldOut, Split, TrainingData
from .._network.training.schedule import plan
from ..nn._ambient import plain_torch
from .additive import AdditiveEstimator

#: Held-out rows must be this many to show that a fit is worse than a constant.
_ROWS_TO_JUDGE = 20


class NetworkEstimator(BaseEstimator, ABC):
    """Checks arguments, owns the randomness, fits, and keeps its state as arrays.

    An estimator is this base with two halves. One knows what a row is, and gives
    `_read`, `_encode` and `_build`. The other knows what y is, and gives
    `_learn_target` and `_objective`.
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
    #: Adam's state after a chunk of a stream. It is None after `fit`.
    _progress: dict[str, np.ndarray] | None = None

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
    def _learn_target(self, y: Any, weight: np.ndarray, offset: Any) -> np.ndarray:
        """Check y, set the attributes that describe it, and return it as numbers."""

    def _read_offset(self, rows: Any) -> np.ndarray | None:
        """Return the known part of each row's output, as users see it, if any."""
        return None

    @abstractmethod
    def _objective(self) -> Any:
        """Return the objective, once `_learn_target` has run."""

    @abstractmethod
    def _encode(self, data: TrainingData) -> TrainingData:
        """Learn how to read the rows, and return the data with their values."""

    def _choose_columns(self, data: TrainingData) -> TrainingData:
        """Return the data with the columns that are worth training on."""
        return data

    @abstractmethod
    def _build(self, data: TrainingData, generator: Generator) -> tuple[Any, Inputs]:
        """Return an untrained model, and the rows as its network takes them."""

    def _schedule(self, model: Any, data: TrainingData, n_rows: int) -> Schedule:
        """Return how `fit` trains this model."""
        return plan(self, n_rows)

    def _calibrate(self, fit: FitState, held_out: HeldOut | None) -> None:
        """Settle what depends on y: thresholds of doubt, or the level of a mean."""

    def _summarise(self, fit: FitState) -> None:
        """Set what describes the columns: relevance, importances and the covariance."""

    def _measure_errors(self, fit: FitState, held_out: HeldOut | None) -> None:
        """Keep the errors that prediction intervals rest on."""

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
        with self._rollback_to(dict(vars(self))):
            self._forget()
            unfitted = dict(vars(self))
            rows = self._read(X, reset=True)
            data = self._training_data(rows, y, sample_weight, self._learn_target)
            data = replace(data, groups=read_groups(groups, rows.n_rows))
            data = self._merge_copies(self._encode(data), holds_out=X_val is None)
            data = self._choose_columns(data)
            rng, generator = self._randomness()
            model, inputs = self._start(data, generator)
            if X_val is None:
                split = self._hold_out(model, data, inputs, X, rng)
            else:
                split = self._given_split(
                    model, data, inputs, X_val, y_val, sample_weight_val
                )
            n_rows = split.training.n_rows
            n_observed = n_rows * data.n_observed // len(data.values)
            schedule = replace(self._schedule(model, data, n_rows), n_rows=n_observed)
        with self._rollback_to(unfitted):
            self._model, self._n_rows_seen = model, n_observed
            fit = FitState(data, split, schedule, rng, generator)
            self.n_iter_ = self._train(fit)
            self._finish(fit)
        return self

    def _training_data(
        self,
        source: Any,
        y: Any,
        sample_weight: Any,
        read_target: Callable[..., np.ndarray],
        *,
        whole: bool = True,
    ) -> TrainingData:
        """Return the rows that count, each as often as it counts."""
        weight = read_weights(sample_weight, source.n_rows)
        rows, origin = source, np.flatnonzero(weight)
        if len(origin) < source.n_rows:
            rows, y = source.take(origin), read_vector(y, source.n_rows, "y")[origin]
        offset = self._read_offset(rows)
        target = Target.of(read_target(y, weight[origin], offset), weight[origin])
        objective = self._objective()
        if offset is not None:
            target = target._replace(offset=offset / objective.step)
            if (
                objective.link_name != "identity"
                and np.abs(offset).max() > FARTHEST_LOG
            ):
                raise ValueError(
                    f"offset_column reaches {np.abs(offset).max():.3g}, but it is "
                    f"added to an output in {objective.unit_name}. Pass the log of an "
                    "exposure or a tariff, or the logit of a probability."
                )
        weighing = objective.weigh(target, whole=whole)
        data = TrainingData(
            source, rows, origin, target, objective, weighing, len(origin), whole
        )
        counts = getattr(self, "frequency_weights", False) and sample_weight is not None
        return data.spelled_out() if counts else data

    def _merge_copies(self, data: TrainingData, *, holds_out: bool) -> TrainingData:
        """Merge copied rows: on both sides of a split, they reward overfitting."""
        y, weight, _ = data.target
        are_counts = getattr(self, "frequency_weights", None)
        if are_counts is False and looks_counted(data.values, y, weight):
            warn(
                f"sample_weight looks like counts: {len(y):,} distinct rows that "
                f"stand for {weight.sum():,.0f}. By default only the "
                "weights' ratios matter, so the fit is as cautious as on few rows. If "
                "they are counts, set frequency_weights=True; if not, divide them by "
                "their mean to silence this warning."
            )
        own_split = self.cv is None or is_integer(self.cv)
        at_random = holds_out and self.early_stopping and own_split
        if not at_random or are_counts or not isinstance(data.objective, Prediction):
            return data
        copies = find_copies(data.values, y)
        return data if copies is None else self._encode(data.merged(copies))

    @plain_torch(building=True)
    def _start(self, data: TrainingData, generator: Generator) -> tuple[Any, Inputs]:
        """Return `_build`'s results, with any intercept at the best constant."""
        model, inputs = self._build(data, generator)
        if isinstance(model, Predictor):
            model.start_at(data.baseline)
        return model, inputs

    def _hold_out(
        self,
        model: Any,
        data: TrainingData,
        inputs: Inputs,
        X: Any,
        rng: np.random.Generator,
    ) -> Split:
        """Split the training data into rows to train on and rows to stop on."""
        y, weight, _ = target = data.weighted
        if not self.early_stopping:
            return Split(Rows.for_all(inputs, y, weight, model.n_members))
        trains, validates = validation_masks(
            model.objective.strata(y),
            weight,
            data.groups,
            n_members=model.n_members,
            fraction=self.validation_fraction,
            cv=self.cv,
            X=X,
            origin=data.origin,
            rng=rng,
        )
        training = Rows(inputs, y, trains * weight[:, None])
        if validates is None:
            return Split(training)
        kind = OwnRows if model.network.takes_own_rows else Rows
        validation = kind(inputs, y, validates * weight[:, None])
        return Split(training, validation, HeldOut(data.values, target, validates))

    def _given_split(
        self,
        model: Any,
        data: TrainingData,
        inputs: Inputs,
        X: Any,
        y: Any,
        sample_weight: Any,
    ) -> Split:
        """Train on all the training data, and stop on the user's own rows."""
        training = Rows.for_all(inputs, *data.weighted[:2], model.n_members)
        rows = self._read(X, reset=False)
        weight = read_weights(sample_weight, rows.n_rows, "sample_weight_val")
        if len(kept := np.flatnonzero(weight)) < rows.n_rows:
            rows, y = rows.take(kept), read_vector(y, rows.n_rows, "y_val")[kept]
        y = model.objective.encode(y, rows.n_rows, "y_val")
        weight = weight[kept] / weight.max() * data.weighing(y)
        values = model.encode(rows)
        validation = Rows.for_all(
            model.training_inputs(values), y, weight, model.n_members
        )
        unseen = np.ones((len(y), model.n_members), dtype=bool)
        target = Target.of(y, weight)
        if (offset := self._read_offset(rows)) is not None:
            target = target._replace(offset=offset / model.objective.step)
        return Split(training, validation, HeldOut(values, target, unseen))

    def _train(self, fit: FitState) -> int:
        """Train the model, and return the number of epochs."""
        return train_model(self._model.network, fit.data.objective, fit)

    def _finish(self, fit: FitState) -> None:
        """Set all that describes a trained model, after `fit` or `partial_fit`."""
        held_out = fit.split.held_out and fit.split.held_out.sample(fit.rng)
        self._calibrate(fit, held_out)
        self._summarise(fit)
        self._measure_errors(fit, held_out)
        if held_out is not None:
            _warn_if_useless(self._model, fit.data, held_out)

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
    def _rollback_to(self, attributes: dict[str, Any]) -> Iterator[None]:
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


def _warn_if_useless(model: Predictor, data: TrainingData, held_out: HeldOut) -> None:
    """Say so if held-out rows show that ignoring X would have been better."""
    y, weight, offset = held_out.target
    if len(y) < _ROWS_TO_JUDGE:
        return
    constant = data.baseline[None, :, None] + offset
    predictions = (model.combine(draws) for draws in held_out.draws(model))
    own, plain = (
        model.objective.row_losses(prediction, y)
        for prediction in (np.concatenate([*predictions]), model.combine(constant))
    )
    share = weight / weight.sum()
    excess = share @ (own - plain)
    error = np.linalg.norm(share * (own - plain - excess))
    # Unless they are X_val, the constant was fitted to these rows, to its advantage.
    excess -= 2 / len(data.values) * (share @ plain)
    if excess > max(2 * error, 0.02 * share @ plain, 1e-9):
        warn(
            f"This fit is worse than {model.objective.constant_name}: on its held-out "
            f"rows, its loss is {share @ own:.3g} against {share @ plain:.3g}. Do not "
            "rely on its predictions or its relevance. Check the target and the "
            "validation rows, drop useless columns, or lower learning_rate."
        )


def model_of(estimator: NetworkEstimator | AdditiveEstimator) -> Any:
    """Return an estimator's fitted model. Later layers have no other way to it."""
    check_is_fitted(estimator)
    return estimator._model


def read_rows(estimator: NetworkEstimator | AdditiveEstimator, X: Any) -> Any:
    """Check new rows as a fitted estimator does, and return their data."""
    check_is_fitted(estimator)
    return estimator._read(X, reset=False)
