"""A scorecard gives the same answers in real databases."""

import sqlite3
import sys
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

import epiattn_sklearn as ea
from tests.scorecard.common import AGE, TOWN, UNSEEN, answer, by_hand, hard_rows

pytestmark = pytest.mark.filterwarnings(UNSEEN)
TYPES = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN", "M": "TIMESTAMP"}
TYPES |= {"m": "INTERVAL", "O": "TEXT"}
TABLE = "lo\"a`n's"
SPACES = [chr(code) for code in range(sys.maxunicode) if chr(code).isspace()]


def quoted(dialect, name):
    quote = "`" if dialect == "mysql" else '"'
    return quote + name.replace(quote, 2 * quote) + quote


def store(engine, X, *, nan=None, types=()):
    """Write X to the table, in place of what it held, with a column "key"."""
    dialect, cursor = engine
    X, types = X.assign(key=range(len(X))), dict(types)
    usual = TYPES | ({"M": "DATETIME(6)"} if dialect == "mysql" else {})

    def plain(cell):
        if pd.isna(cell):
            return nan if isinstance(cell, float) and dialect != "mysql" else None
        is_time = isinstance(cell, pd.Timestamp | pd.Timedelta)
        return str(cell) if is_time else cell

    table = quoted(dialect, TABLE)
    columns = (
        f"{quoted(dialect, c)} {types.get(c, usual[X[c].dtype.kind])}" for c in X
    )
    cursor.execute(f"DROP TABLE IF EXISTS {table}")
    cursor.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
    marks = ", ".join(["?" if dialect in ("sqlite", "duckdb") else "%s"] * X.shape[1])
    rows = [[plain(cell) for cell in row] for row in X.astype(object).to_numpy()]
    cursor.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)


def fetch(engine, query):
    cursor = engine[1]
    cursor.execute(query)
    columns = [column[0] for column in cursor.description]
    found = pd.DataFrame(list(cursor.fetchall()), columns=columns)
    return found.set_index("key").sort_index()


def score(engine, card, X, **options):
    store(engine, X, **options)
    return fetch(engine, ea.to_sql(card, TABLE, dialect=engine[0], keep=["key"]))


def signed(X, **options):
    """Return a scorecard in which every bin has an effect of its own."""
    X = pd.concat([X] * 40, ignore_index=True)
    levels = [name for name in X if name not in options.get("bins", ())]
    network = ea.SelfEpiAttentionRegressor(
        categorical_features=levels or None, max_iter=1, n_estimators=1
    )
    bins = {name: [[level] for level in X[name].unique()] for name in levels}
    options = {"pairs": [], **options, "bins": bins | options.get("bins", {})}
    card = ea.ScorecardRegressor(network, random_state=0, **options)
    frame = card.fit(X, np.arange(len(X)) % 7.0).to_frame()
    return card.edited(frame.assign(effect=np.sqrt(frame.index + 2)))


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
    frame.loc[frame["term"] == "output", "effect"] = [-2000, 2000]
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
    if engine[0] in ("sqlite", "mysql"):
        with pytest.raises(ValueError, match="'wait' holds time spans"):
            ea.to_sql(card.fit(X, y), "t", dialect=engine[0])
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


@pytest.mark.parametrize(
    "dialect", ["spark", "spark2", "tsql", "oracle", "bigquery", "snowflake", "excel"]
)
def test_a_dialect_that_is_not_verified_is_refused_by_name(cards, dialect):
    with pytest.raises(ValueError, match=f"'{dialect}' is not verified.*'duckdb'"):
        ea.to_sql(cards["logit"][0], "t", dialect=dialect)


def test_other_names_of_an_engine_and_a_frozen_card_give_the_same_query(cards):
    card = cards["logit"][0]
    for name, other in [("postgres", "postgresql"), ("mysql", "mariadb")]:
        query = ea.to_sql(FrozenEstimator(card), "a.b", dialect=other)
        assert query == ea.to_sql(card, ["a", "b"], dialect=name)


def test_what_would_be_wrong_is_refused(cards):
    card = cards["logit"][0]
    for model, options, message in [
        (card.estimator_, {}, "takes a ScorecardClassifier"),
        (Pipeline([("card", card)]), {}, "leave out what this Pipeline"),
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
        found = score(
            ("sqlite", connection.cursor()), card, stored, types={"joined": ""}
        )
    assert found[["output", "probability"]][:2].isna().all(axis=None)
    agree(found["probability"][2:], answer(card, X)[2:])


@pytest.fixture(scope="module")
def words():
    levels = ["a", "A", "a ", " a", "e", "é", "東京", "大阪", "🙂", "🙃", "ß", "ss"]
    levels += ["nan", "NULL", "\\", "\\'; --", "'", "%s", "?", "a\r\nb", "a\nb", "{x}"]
    return signed(pd.DataFrame({"word": levels})), levels


@pytest.mark.parametrize("is_lax", [False, True])
def test_text_is_compared_exactly_and_blanks_are_missing(engine, words, is_lax):
    (dialect, cursor), (card, levels) = engine, words
    others = ["", "".join(SPACES), "e\u0301", "É", "a\u3000", "\u200b", "京都", None]
    X = pd.DataFrame({"word": levels + SPACES + others}, dtype=object)
    lax = {"postgres": "COLLATE lax", "mysql": "COLLATE utf8mb4_unicode_ci"}
    if dialect == "postgres":
        cursor.execute(
            "CREATE COLLATION lax "
            "(provider = icu, locale = 'und-u-ks-level1', deterministic = false)"
        )
    collation = lax.get(dialect, "COLLATE NOCASE") * is_lax
    store(engine, X, types={"word": f"TEXT {collation}"})
    if is_lax and dialect == "postgres":
        cursor.execute("SET standard_conforming_strings = off")
    if is_lax and dialect == "mysql":
        cursor.execute(
            "SET sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI_QUOTES', NAMES latin1"
        )
    found = fetch(engine, ea.to_sql(card, TABLE, dialect=dialect, keep=["key"]))
    assert found["word"].nunique() == len(levels) + 2
    agree(found["prediction"], card.predict(X))


@pytest.fixture(scope="module")
def spelled():
    X = {
        "digits": ["1", "2", "3", "4"],
        "truth": ["True", "False"] * 2,
        "codes": ["007", "7", "08", "0.1"],
        "whole": [1, 2, 0, -4],
        "part": [0.1, 0.7, 2.0, 1e-7],
        "flag": [True, False] * 2,
        "day": ["2020-01-02", "2020-01-03", "2021-05-06 12:30:00", "never"],
        "band": ["(0, 5]", "(5, 7.5]", "(7.5, 9]", "(9, 10]"],
        "home": ["own ", "rent", "own ", "free"],
    }
    return signed(pd.DataFrame(X)), pd.DataFrame(X)


@pytest.mark.parametrize(
    ("name", "kind", "cells"),
    [
        ("digits", "DOUBLE PRECISION", [1.0, 4.0, 2.5, 9.0, np.nan]),
        ("digits", "DECIMAL(5, 2)", [1, 4, 2.5, None]),
        ("digits", "TEXT", ["1", "1.0", "01", "1.00", "true", "nan"]),
        ("truth", "BOOLEAN", [True, False, None]),
        ("truth", "TEXT", ["True", "true", "1"]),
        ("codes", "INTEGER", [7, 8, 9]),
        ("codes", "REAL", [float(np.float32(0.1)), 8.0]),
        ("codes", "TEXT", ["007", "7", "8", "08", "0.10"]),
        ("whole", "TEXT", ["1", "02", "-4.00", " 2 ", "abc", "1x", "", "false"]),
        ("whole", "DOUBLE PRECISION", [1.0, -4.0, -0.0, 1.5, np.nan]),
        ("part", "REAL", [float(np.float32(v)) for v in (0.1, 0.7, 2, 1e-7, 0.3)]),
        ("part", "DOUBLE PRECISION", [float(np.float32(0.1)), 0.7, 1e-7]),
        ("flag", "INTEGER", [0, 1, 2, None]),
        ("flag", "TEXT", ["TRUE", "false", "1", "0.0", "yes", " "]),
        ("day", "DATE", [pd.Timestamp("2020-01-02"), pd.Timestamp("2020-01-04")]),
        ("day", "TIMESTAMP", pd.to_datetime(["2020-01-03 00:00", "2021-05-06 12:30"])),
        ("band", "TEXT", ["(0.0, 5.0]", "(5.0, 7.5]", "(9, 10]", "[0, 5]"]),
    ],
)
def test_a_level_that_is_stored_as_another_type(engine, spelled, name, kind, cells):
    card, X = spelled
    X = X.iloc[[0] * len(cells)].reset_index(drop=True)
    X[name] = pd.Series(list(cells), dtype=object)
    found = score(engine, card, X, nan=float("nan"), types={name: kind})
    assert found[name].nunique() > 1
    agree(found["prediction"], card.predict(X))


def test_a_padded_column_is_read_as_the_driver_reads_it(engine, spelled):
    card, X = spelled
    found = score(engine, card, X, types={"home": "CHAR(4)"})
    read = fetch(engine, f"SELECT * FROM {quoted(engine[0], TABLE)}")
    agree(found["prediction"], card.predict(X.assign(home=read["home"].tolist())))


@pytest.fixture(scope="module")
def timed():
    edges = ["1969-12-31 23:59:59.7", "2021-03-28", "2021-03-28 02:30"]
    edges += ["2021-06-01 10:00:00.000250", "2021-06-01 10:00:59.999900"]
    edges = pd.to_datetime(edges, format="ISO8601")
    steps = pd.to_timedelta([-1000, -1, 0, 1, 1000], unit="us")
    X = pd.DataFrame({"at": [edge + step for edge in edges for step in steps]})
    X["size"] = np.arange(len(X)) - 12.0
    return signed(X, bins={"at": list(edges), "size": [-5, 0.1, 5]}), X


def test_a_microsecond_decides_the_bin(engine, timed):
    card, X = timed
    found = score(engine, card, X)
    assert found["at"].nunique() == 6
    agree(found["prediction"], card.predict(X))


def test_days_and_zones_are_read_in_utc(engine, timed):
    card, X = timed
    days = X.assign(at=X["at"].dt.floor("D"))
    stored = days.assign(at=days["at"].dt.strftime("%Y-%m-%d"))
    found = score(engine, card, stored, types={"at": "DATE"})
    agree(found["prediction"], card.predict(days))
    if engine[0] != "mysql":  # It has no type that keeps a zone.
        X = X.assign(at=X["at"].dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata"))
        found = score(engine, card, X, types={"at": "TIMESTAMPTZ"})
        agree(found["prediction"], card.predict(X))


@pytest.mark.parametrize(
    ("name", "readable", "unreadable"),
    [
        ("size", ["-7", "0.1", " 1e1", "NA", "\u3000", None], ["abc", "12 kg", "1,5"]),
        ("at", ["2021-03-28T02:30:00", "NaT", ""], ["01/02/20", "now", "2021-13-01"]),
    ],
)
def test_a_cell_that_cannot_be_read_gets_no_score(
    engine, timed, name, readable, unreadable
):
    card, X = timed
    cells, n = readable + unreadable, len(readable)
    X = X[: len(cells)].assign(**{name: pd.Series(cells, dtype=object)})
    if engine[0] in ("duckdb", "postgres"):
        with pytest.raises(
            (duckdb.Error, psycopg.Error), match=r"(?i)convert|invalid|function"
        ):
            score(engine, card, X)
        return
    found = score(engine, card, X)
    agree(found["prediction"][:n], card.predict(X[:n]))
    assert found[["output", "prediction"]][n:].isna().all(axis=None)


def test_long_names_stay_apart(engine):
    long = "é" * 30 + "x"
    X = pd.DataFrame({long: [*"aabb"], "c": [*"abab"], "d": [*"abba"]})
    card = signed(X, pairs=[(long, "c"), (long, "d")])
    found = score(engine, card, X)
    assert found.shape[1] == len(set(found)) == 8
    assert long in found
    agree(found.iloc[:, 2:].sum(axis=1), card.predict(X))


def test_columns_that_an_engine_cannot_tell_apart_are_refused():
    names = ["age", "Age", "x" * 63 + "a", "x" * 63 + "b"]
    card = signed(pd.DataFrame(np.eye(4), columns=names))
    for dialect, name in [("sqlite", "Age"), ("duckdb", "Age"), ("postgres", "x+")]:
        with pytest.raises(ValueError, match=f"{name}b?' for one column"):
            ea.to_sql(card, "t", dialect=dialect)
