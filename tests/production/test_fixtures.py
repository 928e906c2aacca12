"""Models that earlier releases wrote still give their outputs."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from epiattn_sklearn import load
from tests.production.make_fixtures import ALL_NAMES, CURRENT, FIXTURES, any_outputs

READERS = {".safetensors": load, ".pickle": lambda p: pickle.loads(p.read_bytes())}
FILES = sorted(p for p in FIXTURES.glob("format_*/*") if p.suffix in READERS)


def test_the_current_format_has_its_fixtures():
    expected = {CURRENT / f"{name}{suffix}" for name in ALL_NAMES for suffix in READERS}
    assert expected <= set(FILES), "run python -m tests.production.make_fixtures"


@pytest.mark.parametrize("file", FILES, ids=lambda p: f"{p.parent.name}/{p.name}")
def test_a_fixture_gives_its_recorded_outputs(file):
    model = READERS[file.suffix](file)
    assert type(clone(model)).__name__ == file.stem
    rows = pd.DataFrame(json.loads(file.with_name("rows.json").read_text()))
    found = any_outputs(model, rows)
    for name, expected in json.loads(file.with_suffix(".json").read_text()).items():
        if found[name].dtype.kind == "f":
            # Another processor may round differently.
            np.testing.assert_allclose(found[name], expected, 0, 1e-9, err_msg=name)
        else:
            assert found[name].tolist() == expected, name
