"""What `fit` accepts, everything after it accepts too."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from epiattn_sklearn import SelectiveClassifier, metrics, plotting, relevance_stability
from tests import stays
from tests.common import CLASSIFIERS, loans, quick


def numbers(n_rows=200):
    X = pd.DataFrame(
        np.random.default_rng(0).normal(size=(n_rows, 3)), columns=[*"abc"]
    )
    return X, (X.a > 0).to_numpy(int)


@pytest.mark.parametrize("far", ["9999-12-31", "0001-01-01"])
def test_the_ends_of_the_calendar_are_drawn(classifier, far):
    X, y, _ = loans(100)
    days = np.datetime64("2020-01-01", "s") + np.arange(100).astype("m8[D]")
    days[::5] = far
    X["end"] = days
    model = quick(classifier).fit(X, y)
    plot = plotting.plot_effect(model, X, "end", ax=Figure().subplots())
    plot.figure.draw_without_rendering()
    assert np.isclose(plot.ax.lines[-1].get_xdata(), int(far[:4]), atol=1.1).any()


@pytest.mark.parametrize("cls", [*CLASSIFIERS, None])
@pytest.mark.parametrize("dtype", ["M8[ns]", "M8[D]", "m8[ns]"])
def test_times_as_labels_work_as_any_others(cls, dtype):
    X, codes = loans(80)[:2] if cls else stays.stays(80)[:2]
    make = (lambda **options: quick(cls, **options)) if cls else stays.quick
    classes = np.array([3, 9], f"{dtype[:2]}[D]").astype(dtype)
    key = dt.date(1970, 1, 10) if dtype[0] == "M" else dt.timedelta(9)
    twin, y = make(class_weight={1: 2}).fit(X, codes), classes[codes]
    for label in (classes[1], pd.Index(classes)[1], key):
        model = make(class_weight={label: 2}).fit(X, y)
        np.testing.assert_array_equal(model.predict_proba(X), twin.predict_proba(X))
    labels, withheld = model.predict_with_abstain(X, return_mask=True)
    assert set(labels[withheld]) == {"abstain"}
    assert list(pd.Index(list(labels[~withheld])).astype(f"{dtype[:2]}[s]")) == list(
        pd.Index(model.predict(X)[~withheld])
    )
    marked = model.predict_with_abstain(X, abstain_label=pd.NaT)
    assert (marked.dtype, np.isnat(marked).tolist()) == (dtype, withheld.tolist())
    for scorer in (
        metrics.neg_selective_error_scorer,
        metrics.neg_aurc_scorer,
        metrics.neg_ece_scorer,
    ):
        for truth in (y, pd.Series(y)):
            assert scorer(model, X, truth) == scorer(twin, X, codes)
    if cls:
        bars = plotting.plot_waterfall(model, X, label=key).data
        assert bars.equals(plotting.plot_waterfall(twin, X, label=1).data)


def test_dates_name_the_classes_of_a_certified_rule():
    X, codes = numbers(600)
    classes = np.array(["2020-01-01", "2021-01-01"], "M8[ns]")
    inner = quick(CLASSIFIERS[1], max_iter=15)
    model = SelectiveClassifier(
        inner, max_error=0.3, max_miss={pd.Timestamp("2021"): 0.3}, random_state=0
    ).fit(X, classes[codes])
    labels, withheld = model.predict_with_abstain(X, return_mask=True)
    assert set(labels[~withheld]) == set(pd.Index(classes))


def test_scorers_take_every_wrapper(classifier):
    X, y, _ = loans(100)
    model = quick(classifier).fit(X, y)
    frozen = FrozenEstimator(make_pipeline(model))
    for wrapper in (frozen, FixedThresholdClassifier(frozen).fit(X, y)):
        assert metrics.coverage_scorer(wrapper, X) == metrics.coverage_scorer(model, X)
        for scorer in (metrics.neg_selective_error_scorer, metrics.neg_aurc_scorer):
            assert scorer(wrapper, X, y) == scorer(model, X, y)


def test_a_certified_rule_is_marked_behind_any_wrapper():
    X, y = numbers(600)
    selective = SelectiveClassifier(LogisticRegression(), max_error=0.2, random_state=0)
    pipeline = make_pipeline(StandardScaler(), selective).fit(X, y)
    for model in (pipeline, FrozenEstimator(pipeline)):
        legend = plotting.plot_risk_coverage(model, X, y).ax.get_legend()
        assert legend.get_texts()[-1].get_text() == "certified rule"


def test_specs_keep_their_meaning_behind_a_step_that_drops_names(classifier):
    X, y = numbers()
    inner = quick(classifier, feature_columns=["x0", "x2"])
    model = make_pipeline(StandardScaler(), inner).fit(X, y)
    pd.testing.assert_frame_equal(
        relevance_stability(model, X, y, X_test=X[:50], n_refits=2),
        relevance_stability(
            inner,
            model[0].transform(X),
            y,
            X_test=model[0].transform(X[:50]),
            n_refits=2,
        ),
    )
    curves = [plotting.plot_effect(model, X, name).data for name in ("x2", "c")]
    pd.testing.assert_frame_equal(*curves)


def test_top_tells_an_unseen_level_from_a_gap(classifier):
    X, y, _ = loans(100)
    model = quick(classifier).fit(X, y)
    rows = X[:3].assign(city=["Paris", None, "Oslo"], debt=-1.0)
    with pytest.warns(UserWarning, match="unseen level"):
        top = model.explain(rows).top(5)
    assert top.value[top.column == "city"].tolist() == ["Paris", None, "Oslo"]
    assert top.value[top.column == "debt"].tolist() == [-1, -1, -1]
