"""Column specs, with ColumnTransformer as the oracle."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import ColumnTransformer, make_column_selector

from epiattn_sklearn._data.tables import categorical_positions, resolve_columns

COLUMNS = {
    "age": [30, 40],
    "income": [1.5, 2.5],
    "job": ["a", "b"],
    "owner": [True, False],
    "joined": [dt.datetime(2020, 1, 1)] * 2,
}


@pytest.mark.parametrize(
    "spec",
    [
        ["job", "age"],
        pd.Index(["owner"]),
        np.array(["income"]),
        [3, -1, 0],
        np.array([1, 2]),
        [],
        [True, False, True, False, False],
        np.arange(5) > 2,
        slice(1, 3),
        slice(-2, None),
        slice("income", "owner"),
        slice(None, "job"),
        slice("job", None),
        lambda X: [name for name in X.columns if name.startswith("j")],
        lambda X: slice(1, X.shape[1]),
        make_column_selector("^[aj]"),
        make_column_selector(dtype_include="number"),
        make_column_selector(dtype_exclude="number"),
        make_column_selector(dtype_include=["float64", "bool", "datetime"]),
    ],
)
@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_specs_select_what_column_transformer_selects(fit, library, spec):
    oracle = ColumnTransformer(
        [("keep", "passthrough", spec)], verbose_feature_names_out=False
    )
    names = oracle.fit(pd.DataFrame(COLUMNS)).get_feature_names_out()
    expected = sorted(list(COLUMNS).index(name) for name in names)
    assert resolve_columns(spec, fit(library(COLUMNS)).table, "spec") == expected


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("job", [2]),
        (-1, [4]),
        (slice(None, None, 3), [0, 3]),
        (("job", "age", "job"), [0, 2]),
        (slice("age", "joined", 2), [0, 2, 4]),
        (slice("job", None, -1), [0, 1, 2]),
    ],
)
def test_scalars_repeats_and_steps(frame, fit, spec, expected):
    assert resolve_columns(spec, fit(frame(**COLUMNS)).table, "spec") == expected


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (["Incme"], "names 'Incme'.*Did you mean 'income'"),
        (slice("age", "jobs"), "names 'jobs'.*Did you mean 'job'"),
        ("zzz", "names 'zzz'.*Choose from 'age', 'income'"),
        ([5], "has the position 5, but X has 5 columns"),
        ([True, False], "is a mask of length 2"),
        (["age", 1], "must be a name"),
        (slice("age", 2), "must be a name"),
        (1.5, "must be a name"),
        (True, "must be a name"),
    ],
)
def test_a_bad_spec_is_refused_by_name(fit, spec, message):
    with pytest.raises(ValueError, match=f"context_columns {message}"):
        resolve_columns(spec, fit(pd.DataFrame(COLUMNS)).table, "context_columns")


def test_a_prefixed_name_is_suggested(fit):
    table = fit(pd.DataFrame({"remainder__age": [1], "page": [1]})).table
    with pytest.raises(ValueError, match="Did you mean 'remainder__age'"):
        resolve_columns("age", table, "spec")


@pytest.mark.parametrize("spec", ["age", make_column_selector("age")])
def test_names_on_an_array_point_to_set_output(fit, spec):
    with pytest.raises(ValueError, match="set_output"):
        resolve_columns(spec, fit(np.eye(2)).table, "spec")


def test_an_integer_that_could_mean_two_columns_is_refused(fit):
    table = fit(pd.DataFrame([[1, 2.5, 3]], columns=[2, 0, 7])).table
    with pytest.raises(ValueError, match="position and means the column labelled 2"):
        resolve_columns([0], table, "spec")
    assert resolve_columns([1], table, "spec") == [1]
    assert resolve_columns(["0"], table, "spec") == [1]
    floats = make_column_selector(dtype_include=float)
    assert resolve_columns(floats, table, "spec") == [1]
    with pytest.raises(ValueError, match="write '7'"):
        resolve_columns([7], table, "spec")


@pytest.mark.parametrize(
    ("spec", "expected"), [("from_dtype", [2, 3]), (None, [2, 3]), ("age", [0, 2, 3])]
)
def test_categorical_features_adds_to_the_dtypes(frame, fit, spec, expected):
    model = fit(frame(**COLUMNS), spec)
    assert categorical_positions(model.table, spec) == expected
    assert [j for j, levels in enumerate(model.levels) if levels] == expected
