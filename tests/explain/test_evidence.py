import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from scipy.stats import false_discovery_control
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from epiattn_sklearn import (
    EpiAttentionClassifier,
    SelectiveClassifier,
    SelfEpiAttentionClassifier,
    UncertaintyAttentionClassifier,
    relevance_evidence,
)
from tests.common import loans, quick

WARD = "<b>ward</b>"


def run(X, y, cls=EpiAttentionClassifier, max_iter=12, **options):
    model = cls(n_estimators=1, max_iter=max_iter, learning_rate=0.05, batch_size=256)
    return relevance_evidence(model, X, y, **{"cv": 2, "random_state": 0} | options)


def supported(evidence):
    pairs = evidence.pairs[evidence.pairs.supported]
    return list(zip(pairs.context, pairs.feature, strict=True))


def wards(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["dose", "age", "decoy"])
    return X.assign(**{WARD: rng.choice(list("abc"), n_rows)}), rng


def switched(seed):
    """The dose has a slope of 2 in ward a and of 0 in b, and is not recorded in c."""
    X, rng = wards(2400, seed)
    y = 2 * X.dose * (X[WARD] == "a") - X.age > rng.logistic(size=len(X))
    X.loc[X[WARD] == "c", "dose"] = np.nan
    return X, run(X, y, max_iter=25)


@pytest.fixture(scope="module")
def switch():
    return switched(0)


@pytest.mark.slow
def test_a_switch_is_always_found_and_false_pairs_keep_to_the_rate():
    found = [supported(switched(seed)[1]) for seed in range(20)]
    assert all(pairs[0] == (WARD, "dose") for pairs in found)
    assert np.mean([1 - 1 / len(pairs) for pairs in found]) <= 0.1


def test_a_planted_switch_is_found_and_described(switch):
    X, evidence = switch
    assert supported(evidence)[0] == (WARD, "dose")
    # At a false discovery rate of 0.1, one draw in eight supports another pair too.
    assert evidence.pairs.p_value[0] < 1e-10
    assert evidence.pairs.p_value[1:].min() > 0.01
    assert set(evidence.columns.query("supported").index) == {"dose", "age", WARD}
    assert evidence.columns.strength["age"] == pytest.approx(1, abs=0.3)
    # A slope of plus or minus 1 about the mean, in two thirds of the rows.
    assert evidence.pairs.strength[0] == pytest.approx((2 / 3) ** 0.5, abs=0.3)
    levels = evidence.by_level(WARD, "dose")
    assert levels.rows.to_dict() == X[WARD].value_counts().to_dict()
    assert levels.gaps.tolist() == [0, 0, 1]
    np.testing.assert_allclose(levels.strength, [2, 0, 0], atol=0.5)
    assert levels.direction[["a", "c"]].tolist() == [1, 0]
    assert set(evidence.by_level(WARD, "age").direction) == {-1}
    assert evidence.findings[1].startswith(
        f"The effect of dose depends on {WARD}: strongest where {WARD} is a ("
    )
    assert f"weakest where {WARD} is b (" in evidence.findings[1]


def test_a_quantity_is_cut_into_ranges_with_its_gaps_last(switch):
    X, evidence = switch
    levels = evidence.by_level("dose", WARD)
    counts = [X.dose.between(i.left, i.right).sum() for i in levels.index[:-1]]
    assert levels.rows.tolist() == [*counts, X.dose.isna().sum()]
    assert len(counts) == 4
    assert np.ptp(counts) <= 1
    assert set(levels.direction) == {0}


@pytest.fixture(scope="module")
def coded():
    """Risk rises with the dose, in ward a alone. Its codes go against that trend."""
    X, rng = wards(4000)
    X = X[["dose", WARD]]
    codes = rng.choice([np.nan, -9, 0, 999], len(X), p=[0.55, 0.2, 0.05, 0.2])
    effect = pd.Series(codes).map({-9: 2, 0: 2, 999: -2}).fillna(X.dose)
    y = effect * (X[WARD] == "a") > rng.logistic(size=len(X))
    X = X.assign(dose=np.where(np.isnan(codes), X.dose, codes))
    model = quick(special_values=[-9, 0, 999], max_iter=25, learning_rate=0.05)
    return X, effect, relevance_evidence(model, X, y, cv=2, random_state=0)


def test_special_values_are_levels_apart_from_the_ranges(coded):
    X, _, evidence = coded
    rows, codes = evidence.by_level("dose", WARD).rows, [-9, 0, 999]
    assert list(rows.index[4:]) == codes
    assert rows.tolist()[4:] == [(X.dose == code).sum() for code in codes]
    plain = X.dose[~X.dose.isin(codes)]
    counts = [plain.between(i.left, i.right).sum() for i in rows.index[:4]]
    assert rows.tolist()[:4] == counts
    assert (sum(counts), np.ptp(counts) <= 1) == (len(plain), True)


def test_special_values_count_in_a_strength_but_not_in_a_direction(coded):
    _, effect, evidence = coded
    levels = evidence.by_level(WARD, "dose")
    assert levels.direction["a"] == 1
    np.testing.assert_allclose(levels.strength, [effect.std(), 0, 0], atol=0.3)
    # A switch that is on in a third of the rows has a variance of 2/9.
    joint = effect.std() * (2 / 9) ** 0.5
    assert evidence.pairs.strength[0] == pytest.approx(joint, abs=0.15)


@pytest.mark.slow
def test_what_leaks_through_a_shut_gate_has_no_direction():
    # The slope in ward a is against the constraint, so its gates can only shut.
    X, rng = wards(2000)
    y = 2 * X.dose * np.where(X[WARD] == "a", 1, -1) > rng.logistic(size=len(X))
    model = quick(monotonic_cst={"dose": -1}, max_iter=25, learning_rate=0.05)
    evidence = relevance_evidence(model, X[["dose", WARD]], y, cv=2, random_state=0)
    levels = evidence.by_level(WARD, "dose")
    assert 0 < levels.strength["a"] < 0.01
    assert levels.direction.tolist() == [0, -1, -1]


def test_the_forms_of_the_result(switch):
    evidence = switch[1]
    assert all(sentence in repr(evidence) for sentence in evidence.findings)
    assert "<b>" not in evidence._repr_html_()
    assert "&lt;b&gt;ward" in evidence._repr_html_()
    for frame in (evidence.columns, evidence.pairs):
        expected = false_discovery_control(frame.p_value) <= 0.1
        assert frame.supported.tolist() == expected.tolist()
    pd.testing.assert_frame_equal(
        pickle.loads(pickle.dumps(evidence)).by_level(WARD, "dose"),
        evidence.by_level(WARD, "dose"),
    )
    with pytest.raises(ValueError, match="Did you mean 'dose'"):
        evidence.by_level(WARD, "doze")
    with pytest.raises(ValueError, match="no pair"):
        evidence.by_level("age", "dose")


def test_a_feature_that_one_level_never_records_is_no_finding():
    X, rng = wards(3000)
    X.loc[X[WARD] == "c", "dose"] = np.nan
    y = 2 * X.dose.fillna(0) > rng.logistic(size=len(X))
    evidence = run(X, y, SelfEpiAttentionClassifier)
    assert supported(evidence) == []
    assert evidence.columns.supported["dose"]


@pytest.mark.slow
def test_columns_that_only_steer_each_other_are_one_pair_and_both_matter():
    X, rng = wards(2000)
    y = 3 * np.sign(X.dose * X.age) > rng.logistic(size=len(X))
    evidence = run(X, y, SelfEpiAttentionClassifier, max_iter=40, fdr=0.01)
    assert [set(pair) for pair in supported(evidence)] == [{"dose", "age"}]
    assert len(evidence.pairs) == 6
    assert evidence.columns.supported[["dose", "age"]].all()
    assert "higher values raise the chance of class True" in evidence.findings[1]


@pytest.mark.slow
def test_curves_that_the_model_cannot_fit_are_no_interaction():
    # The published model has straight lines, so it makes a bend from a near copy.
    X, rng = wards(5000)
    X["age"] = X.dose + 0.3 * X.age
    y = 1.5 * X.dose**2 - 1.5 > rng.logistic(size=len(X))
    model = quick(
        SelfEpiAttentionClassifier, architecture="paper", n_estimators=1, max_iter=6
    )
    evidence = relevance_evidence(model, X, y, cv=2, random_state=0)
    assert supported(evidence) == []


def test_near_copies_hide_one_another_and_the_findings_say_so():
    X, rng = wards(600)
    X = X[["dose"]].assign(**{f"copy {i}": X.dose for i in range(7)})
    evidence = run(X, X.dose > rng.logistic(size=len(X)), SelfEpiAttentionClassifier)
    assert "together predict" in evidence.findings[0]
    assert "nearly determine" in evidence.findings[0]
    assert all(name in evidence.findings[0] for name in X)
    assert (evidence.pairs.p_value == 1).all()


def test_random_labels_give_no_evidence():
    X, rng = wards(400)
    evidence = run(X, rng.random(len(X)) < 0.3, UncertaintyAttentionClassifier)
    assert len(evidence.findings) == 2
    assert all("There is no evidence" in sentence for sentence in evidence.findings)
    assert "untested" not in evidence.findings[1]


def test_findings_tell_an_untested_pair_from_one_without_evidence():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-1, 1, (1000, 3)), columns=["a", "b", "c"])
    y = 3 * (X.a + X.b + X.a * X.b) > rng.logistic(size=len(X))
    model = quick(SelfEpiAttentionClassifier, monotonic_cst={"a": 1, "b": 1})
    evidence = relevance_evidence(model, X, y, cv=2, random_state=0)
    assert "among 2 pairs. That leaves untested 1 other pair" in evidence.findings[1]


def test_constant_and_empty_columns_have_no_effect():
    X, y, _ = loans(200)
    evidence = run(X.assign(one=1.0, empty=np.nan), y, max_iter=1)
    found = evidence.columns.loc[["one", "empty"]]
    assert found.to_numpy().tolist() == [[0, 1, False]] * 2
    assert (evidence.by_level("city", "empty").gaps == 1).all()


@pytest.mark.slow
def test_an_effect_on_one_of_three_classes():
    X, rng = wards(2000)
    zero = np.zeros(len(X))
    logits = np.column_stack([X.age, zero, np.where(X[WARD] == "a", 2, -1) * X.dose])
    y = np.array(["x", "y", "z"])[(logits + rng.gumbel(size=logits.shape)).argmax(1)]
    evidence = run(X, y, max_iter=20)
    assert supported(evidence) == [(WARD, "dose")]
    levels = evidence.by_level(WARD, "dose")
    assert (levels.attrs["class"], levels.direction.tolist()) == ("z", [1, -1, -1])


# On 60 random labels, whether a fold's fit loses to the base rate is luck.
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This fit is worse than the base rate")
def test_repeated_rows_of_a_group_are_not_more_evidence():
    X, rng = wards(60)
    groups = np.repeat(np.arange(60), 30)
    X, y = X.iloc[groups], (rng.random(60) < 0.5)[groups]
    assert run(X, y).columns.supported.any()
    evidence = run(X, y, groups=groups)
    assert not evidence.columns.supported.any()
    assert supported(evidence) == []


@pytest.mark.slow
def test_results_repeat_in_any_container_and_wrapper():
    X, y, _ = loans(200)
    model = quick(random_state=None)
    expected = relevance_evidence(model, X, y, cv=2, random_state=0)
    assert not hasattr(model, "classes_")
    search = GridSearchCV(model, {"max_iter": [2]}, cv=2).fit(X, y)
    for wrapper, rows in [
        (model, pl.DataFrame(X.to_dict("list"))),
        (SelectiveClassifier(make_pipeline(model)), X),
        (FrozenEstimator(search), X),
    ]:
        found = relevance_evidence(wrapper, rows, list(y), cv=2, random_state=0)
        pd.testing.assert_frame_equal(found.pairs, expected.pairs)
    assert "search was not repeated" in found.findings[-1]
    other = relevance_evidence(model, X, y, cv=2, random_state=1)
    assert not other.pairs.equals(expected.pairs)


def test_folds_may_run_at_once():
    X, y, _ = loans(200)
    with joblib.parallel_config("threading"):
        together = run(X, y, max_iter=2, n_jobs=2)
    pd.testing.assert_frame_equal(together.pairs, run(X, y, max_iter=2).pairs)


@pytest.mark.parametrize("routing", [False, True])
def test_a_pipeline_whose_columns_differ_between_folds(routing):
    X, y, _ = loans(200)
    X.loc[0, "city"] = "Bern"
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["city"]),
        ("passthrough", ["debt"]),
        verbose_feature_names_out=False,
    )
    model = make_pipeline(encode, quick(SelfEpiAttentionClassifier))
    with sklearn.config_context(enable_metadata_routing=routing):
        evidence = relevance_evidence(
            model, X, y, cv=2, groups=np.arange(200) // 2, random_state=0
        )
    assert set(evidence.columns.index) == {"debt", *("city_" + X.city)}
    assert len(evidence.pairs) == 10
    assert evidence.by_level("city_Bern", "debt").rows.sum() == pytest.approx(
        100, abs=4
    )


def test_a_splitter_need_not_hold_out_every_row():
    X, y, _ = loans(300)
    X.loc[299, "city"] = "Bern"
    evidence = run(X, y, max_iter=1, cv=TimeSeriesSplit(2))
    assert "200 held-out rows in 2 folds" in repr(evidence)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fdr": 10}, "not a percentage"),
        ({"cv": 1}, "at least 2"),
        ({"cv": "five"}, "at least 2"),
        ({"cv": 20}, "Use fewer folds"),
        ({"cv": []}, "no splits"),
        ({"cv": ShuffleSplit(test_size=0.5, random_state=0)}, "holds a row out twice"),
        ({"cv": KFold(2), "groups": np.arange(100) % 10}, "both sides"),
        ({"groups": np.arange(100) % 3}, "groups holds 3"),
        ({"groups": [1, 2]}, "groups must have shape"),
        ({"n_jobs": 0}, "other than 0"),
        ({"y": [2, *[0, 1] * 49, 0], "cv": KFold(2)}, "lack one of the classes"),
        ({"y": [0, 1]}, "100"),
        ({"X": np.zeros((100, 1001))}, "is 1,000"),
        ({"X": np.zeros((100, 201)), "model": SelfEpiAttentionClassifier()}, "40,000"),
        ({"model": LogisticRegression()}, "through LogisticRegression"),
        ({"model": GridSearchCV(quick(), {}, refit=False)}, "refit=False"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    X, y, _ = loans(100)
    with pytest.raises((ValueError, TypeError), match=message):
        relevance_evidence(**{"model": quick(), "X": X, "y": y} | options)


def test_a_backend_that_cannot_yield_results_gives_the_same():
    X, y, _ = loans(200)
    expected = relevance_evidence(quick(), X, y, cv=2, random_state=0).columns
    with joblib.parallel_config(backend="multiprocessing"):
        found = relevance_evidence(quick(), X, y, cv=2, random_state=0, n_jobs=1)
    pd.testing.assert_frame_equal(found.columns, expected)


def test_a_reversal_of_a_feature_with_two_levels_is_put_in_words():
    X, rng = wards(1500)
    X = X[[WARD]].assign(arm=rng.choice(["control", "treated"], len(X)))
    logit = np.where(X[WARD] == "a", 2, -1) * (X.arm == "treated")
    model = quick(context_columns=[WARD], max_iter=15, learning_rate=0.05)
    y = logit > rng.logistic(size=len(X))
    sentence = relevance_evidence(model, X, y, cv=2, random_state=0).findings[1]
    assert f"treated raises the chance of class True where {WARD} is a, and" in sentence
