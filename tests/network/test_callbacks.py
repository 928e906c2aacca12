"""Each of skorch's callbacks works, or is refused with a remedy."""

import pickle
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import MagicMock

import numpy as np
import pytest
import skops.io
import torch
from sklearn.base import clone, is_classifier
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score, silhouette_score
from skorch import callbacks as sk

from epiattn_sklearn import (
    SequenceAttentionClassifier,
    SiameseEpiAttentionEncoder,
    metrics,
)
from tests.common import CtrlC, loans, quick

X, y, _ = loans(150)


class Spy(sk.Callback):
    """Hand over the history, and the weights after each epoch."""

    def __init__(self):
        self.history, self.weights = [], []
        self.sinks = self.history.append, self.weights.append

    def on_epoch_end(self, net, **kwargs):
        state = dict(net.module_.average.named_parameters())
        self.sinks[0](net.history[-1])
        self.sinks[1]({name: value.numpy().copy() for name, value in state.items()})

    def __getitem__(self, key):
        return [epoch[key] for epoch in self.history]


class Script(sk.Callback):
    """Record given scores, one an epoch."""

    def __init__(self, *scores):
        self.scores = list(scores)

    def on_epoch_end(self, net, **kwargs):
        score = self.scores.pop(0)
        net.history.record("score", score)
        net.history.record("is_zero", score == 0)


def fit(task, *callbacks, **arguments):
    estimator, X, y = task
    spy = Spy()
    model = clone(estimator).set_params(**arguments)
    return model.set_params(callbacks=[*callbacks, spy]).fit(X, y), spy


def weights(model):
    learned = dict(model._model.network.named_parameters())
    return {k: v for k, v in model._model.weights().items() if k in learned}


def test_scores_on_given_rows_are_those_of_the_fitted_model(task):
    model, X, y = task
    if not is_classifier(model):
        with pytest.raises(ValueError, match=r"encoder.*net.transform"):
            fit(task, sk.EpochScoring("roc_auc"))
        return
    if "variant" in model.get_params():
        model.set_params(dropout=0)  # Validation of a table draws no dropout.
    if "sparsity" in model.get_params():
        model.set_params(sparsity=0)  # Or the last epoch is drawn back to the pilot.
    spy, y = Spy(), np.array(["paid", "lost"])[y]
    scores = [sk.EpochScoring(s) for s in ("roc_auc", "neg_log_loss", accuracy_score)]
    if isinstance(model, SequenceAttentionClassifier):
        scores.append(sk.EarlyStopping())  # Or its logits are rescaled after training.
    model.set_params(max_iter=1, callbacks=[*scores, sk.BatchScoring(None), spy])
    model.fit(X[:100], y[:100], X_val=X[100:], y_val=y[100:])
    probability, y = model.predict_proba(X[100:]), y[100:]
    assert spy["roc_auc"] == pytest.approx([roc_auc_score(y, probability[:, 1])])
    assert spy["neg_log_loss"] == pytest.approx([-log_loss(y, probability)])
    assert spy["accuracy_score"] == spy["score"] == [model.score(X[100:], y)]


def test_a_held_out_row_is_scored_only_by_members_that_hold_it_out(task):
    if not is_classifier(task[0]):
        task = task[0], task[1], np.arange(150) % 3
        score = lambda net, X, y: silhouette_score(net.transform(X), y)  # noqa: E731
        spy = fit(task, sk.EpochScoring(score, name="gap"), validation_fraction=0.2)[1]
        assert all(-1 < gap < 0.5 for gap in spy["gap"])
        return
    # Then the validation loss is each member's plain log loss on its own rows.
    plain = {"sparsity": 0, "variant": "deterministic", "dropout": 0}
    plain = {k: v for k, v in plain.items() if k in task[0].get_params()}
    thirds = np.arange(150).reshape(3, -1)
    cv = [(np.setdiff1d(thirds, held), held) for held in thirds[:2]]

    class NoFloor(sk.Callback):
        def on_train_begin(self, net, **kwargs):
            net.module_.average.likelihood_floor = 0

    spy = fit(task, NoFloor(), sk.EpochScoring("neg_log_loss"), cv=cv, **plain)[1]
    np.testing.assert_allclose(spy["neg_log_loss"], -np.array(spy["valid_loss"]), 1e-5)


@pytest.mark.parametrize("scorer", [metrics.neg_aurc_scorer, metrics.neg_ece_scorer])
def test_our_own_scorers_of_probabilities(scorer):
    spy = Spy()
    model = quick(max_iter=1, sparsity=0, callbacks=[sk.EpochScoring(scorer), spy])
    model.fit(X[:100], y[:100], X_val=X[100:], y_val=y[100:])
    expected = scorer(model, X[100:], y[100:])
    assert spy[scorer.__name__] == pytest.approx([expected], abs=1e-5)


def test_scoring_changes_no_weight_and_can_stop_training():
    task = quick(max_iter=4), X, (X.age + y) % 3
    scores = [
        sk.EpochScoring("roc_auc_ovr", name="auc"),
        sk.EpochScoring("accuracy", on_train=True),
        sk.BatchScoring("f1_macro", on_train=True),
    ]
    model, spy = fit(task, *scores)
    np.testing.assert_equal(weights(model), weights(fit(task)[0]))
    assert all(0 < v < 1 for key in ("auc", "accuracy", "f1_macro") for v in spy[key])
    stop = sk.EarlyStopping("auc", patience=1, threshold=1, lower_is_better=False)
    assert fit(task, *scores, stop)[0].n_iter_ == 2


@pytest.mark.parametrize(("load_best", "kept"), [(True, 2), (False, 4)])
def test_the_users_early_stopping_replaces_ours(task, load_best, kept):
    stop = sk.EarlyStopping("score", patience=2, load_best=load_best)
    model, spy = fit(
        task,
        Script(3, 2, 1, 5, 5),
        stop,
        max_iter=9,
        n_iter_no_change=1,
        learning_rate=0.2,
    )
    assert model.n_iter_ == 5
    np.testing.assert_equal(weights(model), spy.weights[kept])


class Enough(sk.Callback):
    def on_epoch_end(self, net, **kwargs):
        if len(net.history) == 3:
            raise KeyboardInterrupt


def test_a_callback_stops_training_and_its_weights_are_kept(task):
    # No later epoch improves on the first by our own rule.
    model, spy = fit(task, Enough, max_iter=9, learning_rate=1e-6)
    assert model.n_iter_ == 3
    np.testing.assert_equal(weights(model), spy.weights[2])


def test_a_callback_stops_in_mid_epoch_in_a_thread_or_in_a_stream():
    class Now(sk.Callback):
        def on_batch_end(self, net, **kwargs):
            if len(net.history) == min(2, net.max_epochs):
                raise KeyboardInterrupt

    model = quick(max_iter=5, callbacks=[Now(), sk.EarlyStopping(load_best=True)])
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(model.fit, X, y).result().n_iter_ == 2
    assert model.set_params(callbacks=[Now()]).partial_fit(X, y).n_iter_ == 3


def test_ctrl_c_raises_even_as_a_callback_stops(task):
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        fit(task, Script(np.nan), sk.EarlyStopping("score", patience=1), CtrlC())
    assert signal.getsignal(signal.SIGINT) is handler


def test_the_users_objects_are_left_as_they_were(task):
    model, X, y = task
    callbacks = [
        sk.LRScheduler("StepLR", step_size=1),
        ("cold", sk.Freezer("embedding*")),
        sk.EarlyStopping(load_best=True),
        Script(1, 2),
    ]
    before = pickle.dumps(callbacks)
    first = weights(model.set_params(callbacks=callbacks).fit(X, y))
    assert pickle.dumps(model.callbacks) == before
    np.testing.assert_equal(weights(pickle.loads(pickle.dumps(model)).fit(X, y)), first)


def test_a_model_with_callbacks_goes_through_skops():
    callbacks = [sk.LRScheduler("StepLR", step_size=1), sk.Freezer("embeddings*")]
    model = quick(callbacks=callbacks).fit(X, y)
    data = skops.io.dumps(model)
    types = skops.io.get_untrusted_types(data=data)
    assert not [name for name in types if name.startswith("torch")]
    np.testing.assert_equal(weights(skops.io.loads(data, types)), weights(model))


def test_weights_are_frozen_thawed_and_set_by_their_names(task):
    name = "embedding" if task[1].ndim == 3 else "embeddings.levels"
    ones = sk.Initializer(f"live.{name}", torch.nn.init.ones_)
    thaw = sk.Unfreezer("*", at=3)
    spy = fit(task, ones, sk.Freezer("embedding*"), thaw, max_iter=3, batch_size=16)[1]
    moved = [abs(epoch[name] - 1).max() for epoch in spy.weights]
    assert moved[1] < 1e-3 < moved[2]


def test_a_frozen_weight_stays_put_in_a_stream():
    model = quick().fit(X, y).set_params(callbacks=[sk.Freezer("embeddings*")])
    before, after = weights(model), weights(model.partial_fit(X, y))
    np.testing.assert_equal(after["embeddings.bends"], before["embeddings.bends"])
    assert (after["values.slopes"] != before["values.slopes"]).any()


def test_schedulers_and_clipping_act_on_adam(task):
    spy = fit(task, sk.LRScheduler("StepLR", step_size=1, gamma=0.5))[1]
    assert spy["event_lr"][1] == spy["event_lr"][0] / 2
    norms = []

    class Norm(sk.Callback):
        def on_grad_computed(self, net, named_parameters, **kwargs):
            groups = net.optimizer_.param_groups
            grads = [p.grad for g in groups for p in g["params"] if p.grad is not None]
            norms.append(torch.cat([g.flatten() for g in grads]).norm().item())

    fit(task, sk.LRScheduler(sk.WarmRestartLR), sk.GradientNormClipping(1e-3), Norm())
    np.testing.assert_allclose(norms, 1e-3, rtol=1e-3)


@pytest.mark.parametrize("safe", [{}, {"use_safetensors": True, "f_optimizer": None}])
def test_a_checkpoint_restores_its_epoch(task, tmp_path, safe):
    best = sk.Checkpoint("is_zero", dirname=str(tmp_path), load_best=True, **safe)
    model, spy = fit(task, Script(1, 0, 1), best, max_iter=3, learning_rate=1e-6)
    assert model.n_iter_ == 3
    np.testing.assert_equal(weights(model), spy.weights[1])


def test_a_fit_goes_on_from_a_checkpoint(task, tmp_path):
    last = sk.TrainEndCheckpoint(dirname=str(tmp_path))
    first = fit(task, last, early_stopping=False)[1]
    model, second = fit(task, sk.LoadInitState(last), early_stopping=False)
    assert (second["epoch"], model.n_iter_) == ([3, 4], 2)
    assert second["train_loss"][0] < first["train_loss"][0]


def test_logs_and_bars_print(task, capsys):
    passed = sk.PassthroughScoring("train_batch_size", on_train=True)
    fit(task, ("print_log", sk.PrintLog()), sk.ProgressBar(), sk.EpochTimer(), passed)
    out, err = capsys.readouterr()
    header, _, *epochs = out.splitlines()
    assert {"valid_loss", "train_batch_size", "dur"} < set(header.split())
    assert len(epochs) == 2
    assert "0%" in err


def test_loggers_write_to_the_users_own_objects(tmp_path, monkeypatch):
    for module in "neptune", "neptune.types":
        monkeypatch.setitem(sys.modules, module, MagicMock())
    board, mlflow, neptune, sacred, wandb = (MagicMock(dir=tmp_path) for _ in range(5))
    loggers = [
        sk.TensorBoard(board),
        sk.MlflowLogger(MagicMock(), mlflow),
        sk.NeptuneLogger(neptune, close_after_train=False),
        sk.SacredLogger(sacred),
        sk.WandbLogger(wandb),
    ]
    loss = fit((quick(), X, y), *loggers)[1]["valid_loss"][-1]
    for mock in board, mlflow, neptune, sacred, wandb:
        assert repr(loss) in str(mock.mock_calls)
    assert (tmp_path / "best_model.pth").stat().st_size


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (print, "no skorch callback"),
        (sk.InputShapeSetter(), "Remove it"),
        (sk.Checkpoint(f_pickle="net.pickle"), "epiattn_sklearn.save"),
        (sk.TrainEndCheckpoint(f_pickle="net.pickle"), "epiattn_sklearn.save"),
        (sk.Freezer("encoder*"), "matches no weights.*embedding"),
        (sk.Freezer("*"), "narrower pattern"),
        (sk.EarlyStopping("auc"), "monitors 'auc'.*valid_loss"),
        (sk.Checkpoint("auc_best"), "monitors 'auc_best'.*valid_loss_best"),
    ],
)
def test_what_cannot_work_is_refused(task, callback, message):
    with pytest.raises(ValueError, match=message):
        fit(task, callback)


@pytest.mark.parametrize(
    ("callback", "remedy"),
    [
        (sk.BatchScoring("accuracy"), "on_train=True"),
        (sk.EarlyStopping(), "monitor='train_loss'"),
        (sk.Checkpoint(), "monitor='train_loss_best'"),
        (sk.WandbLogger(None), "save_model=False"),
    ],
)
def test_a_callback_that_needs_held_out_rows_says_so(callback, remedy):
    for model in quick(), SiameseEpiAttentionEncoder():
        with pytest.raises(ValueError, match=f"needs held-out rows.*{remedy}"):
            fit((model, X, y), callback, early_stopping=False)


@pytest.mark.parametrize(
    ("callback", "remedy"),
    [
        (sk.LRScheduler("StepLR", step_size=1), "learning_rate"),
        (sk.EarlyStopping("train_loss"), "end your loop"),
        (sk.Initializer("*", torch.nn.init.ones_), "in fit"),
        (sk.LoadInitState(sk.Checkpoint()), "load"),
        (sk.Freezer("embeddings*", at=2), "at=1"),
    ],
)
def test_a_stream_refuses_what_spans_epochs(classifier, callback, remedy):
    with pytest.raises(ValueError, match=f"partial_fit.*{remedy}"):
        quick(classifier, callbacks=[callback]).partial_fit(X, y)
