import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy.spatial.distance import pdist, squareform

from examples.papers import abide


def distances(places):
    names = np.ravel(abide.SISTERS)
    return pd.DataFrame(squareform(pdist(np.c_[places])), names, names)


def test_the_permutation_test_counts_the_fifteen_ways_to_pair_six_sites():
    every = np.ones((6, 6), dtype=bool)
    close, far = distances([0, 1, 10, 11, 20, 21]), distances([0, 9, 1, 8, 2, 7])
    assert abide.sister_test(close, every) == pytest.approx(1 / 15)
    assert abide.sister_test(far, every) == 1


def test_closeness_that_length_explains_is_no_evidence():
    length = np.array([1, 1, 2, 2, 3, 3])
    assert abide.sister_test(distances(length), length == length[:, None]) == 1


def test_rows_and_correlations_of_short_and_constant_series():
    rng = np.random.default_rng(0)
    series = [rng.normal(size=(5, 3)), np.c_[rng.normal(size=(9, 2)), np.ones(9)]]
    study = abide.Study(series, np.array(["a", "b"]), np.array([0, 1]))
    X, subject = abide.signal_table(study, 7, 3, rng)
    assert subject.tolist() == [0, 0, 0, 1, 1]
    assert X["site"].tolist() == list("aaabb")
    assert X.isna().sum(axis=1).tolist() == [2, 2, 2, 0, 0]
    found = abide.connectivity(study)
    np.testing.assert_allclose(found[0], np.corrcoef(series[0].T)[[0, 0, 1], [1, 2, 2]])
    assert not found[1, 1:].any()


@pytest.mark.slow
def test_quick_mode(data_dir, tmp_path, capsys):
    folders = [f"--data={data_dir}", f"--cache={tmp_path}", f"--output={tmp_path}"]
    abide.main(["--quick", *folders])
    printed = capsys.readouterr().out
    assert printed.count("| same subject, cut to 78 |") == 2
    assert "| encoder, site as context |" in printed
    assert "nan" not in printed
    assert "missing" not in printed
    for name in ("abide_sites.png", "abide_gates.png"):
        assert pyplot.imread(tmp_path / name).std() > 0
