"""Nothing that is written holds a line for each row, or a value of a few rows."""

import copy
import io
import pickle
import re
import zipfile
from functools import cache

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import skops.io
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import epiattn_sklearn as epi
from epiattn_sklearn._estimators.base import model_of
from epiattn_sklearn.metrics import actual_vs_expected
from tests.common import loans, quick
from tests.release.make_fixtures import FIXTURES

N_ROWS = 1200
#: The longest axis of a stored array, which is that of the covariance.
CAP = 750


def people():
    """Return rows whose numbers are all distinct. The first is the mayor's."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "wealth": rng.lognormal(10, 0.5, N_ROWS),
            "debt": rng.uniform(2e4, 9e4, N_ROWS),
            "job": rng.choice(["clerk", "nurse", "cook"], N_ROWS),
        }
    )
    signal = 2 * (np.log(X.wealth) - 10) - (X.debt - 5e4) / 2e4 + (X.job == "cook")
    cost = 5e4 + 3e3 * (signal + rng.normal(size=N_ROWS))
    time = 1e4 + 1e4 * rng.exponential(np.exp(-signal / 2))
    X.loc[0], cost[0], time[0] = (7654321.123, 12345.678, "Mayor"), 98765.432, 876543.21
    outcomes = {"label": signal > rng.logistic(size=N_ROWS), "cost": cost, "time": time}
    return X, pd.DataFrame(outcomes | {"event": rng.random(N_ROWS) < 0.7})


X, Y = people()
EVENTS = Y[["event", "time"]]
# A subject's repeated reading is still one subject's.
SEQUENCES = np.repeat(X[["wealth", "debt"]].to_numpy()[:, None], 6, axis=1)
READINGS = pd.DataFrame(
    {"id": X.index, "time": Y.time, "variable": "wealth", "value": X.wealth}
)
NUMBERS = np.column_stack([X.wealth, X.debt, Y.cost, Y.time])


def small(name, **arguments):
    return quick(getattr(epi, name), max_iter=1, **arguments)


def card(name, network):
    return getattr(epi, name)(small(network), max_pairs=1, random_state=0)


def in_chunks(model, y):
    for rows in np.split(np.arange(N_ROWS), [300]):
        model.partial_fit(X.iloc[rows], y.iloc[rows])
    return model


TARGETS = {"Classifier": Y.label, "Regressor": Y.cost, "Survival": EVENTS}
FITS = {
    name: lambda name=name, y=y: small(name).fit(X, y)
    for kind, y in TARGETS.items()
    for family in ("EpiAttention", "SelfEpiAttention", "UncertaintyAttention")
    if hasattr(epi, name := family + kind)
} | {
    "ScorecardClassifier": lambda: card(
        "ScorecardClassifier", "EpiAttentionClassifier"
    ).fit(X, Y.label),
    "ScorecardRegressor": lambda: card(
        "ScorecardRegressor", "EpiAttentionRegressor"
    ).fit(X, Y.cost),
    "SelectiveClassifier": lambda: epi.SelectiveClassifier(
        FrozenEstimator(fitted("EpiAttentionClassifier")), max_error=0.3
    ).fit(X, Y.label),
    "SequenceAttentionClassifier": lambda: small("SequenceAttentionClassifier").fit(
        SEQUENCES, Y.label
    ),
    "SequenceBinner": lambda: epi.SequenceBinner(n_steps=1).fit(READINGS),
    "SiameseEpiAttentionEncoder": lambda: epi.SiameseEpiAttentionEncoder(
        max_iter=1, random_state=0
    ).fit(X, Y.label),
    "median": lambda: small("EpiAttentionRegressor", loss="absolute_error").fit(
        X, Y.cost
    ),
    "paper": lambda: small("EpiAttentionClassifier", architecture="paper").fit(
        X, Y.label
    ),
    "stream": lambda: in_chunks(small("UncertaintyAttentionRegressor"), Y.cost),
    "at a time": lambda: fitted("EpiAttentionSurvival").at(2e4),
}


@cache
def fitted(name):
    return FITS[name]()


def saved(model):
    epi.save(model, file := io.BytesIO())
    return file.getvalue()


def unzipped_skops(model):
    archive = zipfile.ZipFile(io.BytesIO(skops.io.dumps(model)))
    # The schema also has the objects' addresses, as whole numbers.
    parts = map(archive.read, archive.namelist())
    return b"".join(re.sub(rb'"__id__": \d+', b"", part) for part in parts)


def assert_no_value_in(content, numbers=NUMBERS, rtol=1e-9):
    """Read the bytes as text and as floats of each kind, from every position."""
    text = np.array(re.findall(rb"\d+\.?\d*(?:e[+-]\d+)?", content), dtype=float)
    floats = {
        kind: np.concatenate(
            [
                np.frombuffer(content, kind, len(content) // size - 1, start)
                for start in range(size)
            ]
        )
        for kind, size in (("<f8", 8), (">f8", 8), ("<f4", 4))
    }
    with np.errstate(invalid="ignore"):
        found = np.sort(np.concatenate([text, floats["<f8"], floats[">f8"]]))
    # ONNX graphs hold halves of the knots.
    for wanted in numbers.ravel(), numbers.ravel() / 2:
        first, last = (found.searchsorted(wanted * (1 + v)) for v in (-rtol, rtol))
        assert wanted[first < last].tolist() == []
    # With fewer digits, some of so many numbers would be found by chance.
    assert not np.isin(numbers[0].astype("f4"), floats["<f4"]).any()
    assert not np.isclose(text[:, None], numbers[0], rtol=5e-6, atol=0).any()


def test_the_search_finds_a_value_however_it_is_written():
    value = NUMBERS[0, 0]
    for content in (
        pickle.dumps([float(value), "padding"]),
        b"odd" + np.float32([0, value, 0, 0]).tobytes(),
        b"odd" + np.array([0, NUMBERS[7, 2], 0]).tobytes(),
        f"WHEN wealth < {value:.6g} THEN".encode(),
    ):
        with pytest.raises(AssertionError):
            assert_no_value_in(content)


def test_every_estimator_is_covered():
    public = {name for name in epi.__all__ if hasattr(getattr(epi, name), "fit")}
    assert public <= FITS.keys()


@pytest.mark.parametrize("write", [saved, pickle.dumps, unzipped_skops])
@pytest.mark.parametrize("name", FITS)
def test_a_file_holds_no_value_of_a_row(name, write):
    assert_no_value_in(write(fitted(name)))


@pytest.mark.parametrize("name", FITS)
def test_no_array_grows_with_the_rows(name):
    content = saved(fitted(name))
    for key, array in safetensors.numpy.load(content).items():
        assert max(array.shape, default=0) <= CAP, key
    # Nor do rows hide in a list: the header, with all the plain values, is short.
    assert content[: int.from_bytes(content[:8], "little")].count(b",") < 2 * N_ROWS


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["UncertaintyAttentionRegressor", "ScorecardClassifier", "SelectiveClassifier"],
)
def test_a_graph_holds_no_value_of_a_row(name):
    assert_no_value_in(epi.to_onnx(fitted(name)).SerializeToString())


@pytest.mark.parametrize("name", ["ScorecardClassifier", "ScorecardRegressor"])
def test_a_scorecard_has_no_line_and_its_query_no_value_of_a_row(name):
    assert_no_value_in(epi.to_sql(fitted(name), "people", dialect="sqlite").encode())
    frame = fitted(name).to_frame()
    own = frame[frame.term.isin(X.columns)]
    assert not own.rows.between(1, 4).any()
    assert own.level.str.contains("Mayor").sum() == 1


def test_a_scorecard_cuts_whole_numbers_and_dates_where_no_few_rows_lie():
    days = np.arange(300) // 2
    rows = pd.DataFrame({"days": days, "date": pd.to_datetime(days, unit="D")})
    for column in rows:
        model = card("ScorecardRegressor", "SelfEpiAttentionRegressor")
        edges = model.fit(rows[[column]], days).to_frame().upper.dropna()[:-1]
        assert len(edges) > 3
        assert (
            not edges.astype(rows[column].dtype if column == "date" else float)
            .isin(rows[column])
            .any()
        )


@pytest.mark.parametrize(
    ("name", "y", "arguments"),
    [
        ("EpiAttentionRegressor", Y.cost, {}),
        ("EpiAttentionSurvival", EVENTS, {"horizon": 2e4}),
    ],
)
def test_a_report_shows_nothing_of_a_few_rows(name, y, arguments):
    report = epi.model_report(fitted(name), X, y, by="job", **arguments)
    page = re.sub(r"base64,[^\"]*|(?<=\d),(?=\d{3})", "", report.to_html())
    assert_no_value_in(page.encode())
    for frame in report.groups, report.balance, report.calibration:
        assert frame.rows.min() >= 5
        assert "Mayor" not in frame.to_string()
    assert len(report.groups.loc["job"].index.unique("group")) == 3
    with pytest.raises(ValueError, match="at least 5 rows"):
        epi.model_report(fitted(name), X[:9], y[:9], sample_weight=np.arange(9) > 4)


def test_the_ranges_of_a_table_are_rounded_outwards():
    numbers = np.r_[0:99, 1234]
    by = pd.DataFrame(
        {"n": numbers, "day": pd.to_datetime(numbers, unit="D", utc=True)}
    )
    table = actual_vs_expected(numbers % 2, np.full(100, 0.5), by)
    assert table.loc["n"].index[-1].endswith(" to 2000")
    assert table.loc["day"].index[-1].endswith(" to 1975-06-24")
    ends = np.array([label.split(" to ") for label in table.loc["n"].index], float)
    assert not np.isin(ends, numbers).any()
    assert np.isin(numbers, [n for a, b in ends for n in numbers if a < n < b]).all()


@pytest.mark.parametrize(
    "name",
    ["SelfEpiAttentionRegressor", "EpiAttentionClassifier", "EpiAttentionSurvival"],
)
def test_a_level_of_one_row_has_no_term(name):
    model = fitted(name).at(2e4) if "Survival" in name else fitted(name)
    terms = model.explain(X).to_frame().job
    assert terms[0] == 0
    assert terms[1:].all()


def test_a_stream_gives_that_level_a_term_once_more_rows_have_it():
    model = small("SelfEpiAttentionRegressor").partial_fit(X, Y.cost)
    assert model.partial_fit(X, Y.cost).explain(X[:1]).to_frame().job[0] == 0
    model.partial_fit(X.assign(job=X.job.mask(X.index < 50, "Mayor")), Y.cost)
    assert model.explain(X[:1]).to_frame().job[0] != 0


@pytest.mark.parametrize("name", ["EpiAttentionRegressor", "ScorecardRegressor"])
def test_the_covariance_does_not_single_that_row_out(name):
    model = model_of(fitted(name))
    basis, root = model.covariance.basis(model), model.covariance.roots[0, :, 0]
    products = np.linalg.inv(root.astype(float) @ root.T) - np.diag(1 / basis.variances)
    flags = 1 + np.flatnonzero(basis.functions.is_flag[basis.joint])
    # Counts of rows: of each level, and of those that have none.
    counts = products[0, flags] / products[0, 0] * N_ROWS
    assert np.sort(np.append(counts, N_ROWS - counts.sum()))[:2] == pytest.approx(
        [0, 0], abs=0.1
    )


def test_the_histogram_does_not_tell_where_a_lone_value_lies():
    first, second = (
        small("EpiAttentionRegressor").fit(X.replace(X.wealth[0], wealth), Y.cost)
        for wealth in (7.6e6, 7.7e6)
    )
    for part in "knots", "basis.":
        np.testing.assert_array_equal(stored(first, part), stored(second, part))


@pytest.mark.parametrize("name", ["paper", "SiameseEpiAttentionEncoder"])
@pytest.mark.parametrize("others", [X.wealth, 0 * X.wealth], ids=["spread", "zeros"])
def test_nor_do_the_mean_and_the_variance_behind_a_line(name, others):
    first, second = (
        clone(fitted(name)).fit(X.assign(wealth=np.r_[huge, others[2:]]), Y.label)
        for huge in ([7.6e8, 5.1e6], [7.7e8, 5.2e6])
    )
    for part in "knots", "basis.":
        np.testing.assert_array_equal(stored(first, part), stored(second, part))


def stored(model, part):
    arrays = safetensors.numpy.load(saved(model))
    return np.concatenate([arrays[k].ravel() for k in sorted(arrays) if part in k])


def is_among(numbers, others):
    return np.isclose(np.asarray(numbers)[:, None], others, rtol=1e-9, atol=0).any(1)


def test_stored_uncertainties_do_not_show_who_took_part():
    model = small("UncertaintyAttentionClassifier", early_stopping=False)
    model.fit(X[:200], Y.label[:200])
    found = model.predict_uncertainty(X[:200])
    found["probability"] = 1 - model.predict_proba(X[:200]).max(axis=1)
    for name in ("probability", "std", "epistemic"):
        assert not is_among(found[name], stored(model, f"_doubts/{name}")).any()


def test_stored_errors_do_not_give_y_back():
    model = small("UncertaintyAttentionRegressor", early_stopping=False)
    model.fit(X[:200], Y.cost[:200])
    prediction, std = model.predict(X[:200], return_std=True)
    kept, errors = stored(model, "_errors"), Y.cost[:200] - prediction
    for numbers in errors / model_of(model).objective.unit, errors / std:
        assert not is_among(numbers, kept).any()


@pytest.mark.parametrize("error", [0.3, {True: 0.3, False: 0.3}])
def test_a_certified_threshold_is_no_rows_probability(error):
    model = epi.SelectiveClassifier(
        fitted("EpiAttentionClassifier"), max_error=error, max_miss={True: 0.1}
    )
    model.set_params(estimator=FrozenEstimator(model.estimator)).fit(X, Y.label)
    assert model.certified_
    top = model.predict_proba(X).max(axis=1)
    assert np.abs(top[:, None] - model.thresholds_).min() > 1e-6


def test_training_relevance_stays_in_memory_and_is_never_written():
    rows, y, _ = loans(100)
    search = GridSearchCV(make_pipeline(quick()), {}, cv=2).fit(rows, y)
    model = search.best_estimator_[-1]
    twin = copy.deepcopy(search).best_estimator_[-1]
    np.testing.assert_allclose(twin.feature_relevance_, model.feature_relevance(rows))
    np.testing.assert_array_equal(twin.predict_proba(rows), model.predict_proba(rows))
    for loaded in (
        epi.load(io.BytesIO(saved(model))),
        pickle.loads(pickle.dumps(search)).best_estimator_[-1],
        skops.io.loads(skops.io.dumps(model), trusted=[type(model)]),
    ):
        with pytest.raises(AttributeError, match=r"Call feature_relevance\(X\)"):
            loaded.feature_relevance_  # noqa: B018
    assert model.feature_relevance_.shape == (100, 3)


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("EpiAttentionClassifier.codes", "_doubts"),
        ("UncertaintyAttentionRegressor.claims", "_errors"),
    ],
)
def test_an_old_file_opens_whole_and_loses_its_rows_when_saved_again(name, part):
    file = FIXTURES / "format_3" / f"{name}.safetensors"
    old, model = safetensors.numpy.load_file(file), epi.load(file)
    again = epi.load(io.BytesIO(content := saved(model)))
    np.testing.assert_array_equal(
        model.feature_relevance_, old["model/feature_relevance_"]
    )
    assert b"feature_relevance_" not in content
    of_rows = np.concatenate(
        [v for k, v in old.items() if part in k and "weight" not in k]
    )
    values, counts = np.unique(of_rows, return_counts=True)
    assert not is_among(values[counts < 5], stored(again, part)).any()
    assert saved(again) == content
    rows = pd.read_json(file.with_name("rows.json"))
    np.testing.assert_array_equal(again.predict(rows), model.predict(rows))
