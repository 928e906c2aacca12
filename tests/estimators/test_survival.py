import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_selector
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import EpochScoring
from statsmodels.duration.hazard_regression import PHReg

import epiattn_sklearn as ea
from epiattn_sklearn import EpiAttentionSurvival, SelfEpiAttentionSurvival
from epiattn_sklearn._data.events import Events
from epiattn_sklearn._glm.objectives.hazards import concordance
from epiattn_sklearn._network.fitting import hazards
from examples.benchmarks.cohorts import make_cohort
from tests.cohorts import peer, records
from tests.common import quick

X, Y = make_cohort("proportional", 300, 0)
TIMES = [0.0, 0.4, 1.5, 3.0]


def fit(X=X, y=Y, cls=EpiAttentionSurvival, given=None, **arguments):
    return quick(cls, **arguments).fit(X, y, **given or {})


def curves(model, X=X, times=TIMES):
    return model.predict_survival_function(X, times)


def log_ratio(model, time, column="treated", values=(False, True)):
    rows = X.loc[[0, 0]].assign(**{column: values})
    return np.diff(np.log(model.at(time).predict(rows)))[0]


@pytest.fixture(scope="module")
def steady():
    return fit()


@pytest.fixture(scope="module")
def reversing():
    X, y = make_cohort("reverses", 2000, 0)
    return fit(X, y, SelfEpiAttentionSurvival, max_iter=12)


def test_a_reversal_is_found_and_proportional_hazards_stay_so(reversing):
    assert log_ratio(reversing, 0.1) > 0.4
    assert log_ratio(reversing, 2.5) < -0.15
    X, y = make_cohort("proportional", 1500, 1)
    model = fit(X, y, SelfEpiAttentionSurvival, max_iter=6)
    numbers = X[["treated", "marker", "age"]].astype(float)
    cox = PHReg(y["time"], numbers, y["event"]).fit().params[0]
    assert log_ratio(model, 0.1) == pytest.approx(log_ratio(model, 2.5), abs=1e-6)
    assert log_ratio(model, 0.1) == pytest.approx(cox, rel=0.1)


@pytest.mark.parametrize("time", [0.1, 0.5, 2.5])
def test_a_view_explains_the_slope_of_the_curve(reversing, time):
    view, rows = reversing.at(time), X[:5]
    slope = -np.diff(np.log(curves(reversing, rows, [time, time + 1e-6])))[:, 0] / 1e-6
    explanation = ea.explain(view, rows)
    assert explanation.columns == list(X)
    total = explanation.intercept + explanation.contributions.sum(axis=1)
    assert_allclose(total, np.log(view.predict(rows)))
    # The view's baseline is the smoother one, so only their ratio is fixed.
    assert np.ptp(total - np.log(slope)) < 1e-6
    near = -np.diff(np.log(curves(reversing, rows, [0.8 * time, 1.2 * time])))[:, 0]
    assert_allclose(view.predict(rows), near / (0.4 * time), rtol=0.3)


def test_a_view_is_a_table_model(reversing):
    early, late = reversing.at(0.1), reversing.at(2.5)
    first, last = (
        ea.effects(view, X[:40]).query("column == 'treated'").iloc[1]
        for view in (early, late)
    )
    assert last["low"] <= last["effect"] <= last["high"] < first["low"]
    relevance = [ea.feature_relevance(view, X)["treated"] for view in (early, late)]
    assert not np.allclose(*relevance)
    assert len(ea.reasons(early, X[:2], reference=X[:10]))
    low, high = ea.confidence_interval(early, X).T
    assert ((low < early.predict(X)) & (early.predict(X) < high)).mean() > 0.9
    # Later periods hold the survivors, but the view describes all the subjects.
    fresh = make_cohort("reverses", 2000, 5)[0]
    assert not ea.drift_report(late, fresh)["drifted"].any()
    for call in lambda: ea.effects(reversing, X), lambda: reversing.explain(X):
        with pytest.raises(TypeError, match=r"model\.at\(time\)"):
            call()
    with pytest.raises(TypeError, match="cannot be refitted"):
        ea.relevance_evidence(early, X, Y)


def test_curves_fall_and_each_row_stands_alone(reversing):
    found = curves(reversing)
    assert (found[:, 0] == 1).all()
    assert (np.diff(found) < 0).all()
    assert_allclose(curves(reversing, X[7:8], TIMES[::-1]), found[7:8, ::-1], 1e-12)
    functions = reversing.predict_survival_function(X[:3])
    assert_allclose([f(TIMES) for f in functions], found[:3])
    assert functions[0](0.4) == pytest.approx(found[0, 1])
    assert np.corrcoef(reversing.predict(X), found[:, 2])[0, 1] < -0.9


@pytest.mark.parametrize("unit", [1e-9, 86400.0])
def test_the_unit_of_time_does_not_matter(steady, unit):
    model = fit(y=Y.assign(time=Y["time"] * unit))
    assert_allclose(curves(model, X, np.multiply(TIMES, unit)), curves(steady), 1e-5)
    assert_allclose(model.at(unit).predict(X) * unit, steady.at(1).predict(X), 1e-5)


def test_every_form_of_y_gives_the_same_model(steady):
    for y in records(Y), pl.from_pandas(Y.astype({"event": int})), Y.to_numpy(float):
        assert_array_equal(curves(fit(y=y)), curves(steady))


@pytest.mark.parametrize(
    ("y", "words"),
    [
        (Y[["time", "event"]], "swapped"),
        (Y[["time", "event"]].astype(float), "swapped"),
        (Y.assign(time=Y["time"] - 1), "time in y is negative"),
        (Y.assign(time=Y["time"].where(Y.index > 0)), "time in y is missing"),
        (Y.assign(event=Y["event"].where(Y.index > 0)), "event in y is missing"),
        (Y.assign(time=pd.to_timedelta(Y["time"], "D")), "number of days"),
        (Y.assign(event=False), "no event"),
        (Y.assign(time=0.0), "Every time in y is 0"),
        (Y.assign(event=Y.index % 3), "Competing risks"),
        (Y.assign(event=Y["event"] + 1), "status == 'dead'.$"),
        (Y.assign(event=Y["event"] + 1)[["time", "event"]], "swapped"),
        (Y.assign(event=Y["event"].map(str)), "True or 1 for an event"),
        (Y.assign(entry=0), "Late entry"),
        (Y["time"], "1 field"),
        (Y[1:], "inconsistent numbers"),
        (None, "target y is None"),
    ],
)
def test_a_bad_y_is_named(y, words):
    model = quick(EpiAttentionSurvival)
    with pytest.raises(ValueError, match=words):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.at(1)


def test_no_time_outside_the_follow_up_is_guessed(steady):
    (function,) = steady.predict_survival_function(X[:1])
    assert steady.follow_up_ == Y["time"].max()
    for ask in steady.at, function, lambda t: curves(steady, X, [1, t]):
        with pytest.raises(ValueError, match="longest follow-up"):
            ask(3.001)
        for time in -1, np.nan, np.timedelta64(2, "Y"):
            with pytest.raises(ValueError, match="time"):
                ask(time)


def test_few_subjects_and_a_single_event_time_work():
    for y in Y[:5], Y[:60].assign(time=2.0), Y[:60].assign(event=Y.index[:60] == 3):
        model = fit(X[: len(y)].drop(columns="site"), y)
        rows = X[:3].drop(columns="site")
        assert np.isfinite(model.at(0).predict(rows)).all()
        assert (curves(model, rows, [model.follow_up_]) < 1).all()


def test_concordance_is_scikit_survivals(steady):
    oracle = peer("metrics").concordance_index_censored
    rng = np.random.default_rng(0)
    event, (time, risk) = rng.random(400) < 0.6, rng.integers(20, size=(2, 400))
    counts = rng.integers(1, 4, size=400)
    found = concordance(Events(event, time), risk + 1e-9 * rng.random(400), counts)
    repeated = (v.repeat(counts) for v in (event, time, risk))
    assert found == pytest.approx(oracle(*repeated)[0], abs=1e-12)
    expected = oracle(Y["event"], Y["time"], steady.predict(X))[0]
    assert steady.score(X, Y) == pytest.approx(expected, abs=1e-12)
    with pytest.raises(ValueError, match="no pair"):
        steady.score(X, Y.assign(event=False))


@pytest.mark.slow
def test_scikit_survivals_scorers_work_in_a_search():
    metrics, y = peer("metrics"), records(Y.assign(time=Y["time"].round(1)))
    model, times = quick(EpiAttentionSurvival, max_iter=1), [0.5, 1.0, 2.0]
    for scorer, least, most in (
        (metrics.as_concordance_index_ipcw_scorer(model, tau=2), 0.6, 0.8),
        (metrics.as_cumulative_dynamic_auc_scorer(model, times), 0.6, 0.85),
        (metrics.as_integrated_brier_score_scorer(model, times), -0.23, -0.15),
    ):
        search = GridSearchCV(scorer, {"estimator__dropout": [0.0]}, cv=2)
        assert least < search.fit(X, y).best_score_ < most
    found = ea.contrast(search, X, y, "treated", (False, True))
    assert found.equals(ea.contrast(model.fit(X, y), X, y, "treated", (False, True)))


def test_a_weight_of_0_is_absence_and_counts_are_repeats():
    counts = np.random.default_rng(0).integers(3, size=len(X))
    y = Y.assign(time=Y["time"].where(counts > 0))
    weighed = fit(y=y, given={"sample_weight": 7.0 * (counts > 0)})
    assert_allclose(curves(weighed), curves(fit(X[counts > 0], Y[counts > 0])))
    assert weighed.feature_relevance_.shape == X.shape
    counted = fit(y=y, given={"sample_weight": counts}, frequency_weights=True)
    rows = X.index.repeat(counts)
    repeated = fit(X.loc[rows], Y.loc[rows], frequency_weights=True)
    assert_allclose(curves(counted), curves(repeated), 1e-5)


@pytest.mark.parametrize("how", ["at random", "groups", "cv"])
def test_a_subject_stays_on_one_side(monkeypatch, how):
    seen, start_members = [], hazards.start_members

    def spy(model, data, rows):
        seen.append((data, rows))
        start_members(model, data, rows)

    monkeypatch.setattr(hazards, "start_members", spy)
    groups = np.arange(len(X)) // (10 if how == "groups" else 1)
    given = {"groups": groups} if how == "groups" else {}
    fit(given=given, cv=KFold(3) if how == "cv" else None)
    ((data, rows),) = seen
    assert len(data.values) > 3 * len(X)
    for trains in rows.inputs["weight"].numpy().T > 0:
        assert not trains.all()
        assert not set(groups[data.origin[trains]]) & set(groups[data.origin[~trains]])


def test_specs_constraints_codes_and_an_offset():
    X, y = make_cohort("reverses", 600, 0, "marker")
    X = X.assign(time=X["noise"].where(X.index % 5 > 0, -9), known=X.pop("age") * 0.4)
    held = X[:100], y[:100].assign(time=y["time"][:100] * 2)
    model = fit(
        X,
        y,
        given={"X_val": held[0], "y_val": held[1]},
        context_columns=["site"],
        monotonic_cst={"marker": 1},
        special_values={"time": [-9]},
        offset_column="known",
        unpenalized_columns=["treated"],
    )
    assert model.context_columns_ == ["site"]
    assert model.feature_columns_ == ["marker", "noise", "treated", "time"]
    rows = X.loc[[0] * 20].assign(marker=np.linspace(-3, 3, 20))
    for view in map(model.at, TIMES):
        assert (np.diff(view.predict(rows)) >= -1e-12).all()
        shifted = view.predict(rows.assign(known=rows["known"] + 1))
        assert_allclose(shifted / view.predict(rows), np.e)


def test_the_papers_architecture_and_callbacks():
    model = fit(architecture="paper", max_iter=20)
    assert model.score(X, Y) > 0.6
    assert_allclose(ea.explain(model.at(1), X).prediction, model.at(1).predict(X))
    with pytest.raises(ValueError, match="Watch 'valid_loss'"):
        fit(callbacks=[EpochScoring("r2")])


def test_a_pipeline_keeps_its_names():
    numbers = X[["marker", "age"]]
    pipeline = make_pipeline(StandardScaler(), quick(EpiAttentionSurvival))
    pipeline.fit(numbers, Y)
    view = make_pipeline(pipeline[:-1], pipeline[-1].at(1))
    assert ea.explain(view, numbers).columns == list(numbers)
    assert list(ea.feature_relevance(pipeline, numbers)) == list(numbers)


def test_saving_and_pickling(reversing):
    chosen = fit(context_columns=make_column_selector("site"))
    for model in reversing, chosen, reversing.at(2.0):
        ea.save(model, file := io.BytesIO())
        file.seek(0)
        for twin in ea.load(file), pickle.loads(pickle.dumps(model)):
            assert_array_equal(twin.predict(X), model.predict(X))
            ends = (
                ea.confidence_interval(v.at(1) if hasattr(v, "at") else v, X[:5])
                for v in (model, twin)
            )
            assert_array_equal(*ends)
    ea.save(chosen, file := io.BytesIO())
    file.seek(0)
    assert clone(ea.load(file)).context_columns == ["site"]


def test_contrast_gives_coxs_hazard_ratio(steady):
    numbers = pd.get_dummies(X, drop_first=True).astype(float)
    cox = PHReg(Y["time"], numbers, Y["event"]).fit()
    found = ea.contrast(steady, X, Y, "treated", (False, True), by="site")
    assert found["rows"].tolist() == [len(X), *X["site"].value_counts().sort_index()]
    assert_allclose(found.loc["all", ["low", "high"]], cox.conf_int()[3], atol=0.08)
    assert found["p_heterogeneity"].iloc[0] > 0.05


@pytest.mark.slow
@pytest.mark.parametrize("course", ["proportional", "reverses"])
def test_evidence_names_the_effect_that_changes(course):
    X, y = make_cohort(course, 2000, 0)
    model = EpiAttentionSurvival(n_estimators=2)
    found = ea.relevance_evidence(model, X, y, cv=3, random_state=0)
    assert set(found.columns.query("supported").index) == {"age", "marker", "treated"}
    pairs = found.pairs.query("supported")[["context", "feature"]].to_numpy().tolist()
    assert pairs == [["time", "treated"]] * (course == "reverses")
    assert len(found.by_level("time", "treated")) > 1
    assert ea.model_report(model.fit(X, y), X, y, horizon=1, evidence=found).summary
