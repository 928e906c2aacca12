"""Instruments of the speed benchmark: clocks, peak memory and the hardware."""

import multiprocessing
import os
import platform
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from skorch.callbacks import Callback

from .common import Table, use_threads

TIMED_EPOCHS = 3
MEMORY_EPOCHS = 2


def _proc_field(file: str, field: str) -> str | None:
    path = Path("/proc", file)
    for line in path.read_text().splitlines() if path.exists() else []:
        name, _, value = line.partition(":")
        if name.strip() == field:
            return value.strip()
    return None


def hardware() -> str:
    """Describe the processor, the system and the threads in use."""
    processor = _proc_field("cpuinfo", "model name") or platform.processor()
    return (
        f"{processor} ({platform.machine()}, {os.cpu_count()} logical cores), "
        f"{platform.system()}, Python {platform.python_version()}, "
        f"{torch.get_num_threads()} thread(s)"
    )


def seconds(call: Callable[[], Any], repeats: int = 1) -> float:
    """Return the median wall time of `call`."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def random_table(n_rows: int, n_columns: int) -> Table:
    """Generate a table in which every fifth column is a category of 8 levels."""
    rng = np.random.default_rng(0)
    columns = {
        f"x{j}": rng.standard_normal(n_rows)
        if j % 5
        else pd.Categorical.from_codes(rng.integers(8, size=n_rows), list("abcdefgh"))
        for j in range(n_columns)
    }
    logit = 2 * np.where(columns["x0"].codes < 4, columns["x1"], columns["x2"])
    y = (rng.logistic(size=n_rows) < logit).astype(np.int64)
    # No copy, which would set a peak of memory before the model does.
    return pd.DataFrame(columns, copy=False), y


def fit_briefly(model: BaseEstimator, table: Table, epochs: int) -> BaseEstimator:
    """Fit a copy of `model` for a few epochs only."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return clone(model).set_params(max_iter=epochs).fit(*table)


def epoch_seconds(model: BaseEstimator, n_rows: int, n_columns: int) -> float:
    """Return the median time of an epoch, without the first, which warms up."""
    starts: list[float] = []
    times: list[float] = []

    class Stopwatch(Callback):
        def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
            starts.append(time.perf_counter())

        def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
            times.append(time.perf_counter() - starts[-1])

    watched = clone(model).set_params(callbacks=[Stopwatch()])
    fit_briefly(watched, random_table(n_rows, n_columns), 1 + TIMED_EPOCHS)
    if len(times) < 2:
        raise RuntimeError(f"Timing needs two epochs or more, got {len(times)}.")
    return float(np.median(times[1:]))


def peak_gb() -> float:
    """Return the most resident memory that this process has held, in 10^9 bytes."""
    # On Linux getrusage would also count the process that started this one.
    if peak := _proc_field("self/status", "VmHWM"):
        return int(peak.split()[0]) * 1024 / 1e9
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def fit_gb(model: BaseEstimator, n_rows: int, n_columns: int) -> float:
    """Return the peak memory of a short fit, with the table and the interpreter."""
    fit_briefly(model, random_table(n_rows, n_columns), MEMORY_EPOCHS)
    return peak_gb()


def predict_gb(fitted: BaseEstimator, n_rows: int, n_columns: int) -> float:
    """Return how far `predict_proba` lifts the peak of memory."""
    X, _ = random_table(n_rows, n_columns)
    fitted.predict_proba(X.iloc[:1])
    before = peak_gb()
    fitted.predict_proba(X)
    return peak_gb() - before


def in_fresh_process(function: Callable[..., float], *args: Any) -> float:
    """Call `function` where no earlier work has set a peak of memory."""
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), use_threads, (torch.get_num_threads(),)
    ) as pool:
        return pool.submit(function, *args).result()
