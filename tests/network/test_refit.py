"""Rows that the splits of `cv` keep from every network still inform the model."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, PredefinedSplit, TimeSeriesSplit
from skorch.callbacks import Callback

import epiattn_sklearn as ours

RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.normal(size=240), "era": ["old"] * 200 + ["new"] * 40})
IS_NEW = (X.era == "new").to_numpy()
LABELS = RNG.random(240) < np.where(IS_NEW, 0.9, 0.1)
LATEST = PredefinedSplit(IS_NEW - 1)
# The first fit rightly fails on the newest rows.
pytestmark = pytest.mark.filterwarnings("ignore:This fit is worse")


@pytest.mark.parametrize(
    ("cv", "n_estimators"), [(TimeSeriesSplit(), 3), (LATEST, 2), (KFold(6), 1)]
)
def test_a_change_in_the_newest_rows_is_learned(cv, n_estimators):
    model = ours.SelfEpiAttentionClassifier(
        cv=cv, n_estimators=n_estimators, max_iter=3, random_state=0
    )
    risk = model.fit(X, LABELS).predict_proba(X)[:, 1]
    for rows in IS_NEW, ~IS_NEW:
        assert risk[rows].mean() == pytest.approx(LABELS[rows].mean(), abs=0.1)


@pytest.mark.parametrize(
    ("cls", "rows", "y"),
    [
        (ours.SiameseEpiAttentionEncoder, X, LABELS),
        (
            ours.SequenceAttentionClassifier,
            X[["x"]].to_numpy()[:, None],
            LABELS,
        ),
        (
            ours.EpiAttentionSurvival,
            X,
            pd.DataFrame({"event": LABELS, "time": RNG.exponential(size=240)}),
        ),
    ],
)
def test_the_last_fit_trains_on_more_rows_and_for_no_more_epochs(cls, rows, y):
    fits = []

    class Count(Callback):
        def on_train_end(self, net, X, **kwargs):
            fits.append((X.n_rows, len(net.history), len(X.target)))

    cls(cv=LATEST, max_iter=2, callbacks=[Count()], random_state=0).fit(rows, y)
    (n_first, first_epochs, _), (n_last, last_epochs, n_given) = fits
    assert n_first < n_last >= max(n_given, len(X))
    assert last_epochs <= first_epochs


def test_prediction_intervals_still_rest_on_the_splits():
    y = X.x + RNG.normal(size=240) * np.where(IS_NEW, 5, 0.5)
    model = ours.UncertaintyAttentionRegressor(
        n_estimators=2, max_iter=2, random_state=0
    )
    at_random, by_time = (
        model.set_params(cv=cv).fit(X[["x"]], y).predict(X[["x"]], return_std=True)[1]
        for cv in (None, LATEST)
    )
    assert at_random.mean() < 3.5 < by_time.mean()
