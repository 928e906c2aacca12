"""Rows, models and comparisons that these tests share."""

import signal

import numpy as np
import pandas as pd
from skorch.callbacks import Callback

from epiattn_sklearn import (
    EpiAttentionClassifier,
    SelectiveClassifier,
    SelfEpiAttentionClassifier,
    UncertaintyAttentionClassifier,
)

CLASSIFIERS = [
    EpiAttentionClassifier,
    SelfEpiAttentionClassifier,
    UncertaintyAttentionClassifier,
]
NAMES = [cls.__name__ for cls in (*CLASSIFIERS, SelectiveClassifier)]
VARIANTS = ["ua", "ua+", "independent", "stochastic", "deterministic"]


class CtrlC(Callback):
    """Press Ctrl-C. A callback that raised KeyboardInterrupt would only stop early."""

    def on_epoch_end(self, net, **kwargs):
        signal.raise_signal(signal.SIGINT)


def loans(n_rows, seed=0):
    """Return rows, labels and the true probability, which rises with debt."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "debt": rng.uniform(-2, 2, n_rows),
            "income": rng.uniform(-2, 2, n_rows),
            "age": rng.integers(20, 30, n_rows),
            "city": rng.choice(["Oslo", "Rome", "Łódź"], n_rows),
            "owner": rng.random(n_rows) < 0.5,
        }
    )
    X.loc[rng.random(n_rows) < 0.1, "income"] = np.nan
    logit = X.debt * np.where(X.city == "Oslo", 3, 1) - 1.5 * X.income.fillna(0)
    probability = 1 / (1 + np.exp(-logit.to_numpy()))
    return X, (rng.random(n_rows) < probability).astype(int), probability


def quick(cls=EpiAttentionClassifier, **arguments):
    return cls(**{"max_iter": 2, "n_estimators": 2, "random_state": 0} | arguments)


def fit_each(**arguments):
    """Return a fitted model of each public class, by the class's name."""
    X, y, _ = loans(300)
    y = np.array(["paid", "lost"], dtype=object)[y]
    models = [quick(cls, **arguments) for cls in CLASSIFIERS]
    inner = quick(max_iter=8, **arguments)
    models.append(SelectiveClassifier(inner, max_error=0.25, random_state=0))
    return {type(model).__name__: model.fit(X, y) for model in models}


def outputs(model, X):
    """Return what every method gives for X, and the fitted attributes, as arrays."""
    methods = ["predict", "predict_proba", "predict_log_proba", "predict_with_abstain"]
    found = {name: getattr(model, name)(X) for name in methods}
    found |= {
        name: value
        for name, value in vars(model).items()
        if name.endswith("_") and name != "estimator_"
    }
    if isinstance(model, SelectiveClassifier):
        inner = getattr(model.estimator_, "estimator", model.estimator_)
        found |= {f"inner {name}": v for name, v in outputs(inner, X).items()}
    else:
        explanation = model.explain(X)
        found["contributions"] = explanation.contributions
        found["intercept"] = explanation.intercept
        found["relevance"], found["std"] = model.feature_relevance(X, return_std=True)
        found["uncertainty"] = model.predict_uncertainty(X).astype(float)
    return {name: np.asarray(value) for name, value in found.items()}


def assert_identical(model, other, X):
    found, expected = outputs(model, X), outputs(other, X)
    for each in found, expected:
        # It is never written.
        each.pop("feature_relevance_", None)
        each.pop("inner feature_relevance_", None)
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], name, strict=True)
