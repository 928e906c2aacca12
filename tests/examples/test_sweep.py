import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, fisher_exact

from examples.benchmarks import sweep, textbook
from examples.benchmarks.designs import FACTORS, draw_design, draw_factors

PLAIN = {factor: next(iter(values)) for factor, values in FACTORS.items()} | {
    "rows": 300,
    "events": "30%",
}


def plain(seed=0, **changes):
    changes = {name.replace("_", " "): value for name, value in changes.items()}
    factors = PLAIN | changes
    if factors["loss"].endswith(("error", "gamma")):
        factors["events"] = None
    return draw_design(seed, **factors)


def test_a_thousand_designs_have_each_value_of_each_factor_often():
    drawn = pd.DataFrame(draw_factors(np.random.default_rng(s)) for s in range(1000))
    for factor, values in FACTORS.items():
        assert min((drawn[factor] == value).sum() for value in values) >= 10, factor


def test_a_seed_gives_one_design():
    first, second = draw_design(3), draw_design(3)
    assert first.X.equals(second.X)
    assert np.array_equal(first.y, second.y)


@pytest.mark.parametrize(
    "changes",
    [
        {"confounding": "by site", "levels": 10},
        {"loss": "squared_error", "clusters": "of one arm"},
        {"loss": "poisson", "weights": "exposure", "outliers": "a of 999"},
        {"loss": "tweedie", "weights": "offset", "confounding": "by a"},
        {"loss": "gamma", "weights": "sampling"},
        {"loss": "absolute_error", "correlation": 0.9999, "y follows": "b less a"},
        {"loss": "survival", "hazard": "early", "censoring": "heavy"},
    ],
)
def test_the_textbook_recovers_the_stated_truth(changes):
    design = plain(rows=3000, **changes)
    found = textbook.answer(design)
    for name in ("null", "real", "a"):
        low, high, _ = found.intervals[name]
        assert abs((low + high) / 2 - design.slopes[name]) < high - low
    true = design.mean(design.output)[design.is_clean]
    assert np.mean((found.predicted - true) ** 2) < 0.1 * true.var()


def test_the_textbook_gives_an_arm_without_events_to_fisher():
    design = plain()
    design.y[design.X["real"]] = 0
    table = pd.crosstab(design.X["real"], design.y)
    low, _, p_value = textbook.answer(design).intervals["real"]
    assert (low, p_value) == (-np.inf, fisher_exact(table).pvalue)


def test_the_textbook_allows_for_a_risk_before_any_event():
    design = plain(loss="survival", hazard="rising", events="a handful")
    first = design.y["time"][design.y["event"]].min()
    low = textbook.kaplan_meier(design)["low"].loc[: first - 1].iloc[-1]
    assert 1 - low == pytest.approx(binomtest(0, 300).proportion_ci(0.9).high)


def test_misses_are_tested_as_a_binomial_count():
    found = sweep.p_above(pd.Series([1.0] * 9 + [0.0] * 51 + [np.nan]), 0.07)
    assert found == pytest.approx(binomtest(9, 60, 0.07, "greater").pvalue)


def test_a_refusal_is_a_miss_unless_the_textbook_has_no_answer():
    def result(theirs):
        return {"factors": PLAIN, "chance error": 1.0, "ours": {}, "textbook": theirs}

    table = sweep.tabulate({0: result({"held real": 1.0}), 1: result({})})
    found = table["measures"]
    np.testing.assert_array_equal(found["treatments"], [0, np.nan])
    assert found["refused"].tolist() == [1, 0]


def test_a_target_is_missed_where_ours_alone_fails():
    def result(levels, ours, theirs):
        about = {"factors": PLAIN | {"levels": levels}, "chance error": 1.0}
        return about | {"ours": {"p null": ours}, "textbook": {"p null": theirs}}

    runs = 200 * [result(2, 0.5, 0.5)]
    runs += 5 * [result(150, 0.01, 0.5), result(1000, 0.01, 0.01)]
    found = sweep.verdicts(sweep.tabulate(dict(enumerate(runs)))).iloc[0]
    assert found.tolist() == ["missed", "levels: 150", "levels: 1000"]


@pytest.mark.parametrize(
    "changes",
    [
        {"weights": "summed", "ties": "columns"},
        {"loss": "poisson", "weights": "offset", "confounding": "by a"},
        {"loss": "squared_error", "clusters": "of one arm"},
    ],
)
def test_we_agree_with_the_textbook(changes):
    design = plain(**changes)
    _, ours, errors = sweep.our_answers(design)
    assert not errors
    theirs = textbook.answer(design)
    for name in ("null", "real", "difference"):
        low, high, _ = theirs.intervals[name]
        assert ours.intervals[name][:2] == pytest.approx(
            (low, high), abs=(high - low) / 4
        )


def test_a_few_counts_among_zeros_are_not_fitted_exactly():
    design = draw_design(16)
    assert (len(design.y), np.count_nonzero(design.y)) == (40, 7)
    found = sweep.measure(design)
    assert found["ours"]["error"] < found["textbook"]["error"] / 2
    assert found["ours"]["held rows"] > 0.8


@pytest.mark.slow
def test_the_sweep_runs_in_shards_and_resumes(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sweep.common, "use_threads", lambda threads: None)
    options = ["--cache", str(tmp_path), "--designs", "3"]
    for shard in "01":
        sweep.main([*options, "--shard", shard, "2"])
    capsys.readouterr()
    sweep.main(options)
    printed = capsys.readouterr()
    assert "| all | 3 |" in printed.out
    assert not printed.err
