"""Compare and hand over labels of any type, dates and time spans included."""

import datetime as dt
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from .cells import plain_array, plain_value


def as_objects(values: Any) -> np.ndarray:
    """Convert to an array of objects, where NumPy would make integers of some dates."""
    if not isinstance(values, list | tuple | pd.Series | pd.Index):
        array = plain_array(np.asarray(values))
        if array.dtype.kind in "mM":
            if np.datetime_data(array.dtype)[0] != "ns":
                return array.astype(object)
            return pd.Index(array.ravel()).to_numpy(object).reshape(array.shape)
    return np.asarray(values, dtype=object)


def comparable(label: Any) -> Any:
    """Return a label that equals its twins: a date in any type or unit is one date."""
    is_time = isinstance(label, dt.date | dt.timedelta | np.datetime64 | np.timedelta64)
    return plain_value(label) if is_time else label


def find_labels(labels: Iterable[Any], classes: Any) -> list[int]:
    """Return the position of each label among `classes`, or -1."""
    known = {comparable(label): k for k, label in enumerate(as_objects(classes))}
    return [known.get(comparable(label), -1) for label in labels]
