"""Two worker processes give the results of this one."""

import os

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV

from epiattn_sklearn import explain
from tests.common import assert_identical, loans, quick

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

X, y, _ = loans(200)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            # The scheduler opens an HTTP port even without a dashboard.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            local_directory=str(tmp_path_factory.mktemp("dask")),
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.mark.slow
def test_a_grid_search(client):
    def score(model, X, y):
        return {"loss": -log_loss(y, model.predict_proba(X)), "pid": os.getpid()}

    def search():
        grid = {"learning_rate": [0.01, 0.05], "monotonic_cst": [None, {"debt": 1}]}
        return GridSearchCV(
            quick(), grid, scoring=score, refit="loss", cv=2, error_score="raise"
        ).fit(X, y)

    with joblib.parallel_config(backend="dask", n_jobs=-1):
        remote = search()
    local = search()
    workers = set(client.run(os.getpid).values())
    assert len(workers - {os.getpid()}) == 2
    for split in ("split0_test", "split1_test"):
        assert set(remote.cv_results_[f"{split}_pid"]) <= workers
        np.testing.assert_array_equal(
            remote.cv_results_[f"{split}_loss"], local.cv_results_[f"{split}_loss"]
        )
    assert_identical(remote.best_estimator_, local.best_estimator_, X)


def test_scoring_and_explaining_a_partitioned_frame(client, model):
    def score(part, model):
        result = explain(model, part).to_frame()
        result["probability"] = model.predict_proba(part)[:, 1]
        result["answer"] = model.predict_with_abstain(part)
        return result.assign(pid=os.getpid())

    # Sorted, so that most partitions lack some levels.
    table = X.sort_values("city").set_axis(np.arange(len(X)) * 3)
    meta = score(table[:1], model)[:0]
    frame = dd.from_pandas(table, npartitions=5)
    frame = frame[frame.city != "Oslo"]
    assert frame.map_partitions(len).compute().min() == 0
    found = frame.map_partitions(
        lambda part: score(part, model) if len(part) else meta, meta=meta
    ).compute()

    assert set(found.pop("pid")) <= set(client.run(os.getpid).values())
    expected = score(table[table.city != "Oslo"], model).drop(columns="pid")
    pd.testing.assert_frame_equal(found, expected, rtol=0, atol=1e-12)
