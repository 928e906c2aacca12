"""A scorecard gives the same answers in real databases."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import sqlglot
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

import epiattn_sklearn as ea
from tests.scorecard.common import AGE, TOWN, UNSEEN, answer, by_hand, hard_rows

pytestmark = pytest.mark.filterwarnings(UNSEEN)
TYPES = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN", "M": "TIMESTAMP"}
TYPES |= {"m": "INTERVAL", "O": "TEXT"}
TABLE = "lo\"an's"


def score(engine, card, X, *, nan=None, types=()):
    dialect, connection = engine
    X, types = X.assign(key=range(len(X))), dict(types)

    def quoted(name):
        return '"' + name.replace('"', '""') + '"'

    def plain(cell):
        if pd.isna(cell):
            return nan if isinstance(cell, float) else None
        is_time = isinstance(cell, pd.Timestamp | pd.Timedelta)
        return str(cell) if is_time else cell

    columns = (f"{quoted(c)} {types.get(c, TYPES[X[c].dtype.kind])}" for c in X)
    connection.execute(f"CREATE TABLE {quoted(TABLE)} ({', '.join(columns)})")
    marks = ", ".join(["%s" if dialect == "postgres" else "?"] * X.shape[1])
    rows = [[plain(cell) for cell in row] for row in X.astype(object).to_numpy()]
    cursor = connection if dialect == "duckdb" else connection.cursor()
    cursor.executemany(f"INSERT INTO {quoted(TABLE)} VALUES ({marks})", rows)
    cursor.execute(ea.to_sql(card, TABLE, dialect=dialect, keep=["key"]))
    found = pd.DataFrame(cursor.fetchall(), columns=[c[0] for c in cursor.description])
    return found.set_index("key").sort_index()


def agree(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-9)


@pytest.mark.parametrize("link", ["logit", "log", "identity"])
def test_each_term_and_the_answer_agree(engine, cards, link):
    card = cards[link][0]
    X = hard_rows(card)
    X.loc[20, TOWN], X.loc[21, AGE] = "cafe\u0301", float(np.float32(-999.9))
    found = score(engine, card, X)
    assert list(found)[:2] == [
        "output",
        "probability" if link == "logit" else "prediction",
    ]
    agree(found["output"], card.explain(X).output)
    agree(found.iloc[:, 1], answer(card, X))
    agree(found.iloc[:, 2:].sum(axis=1), found["output"])
    terms = by_hand(card.to_frame(), X)
    assert found.shape[1] == 2 + terms.shape[1]
    agree(found["007 & output"], terms['["007"] & output'])
    agree(found["output_"], terms["output"])
    agree(found["intercept_"], terms['["intercept"]'])


def test_nan_and_narrow_floats_are_read_as_in_python(engine, cards):
    card = cards["logit"][0]
    X = hard_rows(card)[["007"]].clip(upper=9).astype(np.float32).astype(float)
    X = cards["logit"][1][: len(X)].dropna(subset=TOWN).assign(**X)
    found = score(engine, card, X, nan=float("nan"), types={"007": "REAL"})
    agree(found["probability"], answer(card, X))


def test_edits_and_extreme_outputs_reach_the_database(engine, cards):
    card, X, _ = cards["logit"]
    frame = card.to_frame()
    frame.loc[frame["term"] == "output", "effect"] = [-2000, 2000, 0, 0]
    card = card.edited(frame)
    agree(score(engine, card, X[:30])["probability"], answer(card, X[:30]))


def test_levels_of_other_types_and_time_spans(engine):
    rng = np.random.default_rng(0)
    k = rng.integers(3, size=(4, 300))
    X = pd.DataFrame(
        {
            "id": np.array([2**60, 2**60 + 1, 4])[k[0]],
            "dose": np.array([0.1, 0.7, 2.0])[k[1]],
            "day": pd.to_datetime(
                ["2020-01-01 00:00", "2021-05-06 12:30", "1960-01-01 00:00"]
            )[k[2]],
            "wait": pd.to_timedelta(k[3] * 30, unit="h"),
        }
    )
    network = ea.SelfEpiAttentionRegressor(categorical_features=[0, 1, 2], max_iter=2)
    card = ea.ScorecardRegressor(network, random_state=0)
    y = k.sum(axis=0) + rng.normal(size=300)
    if engine[0] == "sqlite":
        with pytest.raises(ValueError, match="'wait' holds time spans"):
            ea.to_sql(card.fit(X, y), "t", dialect="sqlite")
        X = X.drop(columns="wait")
    found = score(engine, card.fit(X, y), X[:40])
    assert (found[list(X)].nunique() == 3).all()
    agree(found["prediction"], card.predict(X[:40]))


def test_a_column_that_the_table_lacks_is_an_error_in_sqlite(cards):
    card, X, _ = cards["logit"]
    with closing(sqlite3.connect(":memory:")) as connection:
        X[:3].drop(columns="grade").to_sql("t", connection)
        with pytest.raises(sqlite3.OperationalError, match="grade"):
            connection.execute(ea.to_sql(card, "t", dialect="sqlite"))


@pytest.mark.parametrize("dialect", ["postgres", "mysql", "bigquery", "snowflake"])
def test_the_query_is_one_select_in_which_levels_stay_text(cards, dialect):
    text = ea.to_sql(FrozenEstimator(cards["logit"][0]), "a.b", dialect=dialect)
    (query,) = sqlglot.parse(text, dialect)
    assert isinstance(query, sqlglot.exp.Select)
    assert [(t.db, t.name) for t in query.find_all(sqlglot.exp.Table)] == [("a", "b")]
    texts = {node.name for node in query.find_all(sqlglot.exp.Literal)}
    assert {"O'Hara", "back\\slash", "two\nlines"} <= texts


def test_what_would_be_wrong_is_refused(cards):
    card = cards["logit"][0]
    for model, options, message in [
        (card.estimator_, {}, "takes a ScorecardClassifier"),
        (Pipeline([("card", card)]), {}, "leave out what this Pipeline"),
        (card, {"dialect": "excel"}, "dialect must be"),
        (card, {"table": "a..b"}, "table must be"),
        (card, {"keep": ["Output"]}, "keep repeats"),
        (ea.ScorecardClassifier(), {}, "not fitted"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            ea.to_sql(model, **{"table": "t", "dialect": "duckdb"} | options)
    X = pd.DataFrame({"price": [f"${k}.25" for k in range(1, 61)]})
    card = ea.ScorecardRegressor(ea.SelfEpiAttentionRegressor(max_iter=2))
    with pytest.warns(UserWarning, match="numbers as text"):
        card.fit(X, np.arange(60.0))
    with pytest.raises(ValueError, match="'price' was text in fit"):
        ea.to_sql(card, "t", dialect="sqlite")


def test_sqlite_reads_booleans_as_text_and_gives_null_for_other_dates(cards):
    card, X, _ = cards["logit"]
    X = X[:40].assign(joined=X["joined"].fillna(pd.Timestamp("2020-01-01")))
    X.loc[3, "joined"] = pd.NaT
    dates = X["joined"].dt.strftime("%Y-%m-%d").astype(object)
    dates[0], dates[1] = 1_600_000_000, "01/02/2020"
    stored = X.assign(output=X["output"].astype(str).astype(object), joined=dates)
    with closing(sqlite3.connect(":memory:")) as connection:
        found = score(("sqlite", connection), card, stored, types={"joined": ""})
    assert found[["output", "probability"]][:2].isna().all(axis=None)
    agree(found["probability"][2:], answer(card, X)[2:])
