"""pickle, joblib and skops, now and under a later release."""

import copy
import io
import pickle

import joblib
import numpy as np
import pytest
import skops.io
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from epiattn_sklearn import EpiAttentionClassifier, SelfEpiAttentionClassifier
from tests.common import assert_identical, loans, quick
from tests.release.make_fixtures import fit_others


def classes_named(content):
    """Return the (module, name) of everything that a pickle imports."""
    found = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            found.add((module, name))
            return super().find_class(module, name)

    Recorder(io.BytesIO(content)).load()
    return found


def test_pickle(model, rows):
    assert_identical(pickle.loads(pickle.dumps(model)), model, rows)
    assert repr(pickle.loads(pickle.dumps(clone(model)))) == repr(model)


@pytest.mark.parametrize("mmap_mode", [None, "r"])
def test_joblib(model, rows, path, mmap_mode):
    joblib.dump(model, path)
    assert_identical(joblib.load(path, mmap_mode=mmap_mode), model, rows)


def test_skops_needs_trust_in_our_estimators_alone(model, rows):
    content = skops.io.dumps(model)
    ours = {type(model), type(getattr(model, "estimator", model))}
    assert len(skops.io.get_untrusted_types(data=content)) == len(ours)
    assert_identical(skops.io.loads(content, trusted=list(ours)), model, rows)


def test_skops_takes_a_search_over_a_pipeline():
    X, y, _ = loans(60)
    X = X[["debt", "age"]]
    steps = make_pipeline(StandardScaler(), quick(SelfEpiAttentionClassifier))
    search = GridSearchCV(steps, {}, cv=2).fit(X, y)
    content = skops.io.dumps(search)
    loaded = skops.io.loads(content, skops.io.get_untrusted_types(data=content))
    np.testing.assert_array_equal(loaded.predict_proba(X), search.predict_proba(X))


def test_pickle_keeps_metadata_requests(fitted):
    model = copy.deepcopy(fitted["EpiAttentionClassifier"])
    with config_context(enable_metadata_routing=True):
        model.set_fit_request(groups="patient")
    assert "patient" in str(pickle.loads(pickle.dumps(model)).get_metadata_routing())


def test_a_pickle_names_only_numpy_and_the_estimators_at_their_released_paths(fitted):
    models = [*fitted.values(), *fit_others().values()]
    named = {c for c in classes_named(pickle.dumps(models)) if "epiattn" in c[0]}
    folder = "epiattn_sklearn._estimators"
    assert named == {
        (f"{folder}.classifiers", "EpiAttentionClassifier"),
        (f"{folder}.classifiers", "SelfEpiAttentionClassifier"),
        (f"{folder}.classifiers", "UncertaintyAttentionClassifier"),
        (f"{folder}.regressors", "EpiAttentionRegressor"),
        (f"{folder}.regressors", "SelfEpiAttentionRegressor"),
        (f"{folder}.regressors", "UncertaintyAttentionRegressor"),
        (f"{folder}.sequence", "SequenceAttentionClassifier"),
        (f"{folder}.binner", "SequenceBinner"),
        (f"{folder}.siamese", "SiameseEpiAttentionEncoder"),
        ("epiattn_sklearn", "SelectiveClassifier"),
    }
    others = classes_named(pickle.dumps(list(fitted.values()))) - named
    assert {module.partition(".")[0] for module, _ in others} == {"numpy"}


def restored(cls, state):
    model = cls.__new__(cls)
    model.__setstate__(state)
    return model


def test_an_argument_newer_than_the_state_takes_its_default(model, rows):
    state = model.__getstate__()
    del state["cv"]
    older = restored(type(model), state)
    assert repr(clone(older)) == repr(model)
    assert_identical(older, model, rows)


def test_a_newer_state_is_refused(model):
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        restored(type(model), model.__getstate__() | {"_format_version": 99})


def test_a_model_from_a_gpu_opens_without_one(fitted, rows):
    model = fitted["EpiAttentionClassifier"]
    state = model.__getstate__() | {"device": "cuda:63"}
    assert_identical(restored(EpiAttentionClassifier, state), model, rows)
