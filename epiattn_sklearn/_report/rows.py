"""The rows that a report is about, their groups, and what the model says of them."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV

from .._base.disclosure import blur
from .._base.estimates import Estimate
from .._data.grouping import grouping_name, read_grouping
from .._data.rows import WeightedRows
from .._data.tables.cells import find_labels
from .._estimators.selective import SelectiveClassifier
from .._estimators.wrappers import Resolved
from ..metrics._arrays import read_predictions
from ..metrics._calibration import Outcomes
from ..metrics._cells import Partition, cut, cut_frame, of_levels
from ..metrics._ranking import Scores, scores_of

_MAX_GROUPS = 50

#: By name, each row's group as an index, and the groups.
Groupings = dict[str, tuple[np.ndarray, pd.Index]]


class Scored(ABC):
    """The rows of positive weight. Each kind of target has a subclass.

    A *prediction* has numbers, (rows,), or probabilities in the order of `classes`.
    """

    #: Numbers in y's units, or the position of each class.
    truth: np.ndarray
    prediction: np.ndarray
    answer: np.ndarray
    outcomes: Outcomes
    #: What the model predicts, and what a probability is of, in words.
    aim: str
    event_words: str
    #: None for a regressor.
    classes: list[Any] | None = None
    #: Whether every row's true class is known.
    has_labels = False
    #: The time by which a survival model's risks are scored.
    horizon: float | None = None
    #: The wrapper whose probabilities are scored, if they are not the network's.
    calibrator: CalibratedClassifierCV | None = None
    #: The threshold asked for, or else that of the outermost threshold classifier.
    threshold: float | None = None
    #: The position of the class on whose probability it lies.
    positive: int = 1
    #: The wrapper with a certified rule, and the rows that it leaves unanswered.
    selective: SelectiveClassifier | None = None
    withheld: Any = None
    #: Whether a threshold classifier round that wrapper changes its answers.
    is_overruled: bool = False
    #: Where an uncertain regressor's 90% interval holds y.
    covered: Any = None

    def __init__(self, model: Resolved, kept: WeightedRows) -> None:
        self.kept, self.weights = kept, kept.weights
        self.fitted, self.values = model.fitted, model.values
        #: It was known beforehand, so the constant has it too.
        self.offset = self.values[:, list(self.fitted.roles.offsets)].sum(axis=1)
        self.offset /= self.fitted.objective.step or 1

    @abstractmethod
    def constant(self) -> np.ndarray:
        """Return the constant prediction that is best for these very rows."""

    @abstractmethod
    def in_group(self, rows: np.ndarray, is_mixed: bool) -> dict[str, Estimate]:
        """Return the measures of some rows, which are of one class unless mixed."""

    @abstractmethod
    def predict(self, rival: Any, X: Any, name: str) -> np.ndarray:
        """Return the prediction of another model, for which X has these rows."""

    def read(self, stated: Any, name: str) -> np.ndarray:
        """Check a prediction for all the given rows, and return that for these."""
        n_classes = None if self.classes is None else len(self.classes)
        found = read_predictions(stated, self.kept.n_given, name, n_classes)
        if isinstance(stated, pd.DataFrame) and self.classes:
            places = find_labels(self.classes, stated.columns)
            found = found if min(places) < 0 else found[:, places]
        if self.classes and np.isin(found, [0, 1]).all():
            raise ValueError(
                f"{name} holds only 0 and 1, which as probabilities would get a huge "
                "log loss. Pass the model itself, or the result of its predict_proba."
            )
        return found[self.kept.origin]

    def scores(self, prediction: np.ndarray) -> Scores:
        """Score a prediction on these rows."""
        return scores_of(prediction, self.truth, self.weights, self.outcomes.objective)

    def remarks(self, scores: pd.DataFrame) -> list[str]:
        """Return the sentences of the summary that only this kind of target has."""
        return []

    def over_time(self, groupings: Groupings) -> pd.DataFrame:
        """Return each group's risks over the follow-up, which only survival has."""
        return pd.DataFrame()

    @property
    def in_logs(self) -> bool:
        """Whether the model has a log link."""
        return bool(self.fitted.objective.has_log_link)

    @property
    def is_binary(self) -> bool:
        """Whether there are two classes."""
        return self.classes is not None and len(self.classes) == 2

    @property
    def in_shares(self) -> bool:
        """Whether calibration is about how often something happens."""
        return self.classes is not None or self.outcomes.quantile is not None

    @property
    def is_amount(self) -> bool:
        """Whether the model predicts the mean of a rate or of a positive amount."""
        return self.in_logs and self.classes is None and bool(self.truth.any())

    @property
    def event(self) -> np.ndarray:
        """Which rows are of the positive class."""
        return np.asarray(self.truth == self.positive)


def read_groupings(by: Any, X: Any, scored: Scored) -> Groupings:
    """Return the groupings that the user asked for, after those of every report."""
    kept = scored.kept
    found = {"": (np.zeros_like(kept.origin), pd.Index(["all rows"]))}
    if scored.has_labels:
        found["true class"] = scored.truth, pd.Index(scored.classes, dtype=object)
    are_names = isinstance(by, list) and len(by) < min(kept.n_given, _MAX_GROUPS)
    for each in () if by is None else by if are_names else [by]:
        indices, groups = read_grouping(each, X, kept.n_given, _MAX_GROUPS)
        label = grouping_name(each, X)
        name = "group" if label is None else str(label)
        found[f"{name} (given)" if name in found else name] = (
            indices[kept.origin],
            groups,
        )
    return found


def read_cells(
    X: Any, scored: Scored, groupings: Groupings, *, is_transformed: bool
) -> dict[str, Partition]:
    """Cut every column of X, whether or not the model reads it, and every grouping."""
    is_frame, found = hasattr(X, "columns"), {}
    # Behind a scaler or an encoder, the user's own columns say more than the model's.
    if not (is_frame and is_transformed):
        found = _of_model(scored)
    if is_frame:
        found |= cut_frame(X, scored.kept, known=found)
    for name, (indices, groups) in groupings.items():
        if name not in ("", "true class"):
            cells = of_levels(indices, groups, scored.weights)
            if name not in found:
                found[name] = cells
            elif not _is_same(cells, found[name]):
                found[f"{name} (groups)"] = cells
    return {name: cells for name, cells in found.items() if len(cells.labels) > 1}


def blurred_values(scored: Scored) -> np.ndarray:
    """Return the rows with numbers at which a curve can be drawn for all to see."""
    values, plain = scored.values.copy(), scored.fitted.plain(scored.values)
    for column in np.flatnonzero(scored.fitted.grid.numeric):
        if len(cells := plain[is_plain := ~np.isnan(plain[:, column]), column]):
            way = np.where(cells > cells.min(), 1, -1)
            values[is_plain, column] = blur(cells, cells, way)
    return values


def _is_same(first: Partition, second: Partition) -> bool:
    pairs = np.unique(first.indices * len(second.labels) + second.indices)
    return len(pairs) == len(first.labels) == len(second.labels)


def _of_model(scored: Scored) -> dict[str, Partition]:
    schema, found = scored.fitted.schema, {}
    shown = schema.decode(scored.values)
    for column, name in enumerate(schema.names):
        if (levels := schema.levels[column]) is None:
            special = scored.fitted.grid.special_values(column)
            found[name] = cut(shown[name], scored.weights, special)
            continue
        cells = scored.values[:, column]
        indices = np.where(cells < 0, len(levels), cells)
        indices = np.nan_to_num(indices, nan=len(levels) + 1).astype(int)
        groups = [*levels, "an unseen level", np.nan]
        found[name] = of_levels(indices, groups, scored.weights)
    return found
