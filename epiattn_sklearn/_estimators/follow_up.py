"""The steps of `fit` for a time to an event: from subjects to person-periods."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from torch import Generator

from .._base.splits import validation_masks
from .._data.events import Events, read_events
from .._data.support import effective_rows
from .._data.tables import Table, read_table
from .._data.vectors import read_weights
from .._glm.objectives import Hazards, Target
from .._glm.objectives.periods import Periods
from .._network.models.hazards import (
    HazardModel,
    in_periods,
    learn_covariance,
    log_factors,
    of_period,
    with_time,
)
from .._network.models.importance import shuffle_effects
from .._network.models.table import TableModel
from .._network.modules.recipe import Recipe
from .._network.modules.timing import make_proportional
from .._network.training import OwnRows, Rows
from .._network.training.batches import Inputs
from .._network.training.data import FitState, HeldOut, Split, TrainingData
from .hazard import HazardAtTime
from .table import TableEstimator

#: At most this many subjects set the scale of relevance. A share of them is shuffled in
#: each period for the importances, and fewer in a wide table.
_SAMPLE_ROWS, _IMPORTANCE_CELLS = 1024, 100_000


@dataclass(frozen=True, kw_only=True)
class PersonPeriods(TrainingData):
    """A row for each subject and period. Only `rows` still has one a subject."""

    subjects: TrainingData
    #: Each row's position among the `subjects`.
    subject: np.ndarray


class FollowUpEstimator(TableEstimator):
    """Fits a table network to the hazard in each period, with time as context."""

    _fitted_state = (*TableEstimator._fitted_state, "_cuts")  # noqa: SLF001
    _model_type = HazardModel
    _is_precise = False

    @property
    def _periods(self) -> Periods:
        return Periods(**self._cuts)

    def _objective(self) -> Hazards:
        return Hazards()

    def _training_data(
        self,
        source: Any,
        y: Any,
        sample_weight: Any,
        read_target: Callable[..., np.ndarray],
        *,
        whole: bool = True,
    ) -> TrainingData:
        def read(kept: np.ndarray, weight: np.ndarray, offset: Any) -> np.ndarray:
            return read_target(read_events(y, source.n_rows, "y", kept), weight, offset)

        return super()._training_data(
            source, np.arange(source.n_rows), sample_weight, read
        )

    def _learn_target(self, y: Events, weight: np.ndarray, offset: Any) -> np.ndarray:
        periods = Periods.learn(y, weight, are_counts=self.frequency_weights)
        self._cuts = asdict(periods)
        return periods.exits(y)

    def _choose_columns(self, data: TrainingData) -> TrainingData:
        periods = self._periods
        subject, period, exposure = periods.at_risk(data.target.values)
        target = data.target.take(subject)._replace(values=exposure)
        values = in_periods(data.values[subject], period)
        columns = with_time(data.columns, periods.n_periods, data.rows.n_columns)
        growth = target.weight.sum() / data.target.weight.sum()
        changed = {
            "origin": data.origin[subject],
            "target": target,
            "weighing": data.objective.weigh(target, whole=True),
            "n_observed": round(data.n_observed * growth),
            "values": values,
            "columns": columns._replace(inputs=columns.grid.locate_all(values)),
        }
        rows = PersonPeriods(**vars(data) | changed, subjects=data, subject=subject)
        return super()._choose_columns(rows)

    def _recipe(self, data: Any) -> Recipe:
        recipe, n_subjects = super()._recipe(data), data.subjects.n_observed
        # A crowded table is one with few subjects, however many periods each lasts.
        few = super()._recipe(replace(data, n_observed=n_subjects))
        return replace(
            few,
            n_rows=recipe.n_rows,
            sparsity=recipe.sparsity,
            rare_rows=recipe.rare_rows * data.n_observed / n_subjects,
        )

    def _build(self, data: Any, generator: Generator) -> tuple[TableModel, Inputs]:
        # The histograms describe the subjects, and not those who lasted longest.
        weight = data.target.weight / np.bincount(data.subject)[data.subject]
        once = replace(data, target=data.target._replace(weight=weight))
        model, inputs = super()._build(once, generator)
        weight = data.subjects.target.weight
        support = replace(
            model.support,
            has_empty_rows=bool(np.isnan(data.subjects.values).all(axis=1).any()),
            n_rows=effective_rows(weight),
            is_weighted=bool(np.ptp(weight)),
        )
        parts = model.schema, model.grid, model.network, model.objective
        return HazardModel(*parts, support), inputs

    def _name_roles(self, model: TableModel) -> None:
        self.feature_columns_ = model.feature_names
        self.context_columns_ = model.context_names[:-1]

    def _hold_out(
        self, model: Any, data: Any, inputs: Inputs, X: Any, rng: np.random.Generator
    ) -> Split:
        if not self.early_stopping:
            return super()._hold_out(model, data, inputs, X, rng)
        subjects = data.subjects
        trains, validates = validation_masks(
            model.objective.strata(subjects.target.values),
            subjects.target.weight,
            subjects.groups,
            n_members=model.n_members,
            fraction=self.validation_fraction,
            cv=self.cv,
            X=X,
            origin=subjects.origin,
            rng=rng,
        )
        y, weight, _ = target = data.weighted
        training = Rows(inputs, y, trains[data.subject] * weight[:, None])
        if validates is None:
            return Split(training)
        unseen = validates[data.subject]
        validation = OwnRows(inputs, y, unseen * weight[:, None])
        return Split(training, validation, HeldOut(data.values, target, unseen))

    def _given_split(
        self, model: Any, data: Any, inputs: Inputs, X: Any, y: Any, sample_weight: Any
    ) -> Split:
        training = Rows.for_all(
            inputs, data.target.values, data.weighted.weight, model.n_members
        )
        table = read_table(X, self, reset=False)
        weight = read_weights(sample_weight, table.n_rows, "sample_weight_val")
        kept = np.flatnonzero(weight)
        events, table = read_events(y, table.n_rows, "y_val", kept), table.take(kept)
        periods = self._periods
        subject, period, exposure = periods.at_risk(periods.exits(events))
        values = in_periods(data.subjects.columns.schema.encode(table)[subject], period)
        target = Target.of(exposure, weight[kept][subject] / weight.max())
        if (offset := self._read_offset(table)) is not None:
            target = target._replace(offset=offset[subject])
        located = model.training_inputs(values)
        validation = Rows.for_all(located, exposure, target.weight, model.n_members)
        unseen = np.ones((len(values), model.n_members), dtype=bool)
        return Split(training, validation, HeldOut(values, target, unseen))

    def _train(self, fit: FitState) -> int:
        n_epochs, found = super()._train(fit), fit.data.screening
        if found and found.additive[-1] > 0.5 and self.sparsity != 0:
            make_proportional(self._model.network)
        return n_epochs

    def _calibrate(self, fit: Any, held_out: HeldOut | None) -> None:
        subjects = fit.data.subjects
        factors = np.exp(log_factors(self._model, subjects.values))
        exits, weight, _ = subjects.weighted
        self._cuts["baseline"] = self._periods.rates(exits, weight, factors)

    def _summarise(self, fit: Any) -> None:
        data, model = fit.data, self._model
        subjects, n_periods = data.subjects, self._periods.n_periods
        sample = subjects.values[subjects.sample(fit.rng)][:_SAMPLE_ROWS]
        model.scale_relevance(in_periods(sample, np.arange(len(sample)) % n_periods))
        models, size = self._by_period(), -(-len(sample) // n_periods)
        size = int(
            np.clip(_IMPORTANCE_CELLS // sample.shape[1] ** 2, 32, max(size, 32))
        )
        effects = sum(shuffle_effects(own, sample[:size], fit.rng) for own in models)
        importances = np.zeros(self.n_features_in_)
        importances[model.schema.positions[:-1]] = effects if np.any(effects) else 1
        self.feature_importances_ = importances / importances.sum()
        model.covariance = learn_covariance(
            model, data.values, data.counted, data.subject, data.row_groups
        )
        self._n_rows_seen = subjects.n_observed
        if self.store_relevance:
            each = (HazardAtTime.of(self, own, None) for own in models)
            total: Any = sum(view.relevance_in(subjects) for view in each)
            self.feature_relevance_ = total / len(models)

    def _by_period(self) -> list[TableModel]:
        """Return a model for each period, or just one if no gate changes."""
        n_periods = self._periods.n_periods if self._model.steers[-1] else 1
        return [of_period(self._model, period) for period in range(n_periods)]

    def _read(self, X: Any, *, reset: bool) -> Table:
        if not reset:
            raise TypeError(
                f"The effects of {type(self).__name__} may change with time, so this "
                "needs its view at one time. Pass model.at(time); of a Pipeline, "
                "make_pipeline(pipeline[:-1], pipeline[-1].at(time))."
            )
        return super()._read(X, reset=True)
