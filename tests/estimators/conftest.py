import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from epiattn_sklearn import (
    EpiAttentionClassifier,
    SelfEpiAttentionClassifier,
    UncertaintyAttentionClassifier,
)


def _make_table(n_rows, seed=0, n_classes=2):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.normal(50, 10, n_rows),
            "site": rng.choice(["north", "south", "west"], n_rows),
            "dose": rng.exponential(2, n_rows),
            "smoker": rng.random(n_rows) < 0.3,
            "noise": rng.normal(size=n_rows),
        },
        index=rng.permutation(n_rows) + 1000,
    )
    signal = np.where(X.site == "north", X.dose - 2, (X.age - 50) / 4) + X.smoker
    y = rng.binomial(n_classes - 1, expit(signal))
    X.loc[rng.random(n_rows) < 0.1, "dose"] = np.nan
    return X, np.array(["no", "yes", "zero"])[y]


@pytest.fixture(scope="session")
def make_table():
    """A maker of mixed tables, in which the site decides which number matters."""
    return _make_table


@pytest.fixture
def table():
    return _make_table(200)


@pytest.fixture(
    scope="session",
    params=[
        EpiAttentionClassifier,
        SelfEpiAttentionClassifier,
        UncertaintyAttentionClassifier,
    ],
    ids=["epi", "self", "uncertainty"],
)
def classifier(request):
    return request.param
