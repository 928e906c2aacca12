import numpy as np
import pytest

from epiattn_sklearn import SequenceAttentionClassifier, SiameseEpiAttentionEncoder
from tests.common import CLASSIFIERS, loans, quick

ESTIMATORS = [*CLASSIFIERS, SequenceAttentionClassifier, SiameseEpiAttentionEncoder]


@pytest.fixture(params=ESTIMATORS, ids=lambda cls: cls.__name__)
def task(request):
    """An unfitted estimator of each class, with rows and labels for it."""
    X, y, _ = loans(150)
    if request.param is SiameseEpiAttentionEncoder:
        return request.param(max_iter=2, random_state=0), X, y
    if request.param is SequenceAttentionClassifier:
        X = np.random.default_rng(0).normal(size=(len(y), 3, 2))
        X[:, -1, 0] += y
    return quick(request.param), X, y
