"""From a long table of readings to an array of sequences."""

import datetime as dt
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from .._base.arguments import COUNT, NONE, POSITIVE, Rule, check_parameters, one_of
from .._base.disclosure import blur
from .._base.messages import UnseenWarning, counted, some, warn
from .._base.migrations import stamp, upgrade
from .._data.readings import Readings, require
from .._data.sequences import check_size, labelled
from .._data.tables.cells import plain_value
from .._data.tables.columns import Column
from .docstrings import estimator_class

_AUTO_STEPS = 24
_RULES = {
    "step": POSITIVE
    | Rule(
        "'auto' or a time span such as '4h'",
        lambda value: isinstance(value, str | dt.timedelta | np.timedelta64),
    ),
    "n_steps": COUNT | NONE,
    "origin": one_of("auto", "first"),
    "aggregate": one_of("mean", "median", "first", "last", "min", "max", "sum"),
    "variables": NONE
    | Rule(
        "a list of distinct names",
        lambda v: (
            isinstance(v, list | tuple | np.ndarray) and 0 < len(set(v)) == len(v)
        ),
    ),
}


@estimator_class
class SequenceBinner(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Bin a long table of id, time, variable and value into steps of equal width.

    X is a pandas, polars or Arrow table with one reading a row; the output then has a
    row for each id, in order of first appearance. Or X is a list with one such table
    for each subject, as `split_by_id` makes. A list lines up with y, so it is the form
    for ``GridSearchCV``, `SelectiveClassifier` and whatever else splits rows.

    Parameters
    ----------
    id_column, time_column, variable_column, value_column : str
        The names of the four columns; others are ignored. Times are numbers, dates,
        time spans, or text such as "37:05" for hours and minutes.
    step : float, time span or "auto", default="auto"
        The width of a step: a number where times are numbers, else a span such as
        "4h". A step includes its start and not its end. "auto" cuts the longest
        training sequence, rounded up, into `n_steps`, or 24.
    n_steps : int, optional
        Keep this many steps from the start, and leave out later readings. By default
        there are as many as X needs.
    origin : {"auto", "first"}, default="auto"
        Where a subject's steps start. "first" is at its first reading. "auto" is at
        time 0, or for dates at the first reading.
    aggregate : {"mean", "median", "first", "last", "min", "max", "sum"}, \
default="mean"
        Combines a variable's readings within a step.
    variables : list of str, optional
        The variables to keep, in order. By default all those of `fit`, sorted; one
        that first appears later is left out with a warning.

    Attributes
    ----------
    variables_ : list of str
        The variables along the output's last axis.
    step_ : float or pandas.Timedelta
        The width of a step.

    Examples
    --------
    >>> import pandas as pd
    >>> from epiattn_sklearn import SequenceBinner
    >>> readings = pd.DataFrame(
    ...     {
    ...         "id": ["a", "a", "a", "b"],
    ...         "time": ["00:10", "00:50", "01:30", "00:20"],
    ...         "variable": ["pulse", "pulse", "pH", "pulse"],
    ...         "value": [80, 90, 7.3, 60],
    ...     }
    ... )
    >>> X = SequenceBinner(step="1h").fit_transform(readings)
    >>> X.variables, list(X.ids)
    (['pH', 'pulse'], ['a', 'b'])
    >>> X[0]
    array([[ nan, 85. ],
           [ 7.3,  nan]])
    """

    id_column: str = "id"
    time_column: str = "time"
    variable_column: str = "variable"
    value_column: str = "value"
    step: Any = "auto"
    n_steps: int | None = None
    origin: str = "auto"
    aggregate: str = "mean"
    variables: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return stamp({name: _pack(value) for name, value in vars(self).items()})

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in upgrade(state, type(self)).items():
            setattr(self, name, _unpack(value))

    def split_by_id(self, X: Any, ids: Any) -> list[Any]:
        """Cut a long table into one table for each subject. It needs no `fit`.

        Parameters
        ----------
        X : DataFrame of shape (readings, columns)
            The long table. Readings of other ids are left out.
        ids : array-like of shape (rows,)
            The subjects, in the order of their labels. One with no reading gets an
            empty table, with a warning.

        Returns
        -------
        list of DataFrame
            As long as `ids`.
        """
        readings = Readings(X)
        indices, found = readings.labels(self.id_column)
        wanted = [plain_value(label) for label in ids]
        places = found.get_indexer(pd.Index(wanted, dtype=object))
        if absent := [wanted[row] for row in np.flatnonzero(places < 0)]:
            message = (
                f"No reading has the id {some(absent)}; column {self.id_column!r} "
                f"holds {some(found.tolist())}."
            )
            if len(absent) == len(wanted):
                raise ValueError(f"{message} Pass ids of the same type.")
            warn(f"{message} Each such subject gets an empty table.")
        # The last piece is empty, and is where -1 points.
        groups = np.split(indices.argsort(kind="stable"), np.bincount(indices).cumsum())
        return readings.take([groups[place] for place in places])

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the variables, the kind of time and the width of a step.

        Parameters
        ----------
        X : DataFrame, or list of DataFrame
            The readings.
        y : array-like of shape (rows,), optional
            Only checked against the order of the output's rows. With one long table
            it must be a Series indexed by id, unless the table is sorted by id.

        Returns
        -------
        self
            The fitted binner.
        """
        check_parameters(self, _RULES)
        readings = Readings(X)
        if not readings.n_rows:
            raise ValueError("X has no readings. Check the filter that it came from.")
        rules = [readings.rule(name) for name in (self.time_column, self.value_column)]
        if rules[1].kind != "number":
            raise ValueError(
                f"Column {self.value_column!r} must hold numbers, got {rules[1].kind}s."
            )
        subject, n_subjects, ids = self._subjects(readings)
        if y is not None:
            _check_order(y, n_subjects, ids, is_list=readings.sizes is not None)
        names = [str(name) for name in readings.labels(self.variable_column)[1]]
        variables = sorted(set(names))
        if self.variables is not None:
            variables = [str(plain_value(name)) for name in self.variables]
            if absent := [name for name in variables if name not in names]:
                warn(f"variables names {some(absent)}, of which X has no reading.")
        elapsed = self._elapsed(readings, subject, rules[0])
        lengths = pd.Series(elapsed).groupby(subject).max().to_numpy()
        longest = blur([lengths.max()], lengths, decimal=True).item()
        width = self._width(rules[0].kind, longest)
        self._columns = [rule.to_state() for rule in rules]
        self._step = width
        self._fitted_on_list = readings.sizes is not None
        self.step_ = width if rules[0].kind == "number" else pd.Timedelta(seconds=width)
        self.variables_ = variables
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Bin the readings.

        Parameters
        ----------
        X : DataFrame, or list of DataFrame
            The readings.

        Returns
        -------
        ndarray of shape (rows, steps, variables)
            NaN where nothing was read. Its attributes ``ids`` and ``variables`` name
            the first and last axes, and label the classifier's results. ``ids`` is
            None for a list in which some table has no id.
        """
        check_is_fitted(self)
        readings = Readings(X)
        time_rule, value_rule = map(Column.from_state, self._columns)
        subject, n_subjects, ids = self._subjects(readings)
        is_whole = readings.sizes is None and ids is not None
        if (
            is_whole
            and self._fitted_on_list
            and not pd.Index(ids).is_monotonic_increasing
        ):
            raise ValueError(
                "X is one long table, so its subjects would come in order of first "
                "appearance, which may not be that of your labels. Pass "
                "split_by_id(X, ids), as in fit."
            )
        elapsed = self._elapsed(readings, subject, time_rule)
        # The margin keeps 0.3 / 0.1 from falling short of step 3.
        step = np.floor(elapsed / self._step + 1e-9)
        n_steps = self.n_steps or int(min(step.max(initial=0), 1e18)) + 1
        shape = (n_subjects, int(n_steps), len(self.variables_))
        check_size(shape)
        variable = self._variable_indices(readings)
        value = readings.quantities(self.value_column, value_rule)

        kept = np.flatnonzero((variable >= 0) & (step < n_steps) & ~np.isnan(value))
        if self.aggregate in ("first", "last"):
            kept = kept[elapsed[kept].argsort(kind="stable")]
        place = subject[kept], step[kept].astype(int), variable[kept]
        cells = pd.Series(value[kept]).groupby(np.ravel_multi_index(place, shape))
        combined = cells.agg(self.aggregate)
        binned = np.full(shape, np.nan)
        binned.reshape(-1)[combined.index] = combined
        return labelled(binned, ids, list(self.variables_))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the variables, (variables,). The argument is ignored."""
        check_is_fitted(self)
        return np.array(self.variables_, dtype=object)

    def _subjects(self, readings: Readings) -> tuple[np.ndarray, int, pd.Index | None]:
        """Return each reading's output row, the number of rows, and their ids."""
        sizes = readings.sizes
        if sizes is not None and not readings.has(self.id_column):
            return np.arange(len(sizes)).repeat(sizes), len(sizes), None
        indices, ids = readings.labels(self.id_column)
        if sizes is None:
            if not len(ids):
                raise ValueError("X has no readings, and so no subject to put out.")
            return indices, len(ids), ids
        subject = np.arange(len(sizes)).repeat(sizes)
        own = np.zeros(len(sizes), dtype=int)
        own[subject] = indices
        if (mixed := own[subject] != indices).any():
            raise ValueError(
                f"Table {subject[mixed][0]} of X holds several ids. A list takes one "
                "table for each subject: join the tables, or use split_by_id."
            )
        return subject, len(sizes), ids[own] if all(sizes) else None

    def _elapsed(
        self, readings: Readings, subject: np.ndarray, rule: Column
    ) -> np.ndarray:
        """Return each reading's time since its subject's origin."""
        time = readings.quantities(self.time_column, rule)
        require(~np.isnan(time), self.time_column)
        if self.origin == "first" or rule.kind == "date":
            return time - pd.Series(time).groupby(subject).transform("min").to_numpy()
        if early := int(np.count_nonzero(time < 0)):
            raise ValueError(
                f"Column {self.time_column!r} is negative in {counted(early, 'row')}, "
                "and steps start at 0. Drop or shift them, or set origin='first'."
            )
        return time

    def _width(self, kind: str, longest: float) -> float:
        """Return the width of a step, in seconds unless times are plain numbers."""
        if isinstance(self.step, str) and self.step == "auto":
            # A little wider, so that the last reading falls inside the last step.
            return float(longest * (1 + 1e-6) / (self.n_steps or _AUTO_STEPS)) or 1.0
        is_span = isinstance(self.step, str | dt.timedelta | np.timedelta64)
        if is_span == (kind == "number"):
            wanted = "a number in their unit" if is_span else "a time span such as '4h'"
            raise ValueError(
                f"Column {self.time_column!r} holds {kind}s, so step must be {wanted}; "
                f"got {self.step!r}."
            )
        if not is_span:
            return float(self.step)
        seconds = pd.to_timedelta(self.step, errors="coerce").total_seconds()
        if not seconds >= 1e-6:
            raise ValueError(
                f"step must be a positive time span such as '4h', got {self.step!r}."
            )
        return float(seconds)

    def _variable_indices(self, readings: Readings) -> np.ndarray:
        indices, labels = readings.labels(self.variable_column)
        names = pd.Index([str(label) for label in labels], dtype=object)
        places = pd.Index(self.variables_, dtype=object).get_indexer(names)
        if self.variables is None and (new := names[places < 0].tolist()):
            warn(
                f"The readings of {some(new)} are left out, since fit saw none. To "
                "silence this, list the variables to keep in variables.",
                UnseenWarning,
            )
        return np.asarray(places[indices])


def _pack(value: Any) -> Any:
    """Describe a time span in plain numbers, since skops cannot load one back."""
    if isinstance(value, pd.Timedelta):
        return {"Timedelta": [int(value.to_numpy().view(np.int64)), value.unit]}
    if isinstance(value, dt.timedelta):
        return {"timedelta": [value.days, value.seconds, value.microseconds]}
    return value


def _unpack(value: Any) -> Any:
    match value:
        case {"Timedelta": [ticks, unit]}:
            return pd.Timedelta(np.timedelta64(ticks, unit))
        case {"timedelta": parts}:
            return dt.timedelta(*parts)
    return value


def _check_order(
    y: Any, n_subjects: int, ids: pd.Index | None, *, is_list: bool
) -> None:
    """Refuse labels that may not line up with the subjects."""
    remedy = "Pass split_by_id(X, ids) in place of X, with the ids in the order of y."
    if len(y) != n_subjects:
        raise ValueError(
            f"X has {counted(n_subjects, 'subject')}, but y has "
            f"{counted(len(y), 'label')}. {remedy}"
        )
    if ids is None:
        return
    if isinstance(y, pd.Series | pd.DataFrame) and y.index.isin(ids).all():
        aligned = (y.index.astype(object) == ids.astype(object)).all()
    elif is_list:
        aligned = True
    else:
        # Labels come sorted by id or as the ids appear. Here the two agree.
        aligned = ids.is_monotonic_increasing
    if not aligned:
        raise ValueError(
            f"The subjects of X appear in the order {some(ids.tolist())}, and y is not "
            f"indexed by them in that order. {remedy} Where a list already lines up "
            "with y, whose index only looks like the ids, pass y.to_numpy()."
        )
