"""A survival model at one time."""

from typing import Any, NoReturn, Self, cast

import numpy as np

from .._base.batches import stack_array
from .._glm.objectives import Hazards
from .._network.models.table import TableModel
from .base import read_batches
from .table import TableEstimator

_SHARED = (
    "n_features_in_",
    "feature_names_in_",
    "feature_importances_",
    "frequency_weights",
    "_n_rows_seen",
)


class HazardAtTime(TableEstimator):
    """The result of a survival model's `at`, whose output is the log hazard at `time`.

    It is a table model in its own right, on X's columns. Its `feature_importances_` are
    those of the whole follow-up.
    """

    _baseline: float

    def __init__(self, time: float | None = None) -> None:
        self.time = time

    @classmethod
    def of(cls, whole: TableEstimator, model: TableModel, time: float | None) -> Self:
        """Return the view of a survival estimator that holds this `model`."""
        view = cls(time)
        view.__dict__.update({k: v for k, v in vars(whole).items() if k in _SHARED})
        view._model, view._baseline = model, cast(Hazards, model.objective).unit
        view._name_roles(model)
        return view

    def _objective(self) -> Hazards:
        return Hazards(unit=self._baseline)

    def fit(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Refuse, as a view has no fit of its own."""
        raise TypeError(
            "The view of a survival model at one time cannot be refitted. Use the "
            "survival model itself, with a y of events and times."
        )

    # Whatever refits a copy sets its arguments first, and should say the same.
    set_params = fit

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's hazard, (rows,), in events for each unit of y's time."""
        table, batches = read_batches(self, X)
        return stack_array(map(self._model.predict, batches), table.n_rows)
