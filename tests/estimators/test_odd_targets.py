"""Targets that would mislead a fit are learned, or named in a warning."""

import numpy as np
import pandas as pd
import pytest
from skorch.callbacks import EarlyStopping, LRScheduler
from torch.optim.lr_scheduler import ReduceLROnPlateau

from epiattn_sklearn import SelfEpiAttentionRegressor, UncertaintyAttentionRegressor
from tests.common import quick
from tests.quantities import REGRESSORS, doses


@pytest.mark.parametrize("cls", REGRESSORS)
@pytest.mark.parametrize("loss", ["squared_error", "gamma"])
def test_a_total_under_the_rows_is_named(cls, loss):
    X, y, _ = doses(91)
    y[90], weight = y[:90].sum(), np.arange(91) > 0
    with pytest.warns(UserWarning, match=r"row position 90.*a total") as caught:
        quick(cls, loss=loss, early_stopping=False).fit(X, y, sample_weight=weight)
    assert len(caught) == 1


@pytest.mark.parametrize("seed", range(5))
def test_skewed_amounts_are_no_total(seed):
    X, y, _ = doses(100, seed)
    quick(SelfEpiAttentionRegressor, loss="gamma", early_stopping=False).fit(
        X, np.exp(y / 2)
    )


@pytest.mark.parametrize("loss", ["squared_error", "quantile", "poisson"])
def test_a_stream_whose_target_changes_its_unit_is_refused(loss):
    X, y, _ = doses(400)
    model = quick(SelfEpiAttentionRegressor, loss=loss).partial_fit(X, y)
    model.partial_fit(X, 1.2 * y)
    with pytest.raises(ValueError, match="far larger scale"):
        model.partial_fit(X, 100 * y)


@pytest.mark.parametrize("seed", [1, 5, 6])
def test_a_median_leaves_the_zeros_where_most_of_a_group_does(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(1500, 3))).add_prefix("x")
    X["group"] = rng.choice(list("abcd"), 1500)
    own = (X.group == "a").to_numpy()
    y = np.where(own & (rng.random(1500) < 0.6), rng.gamma(8, 100, 1500), 0)
    model = quick(SelfEpiAttentionRegressor, loss="absolute_error", max_iter=5)
    found = model.fit(X, y).predict(X)
    assert np.median(found[own]) == pytest.approx(np.median(y[own]), rel=0.3)
    assert np.abs(found[~own]).mean() < 0.05 * np.median(y[own])


def test_relative_rules_see_a_loss_above_zero():
    X, _, mean = doses(400)
    histories = []

    class Watched(EarlyStopping):
        def on_train_end(self, net, **kwargs):
            histories.append(net.history[:, ["train_loss", "valid_loss"]])
            histories.append(self.best_epoch_)

    rules = [Watched(threshold=0.01, sink=None), LRScheduler(ReduceLROnPlateau)]
    quick(SelfEpiAttentionRegressor, callbacks=rules, max_iter=60).fit(X, mean)
    losses, best = np.array(histories[0]), histories[1]
    assert 0 < losses.min() < 0.5
    assert losses[best - 1, 1] <= losses[:, 1].min() / 0.99


@pytest.mark.parametrize(("levels_off", "share"), [(False, 0.9), (True, 0.0)])
def test_rows_beyond_a_trend_are_novel_unless_it_had_levelled_off(levels_off, share):
    rng = np.random.default_rng(0)
    day = np.arange(1000)
    X = pd.DataFrame({"date": pd.date_range("2020", periods=1000)})
    X["x"] = rng.uniform(-1, 1, 1000)
    y = (day.clip(0, 300) if levels_off else day) / 100 + X.x + rng.normal(0, 0.5, 1000)
    model = quick(UncertaintyAttentionRegressor).fit(X[:700], y[:700])
    novel = model.predict_uncertainty(X)["novel"]
    assert not novel[:700].any()
    assert novel[700:].mean() == pytest.approx(share, abs=0.1)
