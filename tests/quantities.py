"""Rows with a numeric target, which the regressors' tests share."""

import numpy as np
import pandas as pd

from epiattn_sklearn import (
    EpiAttentionRegressor,
    SelfEpiAttentionRegressor,
    UncertaintyAttentionRegressor,
)

REGRESSORS = [
    EpiAttentionRegressor,
    SelfEpiAttentionRegressor,
    UncertaintyAttentionRegressor,
]
LINEAR_LOSSES = ["squared_error", "absolute_error", "quantile"]
LOG_LOSSES = ["poisson", "gamma", "tweedie"]


def doses(n_rows, seed=0):
    """Return rows, a target and its mean. The dose counts in ward a alone."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "dose": rng.uniform(-1, 1, n_rows),
            "age": rng.uniform(-1, 1, n_rows),
            "noise": rng.normal(size=n_rows),
            "ward": rng.choice(["a", "b"], n_rows),
        },
        index=rng.permutation(n_rows) + 1000,
    )
    X.loc[rng.random(n_rows) < 0.1, "noise"] = np.nan
    mean = (10 + 4 * X.dose * (X.ward == "a") + 2 * X.age).to_numpy()
    return X, rng.normal(mean), mean
