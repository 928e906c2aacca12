import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.dummy import DummyClassifier

from epiattn_sklearn._tables import Schema, read_table


def _arrow(columns):
    return pa.table({k: pa.array(v, from_pandas=True) for k, v in columns.items()})


LIBRARIES = {
    "pandas": pd.DataFrame,
    "object": lambda columns: pd.DataFrame(columns, dtype=object),
    "nullable": lambda columns: pd.DataFrame(
        {name: pd.array(cells) for name, cells in columns.items()}
    ),
    "arrow": lambda columns: _arrow(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda columns: pl.from_arrow(_arrow(columns)),
}


@pytest.fixture(params=LIBRARIES, scope="session")
def frame(request):
    """Build a frame of one library from lists of Python values."""
    return lambda **columns: LIBRARIES[request.param](columns)


@pytest.fixture(scope="session")
def libraries():
    return list(LIBRARIES.values())


class Fitted:
    """What an estimator does with a table in fit, and later."""

    def __init__(self, X, categorical="from_dtype", used=None):
        self.estimator = DummyClassifier()
        self.table = read_table(X, self.estimator, reset=True)
        used = list(range(self.table.n_columns)) if used is None else used
        self.schema = Schema.learn(self.table, used, categorical)
        self.levels = self.schema.levels
        self.values = self.schema.encode(self.table)

    def read(self, X):
        return read_table(X, self.estimator, reset=False)

    def encode(self, X):
        return self.schema.encode(self.read(X))

    def check(self, X, *columns):
        expected = np.array(columns, dtype=float).T
        np.testing.assert_array_equal(self.encode(X), expected, strict=True)


@pytest.fixture(scope="session")
def fit():
    return Fitted
