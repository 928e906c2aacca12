"""Gather the results of many passes."""

from collections.abc import Iterator

import numpy as np


def stack_rows(
    parts: Iterator[dict[str, np.ndarray]], n_rows: int
) -> dict[str, np.ndarray]:
    """Copy each pass's arrays, rows first, into arrays for all `n_rows`.

    Small results kept between the passes' large temporaries would fragment the heap,
    by gigabytes over a million rows.
    """
    whole: dict[str, np.ndarray] = {}
    start = 0
    for part in parts:
        for name, array in part.items():
            if name not in whole:
                whole[name] = np.empty((n_rows, *array.shape[1:]), array.dtype)
            whole[name][start : start + len(array)] = array
        start += len(array)
    return whole


def stack_array(parts: Iterator[np.ndarray], n_rows: int) -> np.ndarray:
    """Do as `stack_rows` for one array a pass."""
    return stack_rows(({"": part} for part in parts), n_rows)[""]
