"""Ordinary input on which a fit could go wrong without a word."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import BaseCrossValidator

from epiattn_sklearn import EpiAttentionClassifier
from epiattn_sklearn._network.fitting import summaries
from tests.common import CtrlC, assert_identical, loans, quick


def loss_of(model, X, y):
    return log_loss(y, model.predict_proba(X))


def numbers(n_rows, n_columns, rng):
    X = pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")
    return X.assign(kind=rng.choice(list("abc"), n_rows))


@pytest.mark.slow
def test_rare_positives_keep_their_signal(classifier):
    rng = np.random.default_rng(0)
    X = numbers(60_000, 8, rng)
    chance = expit(1.2 * X.x0 - X.x1 - 7.4).to_numpy()
    y, train, test = rng.random(len(X)) < chance, slice(30_000), slice(30_000, None)
    model = classifier(n_estimators=2, store_relevance=False, random_state=0)
    found = model.fit(X[train], y[train]).predict_proba(X[test])[:, 1]
    plain = X.drop(columns="kind")
    line = LogisticRegression().fit(plain[train], y[train]).predict_proba(plain[test])

    def auc(scores):
        # Each row counts as both labels by its true chance, which spares their noise.
        labels, weights = np.repeat([1, 0], 30_000), [*chance[test], *1 - chance[test]]
        return roc_auc_score(labels, np.tile(scores, 2), sample_weight=weights)

    assert auc(found) > auc(line[:, 1]) - 0.02
    assert np.quantile(found, 0.99) > 0.4 * np.quantile(chance, 0.99)


def test_oversampled_rows_fit_as_well_as_each_row_once(classifier, data_dir):
    X = pd.read_csv(data_dir / "tables" / "credit_g.csv.gz")
    y, twice = X.pop("class"), np.tile(np.arange(600), 2)
    once = classifier(random_state=0).fit(X[:600], y[:600])
    doubled = classifier(random_state=0).fit(X.iloc[twice], y.iloc[twice])
    test = X[600:], y[600:]
    assert loss_of(doubled, *test) < 1.05 * loss_of(once, *test)


def test_counts_fit_as_the_rows_that_they_stand_for(classifier, data_dir):
    columns = ["Contract", "InternetService", "PaymentMethod"]
    table = pd.read_csv(data_dir / "tables" / "telco_churn.csv.gz")[[*columns, "Churn"]]
    raw, test = table[:5000], (table[columns][5000:], table.Churn[5000:])
    cells = raw.value_counts().reset_index()
    model = classifier(n_estimators=2, random_state=0)
    if classifier is EpiAttentionClassifier:
        model.set_params(context_columns="Contract")
    plain = loss_of(model.fit(raw[columns], raw.Churn), *test)
    assert plain < 0.47
    with pytest.raises(ValueError, match="frequency_weights=True"):
        model.fit(cells[columns], cells.Churn, cells["count"])
    model.set_params(frequency_weights=True)
    model.fit(cells[columns], cells.Churn, cells["count"])
    assert loss_of(model, *test) < 1.02 * plain


@pytest.mark.slow
@pytest.mark.parametrize("before", [0.0, -1.5], ids=["new", "reversed"])
def test_a_stream_follows_a_change_of_effect(classifier, before):
    rng = np.random.default_rng(0)

    def chunk(slope):
        X = numbers(8000, 3, rng)
        chance = expit(1.5 * X.x0 - X.x1 + slope * X.x2)
        return X, rng.random(len(X)) < chance, chance

    model = classifier(n_estimators=1, random_state=0)
    for slope in [before] * 10 + [1.5] * 10:
        model.partial_fit(*chunk(slope)[:2])
    X, y, chance = chunk(1.5)
    assert loss_of(model, X, y) < 1.03 * log_loss(y, chance)
    assert model.feature_relevance(X, kind="context").x2.mean() > 0.5


def test_a_fit_worse_than_the_base_rate_says_so(classifier):
    X, y, _ = loans(400)
    with pytest.warns(UserWarning, match="worse than the base rate"):
        quick(classifier, max_iter=8).fit(X, y, X_val=X, y_val=1 - y)


@pytest.mark.slow
def test_coverage_holds_on_new_rows_of_a_small_wide_table(classifier):
    answered = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = numbers(2400, 30, rng)
        y = X.iloc[:, :10].sum(axis=1) / 2 > rng.logistic(size=len(X))
        model = classifier(random_state=seed).fit(X[:400], y[:400])
        withheld = model.predict_with_abstain(X[400:], coverage=0.8, return_mask=True)
        answered.append(1 - withheld[1].mean())
    assert np.mean(answered) == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("seed", range(2))
def test_rows_of_weight_zero_are_as_if_absent(classifier, seed):
    X, y, _ = loans(150, seed)
    rng = np.random.default_rng(seed)
    counts, weight = rng.random(150) < 0.85, rng.uniform(0.5, 2, 150)
    dirty = X.assign(city=X.city.where(counts, "junk"), debt=X.debt.where(counts, 1e9))
    padded = quick(classifier, store_relevance=False)
    padded.fit(dirty, np.where(counts, y, 7), weight * counts)
    plain = quick(classifier, store_relevance=False)
    assert_identical(padded, plain.fit(X[counts], y[counts], weight[counts]), X)
    with pytest.warns(UserWarning, match="unseen level"):
        padded.predict(X.assign(city="junk"))


def test_an_emptied_column_warns_and_an_empty_row_is_novel(classifier):
    X, y, _ = loans(200)
    model = quick(classifier).fit(X, y)
    with pytest.warns(UserWarning, match="'debt'") as caught:
        model.predict(X.assign(debt=np.nan))
    assert len(caught) == 1
    rows = X.astype({"age": float, "owner": object}).reindex([*range(30), -1])
    assert list(model.predict_uncertainty(rows).novel) == [False] * 30 + [True]


@pytest.mark.filterwarnings("ignore:.*look like codes")
def test_a_few_stray_values_do_not_stretch_what_is_usual(classifier):
    X, y, _ = loans(300)
    X.loc[:3, "debt"] = -999
    new = X[10:13].assign(debt=[0.5, -115, 115])
    novel = quick(classifier).fit(X, y).predict_uncertainty(new).novel
    assert list(novel) == [False, True, True]


def test_a_splitter_reads_the_users_rows_and_may_not_overlap(classifier):
    class ByAge(BaseCrossValidator):
        def split(self, X, y=None, groups=None):
            yield np.flatnonzero(X["age"] < 27), np.flatnonzero(X["age"] >= 27)

        def get_n_splits(self, X=None, y=None, groups=None):
            return 1

    X, y, _ = loans(200)
    by_hand = quick(classifier, cv=list(ByAge().split(X))).fit(X, y)
    assert_identical(quick(classifier, cv=ByAge()).fit(X, y), by_hand, X)
    with pytest.raises(ValueError, match="cv"):
        quick(classifier, cv=[(np.arange(150), np.arange(100, 200))]).fit(X, y)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda X, y, w: (X.assign(debt=np.inf), y, w),
        lambda X, y, w: (X.assign(age=[[1]] * len(X)), y, w),
        lambda X, y, w: (X, y[1:], w),
        lambda X, y, w: (X, np.where(y, np.nan, 0), w),
        lambda X, y, w: (X, y, -w),
        lambda X, y, w: (X, y, 0 * w),
    ],
)
def test_a_refused_call_leaves_the_model_as_it_was(classifier, method, spoil):
    X, y, _ = loans(60)
    model, twin = (quick(classifier, max_iter=1).fit(X, y) for _ in range(2))
    rows, labels, weight = spoil(X, y, np.ones(60))
    with pytest.raises((ValueError, TypeError)):
        getattr(model, method)(rows, labels, sample_weight=weight)
    assert_identical(model, twin, X)


def test_ctrl_c_at_any_stage_of_a_chunk_leaves_the_model(classifier, monkeypatch):
    X, y, _ = loans(100)
    model, twin = (quick(classifier).partial_fit(X, y) for _ in range(2))
    with pytest.raises(KeyboardInterrupt):
        model.set_params(callbacks=[CtrlC()]).partial_fit(X, y)

    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(summaries, "shuffle_effects", interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.set_params(callbacks=None).partial_fit(X, y)
    assert_identical(model.partial_fit(X, y), twin.partial_fit(X, y), X)
