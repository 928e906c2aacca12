"""Each measure equals an independent implementation, and refuses bad input."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit, logit
from sklearn import metrics as sk

from epiattn_sklearn import metrics, plotting

FAMILIES = {
    "log_loss": sm.families.Binomial(),
    "squared_error": sm.families.Gaussian(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "tweedie": sm.families.Tweedie(var_power=1.5),
}


def sample(loss="log_loss", n_rows=600, seed=0):
    """Return outcomes, predictions that are too extreme and too low, and weights."""
    rng = np.random.default_rng(seed)
    output = rng.normal(size=n_rows)
    true = 0.3 + 0.7 * output
    y = {
        "log_loss": rng.binomial(1, expit(true)),
        "squared_error": rng.normal(true, 1 + (output > 0)),
        "poisson": rng.poisson(np.exp(true)),
        "gamma": rng.gamma(2, np.exp(true) / 2),
        "tweedie": rng.gamma(rng.poisson(np.exp(true)), 1),
    }[loss]
    return y, FAMILIES[loss].link.inverse(output), rng.uniform(0.2, 2, n_rows)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("loss", FAMILIES)
def test_intercept_and_slope_are_statsmodels(loss, weighted):
    y, predicted, weight = sample(loss)
    weight, family = weight if weighted else np.ones(len(y)), FAMILIES[loss]
    line = metrics.calibration_line(y, predicted, loss=loss, sample_weight=weight)
    output, shared = family.link(predicted), {"family": family, "var_weights": weight}
    for name, glm in {
        "intercept": sm.GLM(y, np.ones(len(y)), offset=output, **shared),
        "slope": sm.GLM(y, sm.add_constant(output), **shared),
    }.items():
        fit = glm.fit(tol=1e-13, scale=None if loss == "log_loss" else "X2")
        assert line.loc[name, "value"] == pytest.approx(fit.params[-1], abs=1e-6)
        score = glm.score_obs(fit.params, scale=1) @ fit.normalized_cov_params
        sandwich = np.linalg.norm(score[:, -1])
        error = (line.loc[name, "high"] - line.loc[name, "low"]) / 2 / 1.959964
        if loss != "log_loss":
            # The dispersion is that of the score's total.
            scale = np.square(glm.score_factor(fit.params, scale=1)).sum()
            scale /= glm.hessian_factor(fit.params, scale=1, observed=False).sum()
            scale /= 1 - len(fit.params) * (weight @ weight) / weight.sum() ** 2
            assumed = fit.bse[-1] * (scale / fit.scale) ** 0.5
            assert error == pytest.approx(max(assumed, sandwich), rel=1e-4)
        elif weighted:
            assert error == pytest.approx(sandwich, rel=0.2)
        else:
            assert error == pytest.approx(fit.bse[-1], rel=1e-5)


def test_one_claim_on_a_days_exposure_does_not_hide_a_wrong_slope():
    y, predicted, _ = sample("tweedie")
    exposure = np.append(1 / 365, np.ones(599))
    y[0] = 20 / exposure[0]
    line = metrics.calibration_line(
        y, predicted, loss="tweedie", sample_weight=exposure
    )
    assert line.loc["slope", "high"] < 1


@pytest.mark.parametrize("loss", ["log_loss", "poisson"])
def test_the_smooth_curve_is_a_natural_spline_glm(loss):
    y, predicted, _ = sample(loss)
    family = FAMILIES[loss]
    output = family.link(predicted)
    knots = np.quantile(output, [0.05, 0.275, 0.5, 0.725, 0.95], method="inverted_cdf")

    def truncated_powers(x):
        cubes = (x[:, None] - knots).clip(0) ** 3
        d = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
        return np.column_stack([x**0, x, d[:, :-1] - d[:, -1:]])

    curve = metrics.smooth_calibration_curve(y, predicted, loss=loss)
    fit = sm.GLM(y, truncated_powers(output), family).fit()
    points = truncated_powers(family.link(curve["prediction"].to_numpy()))
    expected = fit.get_prediction(points)
    np.testing.assert_allclose(curve["observed"], expected.predicted_mean, rtol=1e-5)
    if loss == "log_loss":
        np.testing.assert_allclose(curve[["low", "high"]], expected.conf_int(), 1e-4)


def test_one_tiny_prediction_leaves_the_slope_finite():
    rng = np.random.default_rng(0)
    y, p = rng.poisson(150, 3000), np.exp(rng.normal(-4, 0.01, 3000))
    p[0] *= 1e-15
    expected = sm.GLM(y, sm.add_constant(np.log(p)), sm.families.Poisson()).fit()
    slope = metrics.calibration_line(y, p, loss="poisson").loc["slope", "value"]
    assert slope == pytest.approx(expected.params[1], abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_the_curve_stays_in_sight_where_a_range_has_no_events(seed):
    rng = np.random.default_rng(seed)
    output = rng.normal(0, 3, 700)
    y = rng.gamma(rng.poisson(np.exp((3 * output).clip(-20, 15))), 1)
    curve = metrics.smooth_calibration_curve(y, np.exp(output), loss="tweedie")
    assert len(curve)
    assert curve["low"].min() > 1e-30
    assert curve["high"].max() < 1e3 * y.max()


def test_the_curve_does_not_swing_between_clusters_of_predictions():
    rng = np.random.default_rng(0)
    predicted = np.where(rng.random(4000) < 0.9, 1, 2) * rng.normal(1, 0.002, 4000)
    y = rng.poisson(predicted)
    curve = metrics.smooth_calibration_curve(y, predicted, loss="poisson")
    np.testing.assert_allclose(curve["observed"], curve["prediction"], rtol=0.2)


@pytest.mark.parametrize(
    ("y", "p"), [([0, 0, 1, 1], [0.1, 0.2, 0.8, 0.9]), ([0, 1, 0, 1], [0.4] * 4)]
)
def test_a_slope_with_no_finite_estimate_is_unknown(y, p):
    assert metrics.calibration_line(y * 9, p * 9).loc["slope"].isna().all()
    assert metrics.smooth_calibration_curve(y * 9, p * 9).empty


def test_net_benefit_is_that_of_dcurves():
    y, p, _ = sample()
    p, thresholds = p.round(2).clip(0.01, 0.99), [0.05, 0.2, 0.5, 0.83]
    with warnings.catch_warnings(action="ignore"):
        from dcurves import dca

        table = dca(pd.DataFrame({"y": y, "p": p}), "y", ["p"], thresholds=thresholds)
    curve = metrics.decision_curve(y, p, thresholds=thresholds)
    for ours, theirs in ("net_benefit", "p"), ("treat_all", "all"):
        expected = table.loc[table["model"] == theirs, "net_benefit"]
        np.testing.assert_allclose(curve[ours], expected)


def test_gini_and_ks_of_two_classes():
    y, p, weight = sample()
    p = p.round(1)
    area = sk.roc_auc_score(y, p, sample_weight=weight)
    gini = metrics.gini_coefficient(y, p, sample_weight=weight, normalize=True)
    assert gini == pytest.approx(2 * area - 1)
    expected = stats.ks_2samp(p[y == 0], p[y == 1]).statistic
    assert metrics.ks_statistic(y, 600 - 20 * p) == pytest.approx(expected)


def test_gini_is_the_area_of_the_lorenz_curve_and_lift_bins_share_the_exposure():
    y, predicted, exposure = sample("tweedie")
    order = predicted.argsort()
    along, up = (
        np.append(0, v[order].cumsum()) / v.sum() for v in (exposure, exposure * y)
    )
    gini = metrics.gini_coefficient(y, predicted, sample_weight=exposure)
    assert gini == pytest.approx(1 - 2 * sk.auc(along, up))
    lift = metrics.lift_curve(y, predicted, sample_weight=exposure)
    np.testing.assert_allclose(lift["share"], 0.1, atol=0.005)
    assert lift["share"] @ lift["observed"] == pytest.approx(
        np.average(y, weights=exposure)
    )
    double = metrics.lift_curve(y, predicted, predicted**2, sample_weight=exposure)
    assert (double["prediction"] / double["rival"]).is_monotonic_increasing


@pytest.mark.parametrize("loss", ["log_loss", "poisson"])
def test_paired_differences_match_scikit_learn_and_the_bootstrap(loss):
    y, ours, weight = sample(loss, 1000)
    rng, link = np.random.default_rng(1), FAMILIES[loss].link
    theirs = link.inverse(link(ours) + rng.normal(0, 0.4, len(y)))
    scores = [sk.log_loss, sk.brier_score_loss, sk.roc_auc_score]
    if loss == "poisson":
        scores = [
            sk.mean_poisson_deviance,
            sk.root_mean_squared_error,
            sk.mean_absolute_error,
            metrics.gini_coefficient,
        ]

    def gaps(w):
        return [
            f(y, ours, sample_weight=w) - f(y, theirs, sample_weight=w) for f in scores
        ]

    table = metrics.paired_differences(y, ours, theirs, loss=loss, sample_weight=weight)
    np.testing.assert_allclose(table["difference"], gaps(weight))
    draws = [gaps(weight * rng.poisson(size=len(y))) for _ in range(150)]
    errors = (table["high"] - table["low"]) / 2 / 1.96
    np.testing.assert_allclose(errors, np.std(draws, axis=0), rtol=0.2)


@pytest.mark.parametrize("loss", ["log_loss", "squared_error", "tweedie"])
def test_counts_are_repeated_rows_and_other_weights_are_ratios(loss):
    y, predicted, other = sample(loss, 301)
    counts = np.random.default_rng(1).integers(5, size=len(y))
    for function, columns in (
        (metrics.calibration_line, [y, predicted]),
        (metrics.smooth_calibration_curve, [y, predicted]),
        (metrics.actual_vs_expected, [y, predicted, other]),
        (metrics.paired_differences, [y, predicted, predicted[::-1]]),
    ):
        given = {"loss": loss, "sample_weight": counts}
        pd.testing.assert_frame_equal(
            function(*columns, **given, frequency_weights=True),
            function(*(np.repeat(each, counts) for each in columns), loss=loss),
        )
        pd.testing.assert_frame_equal(
            function(*columns, **given),
            function(*columns, **given | {"sample_weight": counts * 1e6}),
        )


def test_every_kind_of_column_is_cut_so_that_each_row_counts_once():
    y, p, number = sample()
    by = pd.DataFrame(
        {
            "mostly 0": np.where(number < 1.5, 0, number),
            "gaps": np.where(number < 0.4, np.nan, number),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(range(600), "D"),
            "id": [f"p{i}" for i in range(600)],
            "size": pd.Categorical(["small", "large"] * 300, ["small", "large"]),
            "tags": [[i % 2] for i in range(600)],
            "whole": pd.array([None, *range(599)], "Int64"),
        },
        index=np.arange(600)[::-1],
    )
    table = metrics.actual_vs_expected(y, p, by)
    # The one missing cell of "whole" is too few to show.
    totals = table["rows"].groupby("column").sum()
    assert totals.pop("whole") == 599
    assert (totals == 600).all()
    assert table["actual"]["mostly 0", "0"] == pytest.approx(y[number < 1.5].mean())
    assert table["expected"]["gaps", "missing"] == pytest.approx(p[number < 0.4].mean())
    # These 30 days, rounded outwards to moments that no row has.
    assert table.loc["day"].index[0] == "2019-12-31 to 2020-02-01 12:00:00"
    assert table.loc["day"]["rows"].iloc[0] == 30
    assert list(table.loc["id"].index) == ["a rarer level"]
    assert list(table.loc["size"].index) == ["small", "large"]
    same = by[["gaps", "id", "day"]]
    pd.testing.assert_frame_equal(
        metrics.actual_vs_expected(y, p, pl.from_pandas(same)),
        metrics.actual_vs_expected(y, p, same),
    )


def test_bad_input_is_named():
    y, p, _ = sample()
    line, curve = metrics.calibration_line, metrics.decision_curve
    for call, message in [
        (lambda: line(y, p[1:]), "599 predictions for 600 rows"),
        (lambda: line(y, logit(p)), "probabilities from 0 to 1"),
        (lambda: line(y, np.append(p[1:], np.nan)), "none missing"),
        (lambda: line(p, p), "for a quantity its `loss`"),
        (lambda: line(np.arange(600) % 3, p), "two classes"),
        (lambda: line(y, p - 0.5, loss="poisson"), "must be above 0"),
        (lambda: line(y, p, loss="hinge"), "loss must be"),
        (lambda: line([], []), "no rows"),
        (lambda: curve(y, p, thresholds=[0.5, 1]), "above 0 and below 1"),
        (lambda: metrics.actual_vs_expected(y, p, "age"), "not its name"),
        (lambda: metrics.gini_coefficient(y - 1, p), "at least 0"),
        (lambda: plotting.plot_lift(curve(y, p)), "result of metrics.lift_curve"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_figures_draw_the_measures_and_keep_text_as_text():
    y, p, _ = sample()
    name = r"_$\bad{$"
    table = metrics.actual_vs_expected(
        y, p, pd.Series(np.where(y, name, "b"), name=name)
    )
    curves = {name: metrics.decision_curve(y, p)}
    smooth = {name: metrics.smooth_calibration_curve(y, p)}
    for plot, column in [
        (plotting.plot_decision_curve(curves), "net_benefit"),
        (plotting.plot_calibration_curve(smooth), "observed"),
        (plotting.plot_lift(metrics.lift_curve(y, p, p**2)), "observed"),
    ]:
        np.testing.assert_array_equal(plot.ax.lines[0].get_ydata(), plot.data[column])
        plot.figure.draw_without_rendering()
    quiet = metrics.actual_vs_expected(y, np.full(600, y.mean()), p * 0)
    plot = plotting.plot_actual_vs_expected(pd.concat([quiet, table]), max_lines=2)
    assert plot.data["flagged"].all()
    plot.figure.draw_without_rendering()
