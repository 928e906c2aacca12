import numpy as np
import pandas as pd
import polars as pl
import pytest

from epiattn_sklearn import SequenceBinner
from tests.stays import NAMES, long_table, stays

X, Y, _ = stays(30)
TABLE = long_table(X)
SPANS = pd.to_timedelta(TABLE.time * 10, "h")
TIMES = {
    "spans": SPANS,
    "clock": (TABLE.time * 10).map("{:02}:00".format),
    "clock category": (TABLE.time * 10).map("{}:59:59.5".format).astype("category"),
    "dates": SPANS + pd.to_datetime(TABLE.id, unit="D", utc=True),
    "dates as text": (SPANS + pd.Timestamp("2020-02-28")).astype(str),
}
same = np.testing.assert_array_equal


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("kind", TIMES)
def test_every_kind_of_time_gives_the_same_steps(library, kind):
    # Dates start at the first reading, so keep the subjects read at step 0.
    rows = np.flatnonzero(~np.isnan(X[:, 0]).all(axis=1))
    table = library(TABLE.assign(time=TIMES[kind])[TABLE.id.isin(rows + 100)])
    binner = SequenceBinner(step="10h").fit(table)
    same(binner.transform(table), X[rows])
    tables = binner.split_by_id(table, rows[::-1] + 100)
    same(binner.transform(tables), X[rows[::-1]])


@pytest.mark.parametrize("aggregate", ["mean", "median", "first", "last", "max", "sum"])
def test_aggregates_match_a_loop_whatever_the_order_of_readings(aggregate):
    shuffled = TABLE.sample(frac=1, random_state=0)
    binned = SequenceBinner(step=3, aggregate=aggregate).fit_transform(shuffled)
    assert list(binned.ids) == list(shuffled.id.unique())
    ends = {"first": lambda v: v[0], "last": lambda v: v[-1]}
    combine = ends.get(aggregate) or getattr(np, aggregate)
    for row, step, variable in np.ndindex(binned.shape):
        cells = X[binned.ids[row] - 100, 3 * step : 3 * step + 3, variable]
        cells = cells[~np.isnan(cells)]
        expected = combine(cells) if len(cells) else np.nan
        assert binned[row, step, variable] == pytest.approx(expected, nan_ok=True)


def test_windows_and_widths():
    same(SequenceBinner(step=1, n_steps=2).fit_transform(TABLE), X[:, :2])
    same(SequenceBinner(step=0.1).fit_transform(TABLE.assign(time=TABLE.time / 10)), X)
    automatic = SequenceBinner().fit(TABLE)
    assert automatic.transform(TABLE).shape == (30, 24, 3)
    longer = automatic.transform(TABLE.assign(time=TABLE.time * 2))
    assert np.count_nonzero(~np.isnan(longer)) == len(TABLE)
    binner = SequenceBinner(step=1, origin="first")
    same(
        binner.fit_transform(TABLE.assign(time=TABLE.time - 9)),
        binner.transform(TABLE),
    )


def test_new_variables_and_absent_subjects_are_reported():
    binner = SequenceBinner(step=1).fit(TABLE[TABLE.variable != "noise"])
    with pytest.warns(UserWarning, match="'noise' are left out"):
        same(binner.transform(TABLE), X[:, :, :2])
    binner = SequenceBinner(step=1, n_steps=6, variables=["noise", "drift"]).fit(TABLE)
    with pytest.warns(UserWarning, match="No reading has the id 7"):
        tables = binner.split_by_id(TABLE, [7, 101.0])
    same(binner.transform(tables), [np.full((6, 2), np.nan), X[1][:, [2, 0]]])
    assert np.isnan(binner.transform(tables[:1])).all()
    same(binner.transform([tables[1].drop(columns="id")])[0], X[1][:, [2, 0]])
    with pytest.raises(ValueError, match="same type"):
        binner.split_by_id(TABLE, ["100"])


def test_labels_that_may_be_out_of_order_are_refused():
    y, backwards = pd.Series(Y, range(100, 130)), TABLE[::-1]
    for table, labels in (TABLE, Y), (TABLE, y), (backwards, y[::-1]):
        SequenceBinner().fit(table, labels)
    for table, labels in (TABLE, Y[1:]), (TABLE, y[::-1]), (backwards, Y):
        with pytest.raises(ValueError, match="split_by_id"):
            SequenceBinner().fit(table, labels)


def test_names_follow_rows_and_nothing_else():
    binned = SequenceBinner(step=1).fit_transform(TABLE)
    assert (list(binned[[2, 0]].ids), binned[:2, ...].variables) == ([102, 100], NAMES)
    for derived in binned[:, :, ::-1], binned[0], binned.T, np.flip(binned), -binned:
        assert getattr(derived, "variables", None) is None
    assert type(np.nanmean(binned)) is np.float64


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE, {"time_column": "Time"}, "'Time', which is not a column"),
        (TABLE, {"step": "1h"}, "must be a number"),
        (TABLE, {"step": 1e-9}, "limits"),
        (TABLE, {"aggregate": "mode"}, "aggregate"),
        (TABLE.assign(time=SPANS), {"step": 1}, "must be a time span"),
        (TABLE.assign(time=SPANS), {"step": "soon"}, "positive time span"),
        (TABLE.assign(time=SPANS), {"step": "4"}, "positive time span"),
        (TABLE.assign(time=TABLE.time - 1), {}, "negative"),
        (TABLE.assign(time=TABLE.time.shift()), {}, "'time' is missing in 1 row"),
        (TABLE.assign(id=TABLE.id.shift()), {}, "'id' is missing in 1 row"),
        (TABLE.assign(value="high"), {}, "numbers throughout, but has 'high'"),
        (TABLE.assign(value=np.inf), {}, "infinity"),
        (TABLE[:0], {}, "no readings"),
        ([TABLE], {}, "several ids"),
        (X, {}, "pandas or polars"),
    ],
)
def test_bad_input_is_refused(table, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        SequenceBinner(**options).fit_transform(table)


def test_a_list_is_not_paired_with_labels_indexed_in_another_order():
    table = pd.DataFrame({"id": ["b", "a"], "time": 1, "variable": "v", "value": 1})
    y = pd.Series([0, 1], index=["b", "a"])
    binner = SequenceBinner()
    stays = binner.split_by_id(table, y.index)
    with pytest.raises(ValueError, match="not indexed by them in that order"):
        binner.fit(stays, y.sort_index())
    with pytest.raises(ValueError, match="order of first appearance"):
        binner.fit(stays, y).transform(table)
