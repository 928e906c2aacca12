import json
import math

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from epiattn_sklearn._estimators.base import model_of
from epiattn_sklearn.datasets import make_context_switch
from examples.benchmarks import (
    ablation,
    common,
    models,
    peers,
    probes,
    relevance,
    speed,
    suite,
    synthetic,
)
from tests.common import loans, quick


@pytest.fixture
def folder(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(160, 2))
    grade = np.digitize(x[:, 0] + rng.normal(size=160) / 2, [-0.5, 0.5])
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "grade": grade})
    frame.to_csv(tmp_path / "numbers.csv.gz", index=False)
    frame["city"] = rng.choice(["None", "NA", ""], 160)
    frame["flag"] = x[:, 1] > 0
    frame.loc[:4, "b"] = np.nan
    frame.assign(id=range(160)).to_csv(tmp_path / "mixed.csv", sep=";", index=False)
    entries = {
        "numbers": {"file": "numbers.csv.gz", "target": "grade"},
        "mixed": {
            "file": "mixed.csv",
            "sep": ";",
            "target": "grade",
            "drop": ["id"],
            "positive_above": 0,
        },
    }
    (tmp_path / "suite.json").write_text(json.dumps(entries))
    return tmp_path


@pytest.fixture
def tables(folder):
    return common.load_suite(folder)


@pytest.fixture
def cache(tmp_path):
    return common.Cache(tmp_path / "cache")


@pytest.fixture
def fits(monkeypatch):
    """The index of each frame that a peer is fitted on."""
    seen, fit = [], peers.Peer.fit

    def spy(self, X, y):
        seen.append(X.index)
        return fit(self, X, y)

    monkeypatch.setattr(peers.Peer, "fit", spy)
    return seen


def test_tables_are_read_as_suite_json_says(tables):
    X, y = tables["mixed"]
    assert list(X) == ["a", "b", "city", "flag"]
    assert set(X["city"].dropna()) == {"None", "NA"}
    assert X["city"].isna().any()
    assert common.categorical_columns(X) == ["city", "flag"]
    np.testing.assert_array_equal(y, tables["numbers"][1] > 0)


def test_data_folder_comes_from_the_option_then_the_environment(folder, monkeypatch):
    monkeypatch.delenv("EPIATTN_DATA", raising=False)
    with pytest.raises(SystemExit, match="--data FOLDER or set EPIATTN_DATA"):
        common.load_suite()
    monkeypatch.setenv("EPIATTN_DATA", str(folder))
    assert list(common.load_suite()) == ["numbers", "mixed"]
    with pytest.raises(SystemExit, match=r"No suite\.json in"):
        common.load_suite(folder / "elsewhere")
    with pytest.raises(SystemExit, match=r"\['mix'\]; choose from .*'mixed'"):
        common.load_suite(tables=["mix"])


@pytest.mark.parametrize(("n", "n_test", "n_validation"), [(4999, 5, 3), (5000, 1, 1)])
def test_validation_rows_come_from_the_training_rows(n, n_test, n_validation):
    X, y = probes.random_table(n, 5)
    test, validation = common.splits(X, y, "test"), common.splits(X, y, "validation")
    assert (len(test), len(validation)) == (n_test, n_validation)
    for (train, _), (fit, held_out) in zip(test, validation, strict=False):
        assert sorted([*fit, *held_out]) == sorted(train)
        assert len(held_out) == math.ceil(len(train) / 4)
        assert y[held_out].mean() == pytest.approx(y.mean(), abs=0.002)


def test_score_is_the_mean_held_out_loss(tables, cache):
    X, y = tables["numbers"]
    losses = []
    for train, test in StratifiedShuffleSplit(5, test_size=0.25, random_state=0).split(
        X, y
    ):
        model = make_pipeline(StandardScaler(), LogisticRegression())
        model.fit(X.iloc[train], y[train])
        losses.append(log_loss(y[test], model.predict_proba(X.iloc[test])))
    results = suite.evaluate({"logistic": peers.Logistic}, tables, cache=cache)
    assert results["log_loss"]["logistic", "numbers"] == pytest.approx(np.mean(losses))


@pytest.mark.parametrize("peer", [peers.Logistic, peers.HistGradientBoosting])
def test_peers_learn_from_gaps_text_and_booleans(tables, peer):
    X, y = tables["mixed"]
    probability = peer().fit(X[:120], y[:120]).predict_proba(X[120:].assign(city="new"))
    assert common.scores(y[120:], probability)["auc"] > 0.8


def test_a_run_resumes_and_never_averages_some_splits(tables, cache, fits):
    chosen, one = {"logistic": peers.Logistic}, {"mixed": tables["mixed"]}
    first = suite.evaluate(chosen, one, cache=cache)["log_loss"]
    lost, damaged, *_ = cache.folder.iterdir()
    lost.unlink()
    damaged.write_text('{"log_lo')
    stored = common.Cache(cache.folder, compute=False)
    assert suite.evaluate(chosen, one, cache=stored).isna().all(axis=None)
    assert len(fits) == 5
    assert suite.evaluate(chosen, one, cache=cache)["log_loss"].equals(first)
    assert len(fits) == 7
    suite.evaluate(chosen, one, cache=common.Cache(cache.folder, refresh=True))
    assert len(fits) == 12


def test_cache_notices_other_data_parameters_and_versions(tables, cache, monkeypatch):
    def n_stored(X, y, rows="validation", **parameters):
        dummy = {"dummy": lambda: DummyClassifier(**parameters)}
        suite.evaluate(dummy, {"table": (X, y)}, rows, cache)
        return len(list(cache.folder.iterdir()))

    X, y = tables["mixed"]
    assert n_stored(X, y) == n_stored(X.copy(), y.copy()) == 3
    assert n_stored(X.replace("NA", "Oslo"), y) == 6
    assert n_stored(X, 1 - y) == 9
    assert n_stored(X, y, strategy="uniform") == 12
    assert n_stored(X, y, "test") == 17
    monkeypatch.setattr(common, "version", lambda name: "0.0")
    assert n_stored(X, y) == 20


@pytest.mark.parametrize("part", ["_network", "_glm", "nn"])
def test_our_version_follows_the_code_but_not_its_comments(tmp_path, part):
    (tmp_path / part).mkdir()

    def version_of(source):
        (tmp_path / part / "module.py").write_text(source)
        return common.source_digest(tmp_path)

    before = version_of("def f():\n    return 1\n")
    assert version_of('def f():\n    """One."""\n    return 1  # why\n') == before
    assert version_of("def f():\n    return 2\n") != before


def test_a_peer_that_is_not_installed_is_missing(tables, cache):
    class Absent(peers.Peer):
        requires = ("no-such-library",)

    with pytest.warns(UserWarning, match="install no-such-library"):
        results = suite.evaluate({"absent": Absent}, tables, cache=cache)
    assert "| mixed | missing |" in common.markdown(suite.by_table(results, "auc"))


def test_ratios_are_geometric_means_over_the_tables_that_both_finished():
    loss = {("peer", "a"): 1, ("peer", "b"): 1, ("peer", "c"): np.nan}
    loss |= {("ours", "a"): 0.5, ("ours", "b"): 8, ("ours", "c"): 100}
    results = pd.Series(loss).rename_axis(["model", "table"]).to_frame("log_loss")
    assert suite.ratios(results, ["peer", "not run"]).T.to_dict() == {
        "ours / peer": {
            "geometric mean": pytest.approx(2),
            "worst": 8,
            "worst table": "b",
            "lower on": "1 of 2",
            "tables": "2 of 3",
        }
    }


def test_command_prints_stored_results_and_marks_the_rest(
    folder, cache, capsys, monkeypatch
):
    monkeypatch.setattr(common, "use_threads", lambda threads: None)
    options = ["--data", str(folder), "--cache", str(cache.folder), "--models"]
    suite.main([*options, "logistic", "--tables", "mixed"])
    cell = capsys.readouterr().out.splitlines()[4]
    assert cell.startswith("| mixed | 0.")
    suite.main([*options, "logistic", "hgb", "--report"])
    lines = capsys.readouterr().out.splitlines()
    assert lines[4:6] == ["| numbers | missing | missing |", f"{cell} missing |"]


def test_precision_counts_each_rows_own_top_k():
    relevant = pd.DataFrame([[1, 0, 0], [1, 1, 0]], columns=list("abc"), dtype=bool)
    found = pd.DataFrame({"unscored": 9, "c": [0, 3], "b": [1, 1], "a": [2, 2]})
    assert synthetic.precision(found, relevant) == (1 + 1 / 2) / 2


def test_constant_gates_score_as_chance():
    relevant = pd.DataFrame(np.tile(np.arange(10) < 2, (4000, 1)))
    assert synthetic.precision(relevant * 0.0, relevant) == pytest.approx(0.2, abs=0.02)


def test_agreement_exposes_gates_that_ignore_the_row():
    rng, levels = np.random.default_rng(0), np.array([0.1, 0.5, 0.9])
    first, second = (pd.DataFrame(rng.normal(levels, 0.01, (2000, 3))) for _ in "12")
    found = synthetic.agreement(first, second)
    assert found["pooled r"] > 0.99
    assert abs(found["within-column r"]) < 0.05
    assert found["gate sd between rows"] == pytest.approx(0.01, rel=0.05)
    assert found["share of variance between rows"] < 0.01
    assert synthetic.agreement(first, 2 * first)["within-column r"] == pytest.approx(1)
    assert synthetic.agreement(first, 0 * first)["columns that vary"] == 0


def test_swaps_match_swapping_by_hand():
    X, y, _ = loans(200)
    model, donors = quick().fit(X, y), X[-9:]
    changes = relevance.swap_changes(model, X[:3], donors)
    moved = model.explain(X.iloc[[2] * 9].assign(debt=donors["debt"].to_numpy())).output
    moved -= model.explain(X[2:3]).output
    assert changes.loc[2, "debt"] == pytest.approx(np.sqrt(np.mean(moved**2)))
    assert relevance.within_columns(changes, 2 * changes + [0, 9, 5]) == pytest.approx(
        1
    )
    assert relevance.within_columns(changes, 0 * changes + changes.mean()) == 0


def test_the_minority_has_its_own_causes():
    task = relevance.make_minority(4000, 0.1, 0)
    inside = task.data["site"] == "d"
    assert inside.mean() == pytest.approx(0.1, abs=0.02)
    assert task.relevant["x3"].equals(inside.rename("x3"))
    for rows, cause, idle in (inside, "x3", "x0"), (~inside, "x0", "x3"):
        r = task.data[[cause, idle]].corrwith(pd.Series(task.target)[rows])
        assert r[cause] > 0.3 > 3 * abs(r[idle])


def test_a_model_that_knows_the_truth_scores_perfectly(cache):
    test = make_context_switch(200, random_state=1)

    class Oracle(BaseEstimator):
        def fit(self, X, y):
            assert not X["x0"].isin(test.data["x0"]).any()
            return self

        def predict_proba(self, X):
            return np.column_stack([1 - test.probability, test.probability])

        def feature_relevance(self, X, kind):
            return test.relevant.astype(float)

    results = synthetic.evaluate(
        {"oracle": Oracle}, ["context_switch"], cache, n_train=200, n_test=200
    )
    assert results.iloc[0][["gap", "precision"]].tolist() == [0, 1]


def test_a_quick_peer_is_timed_again_with_us_and_a_slow_one_is_not(
    tables, cache, fits, monkeypatch
):
    def fit_rows(model):
        stand_ins = {"catboost": peers.Logistic, "ebm": peers.Logistic}
        bench = speed.Bench({"epi": model}, stand_ins, tables["mixed"], cache)
        return [*bench.fit(), *bench.ebm()]

    def clock(call):
        return {DummyClassifier: 1.0, peers.Logistic: 4.0}[type(call())]

    monkeypatch.setattr(probes, "seconds", clock)
    rows = fit_rows(DummyClassifier)
    assert [(row["against"], row["ratio"], row["met"]) for row in rows] == [
        ("catboost", 0.25, "yes"),
        ("ebm", 0.25, "yes"),
    ]
    assert fit_rows(DummyClassifier) == rows
    assert len(fits) == 3  # the quick peer's warm-up and fit, and the slow one's fit
    fit_rows(lambda: DummyClassifier(strategy="uniform"))
    assert len(fits) == 5
    assert [row["met"] for row in fit_rows(peers.Logistic)] == ["NO", "NO"]


def test_our_results_are_keyed_by_our_code_and_the_peers_are_not(monkeypatch):
    def keys():
        return [common.fingerprint(models.MODELS[name]()) for name in ("self", "hgb")]

    ours, theirs = keys()
    monkeypatch.setattr(common, "_our_version", lambda: "edited")
    assert keys()[0] != ours
    assert keys()[1] == theirs


def test_epi_is_scored_only_on_tables_with_both_kinds_of_column(tables, cache):
    stored = common.Cache(cache.folder, compute=False)
    results = suite.evaluate(models.OURS, tables, cache=stored)
    lines = common.markdown(suite.by_table(results, "auc")[["self", "epi"]]).split("\n")
    assert lines[2:] == ["| numbers | missing | n/a |", "| mixed | missing | missing |"]


def test_a_wide_suite_adds_tables_whose_groups_stay_whole(folder):
    frame = pd.read_csv(folder / "numbers.csv.gz").assign(who=np.arange(160) // 4)
    frame.to_csv(folder / "visits.csv", index=False)
    entry = {"file": "visits.csv", "target": "grade", "drop": ["who"], "groups": "who"}
    (folder / "suite_wide.json").write_text(json.dumps({"visits": entry}))
    assert "visits" not in common.load_suite(folder)
    X, y = common.load_suite(folder, suites=common.SUITES)["visits"]
    assert list(X) == ["a", "b"]
    for first, second in common.splits(X, y) + common.splits(X, y, "validation"):
        assert set(first // 4).isdisjoint(second // 4)


@pytest.mark.parametrize("without", ["nothing", "curves"])
def test_the_ablation_of_curves_leaves_straight_lines(without):
    X, y, _ = loans(300)
    model = ablation.Ablated(without=without).fit(X, y)
    grid = model_of(model).grid
    n_knots = [len(grid.knots[grid.slots_of(j)]) for j in np.flatnonzero(grid.numeric)]
    assert (n_knots == [2, 2, 2]) == (without == "curves")
