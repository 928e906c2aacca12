"""The base of every estimator that trains a network."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import field, fields, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._base.arguments import AUTO, FLAG, RULES, Rule, check_parameters
from .._base.disclosure import summary
from .._base.migrations import stamp, upgrade
from .._data.tables import read_table
from .._network.fitting.data import Fitted, Given, TrainingData
from .._network.models.base import Model
from .._network.training import Settings
from .._network.training.schedule import resolve_device
from ..nn._ambient import plain_torch
from .docstrings import estimator_class

#: The attribute, and so the saved key, of each field of `Fitted`.
_ATTRIBUTES = {
    "model": "_model",
    "n_rows_seen": "_n_rows_seen",
    "n_iter": "n_iter_",
    "withholds_novel": "_withholds_novel",
    "progress": "_progress",
    "importances": "feature_importances_",
    "relevance": "feature_relevance_",
    "uncertainties": "_doubts",
    "spread": "_spread",
    "spread_progress": "_spread_progress",
    "errors": "_errors",
    "errors_are_held_out": "_held_out",
}


@estimator_class
class NetworkEstimator(BaseEstimator):
    """Checks the input, hands it to a function of `fitting`, and keeps the result.

    A subclass names that function as `_fit`. Its `_learn_target` checks y and returns
    the objective with y in numbers, and its `_objective` rebuilds that after loading.
    """

    learning_rate: float = 0.02
    batch_size: int | str = "auto"
    max_iter: int = 200
    early_stopping: bool = True
    validation_fraction: float = 0.1
    cv: Any = None
    n_iter_no_change: int | str = "auto"
    device: str = "cpu"
    callbacks: Any = None
    verbose: int = 0
    random_state: Any = None

    __metadata_request__fit: ClassVar = {"groups": True}
    _fit: ClassVar[Callable[..., Fitted]]
    _model_type: ClassVar[type[Model]]
    _rules: ClassVar[Mapping[str, Rule]] = RULES
    #: As on `Settings`.
    _default_context: ClassVar[str] = "categorical"
    _model: Any = field(init=False)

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
            The training rows, raw: they may hold text, dates and missing values, and
            need no encoding or scaling. They are never modified.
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
        settings = self._settings()
        _check_validation_rows(X_val, y_val, sample_weight_val, settings)
        with self._rollback() as fallback:
            _forget(self.__dict__)
            given = self._given(X, y, sample_weight, settings)
            objective, target = self._learn_target(given)
            data = TrainingData.of(given, objective, target, groups, X)
            validation = None
            if X_val is not None:
                validation = Given.read(
                    self._read(X_val, reset=False),
                    y_val,
                    sample_weight_val,
                    settings.offset_column,
                    argument="sample_weight_val",
                )
            # Once the input is accepted, a failure no longer brings the old fit back.
            accept = partial(_forget, fallback)
            fitted = self._fit(data, validation, settings, accept)
            if settings.cv is not None and not fitted.is_whole:
                fitted = self._refit(data, fitted, settings)
            self._keep(fitted)
        return self

    def _refit(self, data: TrainingData, first: Fitted, settings: Settings) -> Fitted:
        """Fit all the rows, where the splits of `cv` kept some from every member.

        The first fit gives the most epochs, and a regressor's errors on those splits.
        """
        settings = replace(settings, is_refit=True, max_iter=first.n_iter)
        fitted = self._fit(data, None, settings, lambda: None)
        return replace(fitted, spread=first.spread, errors=first.errors)

    def _settings(self) -> Settings:
        """Check the arguments, and return those that a fit reads."""
        check_parameters(self, self._rules)
        resolve_device(self.device)
        names = {each.name for each in fields(Settings)}
        arguments: Any = vars(self) | {"default_context": self._default_context}
        return Settings(**{k: v for k, v in arguments.items() if k in names})

    def _read(self, X: Any, *, reset: bool) -> Any:
        return read_table(X, self, reset=reset)

    def _given(self, X: Any, y: Any, weight: Any, settings: Settings) -> Given:
        source = self._read(X, reset=not self.__sklearn_is_fitted__())
        are_counts = settings.frequency_weights
        return Given.read(
            source, y, weight, settings.offset_column, are_counts=are_counts
        )

    def _keep(self, fitted: Fitted) -> None:
        """Set the attributes that describe a fit."""
        for name, attribute in _ATTRIBUTES.items():
            self.__dict__.pop(attribute, None)
            if (value := getattr(fitted, name)) is not None:
                setattr(self, attribute, value)
        self._name_roles(fitted.model)

    def _name_roles(self, model: Any) -> None:
        if hasattr(model, "roles"):
            self.feature_columns_ = model.feature_names
            self.context_columns_ = model.context_names

    @contextmanager
    def _rollback(self) -> Iterator[dict[str, Any]]:
        """Yield a copy of the attributes, which they become unless the fit succeeds."""
        fallback = dict(vars(self))
        try:
            with plain_torch():
                yield fallback
        except BaseException:
            self.__dict__ = fallback
            raise

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.required = True
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        # It has a line for each training row, from which the row can be rebuilt.
        state.pop("feature_relevance_", None)
        if "_doubts" in state:
            # A model from an earlier release holds those of single rows.
            state["_doubts"] = {k: summary(v) for k, v in state["_doubts"].items()}
        if "_model" in state:
            state["_model"] = self._model.to_state()
        return stamp(state)

    @plain_torch(building=True)
    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copy all the attributes, also those that are never written."""
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__dict__.update(copy.deepcopy(vars(self), memo))
        return twin

    @plain_torch(building=True)
    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(upgrade(state, type(self)))
        if "_model" in state:
            self._model = self._model_type.from_state(self._model, self._objective())


def _check_validation_rows(X: Any, y: Any, weight: Any, settings: Settings) -> None:
    if X is None and y is None and weight is None:
        return
    if X is None or y is None:
        absent = "X_val" if X is None else "y_val"
        raise ValueError(f"{absent} is missing. Pass X_val and y_val together.")
    if not settings.early_stopping:
        raise ValueError(
            "X_val was passed, but early_stopping=False would ignore it. Set "
            "early_stopping=True, or leave X_val out."
        )


def _forget(attributes: dict[str, Any]) -> None:
    """Remove what a fit has set."""
    for name in list(attributes):
        is_public = name.endswith("_") and not name.startswith("_")
        if is_public or name in (*_ATTRIBUTES.values(), "_coding", "_cuts"):
            del attributes[name]


def fitted_of(estimator: NetworkEstimator) -> Fitted:
    """Return all that a fitted estimator has learned."""
    attributes: Any = vars(estimator)
    return Fitted(**{name: attributes.get(key) for name, key in _ATTRIBUTES.items()})


def withholds_novel(estimator: NetworkEstimator, asked: Any) -> bool:
    """Read the argument `abstain_on_novel` for a fitted estimator."""
    (FLAG | AUTO).check(asked, "abstain_on_novel")
    return fitted_of(estimator).withholds_novel if isinstance(asked, str) else asked


def model_of(estimator: Any) -> Any:
    """Return an estimator's fitted model. Later layers have no other way to it."""
    check_is_fitted(estimator)
    return estimator._model


def read_rows(estimator: Any, X: Any) -> Any:
    """Check new rows as a fitted estimator does, and return their data."""
    check_is_fitted(estimator)
    return estimator._read(X, reset=False)


def read_batches(estimator: Any, X: Any) -> tuple[Any, Iterator[np.ndarray]]:
    """Return the data of new rows, and their values a batch at a time."""
    data = read_rows(estimator, X)
    return data, estimator._model.chunks(data)
