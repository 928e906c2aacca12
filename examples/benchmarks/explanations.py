"""Our explanations beside SHAP: agreement, deletion and speed.

Run the speed part on a quiet machine.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

import epiattn_sklearn
from epiattn_sklearn import compare_with_shap, faithfulness, shap_values
from epiattn_sklearn._estimators.wrappers import resolve

from . import common, probes
from .common import Cache, Factory, Table
from .models import OURS

BACKGROUND_ROWS = 100
TIMED_SHAP_ROWS = 20
CLOSED_FORM, PERMUTATION = "closed form", "shap's permutation explainer"
TARGETS = {"explain": 5_000, CLOSED_FORM: 200}
SPEARMAN_TARGET = 0.8


@dataclass
class Study:
    """One classifier on a table's first split; each part returns a table or None."""

    name: str
    make: Factory
    table: Table
    n_rows: int
    cache: Cache

    def __post_init__(self) -> None:
        X, y = self.table
        train, test = common.splits(X, y)[0]
        self.train = X.iloc[train], y[train]
        self.X, self.y = X.iloc[test], y[test]
        # The split shuffles the rows, so the first are a random sample.
        self.background = self.train[0][:BACKGROUND_ROWS]

    @functools.cached_property
    def model(self) -> BaseEstimator:
        return self.make().fit(*self.train)

    def agreement(self) -> pd.DataFrame | None:
        """Agreement with absolute SHAP values, over the feature columns."""

        def measure() -> dict[str, Any]:
            rows = self.X[: self.n_rows]
            result = compare_with_shap(self.model, rows, background=self.background)
            errors = result.per_row.xs("spearman", axis=1, level=1).sem()
            table = result.summary.drop(index="shap", columns="seconds")
            table.insert(1, "standard error", errors)
            return table.to_dict()

        if (table := self._stored("agreement", measure, self.n_rows)) is not None:
            met = table.loc["contributions", "spearman"] >= SPEARMAN_TARGET
            table[f"at least {SPEARMAN_TARGET}"] = pd.Series(
                {"contributions": _met(met)}
            )
        return table

    def deletion(self) -> pd.DataFrame | None:
        """Areas under the deletion curves, and log losses, as differences."""

        def measure() -> dict[str, Any]:
            options = {"background": self.background, "max_rows": self.n_rows}
            summary = faithfulness(self.model, self.X, self.y, **options).summary
            return summary.set_axis(summary.index.map(": ".join)).to_dict()

        if (table := self._stored("deletion", measure, self.n_rows)) is not None:
            table["95% interval above 0"] = (table["low"] > 0).map(
                {True: "yes", False: "no"}
            )
        return table

    def speed(self) -> pd.DataFrame | None:
        """Rows explained a second."""
        table = self._stored("speed", self._rates, probes.hardware())
        if table is not None:
            rates = table["rows a second"]
            table["times shap's"] = ratio = rates / rates[PERMUTATION]
            targets = pd.Series(TARGETS).reindex(table.index).dropna()
            table["at least"] = targets
            table["met"] = (ratio[targets.index] >= targets).map(_met)
        return table

    def _rates(self) -> dict[str, Any]:
        import shap

        model, X, few = self.model, self.X, self.X[:TIMED_SHAP_ROWS]
        ours = functools.partial(shap_values, model, background=self.background)

        # shap gets encoded numbers, so that its time holds no reading of frames.
        def encode(rows: pd.DataFrame) -> np.ndarray:
            return resolve(model, rows).values

        explainer = shap.PermutationExplainer(
            resolve(model, few).fitted.output, encode(self.background), seed=0
        )
        calls = {
            "explain": (model.explain, X, 5),
            CLOSED_FORM: (functools.partial(ours, group_context=True), X, 1),
            "shap_values": (ours, few, 1),
            PERMUTATION: (functools.partial(explainer, silent=True), encode(few), 1),
        }
        if set(model.feature_columns_) & set(model.context_columns_):
            del calls[CLOSED_FORM]
        rates = {}
        for name, (call, rows, repeats) in calls.items():
            call(rows[:1])  # shap compiles itself on its first call
            seconds = probes.seconds(functools.partial(call, rows), repeats)
            rates[name] = len(rows) / seconds
        return {"rows a second": rates}

    def _stored(self, part: str, measure: Any, *key: Any) -> pd.DataFrame | None:
        inspection = Path(epiattn_sklearn.__file__).parent / "_explain"
        code = [path.read_text("utf-8") for path in sorted(inspection.glob("*.py"))]
        key = (*key, common.digest(*self.table, code), common.version("shap"))
        label = f"explanations {part} {self.name}"
        found = self.cache.for_model(label, self.make(), key, measure)
        return None if found is None else pd.DataFrame(found)


def _met(met: bool) -> str:
    return "yes" if met else "NO"


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__)
    add, parts = parser.add_argument, ["agreement", "deletion", "speed"]
    add("--models", nargs="+", choices=OURS, default=["epi"], help="default: epi")
    add("--parts", nargs="+", choices=parts, default=parts, help="default: all")
    add("--table", default="bank", help="default: bank")
    add("--rows", type=int, default=500, help="test rows given SHAP values (500)")
    args = parser.parse_args(argv)
    if args.rows < 2:
        parser.error(f"--rows must be at least 2, got {args.rows}")
    cache = common.start(args)
    if (table := common.load_table(args.data, args.table)) is None:
        return
    for name, make in common.pick(OURS, args.models).items():
        study = Study(name, make, table, args.rows, cache)
        for part in args.parts:
            measure = getattr(study, part)
            title = f"{measure.__doc__.rstrip('.')} ({name} on {args.table})"
            if (result := measure()) is None:
                print(f"### {title}\n\n{common.MISSING}\n")
            else:
                shown = result.astype(object).where(result.notna(), "n/a")
                common.print_table(title, shown, ",.1f" if part == "speed" else ".3f")
    if "speed" in args.parts:
        print(f"Hardware: {probes.hardware()}.\n")


if __name__ == "__main__":
    main()
