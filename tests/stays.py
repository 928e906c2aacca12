"""Sequences and models that these tests share."""

import numpy as np
import pandas as pd

from epiattn_sklearn import SequenceAttentionClassifier

NAMES = ["drift", "level", "noise"]


def stays(n_rows, seed=0, n_classes=2):
    """Return gappy sequences of 3 to 6 steps, labelled by their last "level"."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 6, 3))
    length = rng.integers(3, 7, n_rows)
    last = X[np.arange(n_rows), length - 1, 1]
    X[rng.random(X.shape) < 0.3] = np.nan
    X[np.arange(n_rows), length - 1, 1] = last
    X[np.arange(6) >= length[:, None]] = np.nan
    return X, np.digitize(last, [0] if n_classes == 2 else [-0.5, 0.5]), length


def long_table(X):
    row, step, variable = np.nonzero(~np.isnan(X))
    columns = {"id": row + 100, "time": step, "variable": np.array(NAMES)[variable]}
    return pd.DataFrame(columns | {"value": X[row, step, variable]})


def quick(**arguments):
    small = {"max_iter": 2, "n_estimators": 2, "hidden_size": 4, "n_draws": 8}
    return SequenceAttentionClassifier(**small | {"random_state": 0} | arguments)
