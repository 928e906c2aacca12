"""Arrays, lists, sparse matrices and frames, and what is wrong with some."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from epiattn_sklearn._data.tables import Schema, categorical_positions
from epiattn_sklearn._data.tables.table import MAX_COLUMNS

DENSE = np.array([[nan, 1.5, 0], [2, 0, 1], [0, 0, 1]])


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        list,
        np.asfortranarray,
        lambda X: X.astype(np.float32),
        lambda X: X.astype(object),
        lambda X: np.ma.array(np.nan_to_num(X), mask=np.isnan(X)),
        lambda X: np.rec.fromarrays(X.T),
        lambda X: pd.DataFrame(X, index=[7, 7, 2]),
        lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
        lambda X: pd.DataFrame(
            X, columns=pd.MultiIndex.from_arrays([list("aab"), list("xyx")])
        ),
        pl.DataFrame,
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_array,
        sparse.dok_matrix,
    ],
)
def test_every_container_gives_the_dense_result(fit, convert):
    X = convert(DENSE)
    model = fit(X, [2])
    assert model.levels == [None, None, [0, 1]]
    assert_array_equal(model.values, DENSE, strict=True)
    assert_array_equal(np.vstack([*model.schema.encode_chunks(model.table, 2)]), DENSE)


def test_nested_lists_keep_their_types(fit):
    model = fit([[1.5, "b", True], [None, "a", False]])
    assert model.table.names == ["x0", "x1", "x2"]
    assert model.levels == [None, ["a", "b"], [False, True]]
    assert_array_equal(model.values, [[1.5, 1, 1], [nan, 0, 0]])


def test_the_result_is_a_copy_and_keeps_the_order_of_the_rows(fit):
    X = pd.DataFrame(DENSE, index=[2, 0, 2])
    model = fit(X)
    assert model.table.index.equals(X.index)
    assert_array_equal(model.values, DENSE)
    assert not np.shares_memory(model.values, X.to_numpy())
    assert not np.shares_memory(fit(DENSE).values, DENSE)


def test_unused_columns_are_never_read(fit):
    X = pd.DataFrame({"bad": [np.inf, 1], "a": ["x", "y"], "worse": [{}, []]})
    model = fit(X, used=[1])
    assert (model.schema.positions, model.schema.names) == ([1], ["a"])
    model.check(X, [0, 1])


def _peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_a_large_table_is_copied_once(fit, convert):
    X = convert(np.ones((100_000, 50)))
    assert _peak_bytes(lambda: fit(X)) < 1.3 * 100_000 * 50 * 8


def test_sparse_input_is_made_dense_a_chunk_at_a_time(fit):
    X = sparse.eye_array(20_000, 1_000, format="csr")
    model = fit(X[:2])
    chunks = model.schema.encode_chunks(model.read(X), 200)
    sums = []
    assert _peak_bytes(lambda: sums.extend(map(np.sum, chunks))) < 20_000 * 1_000
    assert sum(sums) == 1_000


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (pd.DataFrame(DENSE, columns=list("aba")), ValueError, "duplicate.*'a'"),
        (pd.DataFrame(DENSE, columns=[1, 1, 2]), ValueError, "duplicate.*'1'"),
        (pd.DataFrame({"a": []}), ValueError, "no rows"),
        (pl.DataFrame({"a": []}), ValueError, "no rows"),
        ([], ValueError, "no rows"),
        (np.empty((3, 0)), ValueError, "no columns"),
        (pd.Series([1, 2]), ValueError, r"shape is \(2,\). Reshape"),
        (np.ones((2, 2, 2)), ValueError, r"shape is \(2, 2, 2\)"),
        ([[1, 2], [3]], ValueError, "differ in length"),
        ([{"a": 1}], TypeError, "list of dicts"),
        ("train.csv", TypeError, "got str"),
        (pl.LazyFrame({"a": [1]}), TypeError, "collect"),
        (pd.DataFrame({"a": [1j]}), ValueError, "'a'.*Complex data"),
        (sparse.csr_array((2, MAX_COLUMNS + 1)), ValueError, "limit is 100,000"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(fit, X, error, message):
    with pytest.raises(error, match=message):
        fit(X)


@pytest.mark.parametrize(
    ("names", "cause"),
    [("ba", "same order as"), ("a", "now missing:\n- b"), ("abc", "fit time:\n- c")],
)
def test_columns_changed_since_fit_are_refused(frame, fit, names, cause):
    model = fit(frame(a=[1], b=[2]))
    with pytest.raises(ValueError, match=f"(?s){cause}.*feature_names_in_"):
        model.encode(frame(**{name: [1] for name in names}))


def test_reordered_integer_labels_are_refused(fit):
    X = pd.DataFrame(DENSE, columns=[10, 20, 30])
    model = fit(X)
    model.schema = Schema.from_state(model.schema.to_state())
    assert model.schema.names == ["10", "20", "30"]
    assert_array_equal(model.encode(DENSE), DENSE)
    with pytest.raises(ValueError, match="position 1 is labelled 30, and was labelled"):
        model.encode(X[[10, 30, 20]])


def test_the_public_tables_go_in_alike_from_pandas_and_polars(fit, data_dir):
    suite = json.loads((data_dir / "suite.json").read_text())
    for entry in (entry for entry in suite.values() if entry["file"]):
        path, sep = data_dir / entry["file"], entry.get("sep", ",")
        drop = [entry["target"], *entry["drop"]]
        X = pd.read_csv(path, sep=sep).drop(columns=drop)
        twin = pl.read_csv(path, separator=sep, infer_schema_length=None).drop(drop)
        model = fit(X)
        # The two CSV parsers may round the last digits differently.
        assert_allclose(model.values, fit(twin).values, rtol=1e-12, err_msg=str(path))
        assert_array_equal(np.isnan(model.values), X.isna())
        words = X.columns.get_indexer(X.select_dtypes(exclude="number").columns)
        assert categorical_positions(model.table, "from_dtype") == words.tolist()
