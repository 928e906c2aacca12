import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from epiattn_sklearn._data.sequences import Sequences
from epiattn_sklearn._data.tables import Schema
from epiattn_sklearn._data.tables.table import as_table

CONTAINERS = {
    "pandas": lambda X: X,
    "arrow-backed": lambda X: pa.table(X).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_pandas,
    "table": pa.table,
    "batch": pa.record_batch,
    "objects": lambda X: X.to_numpy(dtype=object),
}


@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
@pytest.mark.parametrize("n_kept", [6, 40])
def test_rows_left_behind_leave_no_level(convert, n_kept):
    words = ["junk"] * 10 + ["x", "y"] * 20
    X = pd.DataFrame({"a": np.arange(50.0), "g": pd.Categorical(words), "h": words})
    rows = np.arange(10, 10 + n_kept)[::-1]
    whole = as_table(convert(X))
    taken = whole.take(rows)
    schema = Schema.learn(taken, [0, 1, 2])
    assert taken.labels == whole.labels
    assert schema.levels == [None, ["x", "y"], ["x", "y"]]
    expected = np.column_stack([rows, rows % 2, rows % 2])
    np.testing.assert_array_equal(schema.encode(taken), expected)


def test_the_index_and_sparsity_are_kept():
    X = pd.DataFrame(np.eye(3), index=list("abc"))
    assert as_table(X).take([2, 0]).index.tolist() == ["c", "a"]
    taken = as_table(sparse.coo_array(X.to_numpy())).take([2, 0]).data
    np.testing.assert_array_equal(taken.toarray(), np.eye(3)[[2, 0]])


def test_sequences_keep_their_names():
    values = np.arange(12.0).reshape(3, 2, 2)
    taken = Sequences(values, pd.Index(list("abc")), ["u", "v"]).take([2, 0])
    assert (taken.index.tolist(), taken.names) == (["c", "a"], ["u", "v"])
    np.testing.assert_array_equal(taken.values, values[[2, 0]])
