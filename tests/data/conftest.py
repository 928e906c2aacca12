import numpy as np
import pytest
from sklearn.dummy import DummyClassifier

from epiattn_sklearn._data.tables import Schema, read_table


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
