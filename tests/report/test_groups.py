"""Reports on dependent rows, and reports made side by side."""

from concurrent.futures import ThreadPoolExecutor

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import epiattn_sklearn as ea
from epiattn_sklearn._base.estimates import Weights, mean_of
from epiattn_sklearn._glm.objectives import Quantities
from epiattn_sklearn.metrics._balance import FALSE_ALARMS, Audit
from epiattn_sklearn.metrics._calibration import Outcomes
from epiattn_sklearn.metrics._cells import Partition
from tests.common import loans, quick

SITES = np.arange(60).repeat(20)


def clustered(kind, seed, shift=0.0):
    """Return predictions that are right over sites, outcomes, and two columns."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=60)[SITES] * 0.6 + rng.normal(size=1200) * 0.4
    site = rng.normal(size=60)[SITES] + shift
    noisy = x + site + rng.normal(size=1200)
    predicted, y = {
        "labels": (stats.norm.cdf(x / 2**0.5), noisy > 0),
        "squared_error": (x, noisy),
        "absolute_error": (x, noisy),
        "poisson": (np.exp(x + 1 / 8), rng.poisson(np.exp(x + site / 2))),
    }[kind]
    columns = {"of site": rng.permutation(60)[SITES] % 6, "of row": np.arange(1200) % 4}
    cells = {k: Partition(v, [*"abcdef"][: v.max() + 1]) for k, v in columns.items()}
    return predicted, y, cells


def alert_rate(kind, groups, n_draws, shift=0.0):
    objective = None if kind == "labels" else Quantities.of(kind, 0.5, 1.5)
    weights, alerts = Weights.of(np.ones(1200), group=groups), []
    for seed in range(n_draws):
        predicted, y, cells = clustered(kind, seed, shift)
        found = Audit(Outcomes(predicted, y, weights, objective), cells, 10)
        tables = found.total, found.bins, found.cells
        is_off = any(table["flagged"].any() for table in tables)
        alerts.append(is_off or found.slope.excludes(1))
    return np.mean(alerts)


@pytest.mark.parametrize(
    "kind", ["labels", "squared_error", "absolute_error", "poisson"]
)
def test_clusters_raise_false_alerts_at_the_stated_rate(kind):
    most = stats.binom.ppf(0.99, 50, sum(FALSE_ALARMS.values())) / 50
    assert alert_rate(kind, SITES, 50) <= most
    assert alert_rate(kind, None, 10) > 0.7
    assert alert_rate(kind, SITES, 10, shift=0.7) > 0.7


def test_a_mean_has_the_clustered_interval_of_statsmodels():
    y = clustered("squared_error", 0)[1]
    fit = sm.OLS(y, np.ones(1200)).fit(
        cov_type="cluster", cov_kwds={"groups": SITES}, use_t=True
    )
    found = mean_of(y, Weights.of(np.ones(1200), group=SITES))
    assert found.high - found.low == pytest.approx(np.ptp(fit.conf_int()), rel=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["labels", "counts", "median", "times"])
def test_copies_in_groups_make_no_interval_narrower(kind):
    X, y, _ = loans(400)
    X, options = X[["debt", "city"]], {}
    model = quick(ea.EpiAttentionRegressor)
    if kind == "labels":
        model, options = quick(), {"threshold": 0.5}
    elif kind == "counts":
        model.set_params(loss="poisson")
    elif kind == "median":
        model, y = model.set_params(loss="absolute_error"), y + np.sin(np.arange(400))
    else:
        y = pd.DataFrame({"event": y == 1, "time": 2 + np.sin(np.arange(400))})
        model, options = quick(ea.EpiAttentionSurvival), {"horizon": 2}
    model.fit(X, y)
    rows = np.arange(400).repeat(9)
    once = ea.model_report(model, X, y, by="city", **options)
    copied = ea.model_report(
        model, X.take(rows), y.take(rows), by="city", groups=rows, **options
    )
    assert "3,600 rows, in 400 groups" in repr(copied)
    for name in "scores", "measures", "groups":
        first, second = (getattr(r, name).eval("high - low") for r in (once, copied))
        np.testing.assert_allclose(second, first, rtol=0.3, err_msg=name)


def test_one_group_is_refused():
    X, y, _ = loans(100)
    with pytest.raises(ValueError, match="all the rows in one group"):
        ea.model_report(quick().fit(X, y), X, y, groups=["a"] * 100)


@pytest.mark.slow
def test_threads_give_equal_pages_and_leave_the_settings():
    X, y, _ = loans(200)
    X = X[["debt", "city"]]
    model = quick().fit(X, y)
    with mpl.rc_context({"font.size": 17}), ThreadPoolExecutor(3) as pool:
        alone, before = ea.model_report(model, X, y).to_html(), mpl.rcParams.copy()
        pages = pool.map(lambda _: ea.model_report(model, X, y).to_html(), range(3))
        assert [page == alone for page in pages] == [True] * 3
        assert mpl.rcParams.copy() == before
