"""Train on a Parquet file that need not fit in memory, and save the model.

    python examples/stream_parquet.py
    python examples/stream_parquet.py loans.parquet --target default

Without a file, it writes a synthetic one first. The rows should be in random order,
since the first batch fixes each column's knots and levels.
"""

import argparse
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.metrics import log_loss

from epiattn_sklearn import EpiAttentionClassifier, save
from epiattn_sklearn.datasets import make_context_switch


def write_synthetic(path, n_rows, target, piece=20_000):
    def table(start):
        task = make_context_switch(min(piece, n_rows - start), random_state=start)
        # As text, since integer categories come back from Parquet as numbers.
        context = {name: name + task.data[name].astype(str) for name in ("g", "h")}
        frame = task.data.assign(**context, **{target: task.target})
        return pa.Table.from_pandas(frame, preserve_index=False)

    first = table(0)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for start in range(piece, n_rows, piece):
            writer.write_table(table(start))


def batches(path, batch_rows, columns=None):
    # Buffered and without read-ahead, so that not even a row group is held whole.
    with pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
        for batch in file.iter_batches(batch_rows, columns=columns, use_threads=False):
            yield batch.to_pandas()


def train(path, target, batch_rows):
    """Make one pass over the file, scoring each batch before learning from it."""
    classes = set()
    for frame in batches(path, batch_rows, [target]):
        classes.update(frame[target].unique())

    model, seen = EpiAttentionClassifier(random_state=0), 0
    for X in batches(path, batch_rows):
        y = X.pop(target)
        if seen:
            loss = log_loss(y, model.predict_proba(X), labels=model.classes_)
            print(f"after {seen:>9,} rows: log loss {loss:.3f} on the next {len(X):,}")
        model.partial_fit(X, y, classes=classes)
        seen += len(X)
    return model


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path, help="a Parquet file")
    parser.add_argument("--target", default="target", help="the column of labels")
    parser.add_argument("--batch-rows", type=int, default=10_000)
    parser.add_argument("--rows", type=int, default=200_000, help="if synthetic")
    parser.add_argument("--output", type=Path, default="streamed.safetensors")
    options = parser.parse_args(arguments)

    with tempfile.TemporaryDirectory() as folder:
        path = options.file or Path(folder) / "synthetic.parquet"
        if options.file is None:
            write_synthetic(path, options.rows, options.target)
        if options.target not in (names := pq.read_schema(path).names):
            parser.error(f"{path} has no column {options.target!r}; it has {names}")
        save(train(path, options.target, options.batch_rows), options.output)
    print(f"saved {options.output}")


if __name__ == "__main__":
    main()
