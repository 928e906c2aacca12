import warnings
from itertools import combinations
from math import factorial

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from epiattn_sklearn import (
    EpiAttentionClassifier,
    SelfEpiAttentionClassifier,
    UncertaintyAttentionClassifier,
    explain,
    shap_values,
)
from epiattn_sklearn._base import messages
from epiattn_sklearn._explain import shapley
from epiattn_sklearn._explain.shapley import read_background

with warnings.catch_warnings(action="ignore", category=PendingDeprecationWarning):
    import shap

# shap draws a column that has only gaps, as one row may, but warns over its colours.
ONLY_GAPS = pytest.mark.filterwarnings("ignore:All-NaN slice:RuntimeWarning")
CONTEXT = ["site", "plan"]
QUICK = {"max_iter": 4, "random_state": 0}
VARIANTS = ["ua", "ua+", "independent", "stochastic", "deterministic"]
APART = {
    "epi": EpiAttentionClassifier(**QUICK),
    "paper": EpiAttentionClassifier(architecture="paper", **QUICK),
    "ignored": EpiAttentionClassifier(
        context_columns=["c", "site"], feature_columns=["a", "plan"], **QUICK
    ),
} | {
    variant: UncertaintyAttentionClassifier(
        context_columns=CONTEXT, variant=variant, n_draws=8, **QUICK
    )
    for variant in VARIANTS
}


def brute_force(model, X, background, players):
    """Shapley's formula, on raw frames and the public `explain` alone."""
    n = len(players)
    teams = [t for size in range(n + 1) for t in combinations(range(n), size)]
    own = X.iloc[np.arange(len(X)).repeat(len(background))].reset_index(drop=True)
    other = pd.concat([background] * len(X), ignore_index=True)
    frames = [other.assign(**{c: own[c] for p in t for c in players[p]}) for t in teams]
    output = model.explain(pd.concat(frames)).output
    shape = (len(teams), len(X), len(background), *output.shape[1:])
    worth = dict(zip(teams, output.reshape(shape).mean(axis=2), strict=True))
    shares = [
        sum(
            factorial(len(team))
            * factorial(n - len(team) - 1)
            * (worth[tuple(sorted((*team, player)))] - worth[team])
            for team in teams
            if player not in team
        )
        for player in range(n)
    ]
    return np.stack(shares, axis=1) / factorial(n)


def assert_adds_up(result, model, X):
    total = result.base_values + result.values.sum(axis=1)
    np.testing.assert_allclose(total, explain(model, X).output, rtol=0, atol=1e-9)


def assert_closed_form_is_exact(model, X):
    players = [[name] for name in model.feature_columns_] + [model.context_columns_]
    result = shap_values(model, X[:4], background=X[10:22], group_context=True)
    expected = brute_force(model, X[:4], X[10:22], players)
    assert result.feature_names == [*model.feature_columns_, "context"]
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(result.values, expected, rtol=0, atol=1e-10)
    assert_adds_up(result, model, X[:4])


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", APART)
def test_closed_form_equals_enumeration(small, name, n_classes):
    X, labels = small
    assert_closed_form_is_exact(APART[name].fit(X, labels[n_classes]), X)


@pytest.mark.parametrize(
    "options", [{"monotonic_cst": {"a": 1}}, {"feature_columns": slice(None)}]
)
def test_closed_form_with_a_constraint_or_no_context(small, options):
    X, labels = small
    model = EpiAttentionClassifier(**options, **QUICK).fit(X, labels[2])
    assert_closed_form_is_exact(model, X)


def test_closed_form_does_not_depend_on_the_size_of_a_pass(small, epi, monkeypatch):
    X, model = small[0][:30], epi[3]
    whole = shap_values(model, X, background=X, group_context=True)
    monkeypatch.setattr(type(model._model), "batch_rows", 7)
    pieces = shap_values(model, X, background=X, group_context=True)
    np.testing.assert_allclose(pieces.values, whole.values, atol=1e-12)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        EpiAttentionClassifier(**QUICK),
        SelfEpiAttentionClassifier(feature_columns=["a", "site", "b"], **QUICK),
        UncertaintyAttentionClassifier(variant="ua+", n_draws=8, **QUICK),
    ],
    ids=["epi", "self", "uncertain"],
)
def test_few_columns_are_exact(small, model, n_classes):
    X, labels = small
    model.fit(X, labels[n_classes])
    result = shap_values(model, X[:3], background=X[10:18])
    assert result.feature_names == model.explain(X[:1]).columns
    expected = brute_force(model, X[:3], X[10:18], [[c] for c in result.feature_names])
    np.testing.assert_allclose(result.values, expected, rtol=0, atol=1e-10)
    assert_adds_up(result, model, X[:3])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_sampled_orders_come_close_to_the_exact_values(small, n_classes, monkeypatch):
    X, labels = small
    model = SelfEpiAttentionClassifier(max_iter=25, random_state=0)
    exact = shap_values(model.fit(X, labels[n_classes]), X[:4], background=X[:20])
    monkeypatch.setattr(shapley, "EXACT_COLUMNS", 0)
    monkeypatch.setattr(shapley, "_BLOCK_CELLS", 1000)
    sampled = shap_values(model, X[:4], background=X[:20])
    error = np.abs(sampled.values - exact.values).max()
    assert 0 < error < 0.02 * np.abs(exact.values).max()
    assert_adds_up(sampled, model, X[:4])
    assert not shap_values(model, X[:1], background=X[:1]).values.any()


@pytest.mark.slow
def test_users_can_hand_predict_proba_to_shap_and_get_the_same_values(small):
    X, y = small[0][["a", "b", "c"]].fillna(0), small[1][2]
    model = SelfEpiAttentionClassifier(**QUICK).fit(X, y)
    theirs = shap.Explainer(model.predict_proba, X[:20])(X[:3], silent=True)
    total = theirs.base_values + theirs.values.sum(axis=1)
    np.testing.assert_allclose(total, model.predict_proba(X[:3]))
    # Two outputs again, so that numba need not compile shap's code a second time.
    theirs = shap.Explainer(model.predict_log_proba, X[:20])(X[:3], silent=True)
    ours = shap_values(model, X[:3], background=X[:20])
    np.testing.assert_allclose(ours.values, np.diff(theirs.values)[..., 0], atol=1e-9)


def test_values_repeat_ignore_the_batch_and_leave_global_state(switch):
    model, X = switch[0], switch[1].data
    state = np.random.get_state()  # noqa: NPY002
    together, alone = shap_values(model, X[:3]), shap_values(model, X[2:3])
    np.testing.assert_equal(np.random.get_state(), state)  # noqa: NPY002
    np.testing.assert_array_equal(alone.values[0], together.values[2])
    assert_adds_up(together, model, X[:3])


def test_tiny_and_offset_numbers_add_up():
    noise = np.random.default_rng(0).standard_normal((200, 9))
    X = noise * [1e-12, *[1] * 8] + [0, 1e9, *[0] * 7]
    model = SelfEpiAttentionClassifier(**QUICK).fit(X, noise[:, :2].sum(axis=1) > 0)
    result = shap_values(model, X[:2], background=X[2:30])
    assert result.values[:, :2].all()
    assert_adds_up(result, model, X[:2])


def test_background_passes_through_the_earlier_steps_of_a_search(small):
    X, y = small[0][["a", "b", "c"]], small[1][2]
    steps = make_pipeline(StandardScaler(), SelfEpiAttentionClassifier(**QUICK))
    search = GridSearchCV(steps, {}, cv=2).fit(10 * X + 5, y)
    result = shap_values(search, X[:2], background=X[:9])
    assert result.feature_names == ["a", "b", "c"]
    assert result.base_values == pytest.approx(explain(search, X[:9]).output.mean())
    assert_adds_up(result, search, X[:2])


def test_background_is_whole_up_to_the_stated_limit(small, epi):
    model, X = epi[2], pd.concat([small[0]] * 4)
    result = shap_values(model, X[:1], background=X[:1000], group_context=True)
    assert result.base_values == pytest.approx(model.explain(X[:1000]).output.mean())
    assert len(read_background(model, X)) == 1000


def test_bad_background_is_blamed(small, epi):
    with pytest.raises(ValueError, match="This is about background"):
        shap_values(epi[2], small[0][:1], background=small[0][["a"]])


@pytest.mark.parametrize(
    "model",
    [
        SelfEpiAttentionClassifier(**QUICK),
        EpiAttentionClassifier(
            context_columns=["a", "site"], feature_columns=["a", "b"], **QUICK
        ),
    ],
)
def test_grouping_is_refused_where_a_column_has_both_roles(small, model):
    X, labels = small
    with pytest.raises(ValueError, match=r"'a'.* both roles"):
        shap_values(model.fit(X, labels[2]), X[:1], group_context=True)


def test_only_long_runs_show_progress(small, epi, capsys, monkeypatch):
    shap_values(epi[2], small[0][:1], background=small[0][:2])
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(messages, "_PATIENCE", 0)
    shap_values(epi[2], small[0][:1], background=small[0][:2])
    assert "SHAP values" in capsys.readouterr().err


def drawn(plot, result, **options):
    """Draw one of shap's plots, and return its tick labels."""
    plot(result, show=False, **options)
    figure = pyplot.gcf()
    figure.draw_without_rendering()
    ticks = [
        t for ax in figure.axes for t in ax.get_xticklabels() + ax.get_yticklabels()
    ]
    pyplot.close("all")
    return [tick.get_text() for tick in ticks]


@pytest.mark.parametrize("source", ["to_shap", "by_column", "grouped"])
@pytest.mark.parametrize("n_rows", [pytest.param(1, marks=ONLY_GAPS), 12])
def test_results_go_into_shaps_plots(awkward, source, n_rows):
    model, X = awkward[0], awkward[1][:n_rows]
    if source == "to_shap":
        result = model.explain(X).to_shap()
    else:
        options = {"background": awkward[1][:6], "group_context": source == "grouped"}
        result = shap_values(model, X, **options)
    assert "missing = joined" in drawn(shap.plots.waterfall, result[0])
    assert "cost $" in drawn(shap.plots.beeswarm, result)
    assert "cost $" in drawn(shap.plots.bar, result)
    # shap clusters the rows by default, which takes two.
    order = {"instance_order": np.arange(1)} if n_rows == 1 else {}
    assert "cost $" in drawn(shap.plots.heatmap, result, **order)
    assert any("missing" in t for t in drawn(shap.plots.scatter, result[:, 4]))


def test_shaps_plots_show_cells_as_they_were_written(awkward):
    model, X, _ = awkward
    result = model.explain(X).to_shap()
    row = int(np.flatnonzero(X["_band $"] == "<A10")[0])
    ticks = drawn(shap.plots.waterfall, result[row])
    assert f"{X['joined'][row].date()} = joined" in ticks
    assert any(tick.startswith("<A10") for tick in drawn(shap.plots.bar, result[row]))
    assert len(drawn(shap.plots.scatter, result[:, "joined"])) < 40
    for name in ["cost $", "_band $"]:
        drawn(shap.plots.scatter, result[:, name], color=result[:, "member"])
    np.testing.assert_array_equal(result[:, "cost $"].data, X["cost $"])


@pytest.mark.parametrize("n_rows", [pytest.param(1, marks=ONLY_GAPS), 3, 5])
def test_one_of_several_classes_goes_into_shaps_plots(small, epi, n_rows):
    X = small[0][:n_rows]
    result = shap_values(epi[3], X, background=small[0][:5])
    assert list(result.output_names) == ["low", "mid", "top"]
    assert f"{X['plan'].iloc[0]} = plan" in drawn(shap.plots.waterfall, result[0, :, 1])
    assert "site" in drawn(shap.plots.beeswarm, result[:, :, "top"])
    assert X["plan"].iloc[0] in drawn(shap.plots.scatter, result[:, "plan", 2])


def test_unseen_level_is_not_shown_as_a_gap(small, epi):
    with pytest.warns(UserWarning, match="unseen level"):
        result = shap_values(epi[2], small[0][:1].assign(plan="gold"))
    assert result.display_data[0, -1] == "inferred (was unseen level)"
