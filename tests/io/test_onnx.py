"""An ONNX file gives what its model gives. Exports are slow, so there are few."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnxruntime import InferenceSession
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import make_pipeline

import epiattn_sklearn
from epiattn_sklearn import (
    EpiAttentionClassifier,
    SelectiveClassifier,
    SelfEpiAttentionClassifier,
    SequenceAttentionClassifier,
    UncertaintyAttentionClassifier,
    UncertaintyAttentionRegressor,
    explain,
    load,
    to_onnx,
    uncertain_cells,
)
from epiattn_sklearn._estimators.base import model_of
from epiattn_sklearn._estimators.wrappers import resolve
from epiattn_sklearn._io.onnx import export
from epiattn_sklearn._io.onnx.feeds import feeds
from tests.common import loans, quick

pytestmark = pytest.mark.filterwarnings("ignore:X has (.* unseen level|no value)")

FORMAT_1 = Path(__file__).parents[1] / "release" / "fixtures" / "format_1"


def applications(n_rows, seed):
    """Return a table with a column of every kind."""
    X, y, _ = loans(n_rows, seed)
    rng = np.random.default_rng(seed)
    days = pd.to_timedelta(rng.integers(900, size=n_rows), unit="D")
    X = X.assign(
        joined=pd.Timestamp("2020-01-10", tz="Asia/Tokyo") + days,
        waited=days[::-1],
        grade=pd.Categorical(rng.choice([0, 0.1, 2], n_rows)),
        ticket=[f"t{seed}-{i}" if i % 4 else "none" for i in range(n_rows)],
        note=[f"n{seed}-{i}" for i in range(n_rows)],
        blank=np.nan,
        _0=1.0,
    )
    X.loc[::9, "debt"], X.loc[1::13, ["city", "joined", "grade"]] = -8, None
    return X, np.array(["paid", "lost"])[y]


def about(exported):
    (entry,) = exported.metadata_props
    assert entry.key == "epiattn_sklearn"
    return json.loads(entry.value, parse_constant=pytest.fail)


def score(exported, X):
    """Feed a table as the metadata says to, and return the outputs by name."""
    fed = {}
    for column in about(exported)["inputs"]:
        cells = X[column["name"]]
        if column["type"] == "string":
            cells = cells.fillna(column["gap"]).to_numpy(object)
        elif column["kind"] == "date":
            cells = (cells - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
        elif column["kind"] == "span":
            cells = cells.dt.total_seconds().to_numpy()
        else:
            cells = cells.to_numpy(float)
        fed[column["name"]] = cells
    session = InferenceSession(exported.SerializeToString())
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, fed), strict=True))


def strained(model, X):
    """Return the rows, with knots, far numbers, gaps and new levels in some cells."""
    fitted, rng = resolve(model).fitted, np.random.default_rng(0)
    X = X.astype({"age": float, "city": object})
    for name in ("debt", "income", "age"):
        knots = fitted.grid.knots[fitted.grid.slots_of(fitted.schema.names.index(name))]
        odd = [*knots, *np.nextafter(knots, 99), -8, -7, np.nan, 35, -40]
        X.loc[rng.choice(len(X), len(odd), replace=False), name] = odd
    X.loc[:4, "city"] = ["Paris", "oslo", None, " ", "\u0141o\u0301dz\u0301"]
    return X


def assert_explains(found, model, X):
    explanation = explain(model, X)
    size = np.abs(explanation.contributions).max()
    np.testing.assert_allclose(
        found["contributions"], explanation.contributions, 0, 1e-8 * size
    )
    np.testing.assert_allclose(found["relevance"], explanation.relevance, 0, 1e-8)


@pytest.fixture(scope="module")
def selective():
    """All the wrappers at once, their file, and awkward rows."""
    X, y = applications(600, 0)
    inner = quick(
        max_iter=8, special_values={"debt": [-8, -7]}, monotonic_cst={"age": 1}
    )
    with pytest.warns(UserWarning, match="like an ID"):
        search = GridSearchCV(inner, {"dropout": [0.0]}, cv=2).fit(X, y)
    cut = FixedThresholdClassifier(
        FrozenEstimator(search), threshold=0.45, pos_label="lost"
    )
    model = SelectiveClassifier(FrozenEstimator(cut.fit(X, y)), max_error=0.15)
    model.fit(*applications(900, 1))
    stream = io.BytesIO()
    exported = to_onnx(model, stream)
    assert stream.getvalue() == exported.SerializeToString()
    rows = strained(model, applications(1500, 2)[0]).astype({"grade": float})
    rows.loc[10:13, "grade"] = [-0.0, np.float32(0.1).item(), 3, 0.11]
    rows.loc[14:15, "debt"], rows.loc[16, "blank"] = [1.7e308, -1.7e308], 5.0
    rows.loc[17, "_0"] = 2.0
    return model, exported, rows


@pytest.mark.parametrize("n_rows", [1, 1499])
def test_a_selective_classifier_agrees(selective, n_rows):
    model, exported, rows = selective
    rows = rows[:n_rows]
    found = score(exported, rows)
    assert list(found) == [
        *("label", "probabilities", "contributions", "relevance", "novel", "withheld")
    ]
    assert_explains(found, model, rows)
    np.testing.assert_allclose(
        found["probabilities"], model.predict_proba(rows), 0, 1e-9
    )
    assert found["label"].tolist() == model.predict(rows).tolist()
    withheld = model.predict_with_abstain(rows, return_mask=True)[1]
    novel = resolve(model).estimator.predict_uncertainty(rows)["novel"]
    assert found["withheld"].tolist() == withheld.tolist()
    assert found["novel"].tolist() == novel.tolist()
    if n_rows > 1:
        assert 0 < withheld.mean() < 1
        assert 0 < novel.mean() < 0.5
        most_probable = model.classes_[found["probabilities"].argmax(axis=1)]
        assert (found["label"] != most_probable).any()


def test_no_rows_and_infinity(selective):
    _, exported, rows = selective
    assert {len(output) for output in score(exported, rows[:0]).values()} == {0}
    ordinary = rows[~score(exported, rows)["novel"]][:2]
    found = score(exported, ordinary.assign(debt=[np.inf, -np.inf]))
    assert found["novel"].all()
    assert np.isfinite(found["probabilities"]).all()


def test_the_metadata_explains_inputs_and_outputs(selective):
    model, exported, rows = selective
    facts = about(exported)
    inputs = {column["name"]: column for column in facts["inputs"]}
    assert list(inputs) == [i.name for i in exported.graph.input] == list(rows)
    assert inputs["city"]["levels"] == ["Oslo", "Rome", "Łódź"]
    assert inputs["owner"]["levels"] == [0, 1]
    assert (inputs["city"]["others"], inputs["ticket"]["others"]) == ("unseen", "gap")
    assert inputs["debt"]["special_values"] == [-8, -7]
    assert inputs["note"]["kind"] == inputs["blank"]["kind"] == "ignored"
    assert "1970" in inputs["joined"]["unit"]
    assert facts["classes"] == ["lost", "paid"]
    assert facts["relevance"] == resolve(model).estimator.feature_columns_
    assert facts["link"] == "logit"
    found = score(exported, rows)
    output = facts["intercept"] + found["contributions"].sum(axis=1)
    np.testing.assert_allclose(1 / (1 + np.exp(-output)), found["probabilities"][:, 1])


def test_the_file_is_standard_and_names_no_folder(selective):
    exported = selective[1]
    onnx.checker.check_model(exported, full_check=True)
    assert {opset.domain for opset in exported.opset_import} == {"", "ai.onnx.ml"}
    assert not exported.functions
    folder = Path(epiattn_sklearn.__file__).parent
    assert str(folder).encode() not in exported.SerializeToString()


def test_a_file_that_disagrees_is_refused(selective):
    model, exported, _ = selective
    changed = model_of(pickle.loads(pickle.dumps(resolve(model).estimator)))
    changed.shift(1e-4)
    content = exported.SerializeToString()
    with pytest.raises(RuntimeError, match=r"this Epi exactly.*'probabilities'"):
        export._check_agreement(content, changed, None, feeds(changed.schema), "Epi")


@pytest.mark.slow
def test_a_format_1_model_with_draws_and_three_classes_agrees(tmp_path, caplog):
    model = load(FORMAT_1 / "UncertaintyAttentionClassifier.draws.safetensors")
    to_onnx(model, tmp_path / "model.onnx")
    assert not [r for r in caplog.records if r.levelname == "WARNING"]
    rows = strained(model, loans(300, 1)[0])
    found = score(onnx.load(tmp_path / "model.onnx"), rows)
    assert_explains(found, model, rows)
    np.testing.assert_allclose(
        found["probabilities"], model.predict_proba(rows), 0, 1e-8
    )
    np.testing.assert_array_equal(found["label"], model.predict(rows), strict=True)
    assert found["novel"].tolist() == model.predict_uncertainty(rows)["novel"].tolist()


@pytest.mark.slow
def test_an_additive_regressor_of_tiny_numbers_agrees():
    X, _, probability = loans(300)
    model = quick(
        UncertaintyAttentionRegressor,
        architecture="paper",
        variant="stochastic",
        context_columns=[],
    ).fit(X, probability * 1e-9)
    rows = strained(model, loans(300, 1)[0])
    exported = to_onnx(model)
    found = score(exported, rows)
    assert list(found) == [
        *("prediction", "contributions", "relevance", "novel", "std", "intervals")
    ]
    assert_explains(found, model, rows)
    np.testing.assert_allclose(found["prediction"], model.predict(rows), 0, 1e-17)
    total = about(exported)["intercept"] + found["contributions"].sum(axis=1)
    np.testing.assert_allclose(total, found["prediction"], 0, 1e-17)
    np.testing.assert_allclose(found["std"], model.predict(rows, return_std=True)[1])
    reach = found["std"][:, None] * about(exported)["intervals"]["0.9"]
    ends = found["prediction"][:, None] + reach
    expected, is_whole = (
        model.predict_interval(rows, 0.9),
        ~explain(model, rows).inferred.any(axis=1),
    )
    np.testing.assert_allclose(ends[is_whole], expected[is_whole], 0, 1e-16)
    np.testing.assert_allclose(found["intervals"][:, 2], expected, 0, 1e-16)


def damaged(X, seed=0):
    """Return a copy in which some cells are missing, unseen or ten times too large."""
    X, rng = X.copy(), np.random.default_rng(seed)
    for name in X:
        lot = rng.random(len(X))
        X[name] = X[name].mask(lot < 0.05)
        if X[name].dtype == float:
            X.loc[lot > 0.95, name] *= 10
        elif pd.api.types.is_string_dtype(X[name].dropna()):
            X.loc[lot > 0.95, name] = "unseen"
    X.loc[X.index[1:2]] = X[1:2].mask(np.ones((1, X.shape[1]), dtype=bool))
    return X


def related(n_rows, seed):
    """Return columns that tell of one another, and the number that they all follow."""
    rng = np.random.default_rng(seed)
    size = rng.normal(size=n_rows)
    near = size + rng.normal(0, 0.2, (8, n_rows))
    days = pd.to_timedelta((100 * near[4]).round(), unit="D")
    X = pd.DataFrame(
        {
            "width": near[0] + 5,
            "weight": np.exp(near[1]),
            "price": np.where(rng.random(n_rows) < 0.1, -8, near[2] + 5),
            "base": near[3] / 4,
            "made": pd.Timestamp("2020-01-10", tz="UTC") + days,
            "band": np.where(
                near[5] > 0.5, "high", np.where(near[5] > 0, "mid", "low")
            ),
            "shop": [f"s{shop}" for shop in (near[6] * 6).astype(int)],
            "side": np.where(near[7] > 0, "left", "right"),
        }
    )
    return X, size + rng.normal(0, 0.5, n_rows)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "columns", "target", "arguments"),
    [
        pytest.param(
            UncertaintyAttentionRegressor,
            slice(None),
            np.exp,
            {
                "loss": "poisson",
                "offset_column": "base",
                "monotonic_cst": {"width": 1},
                "special_values": {"price": [-8]},
            },
            id="every kind of column, under a log link",
        ),
        pytest.param(
            UncertaintyAttentionClassifier,
            slice("base"),
            np.signbit,
            {"cell_error_rate": 0.02, "impute": ["width", "weight"]},
            id="numbers alone",
        ),
        pytest.param(
            SelfEpiAttentionClassifier,
            slice("band", None),
            lambda size: np.digitize(size, [-0.5, 0.5]),
            {},
            id="levels alone, and three classes",
        ),
    ],
)
def test_damaged_rows_agree(kind, columns, target, arguments):
    X, size = related(500, 0)
    model = quick(kind, **arguments).fit(X.loc[:, columns], target(size))
    exported, rows = to_onnx(model), related(300, 1)[0].loc[:, columns]
    whole, rows = rows, damaged(rows).assign(**rows.filter(["base"]))
    cells = uncertain_cells(model, rows)
    assert {"missing", "conflict" if "width" in rows else "unseen"} <= {*cells["kind"]}
    alone = [rows.loc[[own.index[-1]]] for _, own in cells.groupby("kind")]
    for batch in (rows, whole[:1], *alone):
        found = score(exported, batch)
        assert_explains(found, model, batch)
        novel = model.predict_uncertainty(batch)["novel"]
        assert found["novel"].tolist() == novel.tolist()
        if is_classifier(model):
            expected = {"probabilities": model.predict_proba(batch)}
        else:
            levels = map(float, about(exported)["intervals"])
            ends = np.stack([model.predict_interval(batch, v) for v in levels], axis=1)
            prediction, std = model.predict(batch, return_std=True)
            expected = {"prediction": prediction, "std": std, "intervals": ends}
        for name, own in expected.items():
            np.testing.assert_allclose(found[name], own, 1e-8, 1e-9, err_msg=name)


class GatherElements(OpRun):
    """Up to onnx 1.20, the reference's own misreads a table of over 64 entries."""

    def _run(self, data, indices, axis=None):
        return (np.take_along_axis(data, indices, axis),)


@pytest.mark.slow
def test_a_tuned_threshold_and_a_gap_among_numeric_levels_in_the_reference_runtime():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"x": rng.normal(size=300), "grade": rng.choice([1, 2, np.nan], 300)}
    )
    y = np.where(X["x"] + 2 * X["grade"].isna() + rng.logistic(size=300) > 2, "a", "b")
    network = quick(categorical_features=["grade"], n_estimators=1).fit(X, y)
    # The scorer's class is the first, where a threshold's is by default the second.
    scoring = make_scorer(f1_score, pos_label="a")
    tuned = TunedThresholdClassifierCV(
        network, scoring=scoring, cv="prefit", refit=False
    )
    assert (tuned.fit(X, y).predict(X) != network.predict(X)).any()
    exported, fed = to_onnx(tuned), {name: X[name].to_numpy() for name in X}
    np.testing.assert_array_equal(score(exported, X)["label"], tuned.predict(X))
    with np.errstate(all="ignore"):
        reference = ReferenceEvaluator(exported, new_ops=[GatherElements])
        (found,) = reference.run(["probabilities"], fed)
    np.testing.assert_allclose(found, network.predict_proba(X), atol=1e-9)


def test_what_cannot_be_exported_is_named(fitted, path):
    class Mine(EpiAttentionClassifier):
        pass

    epi, (X, y, _) = fitted["EpiAttentionClassifier"], loans(300)
    linear = FrozenEstimator(LogisticRegression().fit(X[["debt"]], y))
    refused = {
        "Pipeline": FrozenEstimator(make_pipeline(epi)),
        "Mine": Mine(),
        "SequenceAttentionClassifier": SequenceAttentionClassifier(),
        "LogisticRegression": SelectiveClassifier(linear, max_error=0.9).fit(
            X[["debt"]], y
        ),
    }
    for name, model in refused.items():
        with pytest.raises(TypeError, match=f"Cannot export a {name}:"):
            to_onnx(model, path)
    with pytest.raises(NotFittedError):
        to_onnx(quick(), path)
    with pytest.raises(TypeError, match="model first"):
        to_onnx(path, epi)
    assert not path.exists()


def test_names_and_levels_that_onnx_cannot_hold():
    X, y, _ = loans(60)
    with pytest.raises(ValueError, match=r"column called 'label'.*Rename"):
        to_onnx(quick().fit(X.rename(columns={"age": "label"}), y))
    with pytest.raises(ValueError, match=r"'city' has the level.*cannot carry"):
        to_onnx(quick().fit(X.assign(city=X.city.replace("Rome", "Ro\0me")), y))


def test_a_missing_extra_is_named(fitted, monkeypatch):
    monkeypatch.setattr(export, "find_spec", lambda name: name != "onnxscript")
    with pytest.raises(ImportError, match=r"needs onnxscript.*\[onnx\]"):
        to_onnx(fitted["EpiAttentionClassifier"])


def test_a_torch_too_old_to_export_is_named(fitted, monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.6.0+cpu"))
    with pytest.raises(ImportError, match=r"torch 2.9 or later, found 2.6.*\[onnx\]"):
        to_onnx(fitted["EpiAttentionClassifier"])


@pytest.mark.parametrize(
    ("levels", "kind", "fed"),
    [
        ([2**60, 2**60 + 1], "string", [str(2**60), str(2**60 + 1)]),
        ([1, "a"], "string", ["1", "a"]),
        (["01", "1"], "string", ["01", "1"]),
        (pd.to_datetime(["1970-01-02", "1970-01-03"]), "float64", [86400, 172800]),
    ],
)
def test_unusual_levels_stay_apart(levels, kind, fed):
    X, y, _ = loans(60)
    X["city"] = np.array([*levels], dtype=object)[y]
    model = quick(categorical_features=["city"]).fit(X, y)
    feed = feeds(model_of(model).schema)[3]
    assert feed.description["type"] == kind
    assert feed.description["levels"] == fed
    codes = dict(zip(feed.keys.tolist(), feed.values, strict=True))
    assert [codes[key] for key in fed] == [0, 1]


@pytest.mark.parametrize(
    ("classes", "stored"),
    [
        (np.array([1, 2], dtype=object), np.array([1, 2])),
        (np.array([False, True]), np.array([False, True])),
        (np.array([1, 2], dtype=np.float32), np.array([1.0, 2.0])),
        (np.array(["2020-01-01"], "M8[D]"), np.array(["2020-01-01"], dtype=object)),
    ],
)
def test_labels_keep_their_type_where_onnx_has_it(classes, stored):
    np.testing.assert_array_equal(export._storable(classes), stored, strict=True)
