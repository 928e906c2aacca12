import re

import pyarrow as pa
import pytest

from epiattn_sklearn import load
from examples import stream_parquet


def test_the_example_learns_and_saves(path, capsys):
    stream_parquet.main(["--rows=6000", "--batch-rows=1000", f"--output={path}"])
    losses = [float(v) for v in re.findall(r"log loss (\S+)", capsys.readouterr().out)]
    assert len(losses) == 5
    assert losses[-1] < losses[0] - 0.03
    model = load(path)
    assert (model.n_iter_, model.context_columns_) == (6, ["g", "h"])


def test_the_reader_holds_a_small_part_of_the_file(tmp_path):
    file = tmp_path / "rows.parquet"
    stream_parquet.write_synthetic(file, 100_000, "target", piece=5000)
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() for _ in stream_parquet.batches(file, 2000)]
    assert len(held) == 50
    assert max(held) - before < file.stat().st_size / 3


def test_a_missing_target_is_named(tmp_path, capsys):
    stream_parquet.write_synthetic(tmp_path / "rows.parquet", 10, "default")
    with pytest.raises(SystemExit):
        stream_parquet.main([str(tmp_path / "rows.parquet")])
    assert "no column 'target'" in capsys.readouterr().err
