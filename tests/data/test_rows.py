"""The reader of weights keeps the rows that count, as often as they count."""

import numpy as np
import pandas as pd
import pytest

from epiattn_sklearn._data.rows import WeightedRows


def test_a_row_of_weight_zero_may_hold_anything():
    kept = WeightedRows.read([2, 0, 0.5], 3)
    assert kept.take(pd.DataFrame({"a": [1, 2, 3]})).index.tolist() == [0, 2]
    assert kept.target([1, "?", 0]).tolist() == [1, 0]
    assert kept.events([(1, 2.0), (None, -1), (0, 3.0)]).time.tolist() == [2, 3]
    assert kept.repeated(1) is kept


@pytest.mark.parametrize("at_random", [False, True])
def test_small_counts_become_as_many_rows(at_random):
    kept = WeightedRows.read([2, 0, 3], 3, are_counts=True)
    rows = kept.repeated(5, at_random=at_random)
    assert rows.origin.tolist() == [0, 0, 2, 2, 2]
    assert rows.weight.tolist() == [1] * 5


def test_large_counts_keep_their_totals_or_the_noise_of_a_sample():
    kept = WeightedRows.read(np.full(2000, 1e6), 2000, are_counts=True)
    even, drawn = kept.repeated(1), kept.repeated(1, at_random=True)
    np.testing.assert_allclose(np.bincount(even.origin, even.weight), 1e6)
    # A sample's counts are Poisson's, whose variance is their mean.
    sizes = np.bincount(drawn.origin)
    assert sizes.var() == pytest.approx(sizes.mean(), rel=0.1)
    assert drawn.weight.sum() == pytest.approx(2e9, rel=0.01)


@pytest.mark.parametrize("weight", [[0.2, 0.3], [1e16, 1]])
def test_weights_that_cannot_be_counts_are_refused(weight):
    with pytest.raises(ValueError, match="each weight is a number of rows"):
        WeightedRows.read(weight, 2, are_counts=True).repeated(1)
