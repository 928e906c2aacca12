"""Input that has a wrong reading close to the right one."""

import enum
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from epiattn_sklearn import (
    SequenceAttentionClassifier,
    SiameseEpiAttentionEncoder,
    relevance_by_group,
)
from epiattn_sklearn._data.grouping import read_grouping
from epiattn_sklearn._data.tables import resolve_columns
from epiattn_sklearn._data.tables.roles import read_directions
from epiattn_sklearn._data.tables.table import as_table
from epiattn_sklearn._data.vectors import learn_classes
from tests import stays
from tests.common import CLASSIFIERS, loans, quick

ESTIMATORS = [*CLASSIFIERS, SiameseEpiAttentionEncoder]


def small(n_rows=150):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["a", "b"])
    return X.assign(g=rng.choice(list("xyz"), n_rows)), (X.a > 0).to_numpy(int)


def trained(cls, X, y):
    model = cls(max_iter=1, random_state=0).fit(X, y)
    return getattr(model, "predict_proba", None) or model.transform


def through_csv(X, **options):
    return pd.read_csv(io.StringIO(X.to_csv(index=False)), **options)


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_one_column_never_has_two_notations(cls):
    X, y = small()
    with pytest.raises(ValueError, match=r"'a' has the texts '3.848', '6.052,25'"):
        trained(cls, X, y)(X[:2].assign(a=["6.052,25", "3.848"]))


@pytest.mark.parametrize(
    "cells", [("3.848", "1,5"), ("1,5", "2.5"), ("1,234.5", "1.234,5")]
)
def test_notations_are_compared_across_chunks(fit, cells):
    model = fit(pd.DataFrame({"a": [1.5, 2.5]}))
    table = model.read(pd.DataFrame({"a": [cells[0], *["7"] * 50, cells[1]]}))
    with pytest.raises(ValueError, match="'a' has the texts"):
        list(model.schema.encode_chunks(table, 10))


def test_points_do_not_slip_into_a_column_of_decimal_commas(fit):
    with pytest.warns(UserWarning, match="decimal comma"):
        model = fit(pd.DataFrame({"a": ["1,5", "2.000,25"]}))
    with pytest.raises(ValueError, match="'a' has the texts"):
        model.encode(pd.DataFrame({"a": ["1.25", "3.848"]}))


@pytest.mark.parametrize("cls", CLASSIFIERS)
def test_a_constraint_lands_on_the_column_of_its_label(cls):
    X, y = small()
    model = quick(cls, monotonic_cst={1: -1}).fit(X.set_axis([1, 2, 3], axis=1), y)
    expected = quick(cls, monotonic_cst={"a": -1}).fit(X, y).predict_proba(X)
    found = model.predict_proba(X.set_axis([1, 2, 3], axis=1))
    np.testing.assert_array_equal(found, expected)


def test_the_keys_of_constraints_are_all_labels_or_all_positions():
    table = as_table(pd.DataFrame(np.eye(3), columns=[1, 2, 3]))
    assert read_directions(pd.Series({3: 1, 1: -1}), table).tolist() == [-1, 0, 1]
    assert read_directions({0: 1}, table).tolist() == [1, 0, 0]
    with pytest.raises(ValueError, match="labels throughout"):
        read_directions({0: 1, 1: -1}, table)


def test_specs_take_any_label_but_an_integer():
    labels = pd.MultiIndex.from_product([["u"], [1, 2, 3]])
    table = as_table(pd.DataFrame(np.eye(3), columns=labels))
    assert resolve_columns(("u", 2), table, "spec") == [1]
    assert resolve_columns([labels[2], labels[0]], table, "spec") == [0, 2]
    assert resolve_columns(slice(("u", 2), None), table, "spec") == [1, 2]
    table = as_table(pd.DataFrame(np.eye(3), columns=[1, 2, 3]))
    for spec in 1, slice(1, None):
        with pytest.raises(ValueError, match="its label as text: '2' or '1'"):
            resolve_columns(spec, table, "spec")
    assert resolve_columns("2", table, "spec") == [1]
    assert resolve_columns(1, as_table(pd.DataFrame(np.eye(3))), "spec") == [1]


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_arrow_columns_are_all_read_and_their_order_checked(cls):
    X, y = small()
    predict = trained(cls, pa.record_batch(X), y)
    indexed = pa.Table.from_pandas(X.set_index("g"))
    np.testing.assert_array_equal(predict(X), trained(cls, indexed, y)(indexed))
    for reordered in (pa.record_batch, pa.table, pl.from_pandas):
        with pytest.raises(ValueError, match="same order"):
            predict(reordered(X[["b", "a", "g"]]))


@pytest.mark.parametrize("convert", [pa.record_batch, pa.table, pl.from_pandas])
def test_the_variables_of_any_frame_are_named_and_checked(convert):
    X, y, _ = stays.stays(30)
    frames = [pd.DataFrame(row, columns=stays.NAMES) for row in X]
    model = stays.quick().fit([convert(frame) for frame in frames], y)
    assert model.feature_names_in_.tolist() == stays.NAMES
    found = model.predict_proba([convert(frame) for frame in frames])
    np.testing.assert_array_equal(found, model.predict_proba(X))
    with pytest.raises(ValueError, match="in that order"):
        model.predict([convert(frames[0].iloc[:, ::-1])])


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize(
    ("before", "after"), [([1, 2], ["2", "1"]), (["1", "2"], [2, 1])]
)
def test_order_is_checked_when_labels_change_their_type(fit, before, after):
    model = fit(pd.DataFrame(np.eye(2), columns=before))
    with pytest.raises(ValueError, match="same order"):
        model.encode(pd.DataFrame(np.eye(2), columns=after))


@pytest.mark.parametrize("dtype", [">M8[s]", ">M8[ns]", ">M8[D]", "M8[10ms]", "M8[ns]"])
@pytest.mark.parametrize("named", [None, [0]])
def test_dates_are_the_same_in_any_layout(fit, dtype, named):
    days = np.arange("2020-01-01", "2020-01-31", dtype="M8[D]")[:, None]
    model, dates = fit(days, named), days.astype(dtype)
    for X in (dates, list(dates), np.ma.masked_array(dates)):
        np.testing.assert_array_equal(model.encode(X), model.values)
    records = np.rec.fromarrays([dates[:, 0]], names="day")
    np.testing.assert_array_equal(fit(records, named).values, model.values)


def test_big_endian_numbers_are_the_same_numbers(fit):
    numbers = np.arange(40).reshape(20, 2) % 7
    swapped = numbers.astype(">i4")
    for X in (swapped, pd.DataFrame(swapped)):
        np.testing.assert_array_equal(fit(X, [0]).values, fit(numbers, [0]).values)
    assert learn_classes(swapped[:, 0], 20)[1].tolist() == numbers[:, 0].tolist()
    X, y, _ = stays.stays(30)
    model = stays.quick().fit(X.astype(">f8"), y)
    expected = stays.quick().fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(model.predict_proba(X.astype(">f8")), expected)


DAYS = pd.Series(pd.date_range("2020-01-01", periods=40, freq="5D"))
LEVELS = {
    "bins": pd.cut(np.arange(40.0), [-1.0, 5.0, 20.5, np.inf]),
    "quantiles": pd.qcut(np.arange(40), 4),
    "bins of dates": pd.cut(DAYS, pd.date_range("2019-12-01", periods=4, freq="90D")),
    "months": DAYS.dt.to_period("M"),
    "quarters": DAYS.dt.to_period("Q"),
    "weeks": DAYS.dt.to_period("W"),
    "dates": DAYS,
    "spans": DAYS - DAYS[0],
    "float32": (np.arange(40) % 4 / 3).astype("float32"),
    "float16": (np.arange(40) % 4 / 10).astype("float16"),
}


@pytest.mark.parametrize("cells", LEVELS.values(), ids=LEVELS)
@pytest.mark.parametrize("dtype", [None, str])
def test_levels_survive_a_trip_through_csv(fit, cells, dtype):
    X = pd.DataFrame({"g": cells})
    for one, other in [(X, through_csv(X, dtype=dtype)), (through_csv(X), X)]:
        model = fit(one, ["g"])
        np.testing.assert_array_equal(model.encode(other), model.values)


def test_a_level_is_matched_across_precisions_and_printings(fit):
    thirds = pd.DataFrame({"g": [1 / 3, 0.1, 0.1 + 0.2]})
    fit(thirds, ["g"]).check(thirds.astype("float32"), [2, 0, 1])
    fit(thirds.astype("float32"), ["g"]).check(thirds, [2, 0, 1])
    fit(pd.DataFrame({"g": ["1", "2"]}), ["g"]).check(pd.DataFrame({"g": ["2.0"]}), [1])


@pytest.mark.parametrize(
    ("level", "other"),
    [("1.1", "1.10"), ("007", "7"), (59.912345, 59.912346), ("(0, 5]", "[0, 5)")],
)
def test_a_near_miss_stays_unseen(fit, level, other):
    model = fit(pd.DataFrame({"g": [level]}), ["g"])
    with pytest.warns(UserWarning, match="unseen level"):
        model.check(pd.DataFrame({"g": [other]}), [-1])


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_estimators_match_bins_to_their_text(cls):
    X, y = small()
    X["g"] = pd.cut(X.b, [-9.0, 0.0, 1.0, 9.0])
    predict = trained(cls, X, y)
    np.testing.assert_allclose(predict(through_csv(X)), predict(X), atol=1e-6)


def test_groups_are_the_levels_of_fit(frame):
    X = frame(
        g=["Z\u00fcrich", " ", "Zu\u0308rich", None, "Bern"], n=[2, 1, None, 2, 1]
    )
    codes, groups = read_grouping("g", X, 5)
    assert (codes.tolist(), groups[:2].tolist()) == (
        [1, 2, 1, 2, 0],
        ["Bern", "Zürich"],
    )
    codes, groups = read_grouping("n", X, 5)
    assert (codes.tolist(), list(map(str, groups))) == (
        [1, 0, 2, 1, 0],
        ["1", "2", "nan"],
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X,
        pa.table,
        lambda X: pa.table(X).to_pandas(types_mapper=pd.ArrowDtype),
        lambda X: pl.DataFrame(
            {"g": list(X.g)}, {"g": pl.Enum(list(X.g.cat.categories))}
        ),
    ],
)
def test_an_ordered_category_orders_its_groups(convert):
    order = ["low", "mid", "high"]
    X = pd.DataFrame({"g": pd.Categorical(["high", "low", "mid"], order, ordered=True)})
    assert read_grouping("g", convert(X), 3)[1].tolist() == order


@pytest.mark.parametrize("cls", [*CLASSIFIERS, SequenceAttentionClassifier])
def test_a_quantity_as_the_label_points_to_a_regressor(cls):
    X = stays.stays(865)[0] if cls is SequenceAttentionClassifier else small(865)[0]
    with pytest.warns(UserWarning, match="119 classes in only 865 rows.*a regressor"):
        cls(max_iter=1, n_estimators=1, random_state=0).fit(
            X, 60 + np.arange(865) % 119
        )


def test_rare_tails_mark_a_quantity_and_full_classes_do_not():
    rng = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="a regressor"):
        learn_classes(rng.normal(137, 25, 3000).round(), 3000)
    for n_classes, n_rows in [(26, 200), (100, 2000), (1000, 20_000)]:
        y = rng.integers(n_classes, size=n_rows)
        assert len(learn_classes(y, n_rows)[0]) == n_classes


def test_the_encoder_takes_any_number_of_identities():
    X, _ = small(2400)
    assert len(trained(SiameseEpiAttentionEncoder, X, np.arange(2400) // 2)(X)) == 2400


class Grade(enum.Enum):
    LOW, MIDDLE, HIGH = 1, 2, 3


@pytest.mark.parametrize("n_rows", [12, 200])
def test_members_of_an_enum_are_levels(n_rows):
    X, y, _ = loans(n_rows)
    X = X[["debt"]].assign(grade=[[*Grade, None][i % 4] for i in range(n_rows)])
    model = quick(early_stopping=False).fit(X, y)
    assert list(model.context_columns_) == ["grade"]
    found = relevance_by_group(model, X, by="grade")
    assert found.index.unique("group")[:3].tolist() == [1, 2, 3]
