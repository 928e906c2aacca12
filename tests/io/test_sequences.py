"""Saved files of the sequence classifier, the binner and the Siamese encoder."""

import numpy as np
from sklearn.base import clone
from sklearn.compose import make_column_selector

from epiattn_sklearn import SiameseEpiAttentionEncoder, load, save
from tests.common import loans
from tests.release.make_fixtures import any_outputs, fit_others


def test_a_round_trip_keeps_outputs_and_arguments(tmp_path):
    rows = loans(12, seed=1)[0]
    for name, model in fit_others().items():
        save(model, tmp_path / name)
        loaded = load(tmp_path / name)
        assert clone(loaded).get_params() == model.get_params()
        np.testing.assert_equal(any_outputs(loaded, rows), any_outputs(model, rows))


def test_the_encoders_specs_are_saved_as_resolved(tmp_path):
    X, y, _ = loans(100)
    spec = make_column_selector("city")
    encoder = SiameseEpiAttentionEncoder(
        context_columns=spec, max_iter=1, random_state=0
    )
    encoder.fit(X, y)
    save(encoder, tmp_path / "encoder")
    loaded = load(tmp_path / "encoder")
    assert loaded.context_columns == ["city"]
    assert loaded.context_embedding("city").equals(encoder.context_embedding("city"))
