"""Many small changes in a column of many levels."""

import numpy as np
import pandas as pd
import pytest

from epiattn_sklearn import drift_report
from tests.common import quick


def shops(n_rows, n_levels, rng):
    names = [f"shop {k}" for k in rng.integers(n_levels, size=n_rows)]
    return pd.DataFrame({"x": rng.normal(size=n_rows), "shop": names})


@pytest.mark.parametrize(("n_levels", "n_flagged"), [(100, {40}), (200, {0, 1})])
def test_rows_from_half_of_the_levels_have_drifted_and_others_not(n_levels, n_flagged):
    rng = np.random.default_rng(0)
    X = shops(4000, 200, rng)
    model = quick(max_iter=1, n_estimators=1).fit(X, X.x > rng.logistic(size=4000))
    reports = (drift_report(model, shops(500, n_levels, rng)) for _ in range(40))
    assert sum(report["drifted"]["shop"] for report in reports) in n_flagged
