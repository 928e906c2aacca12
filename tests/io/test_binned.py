import copy
import datetime as dt
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.pipeline import make_pipeline

from epiattn_sklearn import SequenceBinner, load, save
from tests.stays import NAMES, long_table, quick, stays


@pytest.mark.parametrize(
    "step", ["auto", "2h", pd.Timedelta("2h"), dt.timedelta(hours=2)]
)
def test_a_binner_of_time_spans_comes_back_from_every_format(step, path):
    readings = long_table(stays(10)[0])
    readings["time"] = pd.to_timedelta(readings.time, unit="h")
    binner = SequenceBinner(step=step).fit(readings)
    save(binner, path)
    for loaded in (
        load(path),
        pickle.loads(pickle.dumps(binner)),
        skops.io.loads(skops.io.dumps(binner), trusted=[SequenceBinner]),
    ):
        assert repr((loaded.step, loaded.step_)) == repr((step, binner.step_))
        np.testing.assert_array_equal(
            loaded.transform(readings), binner.transform(readings)
        )


def test_names_survive_copies_and_files(tmp_path):
    X = SequenceBinner(step=1).fit_transform(long_table(stays(10)[0]))
    joblib.dump(X, tmp_path / "X")
    for other in (
        *(pickle.loads(pickle.dumps(X, protocol)) for protocol in (2, 5)),
        joblib.load(tmp_path / "X", mmap_mode="r"),
        copy.copy(X),
        copy.deepcopy(X),
        X.copy(),
        X.astype(float),
        X[:, :],
    ):
        np.testing.assert_array_equal(other, X)
        assert (list(other.ids), other.variables) == (list(X.ids), NAMES)
    assert (list(X[[3, 1], :2].ids), X[[3, 1], :2].variables) == ([103, 101], NAMES)


def test_a_cached_fit_keeps_the_names(tmp_path):
    X, y, _ = stays(30)
    for _ in range(2):
        model = make_pipeline(SequenceBinner(step=1), quick(), memory=str(tmp_path))
        assert model.fit(long_table(X), y)[-1].feature_names_in_.tolist() == NAMES
