import numpy as np
import pytest
from matplotlib import pyplot

from examples.papers import digits


def test_a_quarter_turn_is_numpys():
    images = np.random.default_rng(0).random((2, 28, 28))
    turned = digits.rotate(images, np.array([0, np.pi / 2]))
    np.testing.assert_allclose(turned, [images[0], np.rot90(images[1])], atol=1e-5)


@pytest.mark.slow
def test_quick_mode_prints_the_tables_and_resumes(
    data_dir, tmp_path, capsys, monkeypatch
):
    argv = ["--quick", f"--data={data_dir}", f"--cache={tmp_path}", "--seeds=1"]
    digits.main([*argv, f"--output={tmp_path}"])
    printed = capsys.readouterr().out
    assert all(printed.count(f"| {model} |") == 2 for model in digits.MODELS)
    assert "nan" not in printed
    assert pyplot.imread(tmp_path / "digit_attention.png").std() > 0

    monkeypatch.delattr(digits, "run")
    digits.main([*argv, f"--output={tmp_path}"])
    assert capsys.readouterr().out == printed


def test_absent_data_is_named(tmp_path):
    with pytest.raises(SystemExit, match=r"mnist\.npz"):
        digits.main(["--data", str(tmp_path)])


def test_the_error_over_all_classes_spreads_that_of_the_top_class():
    y = np.arange(100) % 10
    sure = np.eye(10)[np.where(np.arange(100) < 80, y, (y + 1) % 10)]
    # Each of the 20 errors is a gap in two of the ten classes.
    assert list(digits.scores(y, sure).values()) == pytest.approx([80, 20, 4])
