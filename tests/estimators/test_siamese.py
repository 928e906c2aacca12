import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist, squareform
from sklearn.base import clone
from sklearn.compose import make_column_selector
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from skorch.callbacks import Callback

from epiattn_sklearn import SiameseEpiAttentionEncoder
from epiattn_sklearn._glm.objectives.pairs import contrast_blocks, contrastive_loss
from tests.common import CtrlC


def recordings(n_rows, seed=0):
    """Sites A and B record the label early, C and D late. Elsewhere is a decoy."""
    rng = np.random.default_rng(seed)
    site, (y, decoy) = (
        rng.choice(list("ABCD"), n_rows),
        rng.integers(2, size=(2, n_rows)),
    )
    true = (site < "C")[:, None] == (np.arange(8) < 4)
    signal = 2 * np.where(true, y[:, None], decoy[:, None]) + rng.normal(
        size=true.shape
    )
    return pd.DataFrame(signal).add_prefix("t").assign(site=site), y, true


def quick(**options):
    return SiameseEpiAttentionEncoder(**{"max_iter": 2, "random_state": 0} | options)


X, Y, _ = recordings(120)
NEW, NEW_Y, TRUE = recordings(400, seed=1)


@pytest.fixture(scope="module")
def pipeline():
    steps = quick(max_iter=20), LogisticRegression()
    return make_pipeline(*steps).fit(*recordings(600)[:2])


@pytest.fixture(scope="module")
def encoder(pipeline):
    return pipeline[0]


def test_the_site_tells_the_label_from_the_decoy(pipeline):
    # Without the site, half the rows are a toss-up, which caps accuracy at 0.75.
    assert pipeline.score(NEW, NEW_Y) > 0.92


def test_gates_open_on_each_sites_true_elements(encoder):
    relevance = encoder.feature_relevance(NEW.set_axis(NEW.index + 7))
    assert relevance.index[0] == 7
    assert list(relevance) == encoder.feature_columns_ == list(NEW)[:8]
    assert roc_auc_score(TRUE.ravel(), relevance.to_numpy().ravel()) > 0.95


def test_sites_with_one_protocol_lie_closest(encoder):
    sites = encoder.context_embedding("site")
    distance = squareform(pdist(sites)) + np.diag([np.inf] * 4)
    assert sites.index.tolist() == list("ABCD")
    assert sites.index[distance.argmin(axis=1)].tolist() == list("BADC")
    with pytest.raises(ValueError, match=r"names 't0'.*'site'"):
        encoder.context_embedding("t0")


def test_the_embedding_is_a_network_of_the_gated_standardised_signal(encoder):
    training = recordings(600)[0].iloc[:, :8]
    signal = (NEW.iloc[:, :8] - training.mean()) / training.std(ddof=0)
    weights = encoder._model.weights()
    gated = (encoder.feature_relevance(NEW) * signal).to_numpy()
    hidden = np.maximum(
        gated @ weights["hidden_weight"].T + weights["hidden_bias"].T, 0
    )
    assert_allclose(
        encoder.transform(NEW), hidden @ weights["output_weight"].T, atol=1e-5
    )


def test_the_loss_matches_a_loop_over_pairs():
    points = np.random.default_rng(0).normal(size=(7, 3)) / 2
    points[1] = points[6] = points[0]
    labels, costs = [0, 0, 0, 1, 1, 2, 2], {True: [], False: []}
    for i, j in itertools.combinations(range(7), 2):
        d, alike = np.linalg.norm(points[i] - points[j]), labels[i] == labels[j]
        costs[alike].append(d**2 if alike else max(0, 1 - d) ** 2)
    embedding = torch.tensor(points, requires_grad=True)
    loss = contrastive_loss(embedding, torch.tensor(labels), torch.zeros(7))
    assert loss.item() == pytest.approx(np.mean([*map(np.mean, costs.values())]))
    assert torch.autograd.grad(loss, embedding)[0].isfinite().all()


def test_a_row_is_contrasted_within_its_block_unless_it_has_no_rival_there():
    points = np.random.default_rng(0).normal(size=(8, 3)) / 3
    labels, block = np.arange(8) // 2, np.array([0, 0, 0, 0, 0, 0, 1, 1])
    distance, pushes = squareform(pdist(points)), []
    for row in range(8):
        rivals = (labels != labels[row]) & ((block == 0) | (block[row] == 1))
        pushes.append(np.mean(np.maximum(0, 1 - distance[row, rivals]) ** 2))
    pull = np.mean(distance[::2, 1::2].diagonal() ** 2)
    loss = contrastive_loss(*map(torch.tensor, (points, labels, block)))
    assert loss.item() == pytest.approx((pull + np.mean(pushes)) / 2)


def test_only_a_context_that_labels_keep_to_makes_blocks():
    rng = np.random.default_rng(0)
    subject = np.arange(400) // 4
    site, scanner = subject % 5, rng.integers(3, size=400)
    site[:3] = 1, 2, 3  # One subject travelled.
    assert_array_equal(contrast_blocks(subject, np.c_[scanner, site]), site)
    diagnosis = rng.integers(2, size=100)[subject]
    assert not contrast_blocks(diagnosis, np.c_[scanner, site]).any()


def test_a_site_that_tells_most_pairs_apart_does_not_spoil_matching():
    rng = np.random.default_rng(0)
    subject = np.arange(2400) // 4
    signal = rng.normal(size=(2400, 12))
    signal[:, :4] += rng.normal(size=(600, 4))[subject]
    table = pd.DataFrame(signal).add_prefix("t").assign(site=(subject % 10).astype(str))
    within = pdist(subject[1800:, None] % 10) == 0
    alike = pdist(subject[1800:, None])[within] == 0

    def auc(rows):
        fitted = quick(max_iter=200).fit(rows[:1800], subject[:1800])
        return roc_auc_score(alike, -pdist(fitted.transform(rows[1800:]))[within])

    blind = auc(table.assign(site="any"))
    assert blind > 0.65
    assert auc(table) > blind - 0.02


def test_identities_of_two_rows_teach_the_matching_of_new_ones():
    rng = np.random.default_rng(0)
    y = np.arange(1200) // 2
    rows = np.c_[rng.normal(size=(600, 2))[y], np.zeros((1200, 10))]
    rows += rng.normal(size=rows.shape) / 10
    fitted = quick(context_columns=[], max_iter=10).fit(rows[:1000], y[:1000])
    alike = pdist(y[1000:, None]) == 0
    assert roc_auc_score(alike, -pdist(fitted.transform(rows[1000:]))) > 0.95


def test_a_row_does_not_depend_on_its_batch_or_on_pickling(encoder):
    whole = encoder.transform(pd.concat([NEW] * 6))
    assert whole.dtype == np.float64
    assert_allclose(encoder.transform(NEW.tail(1)), whole[-1:], rtol=0, atol=1e-12)
    copy = pickle.loads(pickle.dumps(encoder))
    assert_array_equal(copy.transform(NEW), encoder.transform(NEW))


def test_a_gap_is_the_mean_even_where_training_had_gaps():
    padded = X.assign(t7=X["t7"].where(Y == 1))
    fitted = quick().fit(padded, Y)
    gap, mean = (X.assign(t7=value) for value in (np.nan, padded["t7"].mean()))
    assert_allclose(fitted.transform(gap), fitted.transform(mean), atol=1e-5)


def test_an_unseen_site_is_neutral_and_huge_numbers_stay_finite(encoder):
    with pytest.warns(UserWarning, match="unseen level"):
        unseen = encoder.transform(NEW.assign(site="Z"))
    with pytest.warns(UserWarning, match="no value at all"):
        assert_array_equal(unseen, encoder.transform(NEW.assign(site=None)))
    assert np.isfinite(encoder.transform(NEW.assign(t0=1e308, t1=-1e308))).all()


def test_a_seed_decides_the_model_and_no_global_state_is_touched():
    def states():
        return pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()  # noqa: NPY002

    before = states()
    same, again, other = (
        quick(random_state=seed).fit_transform(X, Y) for seed in (0, 0, None)
    )
    assert_array_equal(same, again)
    assert not np.allclose(same, other)
    assert states() == before


@pytest.mark.parametrize(
    ("specs", "features", "context"),
    [
        ({"context_columns": ["t0", "site"]}, list(X)[1:8], ["t0", "site"]),
        ({"feature_columns": slice("t0", "t6")}, list(X)[:7], ["t7", "site"]),
        (
            {
                "feature_columns": [0, 8],
                "context_columns": make_column_selector("site"),
            },
            ["t0", "site"],
            ["site"],
        ),
    ],
)
def test_column_specs(specs, features, context):
    fitted = quick(**specs).fit(X, Y)
    assert (fitted.feature_columns_, fitted.context_columns_) == (features, context)
    assert fitted.feature_relevance(X).shape == (120, len(features))


class Watch(Callback):
    """Record the first column of the rows that each side of the split gets."""

    def __init__(self):
        self.seen = {True: set(), False: set()}
        # Each fit runs a copy, which shares these methods but not the sets.
        self.note = {side: rows.update for side, rows in self.seen.items()}
        self.next_fit = itertools.count().__next__

    def on_train_begin(self, net, **kwargs):
        self.is_refit = self.next_fit() > 0

    def on_batch_begin(self, net, batch, training, **kwargs):
        if not self.is_refit:
            self.note[training](batch[0]["fraction"][..., 0].flatten().tolist())


@pytest.mark.parametrize("cv", [None, GroupKFold(3)])
@pytest.mark.parametrize("by_subject", [False, True])
def test_no_subject_is_on_both_sides_of_early_stopping(cv, by_subject):
    subject, watch = np.arange(120) // 3, Watch()
    quick(cv=cv, callbacks=[watch], validation_fraction=0.2).fit(
        X.assign(t0=subject), subject if by_subject else Y, groups=subject
    )
    trained, validated = watch.seen.values()
    assert trained
    assert validated
    assert len(trained | validated) == len(trained) + len(validated) == 40


def test_ctrl_c_raises_and_leaves_no_model():
    fitted = quick().fit(X, Y).set_params(callbacks=[CtrlC()])
    with pytest.raises(KeyboardInterrupt):
        fitted.fit(X, Y)
    with pytest.raises(NotFittedError):
        fitted.transform(X)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"y": np.arange(120)}, "120 labels in 120 rows"),
        ({}, {"y": np.zeros(120)}, "one class"),
        ({}, {"y": None}, "requires y"),
        ({}, {"groups": np.zeros(120)}, "single group"),
        ({"n_components": 0}, {}, "'n_components' parameter"),
        ({"sparsity": "auto"}, {}, "'sparsity' parameter"),
        ({"batch_size": 2}, {}, "from 4 to 8192"),
        ({"cv": [(np.arange(119), [119])]}, {}, "Each side of the last split"),
        ({"context_columns": slice(None)}, {}, "No feature column"),
    ],
)
def test_bad_input_is_named(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        clone(quick(**options)).fit(X, **{"y": Y} | arguments)
