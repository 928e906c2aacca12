"""Bounded samples of rows, for measurements that would be slow on all of them."""

import numpy as np


def fixed_sample(n_rows: int, limit: int) -> np.ndarray:
    """Return the sorted positions of at most `limit` rows, the same on every call."""
    return np.sort(np.random.default_rng(0).permutation(n_rows)[:limit])


def random_sample(
    weight: np.ndarray, limit: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the positions of at most `limit` rows that count, in random order."""
    return rng.permutation(np.flatnonzero(weight))[:limit]
