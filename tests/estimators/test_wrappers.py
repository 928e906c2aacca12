from contextlib import nullcontext
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    RandomizedSearchCV,
    ShuffleSplit,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from epiattn_sklearn import (
    SelectiveClassifier,
    SelfEpiAttentionClassifier,
    explain,
    feature_relevance,
    predict_with_abstain,
)

FUNCTIONS = [explain, feature_relevance, predict_with_abstain]
HALF = ShuffleSplit(1, test_size=0.3, random_state=0)

#: Each wraps a model, and gets it back from the fitted wrapper.
WRAPPERS = {
    "pipeline": (lambda m: Pipeline([("a", "passthrough"), ("b", m)]), lambda w: w[-1]),
    # scikit-learn cannot search over a FrozenEstimator unless it is in a Pipeline.
    "grid": (
        lambda m: GridSearchCV(make_pipeline(m), {}, cv=HALF),
        lambda w: w.best_estimator_[-1],
    ),
    "frozen": (FrozenEstimator, lambda w: w.estimator),
    "selective": (
        lambda m: SelectiveClassifier(m, max_error=0.9, random_state=0),
        lambda w: w.estimator_,
    ),
    "fixed": (
        lambda m: FixedThresholdClassifier(m, threshold=0.55),
        lambda w: w.estimator_,
    ),
    "tuned": (
        lambda m: TunedThresholdClassifierCV(m, cv=0.3, thresholds=9, random_state=0),
        lambda w: w.estimator_,
    ),
}


def guarantee_lost():
    return pytest.warns(UserWarning, match="guarantee does not hold")


def quick():
    return SelfEpiAttentionClassifier(
        max_iter=2, n_estimators=1, early_stopping=False, random_state=0
    )


@pytest.fixture(scope="module")
def numbers(small):
    return small[0][["a", "b", "c"]].fillna(0), small[1][2]


@pytest.mark.parametrize(("outer", "inner"), list(product(WRAPPERS, repeat=2)))
def test_every_nesting_is_reached(numbers, outer, inner):
    X, y = numbers
    model = make_pipeline(StandardScaler(), quick())
    for name in (inner, outer):
        model = WRAPPERS[name][0](model.fit(X, y) if name == "frozen" else model)
    core = model.fit(X, y)
    for name in (outer, inner):
        core = WRAPPERS[name][1](core)
    core = core.estimator if isinstance(core, FrozenEstimator) else core
    expected = core[-1].explain(core[0].transform(X))

    relevance = feature_relevance(model, X)
    assert list(relevance) == list(X)
    assert relevance.index.equals(X.index)
    np.testing.assert_allclose(relevance, expected.relevance)
    np.testing.assert_array_equal(explain(model, X).output, expected.output)
    with guarantee_lost() if "selective" in (outer, inner) else nullcontext():
        labels, withheld = predict_with_abstain(
            model, X, coverage=0.7, return_mask=True
        )
    assert 0.5 < np.mean(~withheld) < 0.9
    np.testing.assert_array_equal(labels, np.where(withheld, -1, model.predict(X)))


def test_bare_classifier_gives_what_its_methods_give(small, epi):
    X, model = small[0], epi[3]
    for ours, its in zip(
        feature_relevance(model, X, return_std=True),
        model.feature_relevance(X, return_std=True),
        strict=True,
    ):
        pd.testing.assert_frame_equal(ours, its)
    pd.testing.assert_frame_equal(explain(model, X).top(), model.explain(X).top())
    np.testing.assert_array_equal(
        predict_with_abstain(model, X), model.predict_with_abstain(X)
    )


def test_certified_rule_applies_unless_another_is_given(small, epi):
    X, y = small[0], small[1][2]
    selective = SelectiveClassifier(FrozenEstimator(epi[2]), max_error=0.2).fit(X, y)
    model = make_pipeline(selective)
    assert 0 < selective.coverage_ < 1
    np.testing.assert_array_equal(
        predict_with_abstain(model, X), selective.predict_with_abstain(X)
    )
    with guarantee_lost():
        labels = predict_with_abstain(model, X, min_probability=0.9)
    np.testing.assert_array_equal(
        labels,
        epi[2].predict_with_abstain(X, min_probability=0.9),
    )


@pytest.mark.parametrize(
    ("steps", "names"),
    [
        ([PCA(2)], ["pca0", "pca1"]),
        ([StandardScaler(), SelectKBest(k=2)], ["a", "b"]),
        ([make_pipeline(StandardScaler(), SelectKBest(k=2))], ["a", "b"]),
        ([StandardScaler().set_output(transform="pandas")], ["a", "b", "c"]),
        ([FunctionTransformer(np.asarray)], ["x0", "x1", "x2"]),
    ],
)
def test_names_and_index_survive_earlier_steps(numbers, steps, names):
    X, y = numbers
    model = make_pipeline(*steps, quick()).fit(X, y)
    frame = explain(model, X).to_frame()
    assert list(frame) == names
    assert frame.index.equals(X.index)
    assert hasattr(model[-1], "feature_names_in_") == (len(names) == 3 and "a" in names)


def test_names_survive_a_sparse_step(small):
    X, y = small[0], small[1][2]
    step = make_column_transformer((OneHotEncoder(), ["plan"]), sparse_threshold=1)
    relevance = feature_relevance(make_pipeline(step, quick()).fit(X, y), X)
    assert list(relevance) == list(step.get_feature_names_out())
    assert relevance.index.equals(X.index)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_other_models_are_refused_by_name(numbers, function):
    X, y = numbers
    for model, name in [
        (CalibratedClassifierCV(quick()), "CalibratedClassifierCV"),
        (BaggingClassifier(quick()), "BaggingClassifier"),
        (make_pipeline(LogisticRegression()).fit(X, y), "LogisticRegression"),
    ]:
        with pytest.raises(TypeError, match=name):
            function(model, X)


@pytest.mark.parametrize("name", WRAPPERS)
def test_unfitted_models_are_refused(numbers, name):
    with pytest.raises(NotFittedError):
        explain(WRAPPERS[name][0](quick()), numbers[0])


def test_a_search_must_have_refitted(numbers):
    X, y = numbers
    search = RandomizedSearchCV(quick(), {"dropout": [0.0]}, n_iter=1, cv=HALF)
    assert explain(search.fit(X, y), X).columns == list(X)
    with pytest.raises(ValueError, match="refit=False"):
        explain(clone(search).set_params(refit=False).fit(X, y), X)
