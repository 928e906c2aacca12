"""The caller's settings of torch neither change a result nor are changed."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.base import clone
from skorch.callbacks import Callback

import epiattn_sklearn as ea
from tests.common import loans, quick


@contextmanager
def default(setter, value, usual):
    setter(value)
    try:
        yield
    finally:
        setter(usual)


SETTINGS = {
    "inference_mode": torch.inference_mode,
    "no_grad": torch.no_grad,
    "autocast": partial(torch.autocast, "cpu"),
    "float64": partial(default, torch.set_default_dtype, torch.float64, torch.float32),
    "half": partial(default, torch.set_default_dtype, torch.bfloat16, torch.float32),
    "default device": partial(default, torch.set_default_device, "meta", None),
    "device block": partial(torch.device, "meta"),
}


def state():
    new = torch.empty(0)
    modes = torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")
    return new.dtype, new.device, new.is_inference(), modes


def answers(model, X):
    found = [model.feature_relevance(X)]
    if hasattr(model, "transform"):
        found += [model.transform(X), model.context_embedding("city")]
    else:
        found += [model.predict_proba(X), model.explain(X).contributions]
        found += [model.predict_uncertainty(X)]
    return [np.asarray(part, float) for part in found]


@pytest.mark.slow
def test_fitting_and_reopening(task, reopen):
    estimator, X, y = task
    if "variant" in estimator.get_params():
        estimator.set_params(variant="ua+")

    def life():
        model = clone(estimator).set_params(max_iter=1).fit(X, y)
        if hasattr(model, "partial_fit"):
            model.partial_fit(X, y).partial_fit(X, y)
        models = [model, reopen(model), pickle.loads(pickle.dumps(model))]
        return models, [answers(each, X[:5]) for each in models]

    expected = life()[1]
    for name, setting in SETTINGS.items():
        with setting():
            before = state()
            models, found = life()
            assert state() == before, name
        np.testing.assert_equal(found, expected, name)
        np.testing.assert_equal([answers(m, X[:5]) for m in models], expected, name)


def test_inspections():
    X, y, _ = loans(100)
    model, X, y = quick().fit(X, y), X[:12], y[:12]

    def inspect():
        found = [
            ea.gate_drivers(model, X),
            ea.context_embedding(model, "city"),
            ea.shap_values(model, X, background=X[:3]).values,
            ea.shap_values(model, X, background=X[:3], group_context=True).values,
        ]
        report = repr(ea.faithfulness(model, X, y, background=X[:3]))
        return [report, *(np.asarray(part, float) for part in found)]

    expected = inspect()
    for name, setting in SETTINGS.items():
        with setting():
            np.testing.assert_equal(inspect(), expected, name)


def test_other_threads_keep_their_default_dtype_during_a_fit():
    X, y, _ = loans(100)
    seen = set()

    class Ask(Callback):
        def on_batch_end(self, net, **kwargs):
            with ThreadPoolExecutor(1) as other:
                seen.add(other.submit(state).result()[0])

    def fit(_):
        return quick(callbacks=[Ask()]).fit(X, y).predict_proba(X)

    with SETTINGS["float64"](), ThreadPoolExecutor(2) as pool:
        found = list(pool.map(fit, range(2)))
    assert seen == {torch.float64}
    np.testing.assert_equal(found, [fit(0)] * 2)


def test_a_default_dtype_that_changes_in_mid_fit(task):
    estimator, X, y = task

    class Change(Callback):
        def on_train_begin(self, net, **kwargs):
            torch.set_default_dtype(torch.float64)

    expected = answers(estimator.fit(X, y), X)
    with default(torch.set_default_dtype, torch.float32, torch.float32):
        estimator.set_params(callbacks=[Change()]).fit(X, y)
    np.testing.assert_equal(answers(estimator, X), expected)
