import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    GroupKFold,
    GroupShuffleSplit,
    KFold,
    TimeSeriesSplit,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from epiattn_sklearn import SelectiveClassifier
from epiattn_sklearn.metrics import selective_error

few_rows = pytest.mark.filterwarnings("ignore:.*cannot certify:UserWarning")


class Spy(ClassifierMixin, BaseEstimator):
    """Reads row numbers from column 0 and probabilities from column 1."""

    def fit(self, X, y, sample_weight=None, groups=None, X_val=None, extra=None):
        self.classes_ = np.unique(y)
        self.trained_ = np.asarray(X)[:, 0].astype(int)
        self.given_ = {"weight": sample_weight, "groups": groups}
        self.given_ |= {"X_val": X_val, "extra": extra}
        return self

    def predict_proba(self, X):
        self.asked_, positive = np.asarray(X).T
        return np.column_stack([1 - positive, positive])

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def numbered(n_rows):
    y = np.arange(n_rows) % 2
    return np.column_stack([np.arange(n_rows), 0.02 + 0.96 * y]), y


@pytest.fixture(scope="module")
def data():
    return make_classification(8000, n_features=6, class_sep=1.2, random_state=1)


@few_rows
@parametrize_with_checks([SelectiveClassifier(LogisticRegression(tol=1e-12))])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@few_rows
def test_column_names_are_checked():
    model = SelectiveClassifier(LogisticRegression())
    check_dataframe_column_names_consistency("SelectiveClassifier", model)


def test_tags_follow_the_inner_model():
    boosting = SelectiveClassifier(HistGradientBoostingClassifier())
    assert get_tags(boosting).input_tags.allow_nan
    assert not get_tags(SelectiveClassifier(LogisticRegression())).input_tags.allow_nan


def test_answers_follow_the_thresholds_and_meet_the_bound(data):
    X, y = data
    model = SelectiveClassifier(LogisticRegression(), max_error=0.04, random_state=0)
    model.fit(X[:4000], y[:4000])
    X, y = X[4000:], y[4000:]
    labels, withheld = model.predict_with_abstain(X, return_mask=True)
    predicted = model.predict(X)
    below = model.predict_proba(X).max(axis=1) < model.thresholds_[predicted]
    assert (withheld == below).all()
    assert (labels == np.where(withheld, -1, predicted)).all()
    assert selective_error(y, labels, withheld) <= 0.04 < np.mean(predicted != y)
    assert model.coverage_ == pytest.approx(1 - withheld.mean(), abs=0.04)
    by_class = [1 - withheld[y == k].mean() for k in (0, 1)]
    assert model.class_coverage_ == pytest.approx(by_class, abs=0.06)


def test_the_inner_decision_threshold_is_kept(data):
    X, y = data
    inner = FixedThresholdClassifier(LogisticRegression(), threshold=0.2)
    model = SelectiveClassifier(inner, max_error=0.3, random_state=0).fit(X, y)
    labels = model.predict_with_abstain(X)
    assert (labels == model.estimator_.predict(X)).all()
    assert (labels != model.predict_proba(X).argmax(axis=1)).any()


def test_two_percent_takes_114_rows_without_an_error():
    X, y = numbered(114)
    model = SelectiveClassifier(FrozenEstimator(Spy().fit(X, y)), max_error=0.02)
    assert model.fit(X, y).certified_
    assert (model.n_calibration_, model.coverage_) == (114, 1)
    with pytest.warns(
        UserWarning, match="at least 114 .* would certify max_error=0.03"
    ):
        model.fit(X[1:], y[1:])
    assert model.certified_ is False
    assert model.coverage_ == 0
    assert (model.predict_with_abstain(X) == -1).all()
    assert (model.predict(X) == y).all()


@pytest.mark.parametrize("max_error", [0.05, None, {0: 0.05}])
def test_too_few_rows_of_a_class_leave_its_misses_uncertified(max_error):
    X, y = numbered(400)
    model = SelectiveClassifier(
        FrozenEstimator(Spy().fit(X, y)), max_error=max_error, max_miss={1: 0.01}
    )
    with pytest.warns(UserWarning, match="rows of that class; there are 200"):
        assert not model.fit(X, y).certified_


def test_a_class_that_cannot_be_certified_is_named_and_never_answered():
    X, y = numbered(400)
    frozen = FrozenEstimator(Spy().fit(X, y))
    model = SelectiveClassifier(frozen, max_error={0: 0.05, 1: 0.001})
    with pytest.warns(UserWarning, match=r"classes \[1\] are never answered"):
        model.fit(X, y)
    assert model.class_coverage_.tolist() == [1, 0]


@pytest.mark.parametrize("cv", [None, 4, KFold(4), TimeSeriesSplit(3)])
def test_calibration_rows_are_never_trained_on(cv):
    X, y = numbered(400)
    spy = SelectiveClassifier(Spy(), cv=cv, random_state=0).fit(X, y).estimator_
    assert len(spy.asked_) == 100
    assert sorted([*spy.trained_, *spy.asked_]) == list(range(400))
    assert (spy.asked_.min() == 300) == hasattr(cv, "split")


@few_rows
def test_a_class_with_one_row_is_always_trained_on():
    X, y = numbered(40)
    y = (np.arange(40) == 7).astype(int)
    for seed in range(20):
        model = SelectiveClassifier(Spy(), random_state=seed).fit(X, y)
        assert model.classes_.tolist() == [0, 1]


@pytest.mark.parametrize("cv", [None, GroupShuffleSplit(1, test_size=0.25)])
def test_a_group_gives_one_calibration_row_and_no_training_row(cv):
    X, y = numbered(1200)
    groups = np.array([f"p{row // 3}" for row in range(1200)])
    model = SelectiveClassifier(Spy(), cv=cv, random_state=0)
    spy = model.fit(X, y, groups=groups).estimator_
    calibrating = groups[spy.asked_.astype(int)]
    assert len(calibrating) == len(set(calibrating)) == 100
    assert not set(calibrating) & set(groups[spy.trained_])
    assert (spy.given_["groups"] == groups[spy.trained_]).all()


def test_a_splitter_that_divides_a_group_is_refused():
    X, y = numbered(400)
    with pytest.raises(ValueError, match="on both sides of a split"):
        SelectiveClassifier(Spy(), cv=KFold(4)).fit(X, y, groups=np.arange(400) % 50)


def test_fit_parameters_reach_the_model_cut_to_its_rows():
    X, y = numbered(800)
    weights = np.arange(800) % 3
    model = SelectiveClassifier(make_pipeline(Spy()), random_state=0)
    model.fit(X, y, weights, spy__X_val=X, spy__extra=list(range(800)))
    spy = model.estimator_[-1]
    assert (spy.given_["weight"] == weights[spy.trained_]).all()
    assert spy.given_["extra"] == spy.trained_.tolist()
    assert spy.given_["X_val"] is X
    assert weights[spy.asked_.astype(int)].all()


def test_weights_and_groups_reach_into_a_search(data):
    X, y = data
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    search = GridSearchCV(pipeline, {"logisticregression__C": [1]}, cv=GroupKFold(2))
    model = SelectiveClassifier(search, max_error=0.3, random_state=0)
    model.fit(X, y, np.where(y == 1, 20, 1), groups=np.arange(len(y)) // 2)
    assert model.predict(X).mean() > 0.6


def test_metadata_routing_is_obeyed():
    X, y = numbered(800)
    with config_context(enable_metadata_routing=True):
        spy = Spy().set_fit_request(extra="tag", sample_weight=True, groups=False)
        pipeline = make_pipeline(SelectiveClassifier(spy, cv=GroupKFold(4)))
        pipeline.fit(X, y, tag=X[:, 0], sample_weight=y + 1, groups=np.arange(800) // 2)
    spy = pipeline[-1].estimator_
    assert (spy.given_["extra"] == spy.trained_).all()
    assert (spy.given_["weight"] == y[spy.trained_] + 1).all()
    assert spy.given_["groups"] is None
    assert len(spy.asked_) == 100


def test_weights_on_a_frozen_model_are_not_ignored_silently():
    X, y = numbered(200)
    with pytest.warns(UserWarning, match="sample_weight.* cannot affect"):
        SelectiveClassifier(FrozenEstimator(Spy().fit(X, y))).fit(X, y, y + 1)


@pytest.mark.parametrize("library", [pd, pl])
def test_raw_frames_pass_untouched(library):
    town = ["north", "south", None] * 200
    X = library.DataFrame({"town": town, "age": [1.0, None] * 300})
    y = library.Series(["yes" if name == "north" else "no" for name in town])
    encoder = make_column_transformer((OneHotEncoder(), ["town"]))
    model = SelectiveClassifier(
        make_pipeline(encoder, LogisticRegression()),
        max_miss={"yes": 0.2},
        random_state=0,
    ).fit(X, y)
    assert model.feature_names_in_.tolist() == ["town", "age"]
    assert model.predict_with_abstain(X).tolist() == list(y)


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "category", "string"])
def test_labels_keep_their_type(dtype):
    X, y = numbered(400)
    y = pd.Series(y).astype(dtype)
    model = SelectiveClassifier(Spy(), random_state=0).fit(X, y)
    assert model.classes_.dtype.kind != "f"
    assert model.predict_with_abstain(X).tolist() == y.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_error": 5}, "a share, not a percentage"),
        ({"max_error": 0}, "above 0"),
        ({"max_error": None}, "nothing to certify"),
        ({"max_error": {"1": 0.1}}, r"names \['1'\], but the classes are \[0, 1\]"),
        ({"max_miss": 0.1}, "must map class labels"),
        ({"max_miss": {1: np.nan}}, r"max_miss\[1\]"),
        ({"confidence_level": 90}, "confidence_level"),
        ({"calibration_fraction": 1.0}, "calibration_fraction"),
        ({"cv": 1}, "at least 2"),
        ({"cv": []}, "no split"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        SelectiveClassifier(Spy(), **options).fit(*numbered(100))


def test_bad_models_and_labels_are_explained():
    X, y = numbered(100)
    with pytest.raises(TypeError, match="CalibratedClassifierCV"):
        SelectiveClassifier(LinearSVC()).fit(X, y)
    model = SelectiveClassifier(FrozenEstimator(Spy().fit(X, y)))
    with pytest.raises(
        ValueError, match=r"y has labels that are not among the classes: 2\."
    ):
        model.fit(X, y + 1)
    with pytest.raises(ValueError, match="predict_proba gave NaN"):
        model.fit(X * np.nan, y)


def test_labels_of_object_dtype_are_read_as_what_they_hold():
    X, y = numbered(800)
    model = SelectiveClassifier(Spy(), random_state=0).fit(X, y.astype(object))
    assert model.classes_.dtype.kind == "i"
    assert model.score(X, y.astype(object)) == 1


@pytest.mark.parametrize(
    "dress",
    [pd.DataFrame, lambda groups: [g if g % 2 else f"p{g}" for g in groups.tolist()]],
)
def test_a_splitter_gets_groups_that_it_can_read(dress):
    X, y = numbered(800)
    groups = np.arange(800) // 2
    model = SelectiveClassifier(Spy(), cv=GroupKFold(2))
    spy = model.fit(X, y, groups=dress(groups)).estimator_
    assert not set(groups[spy.asked_.astype(int)]) & set(groups[spy.trained_])


def test_a_splitter_round_a_frozen_model_is_refused():
    X, y = numbered(200)
    model = SelectiveClassifier(FrozenEstimator(Spy().fit(X, y)), cv=TimeSeriesSplit())
    with pytest.raises(ValueError, match="Leave cv out"):
        model.fit(X, y)


def test_bad_labels_and_groups_and_an_unfitted_frozen_model_are_explained():
    X, y = numbered(100)
    with pytest.raises(ValueError, match="cannot be sorted"):
        SelectiveClassifier(Spy()).fit(X, ["a", 1] * 50)
    with pytest.raises(ValueError, match="one group a row"):
        SelectiveClassifier(Spy()).fit(X, y, groups="patient")
    with pytest.raises(NotFittedError):
        SelectiveClassifier(FrozenEstimator(Spy())).fit(X, y)
