"""The half of a regressor that also learns how far it errs in each row."""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Generator

from .._base.arguments import SHARE, one_of
from .._base.batches import stack_rows
from .._base.messages import counted, warn
from .._network.models.spread import (
    Errors,
    Spread,
    error_sizes,
    measure,
    measure_errors,
    spread_from_state,
    spread_state,
    start_spread,
)
from .._network.models.table import TableModel
from .._network.training import Rows, train
from .._network.training.columns import train_model
from .._network.training.data import FitState, HeldOut, Split, TrainingData
from .._network.training.schedule import plan_chunk
from ..nn._ambient import plain_torch
from .abstention.uncertainty import doubt_frame, limit_for, read_rule
from .regression import NetworkRegressor

_CRITERIA = one_of("std", "total", "aleatoric", "epistemic")
#: With no rows to stop on, longer training would learn the errors by heart.
_BLIND_EPOCHS = 15
#: A stream's intervals rest on its last chunk, and on at least this many rows.
_STREAM_ROWS = 1000


class SpreadRegressor(NetworkRegressor):
    """A table regressor with a second network, for the size of its errors.

    That network's members hold out the same rows as the first one's. So such a row has
    a prediction and a spread that were both made without it, and sets the intervals.
    """

    _fitted_state = (
        *NetworkRegressor._fitted_state,  # noqa: SLF001
        "_spread",
        "_spread_progress",
        "_errors",
        "_held_out",
    )
    # Its draws and second network already double the time of a fit.
    _is_precise = False
    _spread: TableModel
    _spread_progress: dict[str, np.ndarray] | None = None
    _errors: Errors
    #: Whether `_errors` are from rows that the model had not trained on.
    _held_out: bool

    def _train(self, fit: FitState) -> int:
        n_epochs = super()._train(fit)
        model, data, (rows, validation, held_out) = self._model, fit.data, fit.split
        is_own = held_out is not None and held_out.values is data.values
        unseen = held_out.unseen if held_out and is_own else None
        sizes = error_sizes(model, data.values, data.target.values, unseen)
        self._spread = start_spread(model, sizes, data.weighted.weight, fit.generator)
        rows, schedule = (
            self._retarget(rows, sizes),
            replace(fit.schedule, callbacks=()),
        )
        if validation is None or held_out is None:
            schedule = replace(schedule, max_epochs=min(self.max_iter, _BLIND_EPOCHS))
        else:
            if not is_own:
                sizes = error_sizes(
                    model, held_out.values, held_out.target.values, None
                )
            validation = self._retarget(validation, sizes)
        fit = fit._replace(split=Split(rows, validation), schedule=schedule)
        train_model(self._spread.network, self._spread.objective, fit)
        return n_epochs

    def _retarget(self, rows: Rows, sizes: np.ndarray) -> Rows:
        rows, objective = copy.copy(rows), self._spread.objective
        rows.target = torch.from_numpy(objective.encode(sizes, len(sizes), "")).float()
        return rows

    def _encode_chunk(self, data: TrainingData) -> TrainingData:
        """Test on the next chunk of a stream, which is held out until it trains."""
        data = super()._encode_chunk(data)
        if self._model.objective.step:
            errors = self._errors_on(data, self._randomness(self._n_rows_seen)[0])
            if self._held_out:
                errors = errors.before(self._errors, _STREAM_ROWS)
            self._errors, self._held_out = errors, True
        else:
            # Until y varied, there were no errors to learn from.
            for name in ("_spread", "_spread_progress", "_errors", "_held_out"):
                self.__dict__.pop(name, None)
        return data

    def _train_on_chunk(self, data: TrainingData, rng: np.random.Generator) -> None:
        model, n_rows, weight = self._model, self._n_rows_seen, data.weighted.weight
        generator = Generator().manual_seed(int(rng.integers(2**63)))
        sizes = error_sizes(model, data.values, data.target.values, None)
        if hasattr(self, "_spread") and self._spread.objective.step:
            objective = copy.copy(self._spread.objective)
            self._spread = self._spread.continued(n_rows, objective)
        else:
            self._spread = start_spread(model, sizes, weight, generator)
        inputs = model.training_inputs(data.values)
        rows = Rows.for_all(inputs, sizes, weight, model.n_members)
        schedule = plan_chunk(self, rows.n_rows, max(0, n_rows - rows.n_rows))
        self._spread_progress = train(
            self._spread.network,
            self._spread.objective,
            self._retarget(rows, sizes),
            None,
            replace(schedule, n_rows=n_rows, callbacks=(), verbose=False),
            generator,
            self._spread_progress,
            streaming=True,
        ).progress

    def _measure_errors(self, fit: FitState, held_out: HeldOut | None) -> None:
        if not fit.data.whole:
            self._train_on_chunk(fit.data, fit.rng)
        if held_out is not None:
            self._errors = measure_errors(self._model, self._spread, *held_out)
            self._held_out = True
        elif not hasattr(self, "_errors"):
            self._errors, self._held_out = self._errors_on(fit.data, fit.rng), False

    def _errors_on(self, data: TrainingData, rng: np.random.Generator) -> Errors:
        rows = data.sample(rng)
        unseen = np.ones((len(rows), self._model.n_members), dtype=bool)
        target = data.weighted.take(rows)
        return measure_errors(
            self._model, self._spread, data.values[rows], target, unseen
        )

    def _in_units(self, aleatoric: np.ndarray, epistemic: np.ndarray) -> dict[str, Any]:
        """Return the measures of doubt as users see them."""
        scale = self._model.objective.unit * math.sqrt(self._errors.factor)
        variances = {"aleatoric": aleatoric, "epistemic": epistemic}
        variances["total"] = aleatoric + epistemic
        # The square of a huge unit may be infinite where the unit is not.
        with np.errstate(over="ignore"):
            found = {name: v * scale * scale for name, v in variances.items()}
        return found | {"std": np.sqrt(variances["total"]) * scale}

    def _doubt(self, passes: Iterator[np.ndarray], n_rows: int) -> dict[str, Any]:
        """Return each row's "prediction", its doubt and whether it is "novel"."""
        model = self._model
        each = (
            measure(model, self._spread, v) | {"novel": model.novel(v)} for v in passes
        )
        found = stack_rows(each, n_rows)
        return found | self._in_units(found["aleatoric"], found["epistemic"])

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "_spread" in state:
            state["_spread"] = spread_state(self._spread)
            state["_errors"] = self._errors._asdict()
        return state

    @plain_torch(building=True)
    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_spread" in state:
            self._spread = spread_from_state(vars(self)["_spread"])
            self._errors = Errors(**state["_errors"])

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return each row's prediction in y's units, and perhaps its likely error.

        A row's answer never depends on the rows beside it.

        Parameters
        ----------
        X : array-like of shape (rows, columns)
            Rows like those given to `fit`.
        return_std : bool, default=False
            Also return the spread.

        Returns
        -------
        prediction : ndarray of shape (rows,)
        std : ndarray of shape (rows,)
            The root mean square of y less the prediction, in rows like this one. Only
            with `return_std`.
        """
        if not return_std:
            return super().predict(X)
        data, passes = self._passes(X)
        doubt = self._doubt(passes, data.n_rows)
        return doubt["prediction"], doubt["std"]

    def predict_interval(self, X: Any, confidence_level: float = 0.9) -> np.ndarray:
        """Return a range for each row that should hold its y.

        The width follows the row's spread. The shape and scale are those of the errors
        on the rows that `fit` held out, so skewed errors give a skewed interval. That
        is an estimate: for a guarantee, wrap the regressor in MAPIE.

        Parameters
        ----------
        X : array-like of shape (rows, columns)
            Rows like those given to `fit`.
        confidence_level : float, default=0.9
            The share of rows, by their training weights, that the ranges should hold.
            A warning says when too few rows were held out to tell.

        Returns
        -------
        ndarray of shape (rows, 2)
            The lower and upper ends, with the prediction between them. Under a log
            link they are never negative.
        """
        SHARE.check(confidence_level, "confidence_level")
        data, passes = self._passes(X)
        doubt = self._doubt(passes, data.n_rows)
        self._warn_if_narrow(confidence_level)
        reach = doubt["std"][:, None] * self._errors.bounds(confidence_level)
        ends = np.asarray(doubt["prediction"][:, None] + reach)
        return ends.clip(0) if self._model.objective.has_log_link else ends

    def _warn_if_narrow(self, level: float) -> None:
        n_rows, needed = len(self._errors.error), round(2 / (1 - level)) - 1
        if not self._model.objective.step:
            return
        if not self._held_out:
            warn(
                "No rows were held out, so these intervals rest on training errors and "
                "are probably too narrow. Fit with early_stopping=True or, in a "
                "stream, call partial_fit again on new rows."
            )
        elif n_rows < needed:
            warn(
                f"These intervals rest on {counted(n_rows, 'held-out row')}, and a "
                f"confidence_level of {level:g} needs {needed:,}, so they are probably "
                "too narrow. Lower the level, or hold out more rows."
            )

    def predict_uncertainty(self, X: Any) -> pd.DataFrame:
        """Measure the doubt about each row.

        Parameters
        ----------
        X : array-like of shape (rows, columns)
            Rows like those given to `fit`.

        Returns
        -------
        DataFrame of shape (rows, 5)
            ``aleatoric`` is the variance of the error that is usual in such rows, and
            ``epistemic`` that of the prediction over members and draws. Both are in
            y's units squared, and are scaled together so that their sum, ``total``,
            matches the squared errors on held-out rows. ``std`` is its root. ``novel``
            is true where a row has an unseen level, no value at all, or a number
            beyond its training range by more than half that range. The spread need
            not grow there.
        """
        data, passes = self._passes(X)
        return doubt_frame(self._doubt(passes, data.n_rows), data.index)

    def predict_with_abstain(
        self,
        X: Any,
        *,
        coverage: float | None = None,
        max_uncertainty: float | None = None,
        criterion: str = "std",
        abstain_on_novel: bool = False,
        return_mask: bool = False,
    ) -> Any:
        """Predict, but answer NaN for the most doubtful rows.

        Give at most one of `coverage` and `max_uncertainty`.

        Parameters
        ----------
        X : array-like of shape (rows, columns)
            Rows like those given to `fit`.
        coverage : float, optional
            About this share of rows is answered, 0.9 if no rule is given. The
            threshold comes from the rows that `fit` held out, never from `X`.
        max_uncertainty : float, optional
            Answer where the criterion is at most this.
        criterion : {"std", "total", "aleatoric", "epistemic"}, default="std"
            The measure of doubt, a column of `predict_uncertainty`.
        abstain_on_novel : bool, default=False
            Also withhold the rows that `predict_uncertainty` calls novel.
        return_mask : bool, default=False
            Also return where the answer was withheld.

        Returns
        -------
        prediction : ndarray of shape (rows,)
            NaN in a withheld row.
        withheld : boolean ndarray of shape (rows,)
            Only with `return_mask`.
        """
        data, passes = self._passes(X)
        _CRITERIA.check(criterion, "criterion")
        name, limit = read_rule(coverage=coverage, max_uncertainty=max_uncertainty)
        if name == "coverage":
            reference = self._in_units(self._errors.aleatoric, self._errors.epistemic)
            if criterion == "epistemic" and not self._errors.epistemic.any():
                raise ValueError(
                    "criterion='epistemic' cannot rank rows, since all of this model's "
                    "members and draws agree. Use criterion='std', or fit with "
                    "n_estimators of 2 or more."
                )
            limit = limit_for(limit, reference[criterion])
        doubt = self._doubt(passes, data.n_rows)
        withheld = doubt[criterion] > limit
        if abstain_on_novel:
            withheld |= doubt["novel"]
        prediction = np.where(withheld, np.nan, doubt["prediction"])
        return (prediction, withheld) if return_mask else prediction


def spread_of(estimator: Any) -> tuple[Spread, Errors] | None:
    """Return what sets a fitted estimator's spread and intervals, if it has any."""
    if not isinstance(estimator, SpreadRegressor):
        return None
    scale = estimator._in_units(np.ones(1), np.zeros(1))["std"].item()  # noqa: SLF001
    return Spread(estimator._spread, scale), estimator._errors  # noqa: SLF001
