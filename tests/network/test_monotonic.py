"""`monotonic_cst` holds by construction, so it holds where the data say otherwise."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss

from epiattn_sklearn import (
    EpiAttentionClassifier,
    SelfEpiAttentionClassifier,
    UncertaintyAttentionClassifier,
)
from epiattn_sklearn._estimators.base import read_batches
from tests.common import (
    CLASSIFIERS,
    VARIANTS,
    assert_identical,
    loans,
    quick,
)

# Held to the reverse of the truth, a fit may rightly say that it is useless.
pytestmark = pytest.mark.filterwarnings("ignore:This fit is worse than the base rate")

X, y, _ = loans(200)
#: The reverse of the truth in both columns.
AGAINST = {"debt": -1, "income": 1}
SWEEP = np.sort([*np.linspace(-2.5, 2.5, 21), *X.debt[:8], -1e300, -50, 50, 1e300])
MODELS = [
    (EpiAttentionClassifier, {}),
    (EpiAttentionClassifier, {"context_columns": ["age", "city"]}),
    (SelfEpiAttentionClassifier, {}),
    (SelfEpiAttentionClassifier, {"feature_columns": ["debt", "income"]}),
    (UncertaintyAttentionClassifier, {"feature_columns": ["debt", "income"]}),
    *[(UncertaintyAttentionClassifier, {"variant": v, "n_draws": 6}) for v in VARIANTS],
]


def swept(column):
    """Return 12 rows, with gaps and far values, each at every value of `column`."""
    base = loans(12, seed=2)[0].astype({"age": float})
    base.loc[0, ["debt", "income", "age", "city"]] = np.nan
    base.loc[1, ["debt", "income", "age"]] = [40, -40, 500]
    return base.loc[base.index.repeat(len(SWEEP))].assign(
        **{column: np.tile(SWEEP, 12)}
    )


def steps(values):
    """Return the change at each step of the sweep, for rows on the last axis."""
    values = np.asarray(values)
    return np.diff(values.reshape(*values.shape[:-1], -1, len(SWEEP)))


def assert_monotonic(model, may_be_flat=False):
    for column, direction in AGAINST.items():
        rows = swept(column)
        explanation = model.explain(rows)
        assert (direction * steps(model.predict_proba(rows)[:, 1])).min() > -1e-9
        assert (direction * steps(explanation.to_frame()[column])).min() > -1e-9
        assert may_be_flat or (direction * steps(explanation.output)).max() > 0
        # It steers no gate, its own included, and so moves no other column's term.
        gates = model.feature_relevance(rows, kind="context")
        assert abs(steps(gates.T)).max() < 1e-9
        # An inferred cell's term is what makes the mean probability add up.
        given = explanation.to_frame().mask(explanation.inferred, 0)
        assert abs(steps(given.drop(columns=column).T)).max() < 1e-9
        # No public method shows a single member or draw.
        draws = torch.tensor(
            np.dstack([*map(model._model.draws, read_batches(model, rows)[1])])
        )
        assert (direction * steps(draws.numpy())).min() > -1e-8


@pytest.mark.parametrize("architecture", ["tuned", "paper"])
@pytest.mark.parametrize(
    ("cls", "arguments"), MODELS, ids=lambda v: getattr(v, "__name__", str(v))
)
def test_every_row_member_and_draw(cls, arguments, architecture, reopen):
    model = quick(cls, monotonic_cst=AGAINST, architecture=architecture, **arguments)
    # Flat is the best curve that goes against the truth.
    assert_monotonic(model.fit(X, y), may_be_flat=True)
    assert not set(AGAINST) & set(model.context_columns_)

    model = reopen(model).partial_fit(X, y)
    assert_monotonic(model)

    # Since it is by construction, any weights at all must do.
    network, generator = model._model.network, torch.Generator().manual_seed(0)
    for weight in network.parameters():
        weight.normal_(std=0.5, generator=generator)
    network.freeze()
    assert_monotonic(model)


@pytest.mark.parametrize("cls", CLASSIFIERS)
def test_without_the_constraint_these_rows_go_the_other_way(cls):
    probability = quick(cls).fit(X, y).predict_proba(swept("debt"))[:, 1]
    assert steps(probability).max() > 1e-3


def test_a_stream_alone():
    model = quick(monotonic_cst=AGAINST)
    for _ in range(3):
        assert_monotonic(model.partial_fit(X, y))


@pytest.mark.slow
def test_a_true_constraint_costs_little_and_a_false_one_gives_a_flat_curve():
    train, labels, _ = loans(1500)
    test, truth, best = loans(3000, seed=1)
    model = quick(max_iter=20, monotonic_cst={"debt": 1, "income": -1})
    found = model.fit(train, labels).predict_proba(test)
    assert log_loss(truth, found) < log_loss(truth, best) + 0.03
    true_range = np.ptp(model.explain(test).to_frame().debt)
    model.set_params(monotonic_cst={"debt": -1}).fit(train, labels)
    assert np.ptp(model.explain(test).to_frame().debt) < 0.05 * true_range


def test_a_gap_is_exempt():
    level = np.resize([0, 1, 2, np.nan], 400)
    table = pd.DataFrame({"level": level})
    model = quick(SelfEpiAttentionClassifier, monotonic_cst=[1], max_iter=15)
    for label in (0, 1):
        model.fit(table, np.where(np.isnan(level), label, np.arange(400) // 4 % 2))
        *numbers, gap = model.predict_proba(table[:4])[:, label]
        assert gap > max(numbers) + 0.2


def test_the_direction_is_for_the_second_class_and_dates_take_one():
    table = X.assign(debt=pd.Timestamp("2024") + pd.to_timedelta(X.debt, unit="D"))
    model = quick(monotonic_cst={"debt": 1}).fit(table, np.array(["z", "a"])[y])
    rows = table.iloc[[0] * len(X)].assign(debt=np.sort(table.debt))
    assert model.classes_[1] == "z"
    assert np.diff(model.predict_proba(rows)[:, 1]).min() > -1e-9


@pytest.mark.parametrize(
    "spelling", [[-1, 1, 0, 0, 0], np.array([-1.0, 1, 0, 0, 0]), {0: -1, 1: 1, 3: 0}]
)
def test_other_spellings(spelling, rows):
    found, expected = (quick(monotonic_cst=c).fit(X, y) for c in (spelling, AGAINST))
    assert_identical(found, expected, rows)


def test_a_series_is_read_by_its_names(rows):
    series = pd.Series({"income": 1, "debt": -1, "age": 0, "city": 0, "owner": 0})
    found, expected = (quick(monotonic_cst=c).fit(X, y) for c in (series, AGAINST))
    assert_identical(found, expected, rows)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"context_columns": ["debt"]}, "'debt'.*not context"),
        ({"context_columns": ["debt"], "feature_columns": ["debt"]}, "not context"),
        ({"feature_columns": ["age"]}, "'debt'.*must be a feature"),
        ({"categorical_features": ["age"], "monotonic_cst": {"age": 1}}, "categorical"),
        ({"monotonic_cst": {"city": 1}}, "'city'.*categorical"),
        ({"monotonic_cst": {"Debt": 1}}, "Did you mean 'debt'"),
        ({"monotonic_cst": {"debt": 2}}, "'debt' must be 1"),
        ({"monotonic_cst": {"debt": "up"}}, "'debt' must be 1"),
        ({"monotonic_cst": {"debt": np.nan}}, "'debt' must be 1"),
        ({"monotonic_cst": {"debt": [1]}}, "'debt' must be 1"),
        ({"monotonic_cst": [1, 0]}, "each of the 5 columns"),
        ({"monotonic_cst": "debt"}, "dict by column name"),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "cls", [EpiAttentionClassifier, UncertaintyAttentionClassifier]
)
def test_errors(cls, arguments, message):
    with pytest.raises(ValueError, match=message):
        quick(cls, **{"monotonic_cst": AGAINST} | arguments).fit(X, y)


@pytest.mark.parametrize("cls", CLASSIFIERS)
def test_three_classes_are_refused(cls):
    model = quick(cls, monotonic_cst=AGAINST)
    with pytest.raises(ValueError, match="two classes, got 3"):
        model.fit(X, X.age % 3)
    with pytest.raises(ValueError, match="two classes, got 3"):
        model.partial_fit(X, y, classes=[0, 1, 2])
