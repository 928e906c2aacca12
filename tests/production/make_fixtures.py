"""Write the saved models and pickles that every later release must open.

Run ``python -m tests.production.make_fixtures`` once for each new format, and commit
the folder. A released format's folder is never written again.
"""

import argparse
import json
import pickle
from pathlib import Path

from epiattn_sklearn import save
from epiattn_sklearn._estimators.state import FORMAT_VERSION
from tests.production.common import fit_each, loans, outputs

FIXTURES = Path(__file__).parent / "fixtures"
CURRENT = FIXTURES / f"format_{FORMAT_VERSION}"


def write_fixtures(folder):
    folder.mkdir(parents=True)
    rows = loans(12, seed=1)[0]
    (folder / "rows.json").write_text(json.dumps(rows.to_dict("list")) + "\n")
    models = fit_each(store_relevance=False, monotonic_cst={"debt": -1})
    for name, model in models.items():
        save(model, folder / f"{name}.safetensors")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model, protocol=4))
        expected = {key: v.tolist() for key, v in outputs(model, rows).items()}
        (folder / f"{name}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=CURRENT)
    folder = parser.parse_args().folder
    if folder.exists():
        parser.error(f"{folder} exists. Delete it only if no release has that format.")
    write_fixtures(folder)
