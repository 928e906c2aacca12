import pytest

from epiattn_sklearn import load, save
from tests.common import NAMES, fit_each, loans


@pytest.fixture(scope="session")
def fitted():
    """A fitted model of each class. Copy one before changing it."""
    return fit_each()


@pytest.fixture(params=NAMES)
def model(request, fitted):
    return fitted[request.param]


@pytest.fixture(scope="session")
def rows():
    return loans(40, seed=1)[0]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def reopen(path):
    """A function that saves a model and loads it again."""

    def reopen(model):
        save(model, path)
        return load(path)

    return reopen
