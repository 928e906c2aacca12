import json
from functools import partial

import numpy as np
import pandas as pd
import pytest

from epiattn_sklearn import UncertaintyAttentionRegressor
from examples.benchmarks import regression, regression_insurance
from tests.common import quick
from tests.quantities import doses


def test_validation_rows_are_never_test_rows():
    pairs = zip(
        regression.splits(400), regression.splits(400, "validation"), strict=False
    )
    for (train, _), (fitted, validated) in pairs:
        assert sorted([*fitted, *validated]) == sorted(train)


@pytest.mark.parametrize("rows", ["test", "validation"])
def test_equal_policies_stay_on_one_side(rows):
    X = pd.DataFrame({"a": np.arange(400) % 40, "b": [np.nan, 1] * 200})
    train, test = regression_insurance.split(X, rows)
    assert len(test)
    assert set(X.a[train]).isdisjoint(X.a[test])


def test_benchmark_stores_and_reports(tmp_path, monkeypatch, capsys):
    X, y, _ = doses(300)
    X.assign(y=y).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "suite.json").write_text("{}")
    suite = {"doses": {"file": "t.csv", "target": "y"}}
    (tmp_path / "suite_regression.json").write_text(json.dumps(suite))
    ours = partial(quick, UncertaintyAttentionRegressor)
    monkeypatch.setitem(regression.MODELS, "uncertainty", ours)
    monkeypatch.setattr(regression.common, "use_threads", lambda threads: None)
    options = ["--data", str(tmp_path), "--cache", str(tmp_path), "--splits", "1"]
    options += ["--parts", "tables", "--models", "uncertainty", "hgb"]
    outputs = []
    for mode in (["--report"], [], ["--report"]):
        regression.main(options + mode)
        outputs.append(capsys.readouterr().out)
    assert "| doses | 1." in outputs[1]
    assert "| doses | 1." not in outputs[0]
    assert outputs[1] == outputs[2]
