"""Time and memory of a whole fit, at ten times the columns, classes or steps."""

import functools
import time
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from epiattn_sklearn import SequenceAttentionClassifier

from . import common, probes
from .models import CLASSES, ours

#: Fits run this many epochs, so that closing passes are a large share of them.
EPOCHS = 2
#: Each part's rows, and its two sizes.
PARTS = {
    "columns": (500, 200, 2000),
    "screened columns": (500, 200, 2000),
    "classes": (3000, 10, 100),
    "steps": (300, 100, 1000),
    "genes": (100, 2000, 20_000),
}


def _task(kind: str, part: str, n_rows: int, size: int) -> tuple[Any, Any, Any]:
    rng = np.random.default_rng(0)
    if part == "steps":
        X = rng.normal(size=(n_rows, size, 5))
        model = SequenceAttentionClassifier(max_iter=EPOCHS, random_state=0)
        return model, X, X[:, -1, 0] > 0
    X, y = probes.random_table(n_rows, 10 if part == "classes" else size)
    model = ours(kind, max_iter=EPOCHS)()
    if part == "classes":
        return model, X, pd.qcut(X["x1"], size, labels=False)
    if part == "screened columns":
        return model, X, X["x1"] > 0
    if part == "columns":
        return model.set_params(sparsity=0), X, y
    # A fit at the defaults, in which screening finds nothing.
    return ours(kind)(), X, rng.permutation(y)


def measure(kind: str, part: str, n_rows: int, size: int) -> Any:
    """Return a fit's seconds, and its process's peak GB before and after it."""
    warnings.simplefilter("ignore", UserWarning)
    probes.fit_briefly(ours(kind)(), probes.random_table(100, 5), 1)
    model, X, y = _task(kind, part, n_rows, size)
    before, started = probes.peak_gb(), time.process_time()
    model.fit(X, y)
    return time.process_time() - started, before, probes.peak_gb()


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=CLASSES, default=list(CLASSES))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args(argv)
    cache, rows = common.start(args), {}
    for part in args.parts:
        n_rows, *sizes = PARTS[part]
        for kind in args.models[: 1 if part == "steps" else None]:
            found = [
                cache.for_model(
                    f"growth {kind} {part} {size}",
                    ours(kind)(),
                    [n_rows, probes.hardware()],
                    functools.partial(
                        probes.in_fresh_process, measure, kind, part, n_rows, size
                    ),
                )
                or [np.nan] * 3
                for size in sizes
            ]
            seconds, before, after = np.transpose(found)
            name = "sequences" if part == "steps" else kind
            rows[f"{name}, {sizes[0]:,} to {sizes[1]:,} {part}"] = {
                "seconds": seconds[1],
                "times the seconds": seconds[1] / seconds[0],
                "peak GB": after[1],
                "times the added memory": (after - before)[1] / (after - before)[0],
            }
    common.print_table("Growth of a whole fit", pd.DataFrame(rows).T, ".1f")


if __name__ == "__main__":
    main()
