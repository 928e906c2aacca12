"""A target of times to an event, some of them censored."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from .._base.messages import counted, some
from .tables.table import as_frame
from .vectors import read_quantities

_FORM = (
    "Pass a frame or a structured array of two fields: whether the event was seen, "
    "and then the time of the event or of censoring"
)


class Events(NamedTuple):
    """How each subject's follow-up ended, (subjects,) each."""

    #: True for an event, and False for censoring.
    event: np.ndarray
    time: np.ndarray

    def take(self, rows: Any) -> "Events":
        """Return the events of these subjects."""
        return Events(self.event[rows], self.time[rows])


def read_events(
    y: Any, n_rows: int, argument: str = "y", kept: np.ndarray | None = None
) -> Events:
    """Check the two fields of a survival target, in all its rows or those `kept`."""
    flags, times = _fields(y, argument)
    if len(flags) != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: {argument} has "
            f"{counted(len(flags), 'subject')} for {counted(n_rows, 'row')}. Pass an "
            "event and a time for each row."
        )
    if kept is not None:
        flags, times = flags[kept], times[kept]
    first, second = (pd.unique(v[~pd.isna(v)]) for v in (flags, times))
    ends_in_flags = _are_flags(second) or len(first) > len(second) == 2
    if times.dtype == bool or (ends_in_flags and not _are_flags(first)):
        raise ValueError(f"The fields of {argument} look swapped. {_FORM}.")
    if not _are_flags(first):
        kinds = " Competing risks are not supported: other kinds count as censoring."
        raise ValueError(
            f"The first field of {argument} must be True or 1 for an event, and False "
            f"or 0 for censoring, but it holds {some(first.tolist())}. Compare it with "
            "the code of the event that you want, as in status == 2 or "
            f"status == 'dead'.{kinds * (len(first) > 2)}"
        )
    event = read_quantities(flags, len(flags), f"The event in {argument}") == 1
    time = read_quantities(times, len(times), f"The time in {argument}")
    if len(bad := np.flatnonzero(time < 0)):
        raise ValueError(
            f"The time in {argument} is negative in {counted(len(bad), 'row')}, first "
            f"{time[bad[0]]:g} at position {bad[0]}. Count time from the start of "
            "follow-up, and mark censoring in the first field."
        )
    return Events(event, time)


def _are_flags(distinct: np.ndarray) -> bool:
    if distinct.dtype.kind not in "biufO" or len(distinct) > 2:
        return False
    return all(value in (0, 1) for value in distinct.tolist())


def _fields(y: Any, argument: str) -> list[np.ndarray]:
    if y is None:
        raise ValueError(
            f"This estimator requires {argument} to be passed, but the target "
            f"{argument} is None. {_FORM}."
        )
    if isinstance(y, pd.DataFrame):
        fields = [y.iloc[:, j].to_numpy() for j in range(y.shape[1])]
    elif isinstance(frame := as_frame(y), nw.DataFrame):
        fields = [column.to_numpy() for column in frame.iter_columns()]
    else:
        array = np.array(y, object) if isinstance(y, list | tuple) else np.asarray(y)
        if array.dtype.names and array.ndim == 1:
            fields = [array[name] for name in array.dtype.names]
        else:
            fields = list(array.T) if array.ndim == 2 else [array]
    if len(fields) != 2:
        limit = " Late entry is not supported." * (len(fields) == 3)
        raise ValueError(
            f"{argument} has {counted(len(fields), 'field')}. {_FORM}, as in "
            f"frame[['event', 'time']].{limit}"
        )
    return fields
