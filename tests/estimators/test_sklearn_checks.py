import pytest
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from epiattn_sklearn import (
    EpiAttentionClassifier,
    EpiAttentionRegressor,
    SelfEpiAttentionClassifier,
    SelfEpiAttentionRegressor,
    UncertaintyAttentionClassifier,
    UncertaintyAttentionRegressor,
)

# The checks' tables are all numbers, so Epi rightly says that it found no context.
pytestmark = pytest.mark.filterwarnings("ignore:Found no context")

CLASSIFIERS = [
    EpiAttentionClassifier(),
    SelfEpiAttentionClassifier(),
    UncertaintyAttentionClassifier(),
]
# Many of the checks' targets have no noise, so training would run for long.
REGRESSORS = [
    EpiAttentionRegressor(max_iter=6, n_estimators=2),
    SelfEpiAttentionRegressor(max_iter=6, n_estimators=2),
    UncertaintyAttentionRegressor(max_iter=6, n_estimators=2),
]
REASON = "shuffled batches and a random validation split differ once rows are repeated"


def expected_failures(estimator):
    return {
        "check_sample_weight_equivalence_on_dense_data": REASON,
        "check_sample_weight_equivalence_on_sparse_data": REASON,
    }


@pytest.mark.slow
@parametrize_with_checks(CLASSIFIERS, expected_failed_checks=expected_failures)
def test_scikit_learn_check_of_a_classifier(estimator, check):
    check(estimator)


@parametrize_with_checks(REGRESSORS, expected_failed_checks=expected_failures)
def test_scikit_learn_check_of_a_regressor(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", CLASSIFIERS + REGRESSORS, ids=repr)
def test_column_names_consistency(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize("estimator", CLASSIFIERS + REGRESSORS, ids=repr)
def test_no_tag_switches_off_a_check(estimator):
    tags = get_tags(estimator)
    assert not tags.non_deterministic
    assert not tags.no_validation
    assert not (tags.classifier_tags or tags.regressor_tags).poor_score
    assert tags.regressor_tags or tags.classifier_tags.multi_class
