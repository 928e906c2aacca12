"""Each kind of cell gets the right number, in every frame library."""

import datetime as dt
import io
import json
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from epiattn_sklearn._data.tables import UNSEEN, Schema

DAY = 86_400
PARIS = ZoneInfo("Europe/Paris")

# One row, a few rows and many rows are read by different code.
repeats = pytest.mark.parametrize("n", [1, 60])

KINDS = {
    "float": ([1.5, None, -2.0], [1.5, nan, -2]),
    "integer": ([3, None, 2**40], [3, nan, 2**40]),
    "extreme": ([1e300, -1e-300, None], [1e300, -1e-300, nan]),
    "decimal": ([Decimal("1.10"), None, Decimal("-0.30")], [1.1, nan, -0.3]),
    "text": (["b", None, "a"], [1, nan, 0]),
    "blank text": (["b", " ", "", "a"], [1, nan, nan, 0]),
    "boolean": ([True, False], [1, 0]),
    "boolean with a gap": ([True, None, False], [1, nan, 0]),
    "date": (
        [dt.date(1970, 1, 3), None, dt.date(9999, 12, 31)],
        [2 * DAY, nan, 253402214400],
    ),
    "moment": ([dt.datetime(1969, 12, 31, 23, 59, 58, 500_000), None], [-1.5, nan]),
    "zoned moment": ([dt.datetime(1970, 1, 2, 1, tzinfo=PARIS), None], [DAY, nan]),
    "span": ([dt.timedelta(days=-1), None, dt.timedelta(0, 1.5)], [-DAY, nan, 1.5]),
    "time of day": ([dt.time(1, 0, 30), None], [3630, nan]),
    "constant": ([7.0, 7.0], [7, 7]),
    "constant text": (["a", "a"], [0, 0]),
    "empty": ([None, None], [nan, nan]),
}


@repeats
@pytest.mark.parametrize("kind", KINDS)
def test_cells_get_their_value(frame, fit, kind, n):
    cells, expected = KINDS[kind]
    model = fit(frame(a=cells * n))
    assert_array_equal(model.values[:, 0], expected * n)
    for cell, value in zip(cells, expected, strict=True):
        model.check(frame(a=[cell]), [value])


@repeats
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "empty"])
def test_levels_of_any_type_survive_strict_json(frame, fit, kind, n):
    X = frame(a=KINDS[kind][0] * n)
    model = fit(X, "a")
    state = json.loads(json.dumps(model.schema.to_state(), allow_nan=False))
    restored = Schema.from_state(state)
    assert repr(restored.levels) == repr(model.levels)
    assert_array_equal(restored.encode(model.table), model.values)
    # Levels are sorted, so their codes rank the cells as the numbers do.
    ranks = pd.Series(KINDS[kind][1] * n).rank(method="dense") - 1
    assert_array_equal(model.values[:, 0], ranks)


@repeats
@pytest.mark.parametrize("kind", KINDS)
def test_a_column_may_be_empty_at_prediction(fit, kind, n):
    model = fit(pd.DataFrame({"a": KINDS[kind][0]}))
    for gap in (None, nan, pd.NA, pd.NaT, ""):
        model.check(pd.DataFrame({"a": [gap] * 2 * n}), [nan] * 2 * n)
    model.check(pl.DataFrame({"a": [None] * n}), [nan] * n)


@repeats
@pytest.mark.parametrize(
    ("cell", "value"), [(2.5, 2.5), ("a", 0), (True, 0), (pd.Timestamp(0), 0)]
)
def test_every_kind_of_gap_is_one_gap(fit, cell, value, n):
    gaps = [None, nan, pd.NA, pd.NaT, np.datetime64("NaT", "s"), Decimal("NaN")]
    model = fit(pd.DataFrame({"a": [*gaps, cell] * n}, dtype=object))
    assert_array_equal(model.values[:, 0], ([nan] * 6 + [value]) * n)


def test_values_in_a_column_that_was_empty_are_gaps_with_a_warning(frame, fit):
    model = fit(frame(a=[None, None]))
    assert model.levels == [None]
    with pytest.warns(UserWarning, match="'a', 2 rows.*empty in fit"):
        model.check(frame(a=["x", "y", None]), [nan] * 3)


@repeats
def test_categories_match_by_value(fit, n):
    cells = ["c", "a", None] * n
    categories = [
        pd.DataFrame({"a": pd.Categorical(cells, ["z", "c", "b", "a"], ordered=True)}),
        pl.DataFrame({"a": cells}, schema={"a": pl.Enum(["z", "c", "a"])}),
        pl.DataFrame({"a": cells}, schema={"a": pl.Categorical}),
        pa.table({"a": pa.array(cells).dictionary_encode()}),
    ]
    model = fit(pd.DataFrame({"a": pd.Categorical(list("abc"))}))
    for X in categories:
        model.check(X, [2, 0, nan] * n)
        assert fit(X).levels == [["a", "c"]]


@repeats
def test_a_category_of_numbers_or_bins_stays_categorical(fit, n):
    numbers = pd.Categorical([10, 2, None] * n)
    X = pd.DataFrame({"a": numbers, "b": pd.cut([1, 7, nan] * n, [0, 5, 9])})
    model = fit(X)
    assert model.levels == [[2, 10], ["(0, 5]", "(5, 9]"]]
    model.check(X[1:3], [0, nan], [1, nan])


@repeats
def test_codes_and_booleans_match_whatever_their_dtype(frame, fit, n):
    model = fit(frame(code=[1, 2, 10], flag=[True, False, True]), ["code"])
    for codes, flags in [
        ([10.0, None], [True, None]),
        ([10, None], [1.0, None]),
        (["10", " "], ["TRUE", " "]),
    ]:
        model.check(frame(code=codes * n, flag=flags * n), [2, nan] * n, [1, nan] * n)


def test_codes_beyond_float_precision_stay_apart(frame, fit):
    codes = [2**60, 2**60 + 1] * 60
    assert fit(frame(a=codes), "a").levels == [codes[:2]]


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv])
def test_a_one_row_file_matches_although_its_types_are_guessed(fit, read_csv):
    head, *rows = ["kids,zip,ok,x", "1,02134,true,", "3+,x,maybe,1.5", "0,9,false,2"]
    model = fit(read_csv(io.StringIO("\n".join([head, *rows]))))
    for row, expected in zip(rows, model.values, strict=True):
        model.check(read_csv(io.StringIO(f"{head}\n{row}")), *expected[:, None])


def test_a_number_that_two_text_levels_spell_is_unseen(fit):
    model = fit(pd.DataFrame({"a": ["01", "1", "x"]}))
    with pytest.warns(UserWarning, match="unseen"):
        model.check(pd.DataFrame({"a": [1]}), [UNSEEN])


def test_a_code_read_as_both_number_and_text_is_one_level(fit):
    model = fit(pd.DataFrame({"a": [1, "1", "x", 2]}))
    assert model.levels == [[2, "1", "x"]]
    assert_array_equal(model.values[:, 0], [1, 1, 2, 0])


def test_unseen_levels_get_one_warning_with_counts_and_a_hint(frame, fit):
    model = fit(frame(city=["New York", "Oslo"], size=["S", "L"]))
    X = frame(city=["new  york ", "Oslo", "Rome", "Rome"], size=["S", "XL", "L", None])
    with pytest.warns(UserWarning, match="4 cells with an unseen level") as caught:
        model.check(X, [UNSEEN, 1, UNSEEN, UNSEEN], [1, UNSEEN, 0, nan])
    (warning,) = caught
    assert warning.filename.endswith("conftest.py")
    assert "'city', 3 rows: 'Rome', 'new  york '" in str(warning.message)
    assert "known level 'New York' only in case or spaces" in str(warning.message)
    assert "'size', 1 row: 'XL'" in str(warning.message)


def test_chunks_share_one_warning(frame, fit):
    model = fit(frame(a=["x", "y"]))
    table = model.read(frame(a=["z", "x", "y", "z", "z"]))
    with pytest.warns(UserWarning, match="3 cells") as caught:
        chunks = list(model.schema.encode_chunks(table, 2))
    assert len(caught) == 1
    assert [chunk[:, 0].tolist() for chunk in chunks] == [[-1, 0], [1, -1], [-1]]


@pytest.mark.parametrize("categorical", [None, "b"])
def test_infinity_is_an_error_naming_the_column(frame, fit, categorical):
    X = frame(a=[1.0, 2.0], b=[1.0, -np.inf])
    with pytest.raises(ValueError, match=r"Column 'b'.* infinity"):
        fit(X, categorical)
    with pytest.raises(ValueError, match=r"Column 'b'.* infinity"):
        fit(X[:1], categorical).encode(X)


@pytest.mark.parametrize("huge", [10**400, Decimal("1e400")])
def test_a_number_beyond_float64_is_an_error(fit, huge):
    with pytest.raises(ValueError, match=r"Column 'x0'.* too large"):
        fit([[huge], [1]])


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (1.5, "high", "numbers in fit, but now has 'high'"),
        (1.5, dt.date(2020, 1, 1), "numbers in fit, but now has Timestamp"),
        (dt.date(2020, 1, 1), 20200101, "dates in fit, but now has 20200101"),
        (dt.date(2020, 1, 1), "01/02/2020", "dates in fit, but now has '01/02/2020'"),
        (dt.timedelta(1), 3, "time spans in fit, but now has 3"),
    ],
)
def test_a_column_that_changes_kind_is_an_error(frame, fit, before, after, message):
    with pytest.raises(ValueError, match=f"Column 'a' held {message}"):
        fit(frame(a=[before])).encode(frame(a=[after] * 120))


@repeats
def test_cells_that_are_collections_are_refused(frame, fit, n):
    with pytest.raises(TypeError, match=r"Column 'a' holds .*must be a string"):
        fit(frame(a=[{"k": 1}, {"k": 2}] * n))


def test_dates_beside_numbers_are_refused(fit):
    with pytest.raises(ValueError, match="'x0' mixes values"):
        fit([[1], [dt.date(2020, 1, 1)]])


@pytest.mark.parametrize("unit", ["D", "s", "ms", "us", "ns"])
def test_dates_do_not_depend_on_their_unit(fit, unit):
    dates = np.array([["1970-01-02"], ["NaT"]] * 20, dtype=f"M8[{unit}]")
    assert_array_equal(fit(dates).values[:, 0], [DAY, nan] * 20)
    assert fit(dates, [0]).levels == [[pd.Timestamp("1970-01-02")]]


def test_periods_count_from_their_start(fit):
    X = pd.DataFrame({"a": pd.PeriodIndex(["1970-02", None] * 60, freq="M")})
    assert_array_equal(fit(X).values[:, 0], [31 * DAY, nan] * 60)


def test_decode_gives_the_cells_back(frame, fit):
    columns = {
        "number": [1.5, None],
        "text": [None, "a"],
        "flag": [True, False],
        "date": [dt.datetime(1960, 5, 6, 7, 8, 9, 250_000), None],
        "span": [None, dt.timedelta(hours=-3)],
    }
    model = fit(frame(**columns))
    decoded = model.schema.decode(model.values).astype(object)
    assert decoded.where(decoded.notna(), None).to_dict("list") == columns
