import gc
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit

from epiattn_sklearn import (
    EpiAttentionClassifier,
    SelfEpiAttentionClassifier,
    UncertaintyAttentionClassifier,
    load,
    save,
)
from epiattn_sklearn.datasets import make_context_switch
from tests.common import NAMES, fit_each, loans

os.environ.setdefault("MPLBACKEND", "Agg")

ROOT = Path(__file__).parents[1]
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


def pytest_collection_finish():
    # Or every full collection walks the million objects that the imports made.
    gc.freeze()


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data sets. CI must have it; elsewhere tests skip."""
    folder = Path(os.environ.get("EPIATTN_DATA", ROOT.parent / "shared" / "data"))
    if not (folder / "bank_marketing").is_dir():
        reason = f"no data sets in {folder}; set EPIATTN_DATA to their folder"
        if os.environ.get("EPIATTN_REQUIRE_DATA"):
            pytest.fail(reason)
        pytest.skip(reason)
    return folder.resolve()


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        required = os.environ.get("EPIATTN_REQUIRE_BROWSER")
        (pytest.fail if required else pytest.skip)("chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


def _make_table(n_rows, seed=0, n_classes=2):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.normal(50, 10, n_rows),
            "site": rng.choice(["north", "south", "west"], n_rows),
            "dose": rng.exponential(2, n_rows),
            "smoker": rng.random(n_rows) < 0.3,
            "noise": rng.normal(size=n_rows),
        },
        index=rng.permutation(n_rows) + 1000,
    )
    signal = np.where(X.site == "north", X.dose - 2, (X.age - 50) / 4) + X.smoker
    y = rng.binomial(n_classes - 1, expit(signal))
    X.loc[rng.random(n_rows) < 0.1, "dose"] = np.nan
    return X, np.array(["no", "yes", "zero"])[y]


@pytest.fixture(scope="session")
def make_table():
    """A maker of mixed tables, in which the site decides which number matters."""
    return _make_table


@pytest.fixture
def table():
    return _make_table(200)


@pytest.fixture(
    scope="session",
    params=[
        EpiAttentionClassifier,
        SelfEpiAttentionClassifier,
        UncertaintyAttentionClassifier,
    ],
    ids=["epi", "self", "uncertainty"],
)
def classifier(request):
    return request.param


@pytest.fixture(autouse=True, scope="session")
def _hear_ctrl_c():
    """A job in the background starts with the signal ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(scope="session")
def small():
    """Three numbers and two text columns, with gaps, and labels of 2 and 3 classes."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((300, 3)), columns=["a", "b", "c"])
    X.insert(1, "site", rng.choice(["north", "south", "west"], 300))
    X["plan"] = rng.choice(["basic", "plus"], 300)
    score = 2 * np.where(X["site"] == "north", X["a"], X["b"]) + rng.logistic(size=300)
    X.loc[::7, "b"], X.loc[2::11, "site"] = np.nan, None
    three = np.array(["low", "mid", "top"])[np.digitize(score, [-1, 1])]
    return X.set_axis(X.index[::-1] + 1000), {2: np.where(score > 0, 1, 0), 3: three}


@pytest.fixture(scope="session")
def epi(small):
    """A classifier fitted on `small`, by the number of classes."""
    X, labels = small
    return {
        count: EpiAttentionClassifier(max_iter=15, random_state=0).fit(X, y)
        for count, y in labels.items()
    }


@pytest.fixture(scope="session")
def switch():
    """A well-trained classifier, and new rows, where `g` decides what matters."""
    train = make_context_switch(6000, random_state=0)
    model = EpiAttentionClassifier(n_estimators=2, max_iter=40, random_state=0)
    return model.fit(train.data, train.target), make_context_switch(600, random_state=1)


@pytest.fixture(scope="session")
def awkward():
    """A classifier and its rows, with dates, gaps and text that looks like markup."""
    rng = np.random.default_rng(0)
    days = pd.to_timedelta(rng.integers(900, size=120), unit="D")
    X = pd.DataFrame(
        {
            "cost $": rng.standard_normal(120),
            r"$\oops{$ <b>": rng.standard_normal(120),
            "joined": pd.Timestamp("2020-01-10") + days,
            "waited": days[::-1],
            "_band $": rng.choice([r"$\bad{$", "$5", "_low", "<A10"], 120),
            "member": rng.random(120) < 0.5,
        }
    )
    y = np.where(X["cost $"] + rng.logistic(size=120) > 0, r"$\yes{$", "_no")
    X.loc[::5, ["cost $", "joined", "_band $"]] = None
    return EpiAttentionClassifier(max_iter=3, random_state=0).fit(X, y), X, y


@pytest.fixture(scope="session")
def fitted():
    """A fitted model of each class. Copy one before changing it."""
    return fit_each()


@pytest.fixture(params=NAMES)
def model(request, fitted):
    return fitted[request.param]


@pytest.fixture(scope="session")
def rows():
    return loans(40, seed=1)[0]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def reopen(path):
    """A function that saves a model and loads it again."""

    def reopen(model):
        save(model, path)
        return load(path)

    return reopen


def _arrow(columns):
    return pa.table({k: pa.array(v, from_pandas=True) for k, v in columns.items()})


def _polars(columns):
    # Late, so that the device tests run on a GPU machine that lacks it.
    import polars

    return polars.from_arrow(_arrow(columns))


LIBRARIES = {
    "pandas": pd.DataFrame,
    "object": lambda columns: pd.DataFrame(columns, dtype=object),
    "nullable": lambda columns: pd.DataFrame(
        {name: pd.array(cells) for name, cells in columns.items()}
    ),
    "arrow": lambda columns: _arrow(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda columns: _polars(columns),
}


@pytest.fixture(params=LIBRARIES, scope="session")
def frame(request):
    """Build a frame of one library from lists of Python values."""
    return lambda **columns: LIBRARIES[request.param](columns)


@pytest.fixture(scope="session")
def libraries():
    return list(LIBRARIES.values())
