"""Labels and weights."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from epiattn_sklearn._data.vectors import encode_labels, learn_classes, read_weights


@pytest.mark.parametrize(
    ("low", "high", "kinds"),
    [
        (5, 7, "i"),
        (-1.0, 1.0, "fi"),
        (False, True, "b"),
        ("no", "yes", "OU"),
        (dt.datetime(2020, 1, 1), dt.datetime(2021, 1, 1), "MO"),
    ],
)
def test_labels_keep_their_type(frame, low, high, kinds):
    labels = [high, low, high]
    for y in (frame(y=labels)["y"], labels, pd.Categorical(labels, [high, low])):
        classes, codes = learn_classes(y, 3)
        assert list(pd.Index(classes)) == [low, high]
        assert classes.dtype.kind in kinds
        assert_array_equal(codes, np.array([1, 0, 1], dtype=np.int64), strict=True)
        assert_array_equal(encode_labels([low, high], classes, 2), [0, 1])


def test_unused_categories_are_not_classes():
    for y in (
        pd.Series(["c", "a"], dtype=pd.CategoricalDtype(list("cba"))),
        pl.Series(["c", "a"], dtype=pl.Enum(list("cba"))),
    ):
        assert learn_classes(y, 2)[0].tolist() == ["a", "c"]


def test_a_column_of_labels_gets_the_standard_warning(frame):
    with pytest.warns(DataConversionWarning, match="column-vector"):
        assert learn_classes(frame(y=["b", "a"]), 2)[1].tolist() == [1, 0]


@pytest.mark.parametrize(
    "labels", [[1, None, 0], [True, None, False], ["a", None, "b"], ["a", " ", "b"]]
)
def test_a_missing_label_is_refused(frame, labels):
    with pytest.raises(ValueError, match=r"missing label .*1 row, first at position 1"):
        learn_classes(frame(y=labels)["y"], 3)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "requires y to be passed"),
        (["a", np.nan, "b"], "missing label"),
        (["a"] * 3, "one class, 'a'"),
        ([0.5, 1, 2], "continuous.*0.5"),
        ([0, 1, np.inf], "continuous.*inf"),
        ([0, 1], "2 labels for 3 rows"),
        ([0, 1, "a"], "cannot be sorted"),
        ([[0], [1, 2], [3]], "collections"),
        (np.eye(3), r"shape \(3, 3\)"),
        (sparse.eye_array(3), r"shape \(3, 3\)"),
    ],
)
def test_bad_labels_are_refused_with_their_cause(y, message):
    with pytest.raises(ValueError, match=message):
        learn_classes(y, 3)


def test_a_whole_number_quantity_is_questioned_then_refused():
    with pytest.warns(UserWarning, match="50 classes in only 100 rows"):
        learn_classes(np.arange(100) // 2, 100)
    with pytest.raises(ValueError, match="1,001 classes; the limit is 1,000"):
        learn_classes(np.arange(1001), 1001)


def test_given_classes_allow_a_batch_of_one_class():
    classes, codes = learn_classes([7.0, 7.0], 2, classes=[9, 5, 7])
    assert (classes.tolist(), codes.tolist()) == ([5, 7, 9], [1, 1])
    with pytest.raises(ValueError, match=r"y_val has labels .*: '7'"):
        encode_labels(["7"], classes, 1)


def test_weights_are_copied_to_floats(frame):
    expected = np.array([0.0, 2.0])
    assert_array_equal(read_weights(frame(w=[0, 2])["w"], 2), expected, strict=True)
    assert not np.shares_memory(read_weights(expected, 2), expected)
    assert read_weights(None, 2).tolist() == [1, 1]
    assert read_weights(3, 2).tolist() == [3, 3]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([0, 0], "Every weight in w is zero"),
        ([1, -2], "w is negative.*-2.0 at position 1"),
        ([1, pd.NA], "w is negative, missing"),
        ([1, np.inf], "w is .*infinite"),
        ([1], r"w must have shape \(2,\)"),
        (np.ones((2, 2)), r"shape \(2, 2\)"),
        (["a", "b"], "w must hold numbers"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        read_weights(weights, 2, "w")


def test_events_with_their_times_are_no_labels():
    y = np.array([(False, 7.0), (True, 2.0)], dtype=[("event", bool), ("time", float)])
    with pytest.raises(ValueError, match=r"structured array.*'event'.*Survival"):
        learn_classes(y, 2)
