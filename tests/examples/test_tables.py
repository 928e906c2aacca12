import pandas as pd
import pytest

from examples.papers import tables


def test_verdicts_follow_the_seeds():
    measure = pd.Series([1, 2, 3, 4])
    table = tables.judge({("m", str(bar)): (measure, bar) for bar in (0, 1, 2)})
    assert list(table["verdict"]) == ["holds", "mixed", "does not hold"]


# A fiftieth of Bank Marketing leaves some levels out of the training rows.
@pytest.mark.filterwarnings("ignore:.*unseen level:UserWarning")
@pytest.mark.slow
def test_every_claim_gets_a_verdict(data_dir, capsys):
    tables.main(["--quick", "--data", str(data_dir)])
    assert capsys.readouterr().out.count(" of 2 ") == 2 * (8 + 7 + 6)
