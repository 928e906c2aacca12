import numpy as np
import pandas as pd
import pytest

from epiattn_sklearn._estimators.abstention.labels import withhold

MASK = np.array([False, True, False])


@pytest.mark.parametrize(
    ("classes", "label", "expected", "kind"),
    [
        (np.array([0, 1]), "auto", -1, "i"),
        (np.array([0, 255], dtype=np.uint8), "auto", -1, "i"),
        (np.array([0, 2**64 - 1], dtype=np.uint64), "auto", -1, "O"),
        (np.array([0, 1], dtype=np.int8), 1000, 1000, "i"),
        (np.array([False, True]), "auto", -1, "i"),
        (np.array([False, True], dtype=object), "auto", -1, "O"),
        (np.array([0.0, 1.0], dtype=np.float32), "auto", -1, "f"),
        (np.array([0.0, 1.0], dtype=np.float32), 0.1, 0.1, "f"),
        (np.array([0, 2**53 + 1]), 0.5, 0.5, "O"),
        (np.array([0, 1]), "unsure", "unsure", "O"),
        (np.array([0, 1]), None, None, "O"),
        (np.array(["a", "b"]), "auto", "abstain", "U"),
        (np.array(["a", "b"], dtype=object), "auto", "abstain", "O"),
        (np.array(["a", "b"]), -1, -1, "O"),
        (np.array(["a", "b"]), np.str_("no idea"), "no idea", "U"),
    ],
)
def test_classes_and_the_label_both_survive(classes, label, expected, kind):
    labels = classes[[0, 0, 1]]
    result = withhold(labels, MASK, classes, label)
    first, second = classes.tolist()
    assert result.tolist() == [first, expected, second]
    assert result.dtype.kind == kind
    assert withhold(labels, MASK & False, classes, label).dtype == result.dtype
    assert labels.tolist() == [first, first, second]


@pytest.mark.parametrize("label", [np.nan, pd.NA])
@pytest.mark.parametrize("classes", [np.array([0, 1]), np.array(["a", "b"])])
def test_a_missing_value_can_mark_abstentions(classes, label):
    result = withhold(classes[[0, 0, 1]], MASK, classes, label)
    assert pd.isna(result).tolist() == MASK.tolist()


@pytest.mark.parametrize(
    ("classes", "label"),
    [([-1, 1], "auto"), (["abstain", "go"], "auto"), ([0, 1], 1.0), ([False, True], 0)],
)
def test_a_label_that_is_a_class_is_refused(classes, label):
    classes = np.array(classes)
    with pytest.raises(ValueError, match="Pass an abstain_label that is not a class"):
        withhold(classes[[0, 0, 1]], MASK, classes, label)


def test_a_list_is_refused():
    with pytest.raises(TypeError, match="one value"):
        withhold(np.array([0, 0, 1]), MASK, np.array([0, 1]), [7])
