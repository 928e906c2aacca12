import pytest
from sklearn.utils import estimator_checks, get_tags

from epiattn_sklearn import SiameseEpiAttentionEncoder

# The checks' tables are all numbers, so the encoder rightly finds no context.
pytestmark = pytest.mark.filterwarnings("ignore:Found no context")

ENCODER = SiameseEpiAttentionEncoder(max_iter=2)


@estimator_checks.parametrize_with_checks([ENCODER])
def test_scikit_learn_check(estimator, check):
    check(estimator)


# These checks fit on frames and transform arrays, and the reverse, on purpose.
@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize(
    "name",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
    ],
)
def test_names_and_containers(name):
    getattr(estimator_checks, name)(type(ENCODER).__name__, ENCODER)


def test_no_tag_switches_off_a_check():
    tags = get_tags(ENCODER)
    assert not tags.non_deterministic
    assert not tags.no_validation
    assert tags.transformer_tags.preserves_dtype == ["float64"]
