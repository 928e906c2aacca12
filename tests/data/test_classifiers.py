"""Untidy tables give the classifiers' results on their clean twins."""

import copy
import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from epiattn_sklearn import (
    EpiAttentionClassifier,
    SelfEpiAttentionClassifier,
    UncertaintyAttentionClassifier,
)

N = 48
RNG = np.random.default_rng(0)
COLUMNS = {
    "amount": [None, *RNG.normal(size=N - 1).round(2).tolist()],
    "visits": RNG.integers(9, size=N).tolist(),
    "city": RNG.choice(["Oslo", "Rome", None], N).tolist(),
    "owner": RNG.choice([True, False, None], N).tolist(),
    "joined": [dt.datetime(2020, 1, 1) + dt.timedelta(day) for day in range(N)],
    "waited": [dt.timedelta(hours=hour % 7) for hour in range(N)],
    "constant": [1.0] * N,
    "empty": [None] * N,
}
CLEAN = pd.DataFrame(COLUMNS)
Y = np.arange(N) % 2


def quick(classifier=EpiAttentionClassifier, **options):
    return classifier(max_iter=3, random_state=0, **options)


@pytest.fixture(
    params=[
        EpiAttentionClassifier,
        SelfEpiAttentionClassifier,
        UncertaintyAttentionClassifier,
    ]
)
def classifier(request):
    return request.param


@pytest.fixture(scope="module")
def reference():
    return quick().fit(CLEAN, Y)


def assert_twin(reference, X, y=Y):
    model = quick().fit(X, y)
    assert_array_equal(model.predict_proba(X), reference.predict_proba(CLEAN))
    return model


def assert_probabilities(model, X):
    probability = model.predict_proba(X)
    assert (probability >= 0).all()
    assert_allclose(probability.sum(axis=1), 1)


def test_every_library_gives_one_model(frame, reference):
    assert_twin(reference, frame(**COLUMNS))
    row = frame(**{name: cells[:1] for name, cells in COLUMNS.items()})
    assert_allclose(reference.predict_proba(row), reference.predict_proba(CLEAN)[:1])


def test_decimals_and_text_give_the_model_of_floats(frame, reference):
    amounts = COLUMNS["amount"][1:]
    decimals = [None, *(Decimal(str(amount)) for amount in amounts)]
    assert_twin(reference, frame(**COLUMNS | {"amount": decimals}))
    texts = [" ", *(str(amount).replace(".", ",") for amount in amounts)]
    with pytest.warns(UserWarning, match="'amount' holds numbers as text") as caught:
        assert_twin(reference, frame(**COLUMNS | {"amount": texts}))
    assert [warning.filename for warning in caught] == [__file__]


def test_labels_of_rows_and_columns_do_not_matter(reference):
    X = CLEAN.set_axis(range(10, 18), axis=1).set_axis(np.arange(N)[::-1] // 2)
    model = assert_twin(reference, X, pd.Series(Y, index=X.index))
    assert model.feature_relevance(X).index.equals(X.index)
    assert_twin(reference, CLEAN.to_numpy().tolist())


@pytest.mark.parametrize(
    "y", [2 * Y + 5, Y == 1, pd.Categorical.from_codes(2 - Y, ["unused", "b", "a"])]
)
def test_the_type_of_the_labels_does_not_matter(reference, y):
    model = assert_twin(reference, CLEAN, y)
    assert_array_equal(model.predict(CLEAN), np.asarray(y)[reference.predict(CLEAN)])


def test_an_identifier_does_not_move_the_answer():
    X = CLEAN.assign(id=[f"C-{i}" for i in range(N)])
    with pytest.warns(UserWarning, match="'id'.*It is ignored"):
        model = quick().fit(X, Y)
    assert_array_equal(model.predict_proba(X.assign(id="new")), model.predict_proba(X))


def test_unseen_levels_get_one_warning_a_call(reference):
    X = CLEAN.assign(city="oslo")
    for method in ("predict", "predict_proba", "feature_relevance", "explain"):
        with pytest.warns(UserWarning, match="48 rows.*known level 'Oslo'") as caught:
            getattr(reference, method)(X)
        assert [warning.filename for warning in caught] == [__file__]


def test_sparse_output_of_an_earlier_step_gives_the_dense_model():
    X = CLEAN[["city", "visits"]]
    results = []
    for sparse_output in (True, False):
        encoder = OneHotEncoder(sparse_output=sparse_output)
        model = make_pipeline(encoder, quick(SelfEpiAttentionClassifier)).fit(X, Y)
        assert sparse.issparse(encoder.transform(X)) == sparse_output
        results.append(model.predict_proba(X))
    assert_array_equal(*results)


@pytest.mark.parametrize("architecture", ["tuned", "paper"])
def test_extreme_and_absent_values_get_finite_answers(classifier, architecture):
    X = CLEAN.assign(huge=CLEAN["amount"] * 1e300, tiny=CLEAN["amount"] * 1e-300)
    model = quick(classifier, architecture=architecture, categorical_features="empty")
    model.fit(X, Y)
    assert_probabilities(model, X)
    assert_probabilities(model, X.assign(amount=1.7e308, huge=-1.7e308, tiny=1e300))
    with pytest.warns(UserWarning, match="no value at all"):
        assert_probabilities(model, X.assign(**dict.fromkeys(X.columns)))


@pytest.mark.parametrize("scale", [2.0**996, 2.0**-996])
def test_an_extreme_scale_gives_the_model_of_an_ordinary_one(reference, scale):
    X = CLEAN.assign(amount=CLEAN["amount"] * scale)
    probability = quick().fit(X, Y).predict_proba(X)
    assert_allclose(probability, reference.predict_proba(CLEAN), atol=1e-6)


def test_a_class_of_one_row_and_a_table_of_two(classifier):
    model = quick(classifier).fit(CLEAN, [2, *Y[1:]])
    assert model.classes_.tolist() == [0, 1, 2]
    assert_probabilities(model, CLEAN)
    two = pd.DataFrame({"a": [1.0, 2.0], "b": ["x", "y"]})
    assert_probabilities(quick(classifier).fit(two, [0, 1]), two)


def test_a_last_batch_of_one_row(classifier):
    model = quick(classifier, batch_size=N - 1, early_stopping=False)
    assert_probabilities(model.fit(CLEAN, Y), CLEAN)


def test_the_labels_of_rows_without_weight_do_not_matter():
    weights = (np.arange(N) >= 10).astype(float)
    results = [
        quick(early_stopping=False).fit(CLEAN, y, weights).predict_proba(CLEAN)
        for y in (Y, np.where(weights, Y, 1 - Y))
    ]
    assert_array_equal(*results)


def test_the_callers_data_is_untouched(classifier):
    X = CLEAN.astype({"city": "category"})
    given = [X, pd.Series(Y), pd.Series(np.linspace(0, 2, N))]
    before = copy.deepcopy(given)
    quick(classifier, class_weight="balanced").fit(*given).explain(X)
    for now, then in zip(given, before, strict=True):
        assert now.equals(then)
