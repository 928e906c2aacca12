"""Many rows at a bounded cost: sample them, or gather them a batch at a time."""

from collections.abc import Iterator

import numpy as np


def fixed_sample(n_rows: int, limit: int) -> np.ndarray:
    """Return the sorted positions of at most `limit` rows, the same on every call."""
    return np.sort(np.random.default_rng(0).permutation(n_rows)[:limit])


def sort_keys(values: np.ndarray) -> np.ndarray:
    """Return a number for each row of a table, which only its copies share."""
    direction = np.random.default_rng(0).normal(size=values.shape[1])
    # Unlike a hash, it hardly moves with rounding. No column swamps the others.
    return np.einsum("ij,j->i", np.nan_to_num(np.arcsinh(values), nan=-np.e), direction)


def sample_by_value(values: np.ndarray, limit: int) -> np.ndarray:
    """Do as `fixed_sample`, with the same rows in turn however a table is ordered."""
    return sort_keys(values).argsort()[fixed_sample(len(values), limit)]


def random_sample(
    weight: np.ndarray, limit: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the positions of at most `limit` rows that count, in random order."""
    return rng.permutation(np.flatnonzero(weight))[:limit]


def stack_rows(
    parts: Iterator[dict[str, np.ndarray]], n_rows: int
) -> dict[str, np.ndarray]:
    """Copy each batch's arrays, rows first, into arrays for all `n_rows`.

    Small results kept between the batches' large temporaries would fragment the heap,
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
    """Do as `stack_rows` for one array a batch."""
    return stack_rows(({"": part} for part in parts), n_rows)[""]
