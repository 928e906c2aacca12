"""Write the saved models and pickles that every later release must open.

Run ``python -m tests.production.make_fixtures`` once for each new format, and commit
the folder. A released format's folder is never written again.
"""

import argparse
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

from epiattn_sklearn import (
    SequenceAttentionClassifier,
    SequenceBinner,
    SiameseEpiAttentionEncoder,
    save,
)
from epiattn_sklearn._estimators.state import FORMAT_VERSION
from tests.production.common import NAMES, fit_each, loans, outputs, quick

FIXTURES = Path(__file__).parent / "fixtures"
CURRENT = FIXTURES / f"format_{FORMAT_VERSION}"
OTHERS = [SequenceAttentionClassifier, SequenceBinner, SiameseEpiAttentionEncoder]
ALL_NAMES = [*NAMES, *(cls.__name__ for cls in OTHERS)]


def as_readings(rows):
    """Recast loans as a long table, in which four rows are one subject's steps."""
    subject, step = np.divmod(np.arange(len(rows)), 4)
    wide = rows[["debt", "income"]].assign(id=subject, time=pd.to_timedelta(step, "h"))
    return wide.melt(["id", "time"])


def as_sequences(rows):
    return rows[["debt", "income"]].to_numpy(dtype=float).reshape(-1, 4, 2)


def fit_others():
    X, y, _ = loans(300)
    models = [
        quick(SequenceAttentionClassifier, variant="ua+", hidden_size=4, n_draws=4).fit(
            as_sequences(X), y[3::4]
        ),
        SequenceBinner(step=pd.Timedelta("2h")).fit(as_readings(X)),
        SiameseEpiAttentionEncoder(max_iter=2, random_state=0).fit(X, y),
    ]
    return {type(model).__name__: model for model in models}


def any_outputs(model, rows):
    """Return the outputs of any of the package's estimators for a table of loans."""
    if isinstance(model, SequenceAttentionClassifier):
        return outputs(model, as_sequences(rows))
    if isinstance(model, SequenceBinner):
        return {"transform": np.asarray(model.transform(as_readings(rows)))}
    if isinstance(model, SiameseEpiAttentionEncoder):
        return {
            "transform": model.transform(rows),
            "relevance": model.feature_relevance(rows).to_numpy(),
        }
    return outputs(model, rows)


def write_fixtures(folder):
    folder.mkdir(parents=True)
    rows = loans(12, seed=1)[0]
    (folder / "rows.json").write_text(json.dumps(rows.to_dict("list")) + "\n")
    models = fit_each(store_relevance=False, monotonic_cst={"debt": -1})
    for name, model in (models | fit_others()).items():
        save(model, folder / f"{name}.safetensors")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model, protocol=4))
        expected = {key: v.tolist() for key, v in any_outputs(model, rows).items()}
        (folder / f"{name}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=CURRENT)
    folder = parser.parse_args().folder
    if folder.exists():
        parser.error(f"{folder} exists. Delete it only if no release has that format.")
    write_fixtures(folder)
