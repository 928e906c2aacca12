"""Does noise look like a finding? Decoys, random labels, XOR and smooth truths."""

import functools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from . import common
from .common import Cache, Factory, Table
from .models import CLASSES, KINDS, OURS, needs_context

N_DECOYS, FEW_ROWS, RANDOM_ROWS = 10, 500, 400
PARTS = ("few", "whole", "random", "xor", "smooth")


def _cut(table: Table, n_rows: int | None) -> tuple[pd.DataFrame, ...]:
    """Return up to `n_rows` training rows, their labels, and 2,000 test rows."""
    (X, y), (train, test) = table, common.splits(*table)[0]
    return X.iloc[train[:n_rows]], y[train[:n_rows]], X.iloc[test[:2000]]


def _relevance(make: Factory, X: Any, y: Any, new: Any) -> dict[str, pd.Series]:
    """Return each feature's mean relevance, of each kind."""
    with warnings.catch_warnings():
        # So few rows lack some levels, and random labels cannot be predicted.
        warnings.simplefilter("ignore", UserWarning)
        model = make().fit(X, y)
        return {kind: model.feature_relevance(new, kind=kind).mean() for kind in KINDS}


def decoys(make: Factory, table: Table, n_rows: int | None) -> dict[str, float]:
    """Add shuffled copies of ten features, and compare their relevance."""
    (X, y), rng = table, np.random.default_rng(0)
    sources = list(X.select_dtypes("number") if needs_context(make()) else X)
    sources = rng.choice(sources, N_DECOYS, replace=len(sources) < N_DECOYS)
    added = {
        f"decoy {i}": rng.permutation(X[c].to_numpy()) for i, c in enumerate(sources)
    }
    means, found = _relevance(make, *_cut((X.assign(**added), y), n_rows)), {}
    for kind, mean in means.items():
        idle, best = mean[list(added)].mean(), mean.drop(list(added)).nlargest(5).mean()
        found |= {f"decoys, {kind}": idle, f"over the best five, {kind}": idle / best}
    return found


def random_labels(make: Factory, table: Table) -> dict[str, float]:
    """Return the mean relevance when the labels are shuffled."""
    X, y, new = _cut(table, RANDOM_ROWS)
    shuffled = np.random.default_rng(0).permutation(y)
    return {k: mean.mean() for k, mean in _relevance(make, X, shuffled, new).items()}


def xor(make: Factory, seed: int) -> dict[str, float]:
    """Return the AUC from 400 rows, where the signs of two of six columns decide."""
    X = np.random.default_rng(seed).normal(size=(2400, 6))
    y = X[:, 0] * X[:, 1] > 0
    found = make().fit(X[:400], y[:400]).predict_proba(X[400:])[:, 1]
    return {"AUC": roc_auc_score(y[400:], found)}


def smooth(make: Factory, seed: int) -> dict[str, float]:
    """Return how far any value's mean output lies off its neighbours' line."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(5, 60, 20)
    X = pd.DataFrame(rng.integers(sizes, size=(8000, 20))).add_prefix("x")
    y = (X - X.mean()) / X.std() @ rng.normal(0, 0.4, 20) > rng.logistic(size=8000)
    X["kind"] = rng.choice(list("abc"), 8000)
    model, worst = make().fit(X, y), 0.0
    for column, size in zip(X, sizes, strict=False):
        rows = X.iloc[np.tile(np.arange(20), size)]
        rows = rows.assign(**{column: np.arange(size).repeat(20)})
        output = model.explain(rows).contributions.sum(axis=1)
        bend = np.diff(output.reshape(size, -1).mean(axis=1), 2)
        worst = max(worst, np.abs(bend).max() / 2)
    return {"log-odds off the line": worst}


def _cases(
    part: str, make: Factory, tables: dict[str, Table]
) -> Iterator[tuple[str, list[Any], Any]]:
    """Yield each run's name, what else keys its result, and the run."""
    if part in ("xor", "smooth"):
        measure = xor if part == "xor" else smooth
        for seed in range(0 if part == "xor" and needs_context(make()) else 2):
            yield f"seed {seed}", [], functools.partial(measure, make, seed)
        return
    for name, table in tables.items():
        if common.is_mixed(table[0]) or not needs_context(make()):
            run = functools.partial(random_labels, make, table)
            if part != "random":
                n_rows = FEW_ROWS if part == "few" else None
                run = functools.partial(decoys, make, table, n_rows)
            yield name, [common.digest(*table)], run


def evaluate(
    parts: Sequence[str], kinds: Sequence[str], tables: dict[str, Table], cache: Cache
) -> pd.DataFrame:
    """Return each measure's mean and its worst case, for each part and model."""
    rows = {}
    for part in parts:
        for kind in kinds:
            make = OURS[kind]
            found = {
                name: cache.for_model(f"noise {part} {kind} {name}", make(), key, run)
                for name, key, run in _cases(part, make, tables)
            }
            done = pd.DataFrame({name: v for name, v in found.items() if v}).T
            for measure, values in done.items():
                worst = values.idxmin() if measure == "AUC" else values.idxmax()
                runs = f"{len(values)} of {len(found)}"
                label = f"{part}, {kind}: {measure}"
                rows[label] = values.mean(), values[worst], worst, runs
    columns = ["mean", "worst", "worst case", "runs"]
    return pd.DataFrame(list(rows.values()), list(rows), columns)


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=CLASSES, default=list(CLASSES))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--tables", nargs="+", help="default: the first suite")
    args = parser.parse_args(argv)
    cache, tables = common.start(args), common.load_suite(args.data, args.tables)
    common.print_table("Noise", evaluate(args.parts, args.models, tables, cache))


if __name__ == "__main__":
    main()
