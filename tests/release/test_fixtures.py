"""What earlier releases wrote still opens, and gives its outputs."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.base import clone

import epiattn_sklearn
from epiattn_sklearn import load
from tests.common import loans
from tests.release.make_fixtures import (
    ALL_NAMES,
    CASES_ONLY,
    CURRENT,
    FIXTURES,
    any_outputs,
    result_numbers,
)

# As users write it. skops compares these classes' modules with those in the file.
TRUSTED = [getattr(epiattn_sklearn, name) for name in ALL_NAMES + CASES_ONLY]
READERS = {
    ".safetensors": load,
    ".pickle": lambda path: pickle.loads(path.read_bytes()),
    ".skops": lambda path: skops.io.load(path, trusted=TRUSTED),
}


def each_file(pattern):
    files = sorted(
        p for p in FIXTURES.glob(f"format_*/{pattern}") if p.suffix in READERS
    )
    ids = [file.relative_to(FIXTURES).as_posix() for file in files]
    return pytest.mark.parametrize("file", files, ids=ids)


def recorded(file):
    return json.loads(file.with_suffix(".json").read_text())


def test_the_current_format_has_its_fixtures():
    absent = [name for name in ALL_NAMES if not (CURRENT / f"{name}.pickle").exists()]
    assert not absent, "run python -m tests.release.make_fixtures"
    assert all(any(CURRENT.glob(f"{name}.*.pickle")) for name in CASES_ONLY)


@each_file("*")
def test_a_model_gives_its_recorded_outputs(file):
    model = READERS[file.suffix](file)
    assert type(clone(model)).__name__ == file.name.partition(".")[0]
    rows = pd.DataFrame(json.loads(file.with_name("rows.json").read_text()))
    found = any_outputs(model, rows)
    for name, expected in recorded(file).items():
        if found[name].dtype.kind == "f":
            # Another processor may round differently.
            np.testing.assert_allclose(found[name], expected, 0, 1e-9, err_msg=name)
        else:
            assert found[name].tolist() == expected, name


@each_file("*.stream.*")
def test_a_model_saved_in_mid_stream_goes_on_learning(file):
    model = READERS[file.suffix](file)
    X, y, truth = loans(3000, seed=2)
    before = np.abs(model.predict_proba(X)[:, 1] - truth).mean()
    after = np.abs(model.partial_fit(X, y).predict_proba(X)[:, 1] - truth).mean()
    assert model.n_iter_ == 3
    assert after < 0.6 * before


@pytest.mark.skipif(
    pd.__version__.startswith("2."),
    reason="results hold frames pickled by pandas 3, which pandas 2 cannot read",
)
@each_file("results/*")
def test_a_pickled_result_gives_its_recorded_numbers(file):
    result = READERS[file.suffix](file)
    assert type(result).__name__ == file.name.partition(".")[0]
    np.testing.assert_allclose(result_numbers(result), recorded(file), 0, 1e-12)
