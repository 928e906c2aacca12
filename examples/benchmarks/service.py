"""Agreement and speed of exported ONNX files, beside the models in Python."""

import functools
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

import epiattn_sklearn as ea

from . import common, regression, service_scorer

TRAINING_ROWS, TIMED_ROWS = 5_000, 5_000
CODE = 999.0
_SHARED: dict[str, Any] = {"special_values": [CODE], "random_state": 0}
_Self = functools.partial(ea.SelfEpiAttentionClassifier, **_SHARED)
_Unsure = functools.partial(ea.UncertaintyAttentionClassifier, **_SHARED)
_Epi = functools.partial(ea.EpiAttentionClassifier, **_SHARED)
_Regressor = functools.partial(ea.SelfEpiAttentionRegressor, **_SHARED)
_UnsureRegressor = functools.partial(ea.UncertaintyAttentionRegressor, **_SHARED)
#: Each case's table, model and rows to compare on.
CASES: dict[str, tuple[str, Any, int]] = {
    "selective self": (
        "bank",
        ea.SelectiveClassifier(_Self(), random_state=0),
        100_000,
    ),
    "epi": ("bank", _Epi(), 100_000),
    "uncertainty": ("bank", _Unsure(), 5_000),
    "three classes": ("cardiotocography", _Self(), 100_000),
    "regressor": ("diamonds", _Regressor(), 100_000),
    "uncertain gamma": ("diamonds", _UnsureRegressor(loss="gamma"), 5_000),
    "additive": ("heart_disease", _Epi(context_columns=[]), 5_000),
    "paper": ("heart_disease", _Self(architecture="paper"), 5_000),
    **{
        variant: ("heart_disease", _Unsure(variant=variant), 5_000)
        for variant in ("ua+", "independent", "stochastic", "deterministic")
    },
}


def load(folder: str | None, name: str) -> common.Table:
    if name != "diamonds":
        return common.load_suite(folder, [name])[name]
    suite = regression.read_suite(folder, "suite_regression", [name])
    return regression.separate(*suite[name])


def strain(
    rows: pd.DataFrame, training: pd.DataFrame, n_rows: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Draw rows, and make a tenth of their cells awkward.

    Every knot is a training value, so such values put many cells on one.
    """
    rows = rows.sample(n_rows, replace=True, random_state=rng).reset_index(drop=True)
    for name in rows:
        seen = training[name].dropna().unique()
        if name in common.categorical_columns(training):
            kinds, cells = [[None], ["never seen"]], rows[name].to_numpy(object)
        else:
            beyond = [seen.min() - np.ptp(seen), seen.max() + 0.1, 10 * seen.max()]
            kinds, cells = [[np.nan], [CODE], seen, beyond], rows[name].to_numpy(float)
        cells = cells.copy()
        for kind in kinds:
            chosen = rng.random(n_rows) < 0.1 / len(kinds)
            cells[chosen] = rng.choice(np.array(kind, cells.dtype), chosen.sum())
        rows[name] = cells
    return rows


def as_inputs(session: Any, rows: pd.DataFrame) -> dict[str, np.ndarray]:
    return {
        i.name: rows[i.name].to_numpy(object, na_value="")
        if i.type == "tensor(string)"
        else rows[i.name].to_numpy(float)
        for i in session.get_inputs()
    }


def in_python(model: Any, rows: pd.DataFrame) -> dict[str, np.ndarray]:
    inner, explanation = getattr(model, "estimator_", model), ea.explain(model, rows)
    found = {
        "contributions": explanation.contributions,
        "relevance": explanation.relevance,
    }
    if is_classifier(model):
        found |= {
            "label": model.predict(rows),
            "probabilities": explanation.probability,
        }
    else:
        found["prediction"] = explanation.prediction
    if hasattr(inner, "predict_uncertainty"):
        doubt = inner.predict_uncertainty(rows)
        found["novel"] = doubt["novel"]
        if not is_classifier(model):
            found["std"] = doubt["std"]
    if inner is not model:
        found["withheld"] = model.predict_with_abstain(rows, return_mask=True)[1]
    return {name: np.asarray(output) for name, output in found.items()}


def compare(folder: Path, expected: dict[str, np.ndarray]) -> dict[str, float]:
    largest, n_different = 0.0, 0
    for kind in ("all", "single"):
        with np.load(folder / f"{kind}.npz") as found:
            for name, own in expected.items():
                theirs = found[name]
                if own.dtype.kind == "f":
                    largest = np.maximum(
                        largest, abs(theirs - own[: len(theirs)]).max()
                    )
                else:
                    n_different += int((theirs != own[: len(theirs)]).sum())
    return {"largest difference": float(largest), "other decisions": n_different}


def seconds(calls: Sequence[Callable[[], Any]], number: int, rounds: int) -> np.ndarray:
    """Return each call's least processor time, over rounds in which they take turns."""
    times = [
        [timeit.timeit(call, timer=time.process_time, number=number) for call in calls]
        for _ in range(rounds)
    ]
    return np.min(times, axis=0) / number


def speeds(model: Any, session: Any, rows: pd.DataFrame) -> dict[str, float]:
    found = {}
    for name, part, number, rounds in (("row", rows[:1], 20, 5), ("batch", rows, 1, 2)):
        run = functools.partial(session.run, None, as_inputs(session, part))
        explain = functools.partial(getattr(model, "estimator_", model).explain, part)
        ours, python = seconds([run, explain], number, rounds)
        found[f"{name} µs"] = 1e6 * ours / len(part)
        found[f"{name} ratio"] = ours / python
    return found


def measure(
    table: common.Table, model: Any, n_rows: int, python: str
) -> dict[str, Any]:
    (X, y), rng = table, np.random.default_rng(0)
    order = rng.permutation(len(X))
    train, test = np.split(order, [min(TRAINING_ROWS, 3 * len(X) // 4)])
    training, held_out = X.iloc[train], X.iloc[test]
    model = clone(model).fit(training, y[train])
    rows = strain(held_out, training, n_rows, rng)
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings():
        warnings.simplefilter("ignore", ea.UnseenWarning)
        folder = Path(name)
        size = ea.to_onnx(model, folder / "model.onnx").ByteSize()
        session = service_scorer.open_session(folder / "model.onnx")
        fed = as_inputs(session, rows).items()
        plain = {k: v.astype(str) if v.dtype == object else v for k, v in fed}
        np.savez(folder / "inputs", **plain)
        subprocess.run([python, "-I", service_scorer.__file__, folder], check=True)
        found = {"rows": n_rows} | compare(folder, in_python(model, rows))
        ordinary = held_out.sample(TIMED_ROWS, replace=True, random_state=0)
        return found | {"kB": round(size / 1000)} | speeds(model, session, ordinary)


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--cases", nargs="+", help=f"some of {list(CASES)}")
    parser.add_argument(
        "--python", default=sys.executable, help="the interpreter that scores the files"
    )
    args = parser.parse_args(argv)
    cache, results = common.start(args), {}
    for case, (name, model, n_rows) in common.pick(CASES, args.cases).items():
        table = load(args.data, name)
        run = functools.partial(measure, table, model, n_rows, args.python)
        key = [*table, n_rows, args.python, common.version("onnxruntime")]
        results[case] = {"table": name} | (cache.for_model(case, model, key, run) or {})
    frame = pd.DataFrame.from_dict(results, orient="index")
    common.print_table("ONNX beside Python", frame, ".3g")


if __name__ == "__main__":
    main()
