"""How much of a real effect's size is kept, beside a GLM."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from . import common, hard_cases
from .planted import FAMILIES, STRENGTHS, ours, planted, size_kept

PARTS = ("planted", "cases")


def measure(name: str, kind: str, n_rows: int, seed: int) -> dict:
    rows = planted(kind, n_rows, seed)
    model = ours(name, kind, store_relevance=False)
    return size_kept(model.fit(rows.X, rows.y), kind, rows)


def summarise(draws: Sequence[dict]) -> dict[str, float]:
    """Average the size kept by strength, and compare the squared errors."""
    kept, z, errors = (np.array([each[key] for each in draws]) for key in draws[0])
    by_strength = {
        f"kept at {s}": kept[:, i].mean() for i, s in enumerate(STRENGTHS) if s
    }
    is_idle = np.array(STRENGTHS) == 0
    own, right = errors.mean(axis=0)
    return by_strength | {
        "no effect, in standard errors": np.abs(z[:, is_idle]).mean(),
        "squared error": own / right,
    }


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--models",
        nargs="+",
        choices=["additive", "self"],
        default=["additive", "self"],
    )
    parser.add_argument("--rows", nargs="+", type=int, default=[500, 2000, 30_000])
    parser.add_argument("--draws", type=int, default=10)
    args = parser.parse_args(argv)
    cache, code = common.start(args), ours("self", "labels")
    for name in args.models if "planted" in args.parts else ():
        found = {}
        for n_rows in args.rows:
            for kind in FAMILIES:
                draws = [
                    cache.for_model(
                        f"planted {name} {kind} {n_rows} {seed}",
                        code,
                        [],
                        functools.partial(measure, name, kind, n_rows, seed),
                    )
                    for seed in range(args.draws)
                ]
                found[f"{n_rows:,}, {kind}"] = summarise(draws) if all(draws) else {}
        common.print_table(
            f"Size kept by {name}, over the GLM's", pd.DataFrame(found).T, ".2f"
        )
    if "cases" in args.parts:
        data: Path = common.data_folder(args.data)
        cases = {k: functools.partial(v, data) for k, v in hard_cases.REAL.items()}
        means = {}
        for name, case in (cases | hard_cases.GENERATED).items():
            runs = [
                cache.for_model(
                    f"case {name} {seed}", code, [], functools.partial(case, seed)
                )
                for seed in range(3)
            ]
            for model, mean in pd.DataFrame(filter(None, runs)).mean().items():
                means[f"{name}: {model}"] = mean
        common.print_table(
            "Hard cases, over three seeds", pd.Series(means).to_frame("mean")
        )


if __name__ == "__main__":
    main()
