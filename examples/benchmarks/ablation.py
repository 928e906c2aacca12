"""What each part of the tuned architecture earns: Self with one part taken out."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from epiattn_sklearn import SelfEpiAttentionClassifier
from epiattn_sklearn._network.fitting import columns, network, table

from . import common, suite, synthetic

PRIORS = ("slope_prior", "bend_prior", "level_prior", "embedding_prior", "key_prior")
#: Changes to the network's private recipe, or to its training schedule. Without its
#: curves, a column also has two knots alone, which make a straight line.
PARTS: dict[str, dict[str, Any]] = {
    "nothing": {},
    "ensemble": {"n_members": 1},
    "curves": {"spike_prior": None},
    "spikes": {"spike_prior": None},
    "extra gates": {"n_gates": 1},
    "priors": dict.fromkeys(PRIORS, 0.0),
    "gate penalty": {"sparsity": 0.0},
    "effect prior": {"effect_prior": 0.0},
    "dropout": {"dropout": 0.0},
    "weight averaging": {"average_steps": 1},
}


class Ablated(SelfEpiAttentionClassifier):
    def __init__(self, *, without: str = "nothing", random_state: int = 0) -> None:
        super().__init__(random_state=random_state, store_relevance=False)
        self.without = without

    def _changed(self, choose: Callable[..., Any], *args: Any) -> Any:
        chosen = choose(*args)
        changes = {k: v for k, v in PARTS[self.without].items() if k in vars(chosen)}
        return dataclasses.replace(chosen, **changes)

    def fit(self, X: Any, y: Any, **params: Any) -> Any:
        recipe = partial(self._changed, network.choose_recipe)
        schedule = partial(self._changed, table.choose_schedule)
        knots = (lambda n_rows: 2) if self.without == "curves" else columns.max_knots
        with (
            patch.object(columns, "max_knots", knots),
            patch.object(network, "choose_recipe", recipe),
            patch.object(table, "choose_schedule", schedule),
        ):
            return super().fit(X, y, **params)


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--tables", nargs="+", help="default: all")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seeds", type=int, default=1, help="fits to average")
    args = parser.parse_args(argv)
    cache = common.start(args)
    parts = dict.fromkeys(["nothing", *args.parts])
    tables = common.load_suite(args.data, args.tables)

    def models(seed: int) -> dict[str, common.Factory]:
        return {p: partial(Ablated, without=p, random_state=seed) for p in parts}

    # Validation rows, since these figures decide which parts stay.
    loss = sum(
        suite.evaluate(models(seed), tables, "validation", cache)["log_loss"]
        for seed in range(args.seeds)
    )
    ratios = pd.DataFrame({part: loss[part] / loss["nothing"] for part in parts}).T
    ratios["geometric mean"] = np.exp(np.log(ratios).mean(axis=1, skipna=False))
    switch = synthetic.evaluate(models(0), ["syn6"], seed=1, cache=cache)
    for field in ("precision", "idle gates"):
        ratios[f"Syn6 {field}"] = switch[field].droplevel(1)
    ratios.index.name = "without"
    common.print_table("Validation log loss, against the whole model's", ratios)


if __name__ == "__main__":
    main()
