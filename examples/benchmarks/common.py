"""What the benchmarks share: tables, splits, the result cache and printing."""

import argparse
import ast
import functools
import hashlib
import importlib.metadata
import json
import os
import re
import sys
import uuid
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score
from sklearn.model_selection import GroupShuffleSplit, StratifiedShuffleSplit
from threadpoolctl import threadpool_limits

Table = tuple[pd.DataFrame, np.ndarray]
Split = tuple[np.ndarray, np.ndarray]
Factory = Callable[[], BaseEstimator]

CACHE = Path(__file__).parent / "cache"
MISSING = "missing"
SMALL_TABLE = 5_000
SUITES = ("suite", "suite_wide")
# The name of an index whose equal entries stay on one side of a split.
GROUP = "group"
# The parts of the package that decide what a fitted classifier predicts.
MODEL_SOURCES = ("_base", "_data", "_glm", "nn", "_network", "_estimators", "_explain")


def data_folder(folder: str | Path | None = None) -> Path:
    """Return `folder`, else $EPIATTN_DATA, having checked for a suite.json."""
    folder = folder or os.environ.get("EPIATTN_DATA")
    if not folder:
        raise SystemExit("No data folder: pass --data FOLDER or set EPIATTN_DATA.")
    folder = Path(folder).expanduser()
    if not (folder / "suite.json").is_file():
        raise SystemExit(
            f"No suite.json in {folder}; examples/benchmarks/README.md has its format."
        )
    return folder


def pick(available: Mapping[str, Any], names: Iterable[str] | None) -> dict[str, Any]:
    """Return the entries called `names`, in that order, or all for None."""
    names = list(available if names is None else names)
    if unknown := [name for name in names if name not in available]:
        raise SystemExit(f"Unknown names {unknown}; choose from {list(available)}.")
    return {name: available[name] for name in names}


def load_suite(
    folder: str | Path | None = None,
    tables: Iterable[str] | None = None,
    suites: Sequence[str] = SUITES[:1],
) -> dict[str, Table]:
    """Read the named tables, or else all those of `suites`, as ``name -> (X, y)``.

    X is the raw frame. y holds the codes 0, 1, ... of the sorted labels.
    """
    folder = data_folder(folder)
    entries = _entries(folder, suites if tables is None else SUITES)
    return {
        name: _read_table(folder, name, entry)
        for name, entry in pick(entries, tables).items()
    }


def load_table(folder: str | Path | None, name: str) -> Table | None:
    """Read one table; say so and return None if no suite has one of that name."""
    if name in _entries(data_folder(folder), SUITES):
        return load_suite(folder, [name])[name]
    print(f"The suite has no table {name!r}; choose one with --table.", file=sys.stderr)
    return None


def _entries(folder: Path, suites: Sequence[str]) -> dict[str, Any]:
    paths = [folder / f"{suite}.json" for suite in suites]
    found = [json.loads(path.read_text("utf-8")) for path in paths if path.is_file()]
    return {name: entry for entries in found for name, entry in entries.items()}


def _read_table(folder: Path, name: str, entry: dict[str, Any]) -> Table:
    if entry["file"] is None:
        frame = load_breast_cancer(as_frame=True).frame
    else:
        # Text such as "None" or "NA" is a level; only an empty cell is a gap.
        frame = pd.read_csv(
            folder / entry["file"],
            sep=entry.get("sep", ","),
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
        )
    not_features = [entry["target"], *entry.get("drop", [])]
    if absent := [column for column in not_features if column not in frame]:
        raise SystemExit(f"Table {name!r} has no columns {absent}; fix suite.json.")
    target = frame[entry["target"]]
    if target.isna().any():
        raise SystemExit(f"Table {name!r} has rows with no label; remove them.")
    if "positive_above" in entry:
        target = target > entry["positive_above"]
    if "groups" in entry:
        frame = frame.set_axis(pd.Index(frame[entry["groups"]], name=GROUP))
    return frame.drop(columns=not_features), pd.factorize(target, sort=True)[0]


def repeating_ids(spread: float, *, skewed: bool) -> Table:
    """Generate 16,000 rows with 2,000 IDs, whose effects have this spread."""
    rng, n_rows, n_ids = np.random.default_rng(0), 16_000, 2_000
    share = 1 / (np.arange(n_ids) + 10) if skewed else np.ones(n_ids)
    ids = rng.choice(n_ids, n_rows, p=share / share.sum())
    X = pd.DataFrame(rng.normal(size=(n_rows, 4))).add_prefix("x")
    logit = (
        X.x0 + np.sin(2 * X.x1) - X.x2 * X.x3 / 2 + rng.normal(0, spread, n_ids)[ids]
    )
    y = (logit > rng.logistic(size=n_rows)).to_numpy(dtype=int)
    return X.assign(id=[f"id {k}" for k in ids]), y


def categorical_columns(X: pd.DataFrame) -> list[str]:
    """Return the names of the text, category and boolean columns."""
    return list(X.select_dtypes(exclude="number"))


def is_mixed(X: pd.DataFrame) -> bool:
    """Tell whether X has both numeric and categorical columns."""
    return 0 < len(categorical_columns(X)) < X.shape[1]


def splits(X: pd.DataFrame, y: np.ndarray, rows: str = "test") -> list[Split]:
    """Return the (train, test) row positions: five pairs under 5,000 rows, else one.

    With ``rows="validation"`` the training part of the first three pairs is split
    again, so a pair holds none of the test rows of the pair that it came from.
    """
    if rows not in ("test", "validation"):
        raise ValueError(f"rows must be 'test' or 'validation', got {rows!r}.")
    y = np.asarray(y)
    n_splits = 5 if len(y) < SMALL_TABLE else 1
    is_grouped = getattr(getattr(X, "index", None), "name", None) == GROUP

    def split(rows: np.ndarray, count: int, seed: int) -> list[Split]:
        kind = GroupShuffleSplit if is_grouped else StratifiedShuffleSplit
        splitter = kind(count, test_size=0.25, random_state=seed)
        pairs = splitter.split(rows, y[rows], X.index[rows] if is_grouped else None)
        return [(rows[first], rows[second]) for first, second in pairs]

    pairs = split(np.arange(len(y)), n_splits, 0)
    if rows == "test":
        return pairs
    return [split(train, 1, 1)[0] for train, _ in pairs[:3]]


def scores(y: np.ndarray, probability: np.ndarray) -> dict[str, float]:
    """Return log loss, AUC (one against the rest) and accuracy for class codes y."""
    probability = np.asarray(probability, dtype=np.float64)
    probability = probability / probability.sum(axis=1, keepdims=True)
    labels = np.arange(probability.shape[1])
    ranked = probability[:, 1] if len(labels) == 2 else probability
    return {
        "log_loss": float(log_loss(y, probability, labels=labels)),
        "auc": float(roc_auc_score(y, ranked, multi_class="ovr")),
        "accuracy": float(accuracy_score(y, probability.argmax(axis=1))),
    }


def digest(*parts: Any) -> str:
    """Hash the content of frames, arrays and JSON values."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, pd.DataFrame):
            total.update(repr((list(part), categorical_columns(part))).encode())
            part = pd.util.hash_pandas_object(part, index=False).to_numpy()
        if isinstance(part, np.ndarray):
            part = part.tolist()
        total.update(json.dumps(part, sort_keys=True).encode() + b"\0")
    return total.hexdigest()[:20]


def source_digest(package: Path) -> str:
    """Hash the model's code under `package`, ignoring comments and docstrings."""
    trees = []
    for name in MODEL_SOURCES:
        for path in sorted(
            [*package.glob(f"{name}.py"), *package.glob(f"{name}/**/*.py")]
        ):
            tree = ast.parse(path.read_bytes())
            for node in ast.walk(tree):
                documented = ast.Module | ast.ClassDef | ast.FunctionDef
                if isinstance(node, documented) and ast.get_docstring(node):
                    node.body = node.body[1:]
            trees.append(ast.dump(tree))
    return digest(trees)


@functools.cache
def _our_version() -> str:
    # Once a process: files edited during a run are not the code that is running.
    import epiattn_sklearn

    return source_digest(Path(epiattn_sklearn.__file__).parent)


def version(distribution: str) -> str | None:
    """Return a distribution's version, or None if it is not installed."""
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def is_installed(model: BaseEstimator) -> bool:
    """Tell whether the libraries in a peer's ``requires`` are there; warn if not."""
    absent = [name for name in getattr(model, "requires", ()) if not version(name)]
    if absent:
        warnings.warn(
            f"{type(model).__name__} is left out: install {' '.join(absent)}.",
            stacklevel=1,  # so that it shows once for each peer
        )
    return not absent


def fingerprint(value: Any) -> Any:
    """Describe an unfitted estimator by all that decides its results.

    That is its class, its parameters (nested estimators too), the versions of
    scikit-learn and of its ``requires``, and for our own estimators their code.
    """
    if isinstance(value, list | tuple):
        return [fingerprint(item) for item in value]
    if not isinstance(value, BaseEstimator):
        return re.sub(r" at 0x[0-9a-f]+", "", repr(value))
    requires = ["scikit-learn", *getattr(value, "requires", ())]
    described = {
        "class": type(value).__name__,
        "parameters": {
            name: fingerprint(item)
            for name, item in value.get_params(deep=False).items()
        },
    }
    if any(c.__module__.startswith("epiattn_sklearn") for c in type(value).__mro__):
        described["code"] = _our_version()
        requires += ["torch", "skorch"]
    return described | {"versions": {name: version(name) for name in requires}}


class Cache:
    """Results as one JSON file each, so runs can stop, resume and overlap.

    With ``compute=False`` nothing is measured, and an absent result is None.
    With ``refresh=True`` stored results are measured again, once each.
    """

    def __init__(
        self, folder: str | Path = CACHE, *, compute: bool = True, refresh: bool = False
    ) -> None:
        self.folder = Path(folder)
        self.compute = compute
        self.refresh = refresh
        self._fresh: set[Path] = set()

    def get(self, label: str, key: Sequence[Any], measure: Callable[[], Any]) -> Any:
        """Return the result stored for `label` and `key`, or measure and store it."""
        stem = re.sub(r"[^\w.-]+", "_", label)
        path = self.folder / f"{stem}-{digest(label, *key)}.json"
        if not (self.refresh and self.compute) or path in self._fresh:
            try:
                return json.loads(path.read_text(encoding="utf-8"))
            except (FileNotFoundError, ValueError):
                pass
        if not self.compute:
            return None
        text = json.dumps(measure())
        self.folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{uuid.uuid4().hex}.part")
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
        self._fresh.add(path)
        print(f"{label}: {text}", file=sys.stderr, flush=True)
        return json.loads(text)

    def for_model(
        self,
        label: str,
        model: BaseEstimator,
        key: Sequence[Any],
        measure: Callable[[], Any],
    ) -> Any:
        """Like `get`, keyed by `model` too; None if its library is not installed."""
        if not is_installed(model):
            return None
        return self.get(label, [fingerprint(model), *key], measure)


def use_threads(threads: int) -> None:
    """Limit torch, OpenMP and BLAS. The peers take their limit from torch's."""
    torch.set_num_threads(threads)
    threadpool_limits(threads)


def parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the options that every benchmark takes."""
    result = argparse.ArgumentParser(description=description)
    add = result.add_argument
    add("--data", help="folder with a suite.json (default: $EPIATTN_DATA)")
    add("--threads", type=int, default=1, help="threads for every model (default: 1)")
    add("--cache", type=Path, default=CACHE, help="folder of stored results")
    mode = result.add_mutually_exclusive_group().add_argument
    mode("--report", action="store_true", help="print stored results; measure nothing")
    mode("--refresh", action="store_true", help="measure stored results again")
    return result


def start(args: argparse.Namespace) -> Cache:
    """Apply the options of `parser` and return the cache that they ask for."""
    if args.threads < 1:
        raise SystemExit(f"--threads must be at least 1, got {args.threads}.")
    use_threads(args.threads)
    return Cache(args.cache, compute=not args.report, refresh=args.refresh)


def markdown(frame: pd.DataFrame, number_format: str = ".3f") -> str:
    """Format a frame, index first, as a Markdown table; gaps read "missing"."""

    def cell(value: Any) -> str:
        if pd.isna(value):
            return MISSING
        if isinstance(value, float | np.floating):
            return format(value, number_format)
        return str(value).replace("|", r"\|")

    header = [frame.index.name or "", *frame.columns]
    rows = [header, ["---"] * len(header), *frame.itertuples(name=None)]
    return "\n".join(f"| {' | '.join(map(cell, row))} |" for row in rows)


def print_table(title: str, frame: pd.DataFrame, number_format: str = ".3f") -> None:
    """Print a heading and a Markdown table."""
    print(f"### {title}\n\n{markdown(frame, number_format)}\n", flush=True)
