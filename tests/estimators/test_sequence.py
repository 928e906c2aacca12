import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from scipy.special import expit, softmax
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import epiattn_sklearn as epi
from epiattn_sklearn.plotting import plot_timeline
from tests.common import VARIANTS, CtrlC, assert_identical
from tests.stays import NAMES, long_table, quick, stays

X, Y, LENGTH = stays(60)
CELLS = ["contributions", "contributions_std", "relevance", "relevance_std"]


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-11)


@pytest.fixture(scope="module", params=VARIANTS)
def each_variant(request):
    return quick(variant=request.param).fit(X, Y)


@pytest.fixture(scope="module")
def model():
    return quick(max_iter=25, learning_rate=0.03).fit(*stays(400, seed=1)[:2])


def lstm_states(weights, prefix, v):
    w = {k.removeprefix(prefix): a for k, a in weights.items() if k.startswith(prefix)}
    h = c = np.zeros(v.shape[1])
    for step in v:
        z = w["weight_ih_l0"] @ step + w["weight_hh_l0"] @ h
        i, f, g, o = np.split(z + w["bias_ih_l0"] + w["bias_hh_l0"], 4)
        c = expit(f) * c + expit(i) * np.tanh(g)
        h = expit(o) * np.tanh(c)
        yield h


def test_the_published_model_follows_the_papers_equations():
    fitted = quick(architecture="paper", n_estimators="auto", dropout=0).fit(X, Y)
    w = {name: a.astype(float) for name, a in fitted._model.weights().items()}
    row, n = 0, LENGTH[0]
    x = (X[row, :n] - np.nanmean(X, axis=(0, 1))) / np.nanstd(X, axis=(0, 1))
    x = np.nan_to_num(x)[::-1]
    V, out = w["embedding"][0, :, 0], w["output_weight"][0, 0]

    def logits(reader, name, noise):
        states = np.array(list(lstm_states(w, f"readers.{reader}.", x @ V)))
        both = states @ w[f"{name}_weight"][0] + w[f"{name}_bias"].ravel()
        mean, scale = np.split(both, 2, axis=1)
        return mean + np.logaddexp(0, scale) * noise

    noise = w["gate_noise"][:, 0, 0, :n]
    alpha = softmax(logits(0, "alpha", noise[..., :1]), axis=1)
    beta = np.tanh(logits(1, "beta", noise[..., 1:]))
    terms = (alpha * ((beta * out) @ V.T) * x)[:, ::-1]
    found = fitted.explain(X)
    close(found.contributions[row, :n], terms.mean(axis=0))
    close(found.contributions_std[row, :n], terms.std(axis=0))
    close(found.step_relevance[row, :n], alpha.mean(axis=0)[::-1, 0])
    probability = expit(terms.sum(axis=(1, 2)) + w["intercept"].item()).mean()
    close(fitted.predict_proba(X)[row, 1], probability)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_without_noise_the_contributions_give_the_probability(n_classes):
    y = stays(60, n_classes=n_classes)[1]
    fitted = quick(variant="deterministic", dropout=0, n_estimators=1).fit(X, y)
    found = fitted.explain(X)
    assert found.contributions.shape == X.shape + (3,) * (n_classes > 2)
    logits = found.output if n_classes > 2 else np.outer(found.output, [0, 1])
    close(softmax(logits, axis=1), fitted.predict_proba(X))
    close(found.contributions_std, 0)
    top = found.top(2)
    assert ("class" in top) == (n_classes > 2)
    cells = found.to_frame()
    close(cells.value, X.ravel())
    close(cells.last_value, cells.groupby([cells.index, "variable"]).value.ffill())
    close(top.contribution.abs()[::2], cells.contribution.abs().groupby(level=0).max())


def test_contributions_add_up_to_the_mean_logit(each_variant):
    found, fitted = each_variant.explain(X), each_variant._model
    logits = fitted.draws(X)[:, 0]
    if each_variant.variant == "ua+":
        # Its noise on the logit belongs to no cell.
        fitted = pickle.loads(pickle.dumps(each_variant))._model
        fitted.network.logit_noise = None
        noisy, logits = logits, fitted.draws(X)[:, 0]
        assert not np.allclose(noisy, logits)
    close(found.output, logits.mean(axis=0))
    close(found.probability, each_variant.predict_proba(X))
    close(found.relevance_std, each_variant.feature_relevance(X, return_std=True)[1])
    assert 0 <= found.relevance.min() < found.relevance.max() <= 1
    assert (each_variant.predict_uncertainty(X)["std"] > 0).all()


def test_an_answer_depends_on_neither_batch_nor_padding(each_variant):
    whole = each_variant.explain(X)
    padded = np.pad(X, [(0, 0), (0, 9), (0, 0)], constant_values=np.nan)
    close(each_variant.predict_proba(padded[::-1]), whole.probability[::-1])
    row = LENGTH.argmin()
    alone = each_variant.explain([X[row, :3]])
    close(alone.probability[0], whole.probability[row])
    for name in CELLS:
        close(getattr(alone, name)[0], getattr(whole, name)[row, :3])
        assert not getattr(whole, name)[row, 3:].any()


def test_save_load_and_pickle_keep_every_output(each_variant, tmp_path):
    epi.save(each_variant, tmp_path / "model")
    assert_identical(each_variant, epi.load(tmp_path / "model"), X[:5])
    assert_identical(each_variant, pickle.loads(pickle.dumps(each_variant)), X[:5])


def test_a_seed_gives_one_model_in_any_container_and_no_global_state_moves():
    before = torch.get_rng_state()
    first = quick().fit(X, Y)
    ragged = [row[:n].tolist() for row, n in zip(X, LENGTH, strict=True)]
    padded = np.pad(X, [(0, 0), (0, 9), (0, 0)], constant_values=np.nan)
    masked = np.ma.array(np.nan_to_num(X), mask=np.isnan(X))
    for same in ragged, padded, masked:
        assert_identical(first, pickle.loads(pickle.dumps(quick().fit(same, Y))), X[:5])
    other = quick(random_state=1).fit(X, Y)
    assert not np.allclose(first.predict_proba(X), other.predict_proba(X))
    assert torch.equal(before, torch.get_rng_state())


def test_it_learns_which_cell_decides(model):
    assert model.score(X, Y) > 0.9
    top = model.explain(X).top(1)
    assert ((top.variable == "x1") & (top.step == LENGTH - 1)).mean() > 0.8


@pytest.mark.slow
def test_a_peak_at_any_step_is_found_and_credited_to_that_step():
    rng = np.random.default_rng(0)
    rows, y = rng.normal(size=(900, 20, 2)), rng.integers(2, size=900)
    when = rng.integers(20, size=900)
    rows[np.arange(900), when, 1] += 5 * y
    fitted = quick(max_iter=25).fit(rows[:600], y[:600])
    assert fitted.score(rows[600:], y[600:]) > 0.9
    peaked = 600 + np.flatnonzero(y[600:])
    cells = fitted.explain(rows[peaked]).contributions.reshape(len(peaked), -1)
    assert (cells.argmax(axis=1) == 2 * when[peaked] + 1).mean() > 0.8


def test_odd_rows_get_finite_answers(model):
    long = np.tile(X[LENGTH.argmax()], (50, 1))
    found = model.explain([np.empty((0, 3)), [[1e308, -1e308, None]], long])
    assert np.isfinite(found.probability).all()
    close(found.output[0], found.intercept)
    close(found.step_relevance.sum(axis=1), [0, 1, 1])
    rows = [np.empty((0, 3)), [[1e308, 0, 0]], [[0, 0, 0]]]
    # Training had no row without a reading.
    assert model.predict_uncertainty(rows).novel.tolist() == [True, True, False]


@pytest.mark.parametrize("architecture", ["tuned", "paper"])
def test_a_variable_that_training_never_read_is_neutral_and_novel(architecture):
    blind = X * [np.nan, 1, 0]
    fitted = quick(architecture=architecture).fit(blind, Y)
    close(fitted.predict_proba(X * [1, 1, 0]), fitted.predict_proba(blind))
    novel = fitted.predict_uncertainty(X * [1, 1, 0]).novel
    assert (novel == ~np.isnan(X[:, :, 0]).all(axis=1)).all()


def test_rows_of_no_weight_teach_nothing_and_validation_may_be_longer():
    weight, spoilt = np.arange(60) >= 10, X.copy()
    spoilt[:10] *= 1000
    held = {"X_val": np.tile(X, (1, 2, 1)), "y_val": Y}
    fits = [quick().fit(rows, Y, weight, **held) for rows in (X, spoilt)]
    assert_identical(*fits, X[:5])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (X[0], r"shape \(6, 3\).*X\[None\]"),
        (long_table(X), "SequenceBinner"),
        (X[:, :, :2], "2 variables.*fitted on 3"),
        ([X[0], X[1, :, :2]], r"row 1 has shape \(6, 2\)"),
        (X[:0], "empty"),
        ([], "empty"),
        (np.where(np.isnan(X), -np.inf, X), "infinity"),
        (X.astype(str), "real numbers"),
        (X * 1j, "real numbers"),
        (np.broadcast_to(0.0, (1, 5001, 3)), "limits"),
    ],
)
def test_bad_input_is_refused(model, rows, message):
    with pytest.raises(ValueError, match=message):
        model.predict(rows)


def test_a_failed_or_interrupted_fit_leaves_no_model():
    fitted = quick().fit(X, Y)
    with pytest.raises(ValueError, match="hidden_size"):
        quick(hidden_size=0).fit(X, Y)
    with pytest.raises(ValueError, match="no reading"):
        quick().fit(X * np.nan, Y)
    with pytest.raises(KeyboardInterrupt):
        fitted.set_params(callbacks=[CtrlC()]).fit(X, Y)
    with pytest.raises(NotFittedError):
        fitted.explain(X)


def test_frames_name_the_variables():
    frames = [pd.DataFrame(row, columns=NAMES) for row in X]
    fitted = quick().fit(frames, Y)
    assert fitted.explain(X).variables == NAMES
    with pytest.raises(ValueError, match="in that order"):
        fitted.predict([frames[0][NAMES[::-1]]])


@pytest.mark.slow
def test_functions_reach_it_through_a_search_a_pipeline_and_the_selective_wrapper():
    rows, y, _ = stays(800)
    binner = epi.SequenceBinner(step=1)
    tables = binner.split_by_id(long_table(rows), range(100, 900))
    inner = quick(max_iter=15, learning_rate=0.05, n_estimators=1)
    pipeline = make_pipeline(
        binner, epi.SelectiveClassifier(inner, max_error=0.3, random_state=0)
    )
    grid = {"selectiveclassifier__estimator__variant": ["ua+"]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(tables, y)
    assert search.best_score_ > 0.75
    bare = search.best_estimator_[-1].estimator_
    found = epi.explain(search, tables[5:8])
    assert (found.variables, list(found.index)) == (NAMES, [105, 106, 107])
    assert list(bare.feature_names_in_) == NAMES
    close(found.probability, bare.predict_proba(rows[5:8]))
    close(epi.feature_relevance(search, tables), bare.feature_relevance(rows))
    assert set(epi.predict_with_abstain(search, tables)) <= {-1, 0, 1}
    plot = plot_timeline(search, tables, row=-1, ax=Figure().subplots())
    assert plot.ax.child_axes[0].get_title("left").startswith("899:")


def test_table_functions_refuse_it(model):
    for function in epi.shap_values, epi.gate_drivers, epi.compare_with_shap:
        with pytest.raises(TypeError, match="needs a table classifier"):
            function(model, X)


@pytest.mark.parametrize(("n_classes", "repeats"), [(2, 1), (3, 4)])
def test_the_timeline_draws_every_contribution(n_classes, repeats):
    names = [r"$\frac$", "_b", "c"]
    frames = [pd.DataFrame(np.tile(row, (repeats, 1)), columns=names) for row in X]
    fitted = quick().fit(frames, stays(60, n_classes=n_classes)[1])
    plot = plot_timeline(fitted, frames, row=2, max_variables=2, ax=Figure().subplots())
    plot.figure.draw_without_rendering()
    assert plot.data.index[-1] == "1 more"
    by_step = fitted.explain(frames[2:3]).to_frame().groupby("step").contribution.sum()
    close(plot.data.sum(), by_step[: 6 * (repeats - 1) + LENGTH[2]])
    with pytest.raises(ValueError, match="among 60 rows"):
        plot_timeline(fitted, frames, row=60)


def marked_steps(n_rows, seed):
    """A large x0 marks the step whose x3 decides the label."""
    rng = np.random.default_rng(seed)
    rows, when = rng.normal(size=(n_rows, 12, 4)), rng.integers(12, size=n_rows)
    rows[np.arange(n_rows), when, 0] = 6
    deciding = rows[np.arange(n_rows), when, 3]
    return rows, deciding > 0, when


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_the_largest_contribution_is_at_the_deciding_step(seed):
    model = epi.SequenceAttentionClassifier(random_state=seed)
    rows, _, when = marked_steps(300, 9)
    found = model.fit(*marked_steps(1000, seed)[:2]).explain(rows)
    step, variable = np.divmod(abs(found.contributions).reshape(300, -1).argmax(1), 4)
    assert (step == when).mean() >= 0.99
    assert (variable == 3).mean() > 0.9
    assert (found.step_relevance.argmax(axis=1) == when).mean() > 0.97


@pytest.mark.parametrize("shares", [[0.9, 0.1], [0.7, 0.2, 0.1]])
def test_mean_probabilities_are_the_classes_shares(shares):
    rng = np.random.default_rng(0)
    labels = rng.choice(len(shares), 300, p=shares)
    rows = rng.normal(size=(300, 4, 2)) + labels[:, None, None] / 2
    found = quick(max_iter=5).fit(rows, labels).predict_proba(rows).mean(axis=0)
    np.testing.assert_allclose(found, np.bincount(labels) / 300, atol=0.003)
