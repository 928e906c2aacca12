"""A drift report flags what changed, stays quiet otherwise, and measures the harm."""

import copy
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency, norm
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from epiattn_sklearn import (
    EpiAttentionRegressor,
    SelectiveClassifier,
    SelfEpiAttentionClassifier,
    drift_report,
    load,
)
from epiattn_sklearn._estimators.base import model_of
from epiattn_sklearn._explain.drift import impact
from epiattn_sklearn._explain.drift.chance import excess
from epiattn_sklearn.datasets import fetch_bank_marketing
from epiattn_sklearn.plotting import plot_drift
from tests.common import loans, quick

FORMAT_1 = Path(__file__).parents[1] / "release" / "fixtures" / "format_1"
CHANGES = {
    "emptied": ("income", lambda X: np.nan),
    "larger unit": ("debt", lambda X: X.debt / 100),
    "smaller unit": ("debt", lambda X: X.debt * 100),
    "shift": ("debt", lambda X: X.debt + X.debt.std() / 2),
    "renamed": ("city", lambda X: X.city.replace("Oslo", "OSLO")),
    "mix": ("owner", lambda X: X.owner | (X.index % 2 == 0)),
}


def flagged(*arguments, **options):
    report = drift_report(*arguments, **options)
    return list(report.index[report["drifted"]])


@pytest.fixture(scope="module")
def trained():
    X, y, _ = loans(1000)
    # Impacts take cells as given, and only so do these models' predictions check them.
    options = {"max_iter": 20, "impute": False}
    return {
        "tuned": quick(SelfEpiAttentionClassifier, **options).fit(X, y),
        "paper": quick(architecture="paper", **options).fit(X, y),
        "format 1": load(FORMAT_1 / "EpiAttentionClassifier.safetensors"),
    }


@pytest.fixture(scope="module")
def batch():
    return loans(1000, seed=1)[0]


@pytest.mark.parametrize("name", ["tuned", "paper", "format 1"])
def test_each_change_flags_its_column_alone(name, trained, batch):
    assert flagged(trained[name], batch) == []
    for column, change in CHANGES.values():
        assert flagged(trained[name], batch.assign(**{column: change})) == [column]


def test_the_training_rows_have_not_moved(trained):
    for name in ("tuned", "paper"):
        report = drift_report(trained[name], loans(1000)[0])
        assert report[["psi", "impact", "row_impact"]].abs().max().max() < 5e-3
        np.testing.assert_allclose(report["gaps"], report["training_gaps"], atol=1e-7)


@pytest.mark.slow
def test_chance_allows_for_the_size_of_both_samples():
    alarms = []
    for seed in range(10):
        X, y, _ = loans(100, seed)
        model = quick(max_iter=1, early_stopping=False).fit(X, y)
        alarms += [flagged(model, loans(n, 100 + seed)[0]) for n in (1, 50, 10_000)]
    assert sum(map(bool, alarms)) <= 2


@pytest.mark.filterwarnings("ignore:Column 'shop' has")
@pytest.mark.parametrize(
    ("n_levels", "n_rows", "one_offs", "sign"),
    [(300, 400, 0, "unseen"), (650, 10_000, 0.55, "gaps")],
)
def test_rare_levels_are_expected_to_be_new(n_levels, n_rows, one_offs, sign):
    rng = np.random.default_rng(0)
    X, y, _ = loans(2 * n_rows)
    # Many one-off values make it an identifier, whose rare levels are read as gaps.
    shops = np.where(
        rng.random(len(X)) < one_offs, -1 - X.index, rng.integers(n_levels, size=len(X))
    )
    X["shop"] = [f"s{i}" for i in shops]
    model = quick(max_iter=1, early_stopping=False).fit(X[:n_rows], y[:n_rows])
    shop = drift_report(model, X[n_rows:]).loc["shop"]
    assert shop[sign] - shop["training_gaps"] > 0.03
    assert not shop["drifted"]
    assert flagged(model, X[n_rows:].assign(shop=X.shop.str.upper())) == ["shop"]


def test_a_score_is_that_of_the_g_test():
    for table in ([[30, 70], [500, 500]], [[0, 300], [9, 41]], [[40, 10], [2, 8]]):
        (a, n), (b, m) = ((row[0], sum(row)) for row in table)
        p = chi2_contingency(table, lambda_="log-likelihood").pvalue
        expected = np.sign(b / m - a / n) * norm.isf(p / 2)
        assert excess(a / n, n, b / m, m) == pytest.approx(expected)


def test_shares_and_psi_are_plain_counts(trained, batch):
    X = loans(1000)[0]
    batch = batch.assign(debt=batch.debt * 2, city=batch.city.replace("Rome", "Roma"))
    batch.loc[:299, "income"], batch.loc[:499, "owner"] = np.nan, True
    report = drift_report(trained["tuned"], batch)
    np.testing.assert_allclose(report["gaps"], batch.isna().mean()[report.index])
    assert report.loc["income", "training_gaps"] == pytest.approx(
        X.income.isna().mean()
    )
    assert report.loc["city", "unseen"] == pytest.approx((batch.city == "Roma").mean())
    # The model keeps the training range rounded outwards.
    low, high = model_of(trained["tuned"]).grid.limits()[:, 0]
    assert X.debt.min() - 0.05 < low < X.debt.min()
    assert X.debt.max() < high < X.debt.max() + 0.05
    inside = batch.debt.between(low, high).mean()
    assert report.loc["debt", "out_of_range"] == pytest.approx(1 - inside)
    p, q = (rows.owner.value_counts(normalize=True) for rows in (X, batch))
    assert report.loc["owner", "psi"] == pytest.approx(((q - p) * np.log(q / p)).sum())


@pytest.mark.parametrize("name", ["tuned", "paper"])
@pytest.mark.parametrize("change", ["emptied", "shift", "renamed"])
def test_impact_is_what_the_change_did(name, change, trained):
    model, X, (column, new) = trained[name], loans(1000)[0], CHANGES[change]
    changed = X.assign(**{column: new})
    report = drift_report(model, changed)
    with pytest.warns(match="unseen") if change == "renamed" else nullcontext():
        moves = model.explain(changed).output - model.explain(X).output
    assert report.index[0] == column
    assert report["impact"].iloc[0] == pytest.approx(moves.mean(), abs=0.04)
    assert report["row_impact"].iloc[0] == pytest.approx(abs(moves).mean(), 0.15, 0.02)


def test_columns_are_ranked_by_impact_and_not_by_psi(trained, batch):
    report = drift_report(trained["tuned"], batch.assign(age=29, debt=batch.debt - 0.6))
    assert list(report.index[:2]) == ["debt", "age"]
    assert report["psi"].idxmax() == "age"


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_wide_tables_estimates_are_close(n_classes, batch, monkeypatch):
    X, y, _ = loans(500)
    y = y + (X.debt > 1) * (n_classes - 2)
    model = quick(SelfEpiAttentionClassifier, max_iter=10).fit(X, y)
    batch = batch.assign(debt=batch.debt + 1, income=batch.income + 1)
    exact = drift_report(model, batch)
    monkeypatch.setattr(impact, "_EXACT_COLUMNS", 0)
    estimated = drift_report(model, batch).loc[exact.index]
    assert (exact["impact"] >= 0).all() == (n_classes == 3)
    for name in ("impact", "row_impact"):
        np.testing.assert_allclose(estimated[name], exact[name], 0.1, 0.02)


@pytest.mark.slow
def test_a_regressor_with_codes_dates_and_useless_columns():
    def make(seed):
        X = loans(800, seed)[0].assign(blank=np.nan, constant=1.0)
        X["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(X.index % 90, "D")
        X.loc[::10, "debt"] = -99
        return X

    X, new = make(0), make(1)
    y = 1000 * np.where(X.debt == -99, 3, X.debt)
    model = quick(EpiAttentionRegressor, max_iter=30, special_values=[-99]).fit(X, y)
    assert flagged(model, new) == []
    assert flagged(model, new.assign(constant=2.0)) == ["constant"]
    assert flagged(model, new.assign(day=new.day + pd.Timedelta(days=30))) == ["day"]
    coded = new.assign(debt=new.debt.mask(new.index % 2 == 0, -99))
    debt = drift_report(model, coded).iloc[0]
    assert (debt.name, debt["drifted"]) == ("debt", True)
    assert debt["out_of_range"] < 0.01
    moved = model.predict(coded).mean() - model.predict(X).mean()
    assert debt["impact"] == pytest.approx(moved, 0.1)


def test_weights_count_on_both_sides(batch):
    X, y, _ = loans(1000)
    model = quick().fit(X, y, sample_weight=np.exp(X.debt))
    assert flagged(model, batch, sample_weight=np.exp(batch.debt)) == []
    with pytest.raises(ValueError, match=r"unequal weights.*sample_weight"):
        flagged(model, batch)
    assert flagged(model, batch, sample_weight=np.ones(len(batch))) == ["debt"]
    spoiled = pd.concat([batch, batch.assign(age=99)])
    weight = np.append(np.exp(batch.debt), np.zeros(len(batch)))
    assert flagged(model, spoiled, sample_weight=weight) == []


def test_a_stream_is_judged_by_its_first_chunk():
    model = quick()
    for seed in range(3):
        model.partial_fit(*loans(300, seed)[:2])
    assert model_of(model).support.n_rows == pytest.approx(300)
    old = load(FORMAT_1 / "EpiAttentionClassifier.stream.safetensors")
    assert 200 < model_of(old).support.n_rows <= 300


def test_a_pipeline_is_judged_by_what_reaches_the_model(batch):
    scale = make_column_transformer((StandardScaler(), ["debt", "age"]))
    model = make_pipeline(scale, quick(SelfEpiAttentionClassifier)).fit(*loans(300)[:2])
    assert flagged(model, batch.assign(age=12 * batch.age)) == ["standardscaler__age"]


@pytest.fixture(scope="module")
def selective(trained):
    frozen = FrozenEstimator(trained["tuned"])
    return SelectiveClassifier(frozen, max_error=0.12).fit(*loans(2000, 5)[:2])


def test_drift_puts_a_certified_bound_in_doubt(selective, batch):
    answered = 1 - selective.predict_with_abstain(batch, return_mask=True)[1].mean()
    expected = {"coverage": pytest.approx(answered), "bound_in_doubt": False}
    assert drift_report(selective, batch).attrs == expected
    with pytest.warns(UserWarning, match="certified bound.*'city' has drifted"):
        report = drift_report(selective, batch.assign(city="Paris"))
    assert report.attrs["bound_in_doubt"]
    uncertified = copy.copy(selective)
    uncertified.certified_ = False
    assert drift_report(uncertified, batch.assign(city="Paris")).attrs == {}


def test_a_change_between_columns_shows_in_the_coverage(selective, batch):
    # Each column keeps its values, but high debts now come with high incomes.
    tied = batch.sort_values("debt")
    known = tied.income.notna()
    tied.loc[known, "income"] = np.sort(tied.income[known])
    with pytest.warns(UserWarning, match="certified bound.*: it answers"):
        assert flagged(selective, tied) == []


def visits(n_patients, n_visits, seed):
    """Return rows in which only the debt differs between a patient's visits."""
    patient = np.arange(n_patients).repeat(n_visits)
    X, y, _ = loans(n_patients, seed)
    debt = np.random.default_rng([seed, 1]).uniform(-2, 2, len(patient))
    return X.iloc[patient].assign(debt=debt), y[patient], patient


@pytest.mark.parametrize(
    ("fit_knows", "n_visits"), [(True, 1), (True, 20), (False, 20)]
)
def test_rows_of_one_patient_are_not_drift(fit_knows, n_visits):
    model, n_alarms = quick(max_iter=1, early_stopping=False), 0
    for seed in range(4):
        X, y, patient = visits(60, 20, 10 + seed)
        model.fit(X, y, groups=patient if fit_knows else None)
        new, _, groups = visits(1200 // n_visits, n_visits, seed)
        report = drift_report(
            model, new, groups=groups, reference=X, reference_groups=patient
        )
        n_alarms += report["drifted"].any() + report.attrs["score_drifted"]
    # Each of the eight verdicts may be false one time in fifty.
    assert n_alarms <= 1
    # A column that varies within patients keeps the power of all the rows.
    assert flagged(model, new.assign(debt=new.debt + 0.4), groups=groups) == ["debt"]
    assert fit_knows or flagged(model, new)
    with pytest.raises(ValueError, match="Pass reference_groups"):
        drift_report(model, new, groups=groups, reference=X)


def test_bad_input(trained, batch):
    with pytest.raises(NotFittedError):
        drift_report(quick(), batch)
    with pytest.raises(ValueError, match="0 sample"):
        drift_report(trained["tuned"], batch[:0])
    with pytest.raises(ValueError, match="debt"):
        drift_report(trained["tuned"], batch.drop(columns="debt"))
    with pytest.raises(TypeError, match="result of drift_report"):
        plot_drift(batch)


def test_the_figure_draws_the_report(awkward):
    model, X, _ = awkward
    report = drift_report(model, X.assign(**{"cost $": np.nan, "_band $": "$\\new{$"}))
    plot = plot_drift(report, max_features=4)
    plot.figure.canvas.draw()
    pd.testing.assert_frame_equal(plot.data, report[:4])
    assert [bar.get_width() for bar in plot.ax.patches] == list(report["impact"][:4])
    notes = " ".join(text.get_text() for text in plot.ax.texts)
    assert "100% missing, from 20%" in notes
    assert "100% unseen levels" in notes


@pytest.mark.slow
def test_bank_marketing_drifts_with_the_economy(data_dir):
    X, y = fetch_bank_marketing(data_home=data_dir, return_X_y=True)
    model = SelfEpiAttentionClassifier(random_state=0).fit(X[:31_000:6], y[:31_000:6])
    economic = {"emp.var.rate", "cons.price.idx", "cons.conf.idx"}
    economic |= {"euribor3m", "nr.employed"}
    report = drift_report(model, X[31_000:])
    assert report.index[0] in economic
    assert set(report["psi"].nlargest(5).index) == economic
