"""What comes back from `save` and `load`."""

import copy
import datetime as dt
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import config_context, model_selection
from sklearn.base import clone
from sklearn.compose import make_column_selector
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from skorch.callbacks import EpochTimer

from epiattn_sklearn import (
    EpiAttentionClassifier,
    SelectiveClassifier,
    SelfEpiAttentionClassifier,
    UncertaintyAttentionClassifier,
    load,
    save,
)
from epiattn_sklearn._io.container import read_file, write_file
from epiattn_sklearn._io.values import Encoder, decode
from tests.common import VARIANTS, assert_identical, loans, quick

X, y, _ = loans(100)


@pytest.fixture
def epi(fitted):
    return copy.deepcopy(fitted["EpiAttentionClassifier"])


def test_outputs_and_arguments_are_identical(model, rows, reopen):
    loaded = reopen(model)
    assert type(loaded) is type(model)
    assert repr(loaded) == repr(model)
    assert_identical(loaded, model, rows)


def test_a_loaded_model_saves_to_the_same_bytes(model, path, reopen):
    loaded = reopen(model)
    first = path.read_bytes()
    save(loaded, str(path))
    assert path.read_bytes() == first


@pytest.mark.parametrize("architecture", ["tuned", "paper"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_with_three_classes(variant, architecture, rows, reopen):
    model = quick(
        UncertaintyAttentionClassifier, variant=variant, architecture=architecture
    )
    model.set_params(n_draws=4, max_iter=1).fit(X, X.age % 3)
    assert_identical(reopen(model), model, rows)


def test_frozen_estimator_is_stored_once(epi, rows, reopen):
    model = SelectiveClassifier(FrozenEstimator(epi), max_error={"paid": 0.6})
    model.set_params(max_miss={"lost": 0.9}).fit(X, np.array(["paid", "lost"])[y])
    loaded = reopen(model)
    assert isinstance(loaded.estimator, FrozenEstimator)
    assert loaded.estimator is loaded.estimator_
    assert (loaded.max_error, loaded.max_miss) == ({"paid": 0.6}, {"lost": 0.9})
    assert_identical(loaded, model, rows)


def test_uncertified_wrapper_keeps_its_infinite_thresholds(epi, rows, reopen):
    with pytest.warns(UserWarning, match="certif"):
        model = SelectiveClassifier(epi, max_error=1e-3, random_state=0).fit(X, y)
    loaded = reopen(model)
    assert np.isinf(loaded.thresholds_).all()
    assert_identical(loaded, model, rows)
    # What `epi` had learned from other rows plays no part, and is not given away.
    assert not hasattr(loaded.estimator, "classes_")


DAYS = pd.to_datetime(["2024-01-01", "2025-06-01"])


@pytest.mark.parametrize(
    "labels",
    [
        np.array([5, 7], dtype=np.uint8),
        np.array([False, True]),
        np.array(["$", "ñ\n"]),
        np.array([2**70, 2**71], dtype=object),
        DAYS.to_numpy(),
        DAYS.tz_localize("Europe/Oslo").to_numpy(),
        DAYS.date,
        pd.cut([0, 1], 2),
    ],
    ids=lambda labels: type(labels[0]).__name__,
)
def test_labels_of_any_type(labels, rows, reopen):
    weights = dict(zip(labels.tolist(), [1, 2.5], strict=True))
    if labels.dtype.kind == "M":
        weights = None
    model = quick(class_weight=weights, max_iter=1).fit(X, labels[y])
    loaded = reopen(model)
    assert repr(loaded.class_weight) == repr(weights)
    np.testing.assert_array_equal(
        loaded.predict(rows), model.predict(rows), strict=True
    )


def test_columns_of_any_type(reopen):
    table = X.assign(
        day=DAYS[y],
        month=pd.Categorical(DAYS[X.age % 2]),
        wait=pd.to_timedelta(X.age, unit="D"),
        huge=X.debt * 1e300,
        empty=np.nan,
    ).rename(columns={"debt": "$", "income": "a/b", "age": "__metadata__"})
    model = quick(monotonic_cst={"$": 1}).fit(table, y)
    loaded = reopen(model)
    assert loaded.monotonic_cst == {"$": 1}
    assert_identical(loaded, model, table)
    pd.testing.assert_frame_equal(
        loaded.explain(table).top(10), model.explain(table).top(10)
    )


VALUES = [
    [None, True, 2**80, -0.0, 1e-320, "é\ud800", b"\x00\xff", (1, [2, (3,)])],
    [float("nan"), float("inf"), -float("inf"), Decimal("1.10")],
    {1: "a", True + 1: "b", (1, 2): None, 0.5: [], "$": {"$": "array", "value": 1}},
    [
        np.float32(0.1),
        np.float64("nan"),
        np.str_("a"),
        np.True_,
        np.datetime64("NaT", "s"),
    ],
    [dt.date(2024, 2, 29), dt.time(1, 2, 3), dt.timedelta(-1, 5, 7)],
    [dt.datetime(2024, 1, 1, 0, 0, 0, 5), dt.datetime(2024, 1, 1, tzinfo=dt.UTC)],
    [pd.Timestamp("2024-10-27 00:30:00.000000001+00:00").tz_convert("Europe/Oslo")],
    [pd.Timestamp("2024-01-01T00:00+05:30"), pd.Timedelta(1), pd.Period("2024Q1")],
    np.array(3.5),
    np.array("text", dtype=object),
    np.empty((0, 3), dtype=np.int16),
    np.arange(12.0).reshape(3, 4).T,
    np.arange(12)[::-3],
    np.broadcast_to(np.float16(2), (2, 2)),
    np.array([[1, "NaT"], [3, 4]], dtype="m8[ms]").T,
    np.array(["a", "bc"], dtype=np.dtypes.StringDType()),
    np.array([["a", None], [np.nan, 1]], dtype=object),
    np.fromiter([(1, 2), (3, 4)], dtype=object),
    {"a/b": np.zeros(1), "a": {"b": np.ones(1)}, "\ud800": np.ones(2)},
]


def through_a_file(value, path):
    encoder = Encoder()
    description = encoder.encode(value, "value")
    json.dumps(description, allow_nan=False)
    write_file(path, description, encoder.arrays)
    description, arrays = read_file(path)
    return decode(description, arrays, {})


@pytest.mark.parametrize("value", VALUES, ids=range(len(VALUES)))
def test_values_keep_their_type_and_content(value, path):
    assert repr(through_a_file(value, path)) == repr(value)


def test_big_endian_array(path):
    assert through_a_file(np.array([1, 2], dtype=">f8"), path).tolist() == [1, 2]


def numbers(table):
    return table.select_dtypes("number").columns


@pytest.mark.parametrize(
    ("cls", "specs"),
    [
        (EpiAttentionClassifier, {"monotonic_cst": pd.Series([1, 0, 0, 0, 0])}),
        (
            EpiAttentionClassifier,
            {"context_columns": make_column_selector(dtype_exclude="number")},
        ),
        (
            EpiAttentionClassifier,
            {"categorical_features": lambda table: ["age"]},
        ),
        (
            EpiAttentionClassifier,
            {"feature_columns": slice("age"), "context_columns": pd.Index(["age"])},
        ),
        (
            SelfEpiAttentionClassifier,
            {"feature_columns": numbers, "monotonic_cst": {"debt": 1}},
        ),
        (
            UncertaintyAttentionClassifier,
            {"feature_columns": np.arange(5) < 2, "monotonic_cst": {1: -1}},
        ),
        (UncertaintyAttentionClassifier, {"context_columns": lambda table: []}),
    ],
)
def test_a_loaded_model_refits_to_the_same_model(cls, specs, rows, reopen):
    model = quick(cls, max_iter=1, **specs).fit(X, y)
    before = model.get_params()
    assert_identical(clone(reopen(model)).fit(X, y), model, rows)
    assert all(model.get_params()[name] is value for name, value in before.items())


def test_specs_resolve_to_names_or_else_positions(reopen):
    model = quick(context_columns=slice(1, None), max_iter=1)
    table = X[["debt", "age"]]
    assert reopen(model.fit(table, y)).context_columns == ["age"]
    loaded = reopen(model.fit(table.set_axis([7, 0], axis=1), y))
    assert (loaded.context_columns, loaded.feature_columns) == ([1], None)


def test_a_pooled_column_does_not_become_a_named_one(reopen):
    table = X.assign(note=["none"] * 20 + [f"note {i}" for i in range(80)])
    with pytest.warns(UserWarning, match="like an ID"):
        model = quick(categorical_features=lambda table: ["age"]).fit(table, y)
    assert reopen(model).categorical_features == ["age", "city", "owner"]


def test_a_wrapped_models_specs_are_resolved_too(rows, reopen):
    inner = quick(feature_columns=numbers, callbacks=[EpochTimer()])
    model = SelectiveClassifier(inner, max_error=0.9, random_state=0).fit(X, y)
    loaded = reopen(model)
    assert loaded.estimator.feature_columns == ["debt", "income", "age"]
    assert loaded.estimator.callbacks is loaded.estimator_.callbacks is None
    assert_identical(clone(loaded).fit(X, y), model, rows)


@pytest.mark.parametrize(
    "cv",
    [
        model_selection.GroupKFold(3),
        model_selection.GroupShuffleSplit(2, test_size=0.3, random_state=1),
        model_selection.KFold(3, shuffle=True, random_state=np.random.RandomState(0)),
        model_selection.LeaveOneGroupOut(),
        model_selection.LeavePGroupsOut(2),
        model_selection.PredefinedSplit(np.arange(100) % 3 - 1),
        model_selection.ShuffleSplit(2, random_state=1),
        model_selection.StratifiedGroupKFold(2),
        model_selection.StratifiedKFold(2),
        model_selection.StratifiedShuffleSplit(2, random_state=1),
        model_selection.TimeSeriesSplit(3, gap=4),
        [(np.arange(80), np.arange(80, 100))],
    ],
    ids=lambda cv: type(cv).__name__,
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_cv_gives_the_same_splits(cv, epi, reopen):
    loaded = reopen(epi.set_params(cv=cv))
    found, expected = (
        list(model_selection.check_cv(each).split(X, y, X.age))
        for each in (loaded.cv, cv)
    )
    np.testing.assert_equal(found, expected)


def test_another_splitter_is_dropped_with_a_warning(epi, reopen):
    epi.set_params(cv=model_selection.RepeatedKFold())
    with pytest.warns(UserWarning, match="RepeatedKFold.*cv=None"):
        assert reopen(epi).cv is None


@pytest.mark.parametrize("kind", [np.random.RandomState, np.random.Generator])
@pytest.mark.parametrize("bits", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
def test_a_generator_goes_on_where_it_stood(kind, bits, epi, reopen):
    random = kind(getattr(np.random, bits)(3))
    random.normal()
    loaded = reopen(epi.set_params(random_state=random))
    assert type(loaded.random_state) is kind
    assert list(loaded.random_state.normal(size=3)) == list(random.normal(size=3))


def test_metadata_requests_are_kept(fitted, reopen):
    model = copy.deepcopy(fitted["SelectiveClassifier"])
    with config_context(enable_metadata_routing=True):
        model.set_score_request(sample_weight=True)
        model.estimator.set_fit_request(sample_weight="exposure", groups=False)
    routing = str(reopen(model).get_metadata_routing())
    assert routing == str(model.get_metadata_routing())
    assert "exposure" in routing


def test_a_torch_device_becomes_text(epi, reopen):
    assert reopen(epi.set_params(device=torch.device("cpu"))).device == "cpu"


def test_other_estimators_are_refused_with_a_pointer_to_skops(epi, path):
    class Mine(EpiAttentionClassifier):
        pass

    linear = LogisticRegression().fit(X[["debt"]], y)
    refused = {
        "Pipeline": make_pipeline(epi),
        "GridSearchCV": model_selection.GridSearchCV(epi, {}),
        "Mine": Mine(),
        "LogisticRegression": SelectiveClassifier(
            FrozenEstimator(linear), max_error=0.9
        ).fit(X[["debt"]], y),
    }
    for name, model in refused.items():
        with pytest.raises(TypeError, match=f"Cannot save a {name}.*skops"):
            save(model, path)
    assert not path.exists()


def test_an_unfitted_model_is_refused(model, path):
    with pytest.raises(NotFittedError):
        save(clone(model), path)


def test_swapped_arguments(epi, path):
    with pytest.raises(TypeError, match="model first"):
        save(path, epi)


def test_a_users_own_attributes_are_kept_or_named(epi, path):
    epi.approved = {"on": dt.date(2025, 1, 1)}
    save(epi, path)
    epi.approved["by"] = print
    with pytest.raises(TypeError, match=r"model/approved/by.*print"):
        save(epi, path)
    assert load(path).approved == {"on": dt.date(2025, 1, 1)}


@pytest.mark.parametrize("frozen", [False, True])
def test_a_selective_classifier_round_a_search(frozen, reopen, rows):
    X, y, _ = loans(400)
    inner = quick(max_iter=8, context_columns=make_column_selector(pattern="city"))
    search = model_selection.GridSearchCV(inner, {"learning_rate": [1e-5, 0.03]}, cv=2)
    if frozen:
        search = FrozenEstimator(search.fit(*loans(300, 2)[:2]))
    model = SelectiveClassifier(search, max_error=0.25, random_state=0).fit(X, y)
    loaded = reopen(model)
    assert model.certified_
    assert model.estimator_.best_params_ == {"learning_rate": 0.03}
    np.testing.assert_array_equal(loaded.thresholds_, model.thresholds_)
    for method in ("predict_proba", "predict_with_abstain"):
        found, expected = (getattr(m, method)(rows) for m in (loaded, model))
        np.testing.assert_array_equal(found, expected)
    refit = clone(loaded).fit(X, y)
    assert refit.estimator_.context_columns_ == ["city"]
    np.testing.assert_array_equal(refit.thresholds_, model.thresholds_)
