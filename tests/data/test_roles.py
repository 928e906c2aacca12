"""Which column does what, and what bad arguments say."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from epiattn_sklearn import EpiAttentionClassifier as Epi
from epiattn_sklearn import SelfEpiAttentionClassifier as SelfEpi
from epiattn_sklearn import UncertaintyAttentionClassifier as Uncertain
from epiattn_sklearn import feature_relevance

ALL = "age site dose smoker noise"
NOT_NUMBERS = make_column_selector(dtype_exclude="number")


@pytest.mark.parametrize(
    ("model", "features", "context"),
    [
        (Epi(), "age dose noise", "site smoker"),
        (Epi(context_columns="age"), "site dose smoker noise", "age"),
        (Epi(context_columns=[]), ALL, ""),
        (Epi(context_columns=NOT_NUMBERS), "age dose noise", "site smoker"),
        (Epi(feature_columns=[-1, 0]), "age noise", "site dose smoker"),
        (Epi(feature_columns=[0, 2], context_columns=[0, 1]), "age dose", "age site"),
        (SelfEpi(), ALL, ALL),
        (SelfEpi(feature_columns=slice("site", "dose")), "site dose", "site dose"),
        (Uncertain(), ALL, ALL),
        (Uncertain(context_columns="site"), "age dose smoker noise", "site"),
    ],
)
def test_roles(table, model, features, context):
    X, y = table
    model.set_params(max_iter=1, random_state=0).fit(X, y)
    assert model.feature_columns_ == features.split()
    assert model.context_columns_ == context.split()
    used = [name for name in X if name in f"{features} {context}".split()]
    assert model.explain(X).columns == used
    ignored = dict.fromkeys(set(X) - set(used), np.inf)
    assert np.array_equal(
        model.predict_proba(X.assign(**ignored)), model.predict_proba(X)
    )


def test_a_feature_is_gated_by_its_context_and_by_no_other_feature(table):
    X, y = table
    model = Epi(max_iter=3, random_state=0).fit(X, y)
    before = model.feature_relevance(X)["age"]
    assert model.feature_relevance(X.assign(dose=9.0))["age"].equals(before)
    assert not model.feature_relevance(X.assign(site="west"))["age"].equals(before)


def interacting_numbers(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 4)), columns=list("abcd"))
    y = 2 * X.a * X.b + X.c > rng.logistic(size=n_rows)
    return X.assign(colour=rng.choice(["red", "white"], n_rows)), y


def test_numbers_that_interact_join_a_default_context_that_is_poor():
    (X, y), new = interacting_numbers(600, 0), interacting_numbers(3000, 1)
    epi, twin = (kind(random_state=0).fit(X, y) for kind in (Epi, SelfEpi))
    assert epi.context_columns_ == ["a", "b", "colour"]
    assert epi.feature_columns_ == list("abcd")
    ours, theirs = (log_loss(new[1], m.predict_proba(new[0])) for m in (epi, twin))
    assert ours < 1.03 * theirs


@pytest.mark.parametrize(
    ("arguments", "context"),
    [
        ({"context_columns": "colour"}, ["colour"]),
        ({"feature_columns": list("abcd")}, ["colour"]),
        ({"monotonic_cst": {"a": 1}}, ["b", "colour"]),
        ({"monotonic_cst": dict.fromkeys("abcd", 1)}, ["colour"]),
    ],
)
def test_no_number_joins_the_context_against_an_argument(arguments, context):
    model = Epi(max_iter=1, random_state=0, **arguments)
    assert model.fit(*interacting_numbers(600, 0)).context_columns_ == context


def test_epi_without_context_warns_and_is_self(table):
    X, y = table[0].select_dtypes("number").to_numpy(), table[1]
    with pytest.warns(UserWarning, match="(?s)no context.*set_output"):
        epi = Epi(max_iter=2, random_state=0).fit(X, y)
    assert epi.context_columns_ == epi.feature_columns_ == ["x0", "x1", "x2"]
    twin = SelfEpi(max_iter=2, random_state=0).fit(X, y)
    assert np.array_equal(epi.predict_proba(X), twin.predict_proba(X))


def test_specs_on_a_column_transformers_names(table):
    X, y = table
    steps = [("scaled", StandardScaler(), ["age", "dose"]), ("raw", "passthrough", [1])]
    columns = ColumnTransformer(steps).set_output(transform="pandas")
    epi = Epi(context_columns="raw__site", max_iter=2, random_state=0)
    model = make_pipeline(columns, epi)
    relevance = feature_relevance(model.fit(X, y), X)
    assert list(relevance) == ["scaled__age", "scaled__dose"]
    assert relevance.index.equals(X.index)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"context_columns": "sight"}, "context_columns.*'sight'.*'site'"),
        ({"context_columns": slice(None)}, "No feature column"),
        ({"learning_rate": -1}, "'learning_rate'.*above 0, got -1"),
        ({"max_iter": 2.5}, "'max_iter'.*integer.*got 2.5"),
        ({"architecture": "big"}, "'tuned' or 'paper', got 'big'"),
        ({"dropout": 1}, "'dropout'"),
        ({"class_weight": {"Yes": 2}}, r"\['Yes'\].*\['no', 'yes'\]"),
        ({"class_weight": {"yes": -2}}, "class_weight must hold"),
        ({"class_weight": {"yes": 0}}, "Fewer than two classes"),
        ({"device": "tpu"}, "device must be"),
    ],
)
def test_bad_arguments_are_named_and_leave_no_model(table, arguments, message):
    model = Epi(**arguments)
    with pytest.raises(ValueError, match=message):
        model.fit(*table)
    with pytest.raises(NotFittedError):
        model.predict(table[0])


def test_every_argument_is_documented(classifier):
    heads = [line.split(" : ")[0].strip() for line in classifier.__doc__.splitlines()]
    assert set(classifier().get_params()) <= set(heads)
