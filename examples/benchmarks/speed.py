"""Time and memory, beside peers on the same threads. Run it on a quiet machine."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.datasets import load_breast_cancer

from . import common, probes
from .common import Cache, Factory, Table
from .models import CLASSES, OURS, needs_context
from .peers import PEERS, LightGBM

Row = dict[str, Any]

QUICK = ("fit", "small_fit", "explain", "one_row", "growth", "memory")
SLOW_PEERS = ("tabnet", "ebm")
WARM_UP_ROWS = 500
GROWTH_SHAPE = (20_000, 10)
MEMORY_SHAPE = (1_000_000, 50)


@dataclass
class Bench:
    """The measurements, each yielding the rows of its table.

    A quick peer is stored with our times, so the two always come from one run.
    A slow peer is stored alone, by hardware and threads, with the time of its run.
    """

    models: Mapping[str, Factory]
    peers: Mapping[str, Factory]
    table: Table | None
    cache: Cache
    #: Rounds in which each quick model is fitted in turn; its median time counts.
    rounds: int = 1

    def __post_init__(self) -> None:
        self._fits: dict[str, tuple[BaseEstimator, float]] = {}
        self._rounds: dict[str, list[float]] = {}
        self._makers = {**self.models, **self.peers}

    def fit(self, peer: str = "catboost") -> Iterator[Row]:
        """Seconds to fit on the table's training rows."""
        times = self._together("fit", [*self.models, "catboost"], self._median_fit)
        targets = {"epi": 0.5, "self": 1.0, "uncertainty": 1.5}
        if peer != "catboost":
            times = times | self._together("fit", [peer], self._fit_seconds)
            targets = dict.fromkeys(targets, 0.5)
        yield from self._against(peer, "fit, s", times, targets)

    def tabnet(self) -> Iterator[Row]:
        """Seconds to fit on the table's training rows, against TabNet."""
        return self.fit("tabnet")

    def ebm(self) -> Iterator[Row]:
        """Seconds to fit on the table's training rows, against EBM."""
        return self.fit("ebm")

    def small_fit(self) -> Iterator[Row]:
        """Mean seconds to fit on the five splits of Breast Cancer."""
        X, y = load_breast_cancer(return_X_y=True, as_frame=True)
        table = X, y.to_numpy()

        def mean_seconds(name: str) -> float:
            self._warm_up(name, table)
            trains = [train for train, _ in common.splits(*table)]
            return np.mean([self._timed_fit(name, table, rows)[1] for rows in trains])

        names = [
            name for name, make in self.models.items() if not needs_context(make())
        ]
        times = self._stored("small_fit", [*names, "catboost"], [], mean_seconds)
        yield from self._against("catboost", "Breast Cancer fit, s", times, {"self": 1})

    def explain(self) -> Iterator[Row]:
        """Microseconds a row to explain the test rows, against TreeSHAP."""

        def per_row(name: str) -> float:
            model, X = self._fitted(name)[0], self._test_rows()
            explain = model.tree_shap if name == "lightgbm" else model.explain
            return 1e6 * probes.seconds(lambda: explain(X), repeats=3) / len(X)

        times = self._together("explain", [*self.models, "lightgbm"], per_row)
        targets = {"epi": 0.1, "self": 0.1}
        yield from self._against("lightgbm", "explain, µs a row", times, targets)

    def one_row(self) -> Iterator[Row]:
        """Milliseconds for `predict_proba` on a frame of one row."""

        def latency(name: str) -> float:
            model, row = self._fitted(name)[0], self._test_rows().iloc[:1]
            return 1e3 * probes.seconds(lambda: model.predict_proba(row), repeats=201)

        times = self._together("one_row", [*self.models, "hgb"], latency)
        yield from self._against("hgb", "one row, ms", times, dict.fromkeys(CLASSES, 1))

    def growth(self) -> Iterator[Row]:
        """Seconds an epoch with ten times the rows, and ten times the columns."""
        n, p = GROWTH_SHAPE
        shapes = [(n, p), (10 * n, p), (n, 10 * p)]

        def epochs(name: str) -> list[float]:
            return [probes.epoch_seconds(self.models[name](), *s) for s in shapes]

        for name in self.models:
            times = self._stored("growth", [name], shapes, epochs)[name]
            base, *larger = times["value"] or [math.nan] * 3
            for shape, value in zip(shapes[1:], larger, strict=True):
                yield _row(
                    f"epoch on {_size(shape)}, s", name, value, value / base, 12
                ) | {
                    "against": _size(shapes[0]),
                    "theirs": base,
                    "measured": times["when"],
                }

    def memory(self) -> Iterator[Row]:
        """Peak GB of a short fit, and GB that prediction adds at two sizes."""
        n, p = MEMORY_SHAPE
        shapes = [(n // 10, p), (n, p)]

        def peaks(name: str) -> list[float]:
            model = self.models[name]()
            small = probes.fit_briefly(model, probes.random_table(n // 100, p), 1)
            return [
                probes.in_fresh_process(probes.fit_gb, model, n, p),
                *(
                    probes.in_fresh_process(probes.predict_gb, small, *s)
                    for s in shapes
                ),
            ]

        for name in self.models:
            stored = self._stored("memory", [name], shapes, peaks)[name]
            fit, *added = stored["value"] or [math.nan] * 3
            when = {"measured": stored["when"]}
            what = f"fit on {_size(shapes[1])}, peak GB"
            yield _row(what, name, fit, fit, 4) | when | {"ratio": "n/a"}
            for shape, value in zip(shapes, added, strict=True):
                yield _row(f"predict on {_size(shape)}, added GB", name, value) | when

    def _stored(
        self, what: str, names: list[str], key: list[Any], probe: Callable[[str], Any]
    ) -> dict[str, Row]:
        """Probe the installed models among `names` in one go, unless stored."""
        models = {name: self._makers[name]() for name in names}
        ready = {name: m for name, m in models.items() if common.is_installed(m)}

        def measure() -> dict[str, Row]:
            when = f"{datetime.now(UTC):%Y-%m-%d %H:%M}"
            return {name: {"value": probe(name), "when": when} for name in ready}

        key = [probes.hardware(), common.fingerprint(list(ready.values())), *key]
        found = self.cache.get(f"speed {what} {' '.join(ready)}", key, measure)
        return _missing(names) | (found or {})

    def _together(
        self, what: str, names: list[str], probe: Callable[[str], float]
    ) -> dict[str, Row]:
        if self.table is None:
            return _missing(names)
        return self._stored(
            what, names, [common.digest(*self.table), self.rounds], probe
        )

    def _against(
        self, peer: str, what: str, times: dict[str, Row], targets: Mapping[str, float]
    ) -> Iterator[Row]:
        theirs = times[peer]["value"] or math.nan
        for name in filter(times.__contains__, self.models):
            value = times[name]["value"] or math.nan
            runs = sorted({times[n]["when"] for n in (name, peer)} - {None})
            yield _row(what, name, value, value / theirs, targets.get(name)) | {
                "against": peer,
                "theirs": theirs,
                "measured": " and ".join(runs) or None,
            }

    def _warm_up(self, name: str, table: Table) -> None:
        """Pay for imports before the clock starts; a slow peer hardly feels them."""
        if name not in SLOW_PEERS:
            shuffled = common.splits(*table)[0][0]
            self._timed_fit(name, table, shuffled[:WARM_UP_ROWS])

    def _timed_fit(
        self, name: str, table: Table, rows: np.ndarray
    ) -> tuple[BaseEstimator, float]:
        model, X, y = self._makers[name](), table[0].iloc[rows], table[1][rows]
        return model, probes.seconds(functools.partial(model.fit, X, y))

    def _fitted(self, name: str) -> tuple[BaseEstimator, float]:
        if name not in self._fits:
            self._warm_up(name, self.table)
            train, _ = common.splits(*self.table)[0]
            self._fits[name] = self._timed_fit(name, self.table, train)
        return self._fits[name]

    def _fit_seconds(self, name: str) -> float:
        return self._fitted(name)[1]

    def _median_fit(self, name: str) -> float:
        """Fit the quick models in turns, so that a slow spell hits them all alike."""
        if not self._rounds:
            names = [*self.models, "catboost"]
            names = [n for n in names if common.is_installed(self._makers[n]())]
            self._rounds = {n: [self._fit_seconds(n)] for n in names}
            train, _ = common.splits(*self.table)[0]
            for n in names * (self.rounds - 1):
                self._rounds[n].append(self._timed_fit(n, self.table, train)[1])
        return float(np.median(self._rounds[name]))

    def _test_rows(self) -> pd.DataFrame:
        return self.table[0].iloc[common.splits(*self.table)[0][1]]


def _missing(names: list[str]) -> dict[str, Row]:
    return {name: {"value": None, "when": None} for name in names}


def _size(shape: tuple[int, int]) -> str:
    return f"{shape[0]:,} by {shape[1]}"


def _row(
    what: str,
    model: str,
    value: float,
    ratio: Any = "n/a",
    at_most: float | None = None,
) -> Row:
    if at_most is None:
        met = "n/a"
    elif math.isnan(ratio):
        met = None
    else:
        met = "yes" if ratio <= at_most else "NO"
    return {
        "what": what,
        "model": model,
        "ours": value,
        "against": "n/a",
        "theirs": "n/a",
        "ratio": ratio,
        "at most": at_most or "n/a",
        "met": met,
    }


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__)
    add, parts = parser.add_argument, [*QUICK, *SLOW_PEERS]
    add("--models", nargs="+", choices=OURS, default=list(CLASSES))
    add("--parts", nargs="+", choices=parts, default=parts, help="default: all")
    add("--table", default="bank", help="a table with two classes (default: bank)")
    add("--rounds", type=int, default=3, help="timed fits beside CatBoost (default: 3)")
    args = parser.parse_args(argv)
    cache = common.start(args)
    needs_table = set(args.parts) - {"small_fit", "growth", "memory"}
    table = common.load_table(args.data, args.table) if needs_table else None
    if table is not None and table[1].max() != 1:
        parser.error(
            f"--table needs two classes; {args.table} has {table[1].max() + 1}"
        )
    models = common.pick(OURS, args.models)
    bench = Bench(models, PEERS | {"lightgbm": LightGBM}, table, cache, args.rounds)
    if rows := [row for part in args.parts for row in getattr(bench, part)()]:
        title = f"Time and memory (on {args.table} where no data are named)"
        common.print_table(title, pd.DataFrame(rows).set_index("what"), ".4g")
    print(f"Hardware: {probes.hardware()}. Dates are in UTC.\n")


if __name__ == "__main__":
    main()
