import copy
import pickle
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss

from epiattn_sklearn import EpiAttentionClassifier
from tests.common import CLASSIFIERS, CtrlC, assert_identical, loans, quick

X, y, _ = loans(8000)
TEST, TRUTH, BEST = loans(3000, seed=1)


def regret(model):
    """Return the held-out log loss, less that of the true probabilities."""
    return log_loss(TRUTH, model.predict_proba(TEST)) - log_loss(TRUTH, BEST)


def stream(model, start, stop, size):
    for at in range(start, stop, size):
        model.partial_fit(X[at : at + size], y[at : at + size])
    return model


@pytest.fixture(scope="module")
def _started():
    return stream(quick(), 0, 1000, 500)


@pytest.fixture
def started(_started):
    return copy.deepcopy(_started)


@pytest.fixture(scope="module")
def trained():
    return quick(max_iter=30).fit(X[:2000], y[:2000])


@pytest.mark.parametrize("cls", CLASSIFIERS)
def test_one_pass_comes_close_to_the_truth(cls):
    model = stream(quick(cls), 0, 1000, 1000)
    early = regret(model)
    assert regret(stream(model, 1000, 8000, 1000)) < min(0.03, early / 2)
    assert model.n_iter_ == 8
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.feature_importances_[0] > 3 * model.feature_importances_[2]
    withheld = model.predict_with_abstain(TEST, coverage=0.8, return_mask=True)[1]
    assert withheld.mean() == pytest.approx(0.2, abs=0.05)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:These rows outgrow")
def test_one_row_calls_learn():
    # From labels that teach nothing, since a first chunk alone would do too well.
    model = quick().partial_fit(X[:100], np.arange(100) % 2)
    early = regret(model)
    assert regret(stream(model, 100, 250, 1)) < early / 2
    assert model.feature_importances_.sum() == pytest.approx(1)


@pytest.mark.parametrize(("n_rows", "size"), [(1000, 1000), (10, 10), (40, 1)])
def test_more_rows_do_not_spoil_a_fitted_model(n_rows, size, trained):
    model = stream(copy.deepcopy(trained), 2000, 2000 + n_rows, size)
    assert regret(model) < regret(trained) + 0.005
    assert not hasattr(model, "feature_relevance_")


def test_a_column_that_starts_to_matter_after_fit(trained):
    model = copy.deepcopy(trained)
    for _ in range(6):
        model.partial_fit(X[:2000], (X.age[:2000] > 24).astype(int))
    assert trained.score(TEST, TEST.age > 24) < 0.6
    assert model.score(TEST, TEST.age > 24) > 0.9


def test_fit_starts_afresh(started, rows):
    fresh = quick().fit(X[:200], y[:200])
    assert_identical(started.fit(X[:200], y[:200]), fresh, rows)
    assert_identical(stream(started, 0, 200, 200), stream(fresh, 0, 200, 200), rows)


@pytest.mark.parametrize("cls", CLASSIFIERS)
@pytest.mark.parametrize("seed", [0, np.random.RandomState(0)], ids=["int", "state"])
def test_a_stored_model_goes_on_as_if_never_stopped(cls, seed, rows, reopen, tmp_path):
    model = stream(quick(cls, random_state=copy.deepcopy(seed)), 0, 200, 200)
    joblib.dump(model, tmp_path / "mapped")
    copies = [
        reopen(model),
        pickle.loads(pickle.dumps(model)),
        joblib.load(tmp_path / "mapped", mmap_mode="r"),
    ]
    stream(model, 200, 400, 200)
    for other in copies:
        assert_identical(stream(other, 200, 400, 200), model, rows)


def test_classes_that_come_later():
    labels = np.select([X.debt < -0.7, X.debt < 0.7], ["low", "mid"], "high")
    first = np.flatnonzero((labels != "mid")[:500])
    model = quick().partial_fit(X.iloc[first], labels[first], {"low", "mid", "high"})
    assert model.classes_.tolist() == ["high", "low", "mid"]
    for _ in range(6):
        model.partial_fit(X[:2000], labels[:2000], classes=["mid", "low", "high"])
    assert model.score(X[6000:], labels[6000:]) > 0.85


@pytest.mark.parametrize(
    "classes",
    [[False, True], pd.Categorical(["b", "a"]), pd.date_range("2024", periods=2)],
    ids=["bool", "category", "dates"],
)
def test_the_same_classes_may_be_passed_every_time(classes):
    model = quick()
    for _ in range(2):
        model.partial_fit(X[:50], np.asarray(classes)[y[:50]], classes)
    assert model.n_iter_ == 2


def test_a_first_call_of_one_class_needs_classes():
    model = quick()
    with pytest.raises(ValueError, match=r"one class.*classes"):
        model.partial_fit(X[:20], np.zeros(20))
    with pytest.raises(NotFittedError):
        model.predict(X[:1])


def test_a_first_call_of_one_row_says_that_the_next_outgrow_it():
    model = quick(context_columns=["age"], feature_columns=["debt"])
    model.partial_fit(X[:1], y[:1], classes=[0, 1])
    with pytest.warns(UserWarning, match=r"outgrow.*'debt'"):
        model.partial_fit(X[1:2], y[1:2])
    assert np.isfinite(model.predict_proba(X[:5])).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"debt": X.debt[:200] + 1}, "outgrow.*'debt'"),
        ({"age": [500, *X.age[1:200]]}, "outgrow.*'age'"),
        ({"debt": np.nan}, "outgrow.*'debt'"),
        ({"city": "Bern"}, "(?s)unseen level.*'city', 200 rows: 'Bern'"),
    ],
    ids=["shift", "far value", "first gap", "new level"],
)
def test_rows_that_outgrow_the_first_warn_once_and_change_no_knot_or_level(
    change, message, started
):
    before = copy.deepcopy(started.__getstate__()["_model"])
    with pytest.warns(UserWarning, match=message) as caught:
        started.partial_fit(X[:200].assign(**change), y[:200])
    assert [warning.filename for warning in caught] == [__file__]
    for part in ("grid", "schema"):
        np.testing.assert_equal(started.__getstate__()["_model"][part], before[part])


def test_one_row_just_past_the_last_knot_is_no_cause_for_a_warning(started):
    started.partial_fit(X[:1].assign(debt=X.debt[:500].max() + 0.001), y[:1])
    assert started.n_iter_ == 3


def test_rows_of_zero_weight_are_left_out(started, rows):
    other = copy.deepcopy(started)
    table = X[:200].assign(debt=X.debt[:200].where(X.index[:200] < 150, 1e6))
    started.partial_fit(table, y[:200], sample_weight=np.arange(200) < 150)
    assert_identical(started, other.partial_fit(X[:150], y[:150]), rows)


@pytest.mark.parametrize("size", [60, 1])
def test_class_weight_counts_in_calls_of_any_size(size, started):
    rates = []
    for weights in ({0: 20, 1: 1}, {0: 1, 1: 20}):
        model = copy.deepcopy(started).set_params(class_weight=weights)
        rates.append(stream(model, 0, 60, size).predict_proba(TEST)[:, 1].mean())
    assert rates[0] < rates[1]


@pytest.mark.parametrize(
    ("arguments", "call", "error", "message"),
    [
        ({}, {"y": y[:200] + 1}, ValueError, "not among the classes"),
        ({}, {"y": y[:7]}, ValueError, "inconsistent numbers"),
        ({}, {"classes": [0, 1, 2]}, ValueError, "not the same"),
        ({}, {"sample_weight": 0}, ValueError, "zero"),
        ({}, {"X": X[:200].drop(columns="age")}, ValueError, "age"),
        ({}, {"X": X[:200].assign(debt=np.inf)}, ValueError, "infinity"),
        ({}, {"X": X[:200].assign(debt=99)}, UserWarning, "outgrow"),
        ({"class_weight": "balanced"}, {}, ValueError, "balanced"),
        ({"class_weight": {0: 0, 1: 0}}, {}, ValueError, "weight of zero"),
        ({"learning_rate": 1e9}, {}, ValueError, "diverged"),
        ({"device": "cuda:63"}, {}, ValueError, "not available"),
        ({"callbacks": [CtrlC()]}, {}, KeyboardInterrupt, None),
    ],
)
def test_a_failing_call_leaves_the_model_as_it_was(
    arguments, call, error, message, started
):
    before, state = started.get_params(), copy.deepcopy(started.__getstate__())
    with warnings.catch_warnings(action="error"), pytest.raises(error, match=message):
        started.set_params(**arguments).partial_fit(
            **{"X": X[:200], "y": y[:200]} | call
        )
    np.testing.assert_equal(started.set_params(**before).__getstate__(), state)


def test_a_constraint_set_after_the_first_call_is_not_silently_ignored(started):
    started.set_params(monotonic_cst={"debt": -1})
    with pytest.raises(ValueError, match="monotonic_cst"):
        stream(started, 0, 200, 200)


def test_the_model_does_not_grow_with_the_stream():
    model = stream(EpiAttentionClassifier(random_state=0), 0, 600, 300)
    size = len(pickle.dumps(model))
    assert len(pickle.dumps(stream(model, 600, 2400, 300))) < 1.01 * size
