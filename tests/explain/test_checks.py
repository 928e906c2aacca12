import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import pdist
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from epiattn_sklearn import (
    EpiAttentionClassifier,
    SelfEpiAttentionClassifier,
    SelfEpiAttentionRegressor,
    UncertaintyAttentionClassifier,
    compare_with_shap,
    context_embedding,
    faithfulness,
    gate_drivers,
    relevance_by_group,
    relevance_stability,
    shap_values,
)

FEATURES = [0, 2, 3]
QUICK = {"max_iter": 3, "random_state": 0}


def of_predicted(terms, model, X):
    if terms.ndim == 2:
        return terms
    return np.array(
        [t[:, k] for t, k in zip(terms, model.predict_proba(X).argmax(1), strict=True)]
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_comparison_matches_scipy(small, epi, n_classes):
    model, X, background = epi[n_classes], small[0][:14], small[0][50:60]
    result = compare_with_shap(model, X, background=background)
    theirs = shap_values(model, X, background=background).values
    theirs = of_predicted(theirs, model, X)[:, FEATURES]
    ours = of_predicted(model.explain(X).contributions, model, X)[:, FEATURES]
    np.testing.assert_allclose(result.shap, theirs)
    assert result.per_row.index.equals(X.index)

    relevance = model.feature_relevance(X).to_numpy()
    for method, terms in {"relevance": relevance, "contributions": ours}.items():
        pairs = zip(abs(terms), abs(theirs), strict=True)
        expected = [stats.spearmanr(a, b).statistic for a, b in pairs]
        np.testing.assert_allclose(result.per_row[method, "spearman"], expected)
        first = np.mean(abs(terms).argmax(1) == abs(theirs).argmax(1))
        assert result.summary.loc[method, "top_overlap"] == pytest.approx(first)
        sizes = result.ranking.loc[["a", "b", "c"], method]
        np.testing.assert_allclose(sizes, abs(terms).mean(axis=0))
    signs = result.summary["sign_agreement"]
    assert signs["contributions"] == pytest.approx(np.mean(ours * theirs > 0))
    assert np.isnan(signs["relevance"])
    worst = result.disagreements["contributions_spearman"]
    np.testing.assert_allclose(worst, sorted(expected)[:10])
    assert list(result.ranking["shap_rank"]) == [1, 2, 3]
    assert (result.summary["seconds"] > 0).all()


def test_one_feature_and_one_row_have_no_correlation_or_interval(small):
    X, y = small[0][["a", "site"]], small[1][2]
    model = EpiAttentionClassifier(**QUICK).fit(X, y)
    assert compare_with_shap(model, X[:1]).summary["spearman"].isna().all()
    result = faithfulness(model, X[:1], y[:1])
    assert result.summary["low"].isna().all()
    assert np.isnan(result.losses.loc["relevance alone", "log_loss"])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_deletion_matches_deleting_by_hand(small, epi, n_classes):
    model, X, y = epi[n_classes], small[0][:6], small[1][n_classes][:6]
    background = small[0][50:58]
    result = faithfulness(model, X, y, background=background)
    changes = []
    for i, name in enumerate(model.feature_relevance(X).idxmax(axis=1)):
        rows = X.iloc[[i] * 8].assign(**{name: background[name].to_numpy()})
        own = model.explain(X.iloc[[i]])
        moved = model.explain(rows).output.mean(axis=0) - own.output[0]
        changes.append(abs(moved[own.probability.argmax()] if moved.ndim else moved))
    curves = result.deletion.set_index(["deleted", "order"])
    assert curves.loc[(1, "relevance"), "change"] == pytest.approx(np.mean(changes))
    assert not curves.loc[0, "change"].any()
    assert np.ptp(curves.loc[3, "change"]) < 1e-12
    loss = log_loss(y, model.predict_proba(X), labels=model.classes_)
    np.testing.assert_allclose(curves.loc[0, "log_loss"], loss)
    assert result.losses.loc["model", "log_loss"] == pytest.approx(loss)


def test_faithfulness_where_context_decides(switch):
    model, task = switch
    result = faithfulness(
        model, task.data, task.target, background=task.data[:20], max_rows=20
    )
    assert (result.summary.loc["deletion area over random", "low"] > 0).all()
    assert result.summary.loc[("log loss over model", "frozen gates"), "low"] > 0.03
    assert result.deletion["deleted"].max() == 16


@pytest.mark.parametrize("variant", ["ua+", "stochastic"])
def test_freezing_changes_nothing_where_gates_are_constant(small, variant):
    X, y = small[0], small[1][3]
    model = UncertaintyAttentionClassifier(variant=variant, **QUICK).fit(X, y)
    copies = X.iloc[[0] * 9]
    result = faithfulness(model, copies, y[:9], background=X[:2], max_rows=1)
    losses = result.losses["log_loss"]
    assert losses["frozen gates"] == pytest.approx(losses["model"], abs=1e-12)


def test_probe_finds_a_label_that_the_gates_hold_and_no_other(switch):
    model, task = switch
    labels = {"held": task.data["g"] == 0, "noise": np.arange(600) % 2}
    # Row relevance gives this one away, though no gate does.
    cause = np.take_along_axis(
        task.data.to_numpy(), 3 * task.data[["g"]].to_numpy(int), 1
    )
    labels["extreme"] = np.abs(cause[:, 0].astype(float)) > 0.7
    gain = {}
    for name, y in labels.items():
        options = {"background": task.data[:2], "max_rows": 1}
        losses = faithfulness(model, task.data, y.astype(int), **options).losses
        gain[name] = losses.diff().loc["class shares", "log_loss"]
    assert gain["held"] > 0.4
    assert gain["noise"] < 0.01
    assert gain["extreme"] < 0.1


def test_faithfulness_refuses_bad_arguments(small, epi):
    X, labels = small
    with pytest.raises(ValueError, match="not among the classes"):
        faithfulness(epi[2], X, labels[3])
    with pytest.raises(ValueError, match="max_rows"):
        faithfulness(epi[2], X, labels[2], max_rows=0)


def test_stability_matches_refits_by_hand(small):
    X, y = small[0], small[1][2]
    model, weight = EpiAttentionClassifier(max_iter=3), np.arange(300) % 3
    result = relevance_stability(
        model, X, y, X_test=X[:40], n_refits=3, resample=False, sample_weight=weight
    )
    a, b = (
        clone(model).set_params(random_state=seed).fit(X, y, weight).explain(X[:40])
        for seed in (0, 2)
    )
    pairs = [
        (a.relevance, b.relevance),
        (a.relevance - a.relevance.mean(), b.relevance - b.relevance.mean()),
        (a.contributions, b.contributions),
    ]
    expected = [np.corrcoef(np.ravel(u), np.ravel(v))[0, 1] for u, v in pairs]
    np.testing.assert_allclose(result.loc[(0, 2)], expected)
    assert len(result) == 3
    assert not hasattr(model, "classes_")
    with pytest.raises(ValueError, match="n_refits"):
        relevance_stability(model, X, y, n_refits=1)


def test_stability_is_that_between_new_samples():
    def draw(seed):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(120, 12))
        return X, 0.3 * X.sum(axis=1) + 1.5 * rng.normal(size=120)

    model = SelfEpiAttentionRegressor(**QUICK)
    (X, y), new = draw(0), draw(9)[0]
    fits = [clone(model).fit(*draw(seed)) for seed in range(4)]
    terms = [fit.explain(new).contributions.ravel() for fit in fits]
    between = np.corrcoef(terms)[np.triu_indices(4, 1)].mean()
    rows, seeds = (
        relevance_stability(model, X, y, X_test=new, n_refits=4, resample=resample)
        for resample in (True, False)
    )
    assert rows["contributions"].mean() == pytest.approx(between, abs=0.15)
    assert seeds["contributions"].mean() > between + 0.15


def test_stability_keeps_a_class_of_one_row_and_halves_counts(small):
    X, y = small[0], np.where(np.arange(300), small[1][3], "lone")
    model = EpiAttentionClassifier(**QUICK)
    for counts in False, True:
        weight = np.where(y == "lone", 1, 3)
        model.set_params(frequency_weights=counts)
        found = relevance_stability(model, X, y, n_refits=4, sample_weight=weight)
        assert found.notna().all(axis=None)


def test_stability_really_refits_a_frozen_pipeline(small):
    X, y = small[0][["a", "b", "c"]], small[1][2]
    steps = make_pipeline(StandardScaler(), SelfEpiAttentionClassifier(**QUICK))
    before = steps.fit(X, y).predict_proba(X)
    result = relevance_stability(FrozenEstimator(steps), X, y, n_refits=2)
    bare = relevance_stability(steps[-1], steps[0].transform(X), y, n_refits=2)
    pd.testing.assert_frame_equal(result, bare)
    assert not np.allclose(result["relevance_within"], 1)
    np.testing.assert_array_equal(steps.predict_proba(X), before)


@pytest.mark.parametrize("n_rows", [1, 600])
def test_gate_drivers_find_the_column_that_steers(switch, n_rows):
    model, task = switch
    drivers = gate_drivers(model, task.data[:n_rows])
    assert list(drivers.index) == ["g", "h"]
    assert (drivers.loc["g"][:12] > 3 * drivers.loc["h"][:12]).all()


def test_gate_drivers_match_changing_the_context_by_hand(small, epi):
    model, X = epi[3], small[0]
    before = model.feature_relevance(X, kind="context")
    moved = sum(
        share * abs(model.feature_relevance(X.assign(plan=p), kind="context") - before)
        for p, share in X["plan"].value_counts(normalize=True).items()
    )
    np.testing.assert_allclose(
        gate_drivers(model, X).loc["plan"], moved.mean(), rtol=0.1
    )


@pytest.mark.parametrize(
    "kind", [SelfEpiAttentionClassifier, UncertaintyAttentionClassifier]
)
def test_neither_a_column_itself_nor_a_constrained_one_drives_a_gate(small, kind):
    X, y = small[0], small[1][2]
    model = kind(monotonic_cst={"a": 1}, **QUICK).fit(X, y)
    drivers = gate_drivers(model, X).stack()
    assert "a" not in drivers.index.get_level_values("context")
    assert list(drivers == 0) == [c == f for c, f in drivers.index]
    assert list(context_embedding(model, "site").index) == ["north", "south", "west"]


def test_levels_that_act_alike_are_embedded_together(switch):
    steering, idle = (context_embedding(switch[0], name) for name in "gh")
    assert pdist(steering).min() > 3 * pdist(idle).max()
    assert steering.var().is_monotonic_decreasing


def test_embedding_needs_a_categorical_context_column(small):
    X, labels = small
    model = EpiAttentionClassifier(context_columns=["c"], **QUICK).fit(X, labels[2])
    with pytest.raises(ValueError, match="not a context column of the model"):
        context_embedding(model, "site")
    with pytest.raises(ValueError, match="no levels"):
        context_embedding(model, "c")


@pytest.mark.parametrize("kind", ["row", "context"])
def test_groups_match_scipy_and_keep_gaps(small, epi, kind):
    X, is_north = small[0], small[0]["site"] == "north"
    alone = clone(epi[2]).set_params(n_estimators=1).fit(X, small[1][2])
    for model in alone, epi[2]:
        table = relevance_by_group(model, X, "site", kind=kind, confidence_level=0.8)
        north = model.feature_relevance(X, kind=kind).loc[is_north, "b"]
        low, high = stats.ttest_1samp(north, 0).confidence_interval(0.8)
        found = table.loc[("north", "b")]
        expected = [len(north), north.mean(), X["b"][is_north].isna().mean()]
        np.testing.assert_allclose(found[["rows", "mean", "gaps"]], expected)
        if model is alone:
            np.testing.assert_allclose(found[["low", "high"]], [low, high])
        else:
            # The members' disagreement widens it.
            assert found["low"] < low < high < found["high"]
    assert table.xs("a", level="feature")["rows"].sum() == len(X)
    assert pd.isna(table.index[-1][0])
    assert table["mean"].unstack("group").shape == (3, 4)


def test_groups_keep_a_categorical_order_and_read_polars(small, epi):
    import polars

    X = small[0]
    bands = pd.cut(X["a"], [-9, 0, 9, 99], labels=["under", "over", "unused"])
    table = relevance_by_group(epi[2], X, bands)
    assert list(table.index.unique("group")) == ["under", "over"]
    pd.testing.assert_frame_equal(
        relevance_by_group(epi[2], polars.from_pandas(X), "site"),
        relevance_by_group(epi[2], X, "site"),
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "town"}, "not a column of X"),
        ({"by": [1, 2]}, "one value for each of the 300 rows"),
        ({"by": "site", "confidence_level": 95}, "above 0 and below 1"),
    ],
)
def test_groups_refuse_bad_arguments(small, epi, options, message):
    with pytest.raises(ValueError, match=message):
        relevance_by_group(epi[2], small[0], **options)
