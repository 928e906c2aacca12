"""What the tests of survival models share."""

import numpy as np
import pytest


def peer(module):
    """Import a module of scikit-survival, which holds scikit-learn to one release."""
    reason = "scikit-survival is not installed; it may not support this scikit-learn"
    return pytest.importorskip(f"sksurv.{module}", reason=reason)


def records(y):
    """Return a frame of events and times as scikit-survival takes it."""
    return np.array(list(y.itertuples(index=False)), [("dead", bool), ("days", float)])
