"""`contrast`, against GLMs on generated and real trials."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from epiattn_sklearn import contrast
from epiattn_sklearn.plotting import plot_contrast
from examples.benchmarks.hard_cases import BASELINE, dummies, normal
from examples.benchmarks.planted import FAMILIES, draw, glm, ours

ARMS = ["control", "treated"]


def study(kind="labels", interaction=0.0, seed=0, n_rows=1500):
    """Return a fitted model and rows in which x0 confounds a weak treatment."""
    X, rng = normal(n_rows, 3, seed)
    treated, marker = (
        rng.random(n_rows) < expit(X.x0.to_numpy()),
        rng.random(n_rows) < 0.4,
    )
    X = X.assign(arm=np.array(ARMS)[treated * 1], marker=marker)
    y = draw(kind, 0.5 * X.x0.to_numpy() + treated * (interaction * marker - 0.15), rng)
    return ours("self", kind, n_estimators=2, max_iter=5).fit(X, y), X, y


def assert_like(found, right, at, tolerance=0.25):
    reach = np.ptp(right.conf_int()[at]) / 2
    expected = right.params[at], *right.conf_int()[at]
    np.testing.assert_allclose(
        found[["effect", "low", "high"]], expected, atol=tolerance * reach
    )


@pytest.fixture(scope="module")
def trial():
    return study()


@pytest.mark.parametrize("kind", FAMILIES)
def test_it_is_the_adjusted_glms_estimate(kind):
    model, X, y = study(kind)
    right = glm(kind, dummies(X), y)
    found = contrast(model, X, y, "arm", ARMS)
    assert list(found.index) == ["all"]
    assert_like(found.loc["all"], right, -1)
    # A number may bend, so its interval is wider than that of a line.
    slope = contrast(model, X, y, "x0", [-1, 1]).loc["all", ["low", "high"]] / 2
    assert slope["low"] < right.params[1] < slope["high"]
    assert np.ptp(slope) < 2 * np.ptp(right.conf_int()[1])
    ends = (
        right.predict(np.c_[right.model.exog[:, :-1], np.full(len(y), v)])
        for v in (1, 0)
    )
    reach = (found["difference_high"] - found["difference_low"]).item() / 2
    assert found["difference"].item() == pytest.approx(
        np.subtract(*ends).mean(), abs=0.25 * reach
    )
    assert reach / abs(found["difference"].item()) == pytest.approx(
        1.96 / abs(right.tvalues[-1]), 0.5
    )


@pytest.mark.parametrize("interaction", [0, -1])
def test_subgroups_differ_only_where_they_do(interaction):
    model, X, y = study(interaction=interaction)
    found, treated = contrast(model, X, y, "arm", ARMS, by="marker"), X.arm == "treated"
    right = glm(
        "labels",
        np.c_[treated & ~X.marker, treated & X.marker, X.drop(columns="arm")],
        y,
    )
    assert list(found.index) == ["all", False, True]
    assert list(found["rows"]) == [1500, (~X.marker).sum(), X.marker.sum()]
    for at in (1, 2):
        assert_like(found.iloc[at], right, at)
    assert found["effect"].iloc[0] == pytest.approx(
        np.average(found["effect"].iloc[1:], weights=found["rows"].iloc[1:])
    )
    p_value, expected = (
        found["p_heterogeneity"].iloc[0],
        right.t_test([0, 1, -1, 0, 0, 0, 0]).pvalue,
    )
    assert (p_value < 0.05) == (expected < 0.05) == bool(interaction)


def test_the_reverse_change_and_rows_of_no_weight(trial):
    model, X, y = trial
    forth, back = (contrast(model, X, y, "arm", v) for v in (ARMS, ARMS[::-1]))
    np.testing.assert_allclose(
        forth[["low", "difference"]], -back[["high", "difference"]]
    )
    padded = pd.concat([X, X[:9].assign(arm="junk")]), np.append(y, [7] * 9)
    weighted = contrast(
        model, *padded, "arm", ARMS, sample_weight=np.arange(1509) < 1500
    )
    pd.testing.assert_frame_equal(weighted, forth)


def test_copies_are_no_evidence_if_they_are_grouped_and_counts_are(trial):
    model, X, y = trial
    rows = np.arange(1500).repeat(4)

    def width(*arguments, **options):
        found = contrast(*arguments, "arm", ARMS, **options).loc["all"]
        return found["high"] - found["low"]

    plain, repeated = width(model, X, y), width(model, X.iloc[rows], y[rows])
    assert repeated == pytest.approx(plain / 2, 0.05)
    assert width(model, X.iloc[rows], y[rows], groups=rows) == pytest.approx(
        plain, 0.05
    )
    counted = ours("additive", "labels", frequency_weights=True, max_iter=1).fit(X, y)
    assert width(counted, X, y, sample_weight=np.full(1500, 4)) == pytest.approx(
        repeated, 0.02
    )


def test_indo_rct(data_dir):
    frame = pd.read_csv(data_dir / "tables/indo_rct.csv.gz")
    X, y = frame[["rx", *BASELINE.split()]], (frame.outcome == "1_yes").to_numpy() * 1
    found = contrast(
        ours("self", "labels").fit(X, y), X, y, "rx", ["0_placebo", "1_indomethacin"]
    )
    assert_like(found.loc["all"], glm("labels", dummies(X), y), 3)


def test_colon(data_dir):
    frame = pd.read_csv(data_dir / "survival/colon.csv.gz")
    X, y = (
        frame.drop(columns=["id", "study", "status", "time"]),
        frame.status.to_numpy(),
    )
    coded = pd.get_dummies(X.fillna(X.median(numeric_only=True))).drop(columns="rx_Obs")
    found = contrast(ours("self", "labels").fit(X, y), X, y, "rx", ["Obs", "Lev+5FU"])
    assert_like(found.loc["all"], glm("labels", coded, y), -1)


@pytest.mark.parametrize(
    ("column", "values", "options", "message"),
    [
        ("army", ARMS, {}, "'army'.*a column of the model"),
        ("arm", ["control", "Treated"], {}, "No training row has 'Treated'.*'treated'"),
        ("arm", ["control", None], {}, "No training row has None"),
        ("arm", "treated", {}, "must be a pair"),
        ("arm", ["treated"] * 2, {}, "must differ"),
        ("x0", [-1, -1], {}, "must differ"),
        ("x0", [0, 99], {}, "ran from .* say nothing of 99"),
        ("x0", [0, "high"], {}, "held numbers"),
        ("arm", ARMS, {"by": "arm"}, "group 'control' does not have both values"),
        (
            "arm",
            ARMS,
            {"by": [*map(str, range(1500))]},
            "1,500 groups; the limit is 50",
        ),
        ("arm", ARMS, {"confidence_level": 1}, "confidence_level"),
    ],
)
def test_what_is_refused(trial, column, values, options, message):
    with pytest.raises(ValueError, match=message):
        contrast(*trial, column, values, **options)


def test_three_classes_are_refused(trial):
    X, y = trial[1][:90], np.arange(90) % 3
    with pytest.raises(ValueError, match="needs two classes"):
        contrast(ours("self", "labels", max_iter=1).fit(X, y), X, y, "arm", ARMS)


def test_the_forest_plot(trial):
    model, X, y = trial
    found = contrast(
        model, X, y, "arm", ARMS, by=np.where(X.marker, r"$\bad{$", "_low")
    )
    plot = plot_contrast(found, scale="factor")
    np.testing.assert_allclose(
        plot.data[["estimate", "low", "high"]], np.exp(found[["effect", "low", "high"]])
    )
    assert plot.ax.get_xlabel() == "Odds ratio, with 95% confidence interval"
    plot.ax.figure.savefig(io.BytesIO())
    assert (
        plot_contrast(found, scale="difference")
        .data["low"]
        .equals(found["difference_low"])
    )
    with pytest.raises(TypeError, match="frame that contrast returns"):
        plot_contrast(model)


def test_the_forest_plot_names_the_column_of_its_subgroups(trial):
    model, X, y = trial
    found = contrast(model, X, y, "arm", ARMS, by="marker")
    labels = [v.get_text() for v in plot_contrast(found).ax.get_yticklabels()]
    assert [v.startswith("marker: ") for v in labels] == [False, True, True]


def test_the_forest_plot_names_a_missing_group(trial):
    model, X, y = trial
    found = contrast(model, X, y, "arm", ARMS, by=np.where(X.marker, "high", None))
    last = plot_contrast(found).ax.get_yticklabels()[-1]
    assert last.get_text().startswith("missing (n = ")


def test_a_tiny_subgroup_without_events_spoils_neither_the_whole_nor_itself(trial):
    model, X, y = trial
    tiny = X.index.isin(
        [
            *X.index[(X.arm == "treated") & (y == 0)][:2],
            *X.index[(X.arm == "control") & (y == 1)][:20],
        ]
    )
    whole, split = (contrast(model, X, y, "arm", ARMS, by=by) for by in (None, tiny))
    assert (
        split["high"]["all"] - split["low"]["all"]
        < 1.1 * (whole["high"] - whole["low"]).item()
    )
    assert split[["difference_low", "difference_high"]].abs().max(axis=None) <= 1


def test_a_level_without_claims_is_not_sure_to_have_none():
    X, rng = normal(2000, 1, 0)
    X["body"] = np.where(X.index < 5, "caravan", "sedan")
    y = rng.poisson(0.1, 2000) * (X.index >= 5)
    found = contrast(
        ours("additive", "counts", max_iter=2).fit(X, y),
        X,
        y,
        "body",
        ["sedan", "caravan"],
    ).iloc[0]
    assert -0.13 < found["difference_low"] < 0 < found["difference_high"]


def test_values_are_in_the_units_of_x_behind_a_scaler(trial):
    X, y = trial[1][["x0", "x1"]] * 10 + 50, trial[2]
    bare = ours("additive", "labels", max_iter=2)
    found, expected = (
        contrast(model.fit(X, y), X, y, "x0", [45, 60])
        for model in (make_pipeline(StandardScaler(), clone(bare)), bare)
    )
    np.testing.assert_allclose(found, expected, atol=0.01)
    spread = make_pipeline(PolynomialFeatures(include_bias=False), clone(bare)).fit(
        X, y
    )
    with pytest.raises(ValueError, match="spread 'x0' over several columns"):
        contrast(spread, X, y, "x0", [45, 60])


def test_groups_that_fit_had_are_missed(trial):
    _, X, y = trial
    model = ours("additive", "labels", max_iter=1).fit(X, y, groups=X.index // 10)
    with pytest.raises(ValueError, match="Pass the same groups"):
        contrast(model, X, y, "arm", ARMS)
