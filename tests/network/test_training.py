"""Weights, early stopping, repeatability and failure."""

import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.metrics import log_loss
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    train_test_split,
)
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import Callback, EarlyStopping, LRScheduler

from epiattn_sklearn import EpiAttentionClassifier as Epi
from epiattn_sklearn import SelfEpiAttentionClassifier as SelfEpi
from epiattn_sklearn._network.modules.curves import look_up
from epiattn_sklearn._network.modules.table import TableNetwork


class Recorder(Callback):
    """Report to the original, since each fit runs a copy."""

    def __init__(self):
        self.report = vars(self).update


class Losses(Recorder):
    def on_train_end(self, net, **kwargs):
        self.report(valid=net.history[:, "valid_loss"])


class CtrlC(Callback):
    def on_batch_end(self, net, **kwargs):
        if len(net.history) == 2:
            signal.raise_signal(signal.SIGINT)


class Steps(Recorder):
    def on_train_end(self, net, **kwargs):
        self.report(sizes=net.history[0, "batches", :, "train_batch_size"])
        self.report(rate=net.optimizer_.param_groups[-1]["lr"])


def test_enlarged_batches_take_longer_steps_unless_a_size_is_given():
    X = np.random.default_rng(0).normal(size=(400, 30))
    model = SelfEpi(max_iter=1, learning_rate=0.01, random_state=0)
    auto, given = Steps(), Steps()
    model.set_params(callbacks=[auto]).fit(X, X[:, 1] > 0)
    model.set_params(callbacks=[given], batch_size=96).fit(X, X[:, 1] > 0)
    assert 0.01 < auto.rate < 0.016
    assert max(auto.sizes) > max(given.sizes) == 96
    assert given.rate == 0.01


def test_an_early_stall_among_many_useless_columns_does_not_end_training():
    X, y = make_classification(400, 100, n_informative=5, class_sep=2, random_state=3)
    X, X_test, y, y_test = train_test_split(
        X, y, train_size=200, stratify=y, random_state=0
    )
    assert SelfEpi(random_state=0).fit(X, y).score(X_test, y_test) > 0.8


@pytest.mark.parametrize("n_channels", [2, 40])
def test_curves_in_training_are_read_by_linear_interpolation(n_channels):
    rng = np.random.default_rng(0)
    # The second column ends on the table's last slot.
    places = np.c_[rng.uniform(0, 9, 50), rng.uniform(10, 13, 50).round(1)]
    places[0, 1] = 13
    table = torch.tensor(rng.normal(size=(n_channels, 14)), requires_grad=True)
    found = look_up(table, torch.tensor(places).int(), torch.tensor(places % 1))
    expected = [np.interp(places.T, range(14), curve) for curve in table.detach()]
    np.testing.assert_allclose(found.detach(), expected, atol=1e-12)


def _two_lines(n_rows, extra):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 5))
    return X, X[:, 3] - X[:, 4] / 2 + extra(X.T) > rng.logistic(size=n_rows)


def test_a_pilot_that_leaves_only_noise_is_kept_with_or_without_callbacks():
    (X, y), losses = _two_lines(300, lambda x: 0), Losses()
    plain = SelfEpi(random_state=0).fit(X, y)
    watched = SelfEpi(callbacks=[losses], random_state=0).fit(X, y)
    assert plain.n_iter_ == 1 < len(losses.valid)
    np.testing.assert_allclose(
        watched.predict_proba(X), plain.predict_proba(X), atol=1e-6
    )


@pytest.mark.parametrize(
    "extra",
    [
        lambda x: x[0] * x[1],
        lambda x: 2 * np.sign(x[0] * x[1] * x[2]),
        lambda x: 2 * np.sin(9 * x[0]),
    ],
    ids=["pair", "three together", "rough curve"],
)
def test_training_goes_ahead_where_the_pilot_misses_something(extra):
    model = SelfEpi(max_iter=2, random_state=0)
    assert model.fit(*_two_lines(1000, extra)).n_iter_ == 2


def test_a_given_patience_is_kept_on_a_small_wide_table():
    rng = np.random.default_rng(0)
    model = SelfEpi(n_iter_no_change=50, random_state=0)
    assert model.fit(rng.normal(size=(60, 10)), np.arange(60) % 2).n_iter_ > 50


def test_integer_weights_equal_repeated_rows_on_full_batches(table):
    X, y = table
    weight = np.random.default_rng(0).integers(0, 4, len(y))
    model = Epi(architecture="paper", batch_size=1000, max_iter=15, random_state=0)
    model.set_params(early_stopping=False, dropout=0)
    repeated = np.repeat(np.arange(len(y)), weight)
    expected = clone(model).fit(X.iloc[repeated], y[repeated]).predict_proba(X)
    weighted = clone(model).fit(X, y, weight).predict_proba(X)
    np.testing.assert_allclose(weighted, expected, atol=2e-3)
    assert np.abs(model.fit(X, y).predict_proba(X) - expected).max() > 0.05


def test_zero_weight_drops_a_row_and_scale_does_not_matter(classifier, table):
    X, y = table
    kept = np.arange(len(y)) % 4 > 0
    model = classifier(max_iter=3, random_state=0)
    expected = clone(model).fit(X[kept], y[kept]).predict_proba(X)
    spoiled = X.assign(age=np.where(kept, X.age, 1e9))
    model.fit(spoiled, np.where(kept, y, "yes"), kept * 1e200)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "weight", "share"),
    [
        ({}, None, 0.2),
        ({}, [6, 1, 1, 1, 1], 0.6),
        ({"class_weight": {1: 6}}, None, 0.6),
        ({"class_weight": "balanced"}, [6, 1, 1, 1, 1], 0.5),
    ],
)
def test_weights_set_the_predicted_base_rate(arguments, weight, share):
    X, y = np.zeros((500, 1)), np.tile([1, 0, 0, 0, 0], 100)
    model = SelfEpi(max_iter=10, random_state=0, **arguments)
    model.fit(X, y, None if weight is None else np.tile(weight, 100))
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(share, abs=0.03)


def test_early_stopping_keeps_the_best_epoch_on_x_val(table, make_table):
    X_val, y_val = make_table(100, seed=1)
    weight, losses = np.arange(100.0), Losses()
    model = Epi(n_estimators=1, n_iter_no_change=4, callbacks=[losses], random_state=0)
    model.set_params(sparsity=0)  # The watched loss includes the cost of open gates.
    model.fit(*table, X_val=X_val, y_val=y_val, sample_weight_val=weight)
    kept = log_loss(y_val, model.predict_proba(X_val), sample_weight=weight)
    assert model.n_iter_ == len(losses.valid) < model.max_iter
    assert kept == pytest.approx(losses.valid[-5], abs=1e-5)
    assert kept < min(losses.valid) + 1e-3


@pytest.mark.parametrize("n_classes", [2, 3])
def test_serving_each_member_its_own_rows_gives_the_loss_of_masking_them(
    classifier, table, n_classes, monkeypatch
):
    X, y = table[0], np.arange(len(table[1])) % n_classes
    weight = np.random.default_rng(0).integers(0, 4, len(y))
    train = np.arange(70, len(y))
    unequal = [(train, np.arange(50)), (train, np.arange(45, 60))]
    own, masked = Losses(), Losses()
    # The charge for open gates is a mean over the rows served, which differ.
    model = classifier(n_estimators=3, max_iter=2, sparsity=0, random_state=0)
    if "variant" in model.get_params():
        model.set_params(variant="deterministic", dropout=0)
    model.set_params(cv=unequal, callbacks=[own]).fit(X, y, weight)
    monkeypatch.setattr(TableNetwork, "takes_own_rows", False)
    model.set_params(callbacks=[masked]).fit(X, y, weight)
    np.testing.assert_allclose(own.valid, masked.valid, rtol=1e-5)


def test_x_val_is_routed_through_a_pipeline(table):
    X, y = table[0][["age", "noise"]], table[1]
    scaled = StandardScaler().fit_transform(X)
    model = SelfEpi(max_iter=3, random_state=0)
    expected = clone(model).fit(scaled, y, X_val=scaled[:50], y_val=y[:50])
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(X_val=True, y_val=True)
        steps = [("scale", StandardScaler()), ("model", model)]
        pipeline = Pipeline(steps, transform_input=["X_val"])
        pipeline.fit(X, y, X_val=X[:50], y_val=y[:50])
    assert np.array_equal(pipeline.predict_proba(X), expected.predict_proba(scaled))


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_impossible_splits_are_refused(table):
    X, y = table
    with pytest.raises(ValueError, match="both sides"):
        Epi(cv=KFold(3)).fit(X, y, groups=X.site)
    with pytest.raises(ValueError, match="single group"):
        Epi().fit(X, y, groups=["a"] * len(y))
    with pytest.raises(ValueError, match="groups is missing"):
        Epi().fit(X, y, groups=X.dose)
    with pytest.raises(ValueError, match="y_val is missing"):
        Epi().fit(X, y, X_val=X)
    with pytest.raises(ValueError, match="early_stopping=False"):
        Epi(early_stopping=False).fit(X, y, X_val=X, y_val=y)


def test_a_seed_gives_the_same_model_in_concurrent_threads(classifier, table):
    def fit(seed):
        model = classifier(max_iter=3, random_state=seed)
        return model.fit(*table).predict_proba(table[0])

    with ThreadPoolExecutor(3) as pool:
        first, other, second = pool.map(fit, [0, 1, 0])
    assert np.array_equal(first, fit(0))
    assert np.array_equal(first, second)
    assert not np.allclose(first, other)


@pytest.mark.parametrize("seed", [0, None])
def test_no_global_state_is_touched(classifier, table, seed):
    def snapshot():
        legacy = np.random.get_state()  # noqa: NPY002
        return (
            torch.get_rng_state().tolist(),
            (legacy[1].tolist(), legacy[2]),
            random.getstate(),
            torch.get_num_threads(),
        )

    before = snapshot()
    classifier(max_iter=2, random_state=seed).fit(*table).explain(table[0])
    assert snapshot() == before


@pytest.mark.slow
def test_a_parallel_search_gives_the_serial_scores(table):
    grid = {"context_columns": ["site", [1, 3]], "learning_rate": [0.01, 0.03]}
    model = Epi(max_iter=3, random_state=0)
    serial, parallel = (
        GridSearchCV(model, grid, cv=2, scoring="neg_log_loss", n_jobs=n_jobs)
        .fit(*table)
        .cv_results_["mean_test_score"]
        for n_jobs in (1, 2)
    )
    assert len(set(serial)) == 4
    assert np.array_equal(serial, parallel)


@pytest.mark.slow
def test_the_number_of_threads_does_not_change_the_model():
    X, y = load_breast_cancer(return_X_y=True)
    before, found = torch.get_num_threads(), []
    try:
        for n_threads in 1, 2:
            torch.set_num_threads(n_threads)
            model = SelfEpi(max_iter=1, early_stopping=False, random_state=0)
            found.append(model.fit(X, y).predict_proba(X))
    finally:
        torch.set_num_threads(before)
    np.testing.assert_allclose(*found, rtol=1e-12)


def test_ctrl_c_raises_and_leaves_no_model(table):
    model = Epi(max_iter=1, random_state=0).fit(*table)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.set_params(max_iter=5, callbacks=[CtrlC()]).fit(*table)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not [name for name in vars(model) if name.endswith("_")]


def test_skorch_callbacks_work_and_their_early_stop_is_no_interrupt(table):
    callbacks = [
        LRScheduler("StepLR", step_size=1),
        EarlyStopping(patience=1, threshold=1),
    ]
    assert Epi(callbacks=callbacks, random_state=0).fit(*table).n_iter_ == 2


@pytest.mark.parametrize("learning_rate", [1e4, 1e30])
def test_a_diverging_fit_raises(classifier, table, learning_rate):
    with pytest.raises(ValueError, match=r"diverged.*learning_rate"):
        classifier(learning_rate=learning_rate, random_state=0).fit(*table)


def test_only_verbose_prints(table, capsys):
    Epi(max_iter=2, random_state=0).fit(*table)
    assert capsys.readouterr() == ("", "")
    Epi(max_iter=2, verbose=1, random_state=0).fit(*table)
    assert "2/2" in capsys.readouterr().err


def test_a_refit_forgets_the_earlier_one(table):
    X, y = table
    model = Epi(max_iter=1, random_state=0).fit(X, y)
    model.set_params(store_relevance=False).fit(pd.DataFrame(X.to_numpy()), y)
    assert not hasattr(model, "feature_relevance_")
    assert not hasattr(model, "feature_names_in_")


def test_importing_loads_neither_shap_nor_matplotlib():
    code = (
        "import sys, epiattn_sklearn, epiattn_sklearn.plotting\n"
        "sys.exit(bool({'shap', 'matplotlib'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
