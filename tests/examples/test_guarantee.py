import numpy as np
import pytest

from examples.benchmarks import calibration, common, guarantee
from examples.benchmarks.models import MODELS


def test_two_percent_holds_on_bank_marketing_until_it_drifts(data_dir):
    X, y = common.load_suite(data_dir, ["bank"])["bank"]
    shuffled = guarantee.on_bank(MODELS["hgb"](), X, y, "random")
    assert shuffled["certified"]
    assert shuffled["answered"] >= 0.7
    assert shuffled["error"] <= 0.02
    assert guarantee.on_bank(MODELS["hgb"](), X, y, "by date")["error"] > 0.1


def test_the_calibration_floor_is_the_mean_absolute_sampling_error():
    found = calibration.judge(np.arange(400) % 2, np.tile([0.75, 0.25], (400, 1)))
    floor = np.sqrt(2 / np.pi * 0.75 * 0.25 / 400)
    assert found["floor"] == pytest.approx(floor, rel=0.15)
    assert found["excess"] == pytest.approx(0.25 - floor, abs=0.003)
