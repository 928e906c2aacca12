import numpy as np
import pandas as pd
import polars
import pytest
import torch
from scipy.special import expit
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline

import epiattn_sklearn as ea
from epiattn_sklearn import reasons, shap_values
from tests.common import quick


def signed(model, X, targets, **options):
    """Return every impact, with those against the first target negative."""
    found = pd.DataFrame(0.0, X.index, X.columns)
    for sign, target in zip((1, -1), targets, strict=False):
        listed = reasons(model, X, target=target, k=99, **options)
        assert (listed["impact"] > 0).all()
        for row, line in listed.iterrows():
            found.loc[row, line["reason"]] += sign * line["impact"]
    return found.to_numpy()


def gated_table(n_rows, n_noise, seed, off=-1):
    """The switch has no effect of its own: it multiplies that of x by 1 or `off`."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 2 + n_noise))).add_prefix("n")
    X = X.rename(columns={"n0": "x", "n1": "z"})
    X["switch"] = rng.choice(["on", "off"], n_rows, p=[0.3, 0.7])
    logit = 3 * X["x"] * np.where(X["switch"] == "on", 1, off) + X["z"]
    return X, (rng.random(n_rows) < expit(logit)).astype(int)


@pytest.fixture(scope="module")
def wide():
    model = quick(ea.SelfEpiAttentionClassifier, max_iter=25)
    return model.fit(*gated_table(2000, 8, 0)), gated_table(300, 8, 1)[0]


@pytest.mark.parametrize(
    ("cls", "context", "error"),
    [
        (ea.EpiAttentionClassifier, [], 1e-3),
        (ea.EpiAttentionClassifier, ["site"], 1e-3),
        (ea.EpiAttentionClassifier, ["site", "plan"], 0.03),
        (ea.UncertaintyAttentionClassifier, None, 0.03),
    ],
)
def test_impacts_are_the_enumerated_shapley_values(small, cls, context, error):
    X, y = small[0], small[1][2]
    model = quick(cls, context_columns=context, max_iter=12).fit(X, y)
    exact = shap_values(model, X[:6], background=X[50:70]).values
    assert np.abs(exact).max() > 0.3
    found = signed(model, X[:6], [1, 0], reference=X[50:70])
    np.testing.assert_allclose(found, exact, atol=error)


def test_each_of_three_classes_has_its_reasons(small, epi):
    X, model = small[0], epi[3]
    exact = shap_values(model, X[:6], background=X[50:70]).values
    for k, label in enumerate(model.classes_):
        found = signed(model, X[:6], [label], reference=X[50:70])
        np.testing.assert_allclose(found, exact[..., k].clip(0), atol=0.03)


@pytest.mark.parametrize("loss", ["squared_error", "gamma"])
def test_a_regressor_has_reasons_on_the_scale_of_explain(small, loss):
    X = small[0][["a", "site", "c"]]
    y = 1e4 * np.exp(X["a"] * (X["site"] == "north") + X["c"] / 2)
    model = quick(ea.SelfEpiAttentionRegressor, loss=loss, max_iter=10).fit(X, y)
    found = signed(model, X[:9], ["higher", "lower"], reference=X)
    away = model.explain(X[:9]).output - model.explain(X).output.mean()
    np.testing.assert_allclose(found.sum(axis=1), away, atol=0.03 * np.abs(away).max())
    default = reasons(model, X[:9], reference=X, k=1)["impact"]
    np.testing.assert_allclose(default, (found * np.sign(away)[:, None]).max(axis=1))
    with pytest.raises(ValueError, match="'higher' or 'lower'"):
        reasons(model, X, target=1)


def test_a_wide_table_gets_shaps_leading_columns_and_no_favourable_one(wide):
    model, X = wide
    exact = shap_values(model, X[:20], background=X[100:200]).values
    found = signed(model, X[:20], [1], reference=X[100:200])
    assert (exact[found > 0] > 0).all()
    assert (found[exact > 0.3] > 0).all()
    np.testing.assert_allclose(found[found > 0], exact[found > 0], atol=0.15)


@pytest.mark.parametrize("cls", ["wide", "epi"])
def test_a_column_that_only_switches_another_is_a_reason(wide, cls):
    model, X = wide
    if cls == "epi":
        model = quick(max_iter=12).fit(*gated_table(1000, 8, 0, off=0))
    X = X.assign(z=-0.8)
    decided = X[(X["switch"] == "on") & (X["x"] > 0.8)]
    assert len(decided) > 10
    assert (model.predict(decided) == 1).all()
    assert (model.predict(decided.assign(switch="off")) == 0).all()
    found = reasons(model, decided, reference=X[:100], k=2)
    assert (found["reason"] == "switch").groupby(level=0).any().sum() == len(decided)


def test_a_rows_reasons_depend_on_neither_the_others_nor_torchs_settings(wide):
    model, X = wide
    together = reasons(model, X[:7])
    with torch.inference_mode(), torch.autocast("cpu"):
        alone = [reasons(model, X[i : i + 1]) for i in range(7)]
    pd.testing.assert_frame_equal(pd.concat(alone), together, check_exact=True)


@pytest.mark.parametrize("n_rows", [60, 1300])
def test_the_order_of_the_reference_does_not_matter(wide, n_rows):
    (model, X), reference = wide, gated_table(n_rows, 8, 2)[0]
    orders = reference, reference.sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(*(reasons(model, X[:3], reference=v) for v in orders))
    pd.testing.assert_frame_equal(*(ea.gate_drivers(model, v) for v in orders))
    pd.testing.assert_frame_equal(*(ea.effects(model, v) for v in orders))
    pd.testing.assert_frame_equal(*(ea.drift_report(model, v) for v in orders))


def test_the_default_target_is_the_label_that_the_wrapper_predicts(small, epi):
    X = small[0][:30]
    model = FixedThresholdClassifier(make_pipeline(epi[2]), threshold=0.2)
    moved = X[model.predict(X) != epi[2].predict(X)]
    assert len(moved)
    pd.testing.assert_frame_equal(
        reasons(model, moved), reasons(epi[2], moved, target=1)
    )


def test_codes_name_and_pool_columns(small, epi):
    X, codes = small[0][:20], {"Either": ["a", "b"], "Place": "site"}
    apart = signed(epi[2], X, [1, 0])
    found = reasons(epi[2], X, target=1, codes=codes)
    assert {"Either", "Place"} <= set(found["reason"]) <= {*codes, "c", "plan"}
    pooled = found[found["reason"] == "Either"]
    sums = pd.Series(apart[:, 0] + apart[:, 2], X.index)
    np.testing.assert_allclose(pooled["impact"], sums[pooled.index], atol=0.05)
    first = X.loc[pooled.index[0]]
    assert pooled["value"].iloc[0].startswith(f"a = {first['a']:.6g}, b = ")
    for _, lines in found.groupby(level=0):
        assert list(lines["rank"]) == list(range(1, len(lines) + 1))
        assert lines["impact"].is_monotonic_decreasing


def test_a_row_that_is_its_own_reference_has_no_reason(wide):
    model, X = wide
    found = reasons(model, X[:1], reference=X[:1])
    assert found.shape == (0, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "bad"}, r"target='bad' is not a class. Choose among \[0, 1\]"),
        ({"target": [0, 1]}, "is not a class"),
        ({"reference": pd.DataFrame(columns=["a"])}, "reference has no rows"),
        ({"reference": []}, "reference has no rows"),
        ({"reference": pd.DataFrame({"a": [1]})}, "about reference"),
        ({"codes": {"x": ["a", "b"], "y": ["b"]}}, "'b' under both 'x' and 'y'"),
        ({"codes": {"x": ["sitte"]}}, "Did you mean 'site'"),
        ({"codes": {"x": []}}, "names no column"),
        ({"codes": {"a": ["b"]}}, "also the name of a column"),
        ({"codes": ["a"]}, "must be a dict"),
        ({"k": 0}, "k must be"),
    ],
)
def test_bad_arguments_are_named(small, epi, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        reasons(epi[2], small[0], **options)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_date_keeps_its_zone(library):
    days = np.arange(200)
    start = pd.Timestamp("2024-01-01 00:30", tz="Asia/Tokyo")
    X = pd.DataFrame({"seen": start + pd.to_timedelta(days, unit="D")})
    rows = X if library == "pandas" else polars.from_pandas(X)
    model = quick(ea.SelfEpiAttentionRegressor).fit(rows, days + np.sin(days))
    given = "2024-07-18 00:30:00+09:00"
    assert str(reasons(model, rows[-1:])["value"].item()) == given
    assert str(model.explain(rows)[199].top(1)["value"].item()) == given
