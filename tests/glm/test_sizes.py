"""Real effects keep their size and noise stays out, each beside a GLM."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_tweedie_deviance

from epiattn_sklearn import (
    EpiAttentionClassifier,
    SelfEpiAttentionClassifier,
    UncertaintyAttentionClassifier,
)
from examples.benchmarks import hard_cases as cases
from examples.benchmarks.planted import FAMILIES, draw, glm, ours, planted, size_kept
from tests.common import VARIANTS


@pytest.mark.parametrize("kind", FAMILIES)
@pytest.mark.parametrize(
    ("name", "n_rows", "n_draws"),
    [("additive", 500, 6), pytest.param("self", 8000, 2, marks=pytest.mark.slow)],
)
def test_planted_effects_keep_their_size_and_the_others_shrink(
    kind, name, n_rows, n_draws
):
    tables = [planted(kind, n_rows, seed) for seed in range(n_draws)]
    found = [
        size_kept(ours(name, kind, n_estimators=3).fit(*t[:2]), kind, t) for t in tables
    ]
    kept, z, errors = (np.array([f[key] for f in found]) for key in found[0])
    glm_z = np.abs(z / kept)
    assert kept[glm_z > 4].mean() == pytest.approx(1, abs=0.1)
    assert kept[(glm_z > 2.5) & (glm_z < 4)].mean() > 0.7
    assert np.abs(z[glm_z < 1]).sum() < 0.7 * glm_z[glm_z < 1].sum()
    assert errors[:, 0].mean() < 2 * errors[:, 1].mean()


@pytest.mark.parametrize("variant", VARIANTS)
def test_random_gates_keep_the_size_too(variant):
    rows = planted("labels", 1500, 0)
    model = UncertaintyAttentionClassifier(
        variant=variant, n_estimators=2, random_state=0
    )
    found = size_kept(model.fit(rows.X, rows.y), "labels", rows)
    assert found["kept"][-1] == pytest.approx(1, abs=0.15)
    assert found["squared errors"][0] < 2.5 * found["squared errors"][1]


@pytest.mark.parametrize("stream", [False, True])
def test_so_do_a_constraint_a_code_and_a_stream(stream):
    rows = planted("labels", 2000, 1)
    model = ours(
        "self", "labels", monotonic_cst={"x7": 1}, special_values=[-99], n_estimators=2
    )
    X, y = rows.X.assign(x0=rows.X.x0.mask(rows.X.index < 60, -99)), rows.y.copy()
    y[:60] = np.arange(60) % 6 > 0
    output = (model.partial_fit if stream else model.fit)(X, y).explain(X).output
    slope = np.linalg.lstsq(np.c_[np.ones(1940), rows.numbers[60:]], output[60:])[0][-1]
    assert slope == pytest.approx(
        glm("labels", rows.numbers[60:], y[60:]).params[-1], 0.2
    )
    assert output[:60].mean() == pytest.approx(np.log(5), abs=0.3)


def test_so_do_three_classes():
    X, rng = cases.normal(1500, 5, 0)
    logits = np.c_[X.x0, 0.3 * X.x1, np.zeros(1500)]
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    output = SelfEpiAttentionClassifier(random_state=0).fit(X, y).explain(X).output
    slopes = np.linalg.lstsq(X.assign(one=1), output[:, 1] - output[:, 2])[0]
    right = glm("labels", X[y > 0], 2 - y[y > 0]).params[1:]
    assert slopes[1] == pytest.approx(right[1], rel=0.2)
    assert np.abs(slopes[2:5]).sum() < np.abs(right[2:]).sum()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This fit is worse")
def test_a_column_that_varies_only_between_groups_needs_evidence_from_the_groups():
    sizes = {"given": [], "ignored": []}
    for seed in range(4):
        clinics, rng = cases.normal(30, 4, seed)
        groups = np.arange(30).repeat(40)
        X = clinics.iloc[groups].assign(own=rng.normal(size=1200))
        y = rng.normal(0.2 * X.own + rng.normal(size=30)[groups])
        for name, given in (("given", groups), ("ignored", None)):
            found = ours("additive", "normal", n_estimators=2).fit(X, y, groups=given)
            terms = found.explain(X).contributions.std(axis=0)
            sizes[name].append([terms[:4].mean(), terms[4]])
    given, ignored = (np.mean(v, axis=0) for v in sizes.values())
    assert given[0] < ignored[0] / 2
    assert given[1] == pytest.approx(0.2, abs=0.05)


def test_the_treatment_of_a_trial(data_dir):
    found = cases.indo_rct(data_dir, 0)
    assert found["GLM"] == pytest.approx(0.44, abs=0.005)
    assert 0.4 < found["additive"] <= 0.6
    assert 0.4 < found["self"] <= 0.6


@pytest.mark.slow
def test_a_hazard_ratio_from_person_periods(data_dir):
    found = cases.rotterdam(data_dir, 0)
    assert found["additive"] == pytest.approx(found["GLM"], abs=0.05)


@pytest.mark.slow
def test_a_tariff_charges_young_and_old_drivers_what_they_cost(data_dir):
    frame = pd.read_csv(data_dir / "insurance/australian_car.csv.gz")
    X, weight = frame.loc[:, "VehValue":"DrivAge"], frame.Exposure
    y = frame.ClaimAmount / weight
    predicted = ours("additive", "tweedie").fit(X, y, weight).predict(X)
    by_age = frame.assign(
        error=frame.ClaimAmount - predicted * weight, square=lambda f: f.error**2
    ).groupby("DrivAge")
    assert (by_age.error.sum().abs() < 2 * by_age.square.sum() ** 0.5).all()
    constant = np.full(len(y), np.average(y, weights=weight))
    own, flat = (
        mean_tweedie_deviance(y, v, sample_weight=weight, power=1.5)
        for v in (predicted, constant)
    )
    assert own < flat


def test_one_row_of_short_exposure_does_not_flatten_the_model():
    found = pd.DataFrame(map(cases.short_exposure, range(3))).mean()
    assert found["ours"] < 1.3 * found["GLM"]


@pytest.mark.slow
def test_an_interaction_that_a_glm_finds_clearly_is_mostly_kept_and_none_is_made_up():
    found = pd.DataFrame([cases.marker(seed) for seed in range(3)])
    clear = found[found["GLM's z"] < -3]
    assert (clear["ours"] / clear["GLM"]).min() > 0.6
    X, rng = cases.normal(800, 4, 0)
    X["arm"] = rng.choice(["control", "treated"], 800)
    y = draw("labels", (0.7 * X.x0 - 0.6 * (X.arm == "treated")).to_numpy(), rng)
    model = EpiAttentionClassifier(random_state=0).fit(X, y)
    assert cases.change(model, X, "arm", ["control", "treated"]).std() < 0.1


@pytest.mark.parametrize("n_rows", [10, 20])
def test_a_few_rows_on_a_line(n_rows):
    assert cases.few_rows(n_rows, 0)["ours"] > 0.98


@pytest.mark.parametrize("confounded", [True, False])
def test_a_spike_is_tested_after_the_other_columns(confounded):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"percent": rng.integers(40, 80, 6000), "z": rng.normal(size=6000)}
    )
    at_60 = 1.5 * (X.percent == 60)
    X["z"] += at_60 * confounded
    y = draw("labels", (X.z + at_60 * (not confounded)).to_numpy(), rng)
    model = ours("additive", "labels", n_estimators=2).fit(X, y)
    bump = cases.change(model, X[:1], "percent", [59, 60])[0]
    assert abs(bump) < 0.05 if confounded else bump > 1


@pytest.mark.slow
@pytest.mark.parametrize("case", [cases.rare_flag, cases.one_hot])
def test_a_wide_table_is_no_worse_than_ridge(case):
    found = case(0)
    assert found["ours"] < 1.03 * found["ridge"]


@pytest.mark.slow
def test_weak_columns_stay_beside_a_strong_one():
    X, rng = cases.normal(3000, 100, 0)
    # A curve is flat beyond the training range, where a slope of 10 would tell.
    X = X.clip(X[:1500].min(), X[:1500].max(), axis=1)
    found = cases.halves(
        X, rng.normal(10 * X.x0 + X.iloc[:, 1:21].sum(axis=1) / 2, 0.5), 0
    )
    assert found["ours"] < found["ridge"]


@pytest.mark.slow
def test_a_product_of_two_among_many_columns():
    assert cases.product(0)["ours"] > 0.6


@pytest.mark.slow
def test_a_reversal_of_sign_is_found_at_any_width():
    losses = list(cases.switch(0).values())
    assert max(losses) < min(0.46, 1.02 * min(losses))


@pytest.mark.slow
def test_a_column_that_drives_only_the_size_of_claims():
    found = cases.claim_sizes(0)
    assert found["ours"] < 1.02 * found["GLM of x0 and x1"]


@pytest.mark.slow
def test_a_ceiling_is_as_easy_as_a_floor():
    found = cases.ceiling(0)
    assert found["y"] == pytest.approx(found["-y"], abs=0.03)
    assert found["y"] > 0.9


@pytest.mark.slow
def test_one_more_row_makes_no_cliff():
    before, after = cases.one_more_row(0).values()
    assert before == pytest.approx(after, abs=0.025)


@pytest.mark.parametrize("n_columns", [80, 90])
def test_a_bend_is_found_whether_or_not_the_pilot_can_afford_all_terms(n_columns):
    X, rng = cases.normal(1600, n_columns, 0)
    y = rng.normal(np.abs(X.x0) + 0.3 * X.x1, 0.5)
    model = ours("additive", "normal", n_estimators=2).fit(X[:600], y[:600])
    assert np.std(model.predict(X[600:]) - y[600:]) < 0.54


@pytest.mark.parametrize("n_levels", [100, 101, 102, 300])
def test_levels_keep_their_size_however_many_they_are(n_levels):
    rng = np.random.default_rng(0)
    level, effect = rng.integers(n_levels, size=3000), rng.normal(size=n_levels)
    X = pd.DataFrame({"shop": [f"shop {k}" for k in level]})
    model = ours("additive", "normal", n_estimators=2).fit(X, rng.normal(effect[level]))
    assert np.polyfit(effect[level], model.predict(X), 1)[0] > 0.85
