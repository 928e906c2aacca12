"""The benchmark of damaged rows does the damage that it states, and scores it."""

import numpy as np
import pandas as pd
import pytest

from examples.benchmarks import damage, uncertainty
from tests.common import loans, quick

X, y, _ = loans(2000)
X["twin"] = X.debt + np.random.default_rng(1).normal(0, 0.05, len(X))


def test_each_kind_of_damage_has_its_stated_share():
    rows = damage.damaged(X, "city")
    assert rows["clean"] is X
    assert rows["strongest column empty"].city.isna().all()
    assert rows["30% empty"].debt.isna().mean() == pytest.approx(0.3, abs=0.03)
    factor = (rows["slipped"].debt / X.debt).round(9)
    assert set(factor) == {0.1, 1, 10}
    assert (factor != 1).mean() == pytest.approx(0.05, abs=0.015)
    assert rows["slipped"].age.equals(X.age)
    assert rows["swapped"].debt.isin(X.debt).all()
    assert (rows["swapped"].debt != X.debt).mean() == pytest.approx(0.1, abs=0.02)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_peers_imputer_fills_only_the_empty_cells():
    rows = X.assign(debt=X.debt.mask(X.index < 500), city=X.city.mask(X.index < 9))
    filled = damage.imputer(X)(rows)
    assert filled.notna().all(axis=None)
    assert (filled.debt - X.debt).abs().max() < 0.25
    pd.testing.assert_frame_equal(
        filled[500:].drop(columns="income"), X[500:].drop(columns="income")
    )


def test_an_error_rate_set_after_the_fit_is_as_one_set_before():
    model, share = damage.fit(quick(cell_error_rate=0.01), X[:300], y[:300])
    assert 0 < share < 1
    rows = damage.slip(X, np.random.default_rng(0))
    expected = quick(cell_error_rate=0).fit(X[:300], y[:300]).predict_proba(rows)
    assert np.array_equal(
        damage.with_error_rate(model, 0).predict_proba(rows), expected
    )
    assert not np.allclose(model.predict_proba(rows), expected)


def test_cells_are_singled_out_by_their_relevance():
    class Wary:
        def feature_relevance(self, rows):
            return (rows.abs() < 5) * 1.0

    rows = X[["debt"]]
    found = uncertainty.singled_out(Wary(), rows, rows.mask(rows > 1, 99))
    assert list(found.values()) == [1, 0, 1, 0]
