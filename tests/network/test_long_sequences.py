"""Long sequences cost in proportion to their steps."""

import numpy as np
import pytest

from epiattn_sklearn import SequenceAttentionClassifier


@pytest.fixture(scope="module")
def model():
    X = np.random.default_rng(0).normal(size=(60, 4, 2))
    model = SequenceAttentionClassifier(n_estimators=1, max_iter=1, random_state=0)
    return model.set_params(variant="ua+").fit(X, X[:, -1, 0] > 0)


def test_the_lstms_take_steps_in_proportion_to_the_length(model):
    counts = []

    def count(module, inputs):
        counts[-1] += inputs[0].shape[1]

    with model._model.network.readers[0].register_forward_pre_hook(count):
        for n_steps in 50, 500:
            counts.append(0)
            model.predict_proba(np.ones((66, n_steps, 2)))
    assert 0 < counts[1] <= 10 * counts[0]


def test_rows_attended_to_in_lots_get_the_answers_that_they_get_alone(model):
    rng = np.random.default_rng(0)
    rows = [rng.normal(size=(n_steps, 2)) for n_steps in (900, 3, 40, 700, 1)]
    together = model.explain(rows)
    np.testing.assert_allclose(together.probability, model.predict_proba(rows))
    for i, row in enumerate(rows):
        alone = model.explain([row])
        for name in "contributions", "relevance_std", "step_relevance":
            found = getattr(together, name)[i]
            np.testing.assert_allclose(
                found[: len(row)], getattr(alone, name)[0], atol=1e-12
            )
            assert not found[len(row) :].any()


def test_a_slow_pass_shows_a_progress_bar(model, monkeypatch, capsys):
    monkeypatch.setattr("epiattn_sklearn._base.messages._PATIENCE", 0)
    model.predict(np.ones((130, 50, 2)))
    assert "Sequences" in capsys.readouterr().err
