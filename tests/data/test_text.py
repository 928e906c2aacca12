"""Text that is really numbers, dates, identifiers or prose."""

import datetime as dt
import json

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from epiattn_sklearn._data.tables import Schema, categorical_positions
from epiattn_sklearn._data.tables.inference import MAX_LEVELS

AMOUNTS = [f"{i}.25" for i in range(40)]


@pytest.mark.parametrize(
    ("cells", "numbers", "cause"),
    [
        (["29.85", " ", "1889.5"], [29.85, nan, 1889.5], r"1 blank cell \(' '\)"),
        (["1", "?", "2", "NA"], [1, nan, 2, nan], "2 blank cells"),
        (["1,5", "-0,25", "3"], [1.5, -0.25, 3], "decimal comma"),
        (["1.234,5", "1.234", "1,234"], [1234.5, 1234, 1.234], "decimal comma"),
        (["0,123", "1,234"], [0.123, 1.234], "decimal comma"),
        (["1.234.567", "12"], [1234567, 12], "points between thousands"),
        (["1,234.5", "1,234"], [1234.5, 1234], "thousands separator"),
        (["12,34,567", "5"], [1234567, 5], "thousands separator"),
        (["1\u202f234,5", "\u22122"], [1234.5, -2], "decimal comma"),
        (["1'234.5", " 1e-3 "], [1234.5, 0.001], "such as"),
        (["$1,200.50", "-$3"], [1200.5, -3], r"sign '\$'"),
        (["\uff11\uff0e\uff15", "2"], [1.5, 2], "such as"),
        (["13.5%", "7 %"], [13.5, 7], "sign '%'"),
        (["23", "45", "31"], [23, 45, 31], "such as '45'"),
    ],
)
def test_numbers_in_text_give_their_clean_twin(frame, fit, cells, numbers, cause):
    with pytest.warns(UserWarning, match=f"'a' holds numbers as text.*{cause}") as w:
        model = fit(frame(a=cells))
    assert len(w) == 1
    assert model.levels == [None]
    assert categorical_positions(model.table, "from_dtype") == []
    model.schema = Schema.from_state(json.loads(json.dumps(model.schema.to_state())))
    model.check(frame(a=[float(number) for number in numbers]), numbers)
    for cell, number in zip(cells, numbers, strict=True):
        model.check(frame(a=[cell]), [number])


def test_a_clean_column_may_arrive_as_text_unless_it_is_ambiguous(frame, fit):
    model = fit(frame(a=[1.5, 2.5]))
    model.check(frame(a=["1.5", " ", "1,234.5"]), [1.5, nan, 1234.5])
    model.check(frame(a=["2,5", "7", "1.234,5"]), [2.5, 7, 1234.5])
    for cell in ("1,234", "5%"):
        with pytest.raises(ValueError, match=f"'a' held numbers.*'{cell}'"):
            model.encode(frame(a=[cell]))


def test_numbers_beside_blank_text_are_numbers(fit):
    with pytest.warns(UserWarning, match="'x0'.*blank cell"):
        model = fit([[1.5], [" "], [2], ["3"]])
    assert_array_equal(model.values[:, 0], [1.5, nan, 2, 3])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,234", "12"], "'1,234'.*decimal comma or a thousands separator"),
        ([*AMOUNTS, "<5", "pending"], "'<5', 'pending' cannot be read"),
        ([*AMOUNTS, "2,5"], "'2,5' cannot be read"),
        ([f"{amount} kg" for amount in AMOUNTS], "'0.25 kg'"),
        ([f"${amount}" for amount in AMOUNTS] + ["€3"], "several units"),
        (["01/02/2020", "03/04/2020"], "day or the month first"),
        ([f"{day}/1/24" for day in range(1, 30)], "looks like dates"),
        ([f"2020-02-{day:02}" for day in range(1, 31)], "'2020-02-30' cannot be read"),
    ],
)
def test_ambiguous_text_is_refused_unless_named_or_unused(frame, fit, cells, message):
    X = frame(a=cells, b=[1.0] * len(cells))
    with pytest.raises(ValueError, match=f"'a' .*{message}.*categorical_features"):
        fit(X)
    assert fit(X, ["a"]).levels[0] == sorted(cells)
    assert fit(X, used=[1]).schema.names == ["b"]


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "3"],
        ["0", "1", "2", "3+"],
        ["36 months", "60 months"],
        ["yes", "no", "?"],
        ["a", "A"],
        [f"{code:05}" for code in range(9_980, 10_020)],
        [f"1.{minor}.{patch}" for minor in range(12) for patch in range(4)],
        [f"{low}-{low + 4}" for low in range(0, 150, 5)],
        [f"{number} High Street" for number in range(40)],
    ],
)
def test_codes_that_resemble_numbers_stay_levels(frame, fit, cells):
    assert fit(frame(a=cells * 2)).levels == [sorted(cells)]


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y-%m-%dT%H:%M:%SZ",
        "%d/%m/%Y",
        "%m/%d/%Y %I:%M %p",
        "%d.%m.%Y %H:%M",
        "%d-%b-%Y",
        "%B %d, %Y",
    ],
)
def test_dates_in_text_give_their_clean_twin(frame, fit, form):
    dates = [dt.datetime(2020, 5, 2), dt.datetime(2021, 12, 25)]
    cells = [date.strftime(form) for date in dates]
    seconds = [date.replace(tzinfo=dt.UTC).timestamp() for date in dates]
    with pytest.warns(UserWarning, match="'a' holds dates as text"):
        model = fit(frame(a=[*cells, None]))
    assert_array_equal(model.values[:, 0], [*seconds, nan])
    model.check(frame(a=cells[:1]), seconds[:1])
    model.check(frame(a=dates), seconds)
    model.check(frame(a=["2020-05-02T02:00+02:00"]), seconds[:1])


def test_spans_in_text_give_their_clean_twin(frame, fit):
    with pytest.warns(UserWarning, match="'a' holds time spans as text"):
        model = fit(frame(a=[str(pd.Timedelta(hours=h)) for h in range(-5, 30)]))
    assert_array_equal(model.values[:, 0], np.arange(-5, 30) * 3600)


@pytest.mark.parametrize("form", ["C-{}", "Called about bill {}", "4000000000000{:04}"])
def test_an_identifier_is_ignored_with_one_warning(frame, fit, form):
    X = frame(id=[form.format(i) for i in range(100)])
    with pytest.warns(UserWarning, match="'id' has 100 distinct.*ID or free text"):
        model = fit(X)
    assert model.levels == [None]
    model.check(frame(id=[form.format(0), "new"]), [nan, nan])
    assert len(fit(X, "id").levels[0]) == 100


def test_free_text_keeps_its_common_values(frame, fit):
    with pytest.warns(UserWarning, match="'note'.*keeps the 1 most common value"):
        model = fit(frame(note=[f"note {i}" for i in range(80)] + ["fine"] * 20))
    model.check(frame(note=["fine", "note 1", "new"]), [0, nan, nan])


def test_identifiers_that_repeat_stay_levels_up_to_the_limit(fit, monkeypatch):
    ids = [f"p{i}" for i in range(3000)]
    table = pd.DataFrame({"a": ids * 10 + ids[2000:]})
    assert fit(table).levels == [sorted(ids)]
    monkeypatch.setattr("epiattn_sklearn._data.tables.inference.MAX_LEVELS", 1000)
    with pytest.warns(UserWarning, match="keeps the 1,000 most common"):
        assert fit(table).levels == [sorted(ids[2000:])]


def test_a_small_table_of_distinct_words_is_left_alone(frame, fit):
    assert len(fit(frame(a=[f"w{i}" for i in range(30)])).levels[0]) == 30


def test_levels_that_differ_only_in_padding_get_a_warning(frame, fit):
    with pytest.warns(UserWarning, match="'a' has the separate levels 'x' and 'x '"):
        fit(frame(a=["x", "x ", "y"]))
    with pytest.warns(UserWarning, match="differ only in spaces"):
        fit(frame(a=["New York", "New\N{NO-BREAK SPACE}York"]))


def test_an_accent_matches_however_it_is_stored(frame, fit):
    model = fit(frame(a=["Z\u00fcrich", "Zu\u0308rich"] * 60))
    assert model.levels == [["Z\u00fcrich"]]
    model.check(frame(a=["Zu\u0308rich"]), [0])


def test_too_many_levels_are_refused(fit):
    with pytest.raises(ValueError, match="'x0' has 50,001 levels; the limit is 50,000"):
        fit(np.arange(MAX_LEVELS + 1)[:, None], [0])
