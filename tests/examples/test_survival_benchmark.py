import functools
import json

import numpy as np
import pytest
from statsmodels.duration.hazard_regression import PHReg

from epiattn_sklearn import EpiAttentionSurvival
from examples.benchmarks import survival
from examples.benchmarks.cohorts import make_cohort
from tests.cohorts import peer
from tests.common import quick


def test_a_generated_cohort_has_the_stated_hazard_ratios():
    X, y = make_cohort("proportional", 3000, 0)
    numbers = X[["treated", "marker", "age", "noise"]].astype(float)
    cox = PHReg(y["time"], numbers, y["event"]).fit()
    assert (np.abs(cox.params - [0.7, 0.35, 0.4, 0]) < 3 * cox.bse).all()


@pytest.mark.slow
def test_the_benchmark_runs_and_resumes(tmp_path, monkeypatch, capsys):
    peer("metrics")
    X, y = make_cohort("fades", 200, 0)
    X.join(y).to_csv(tmp_path / "t.csv", index=False)
    entry = {"file": "t.csv", "time": "time", "event": "event", "drop": ["noise"]}
    (tmp_path / "suite.json").write_text("{}")
    (tmp_path / "suite_survival.json").write_text(json.dumps({"t": entry}))
    small = functools.partial(quick, EpiAttentionSurvival, max_iter=1)
    monkeypatch.setitem(survival.OURS, "epi", small)
    monkeypatch.setitem(survival.MODELS, "epi", small)
    monkeypatch.setitem(survival.CLASSIFIERS, "epi", quick)
    monkeypatch.setattr(survival.common, "use_threads", lambda threads: None)
    options = ["--data", str(tmp_path), "--cache", str(tmp_path), "--runs", "1"]
    options += ["--parts", "cohorts", "courses", "--models", "epi", "cox"]
    options += ["--subjects", "200", "--rows", "validation"]
    outputs = []
    for mode in ([], ["--report"]):
        survival.main(options + mode)
        outputs.append(capsys.readouterr().out)
    assert "missing" not in outputs[0]
    assert "| epi, reverses |" in outputs[0]
    assert outputs[0] == outputs[1]
