"""The options and tables that the image and ABIDE experiments share."""

import argparse
import os
from pathlib import Path

import pandas as pd

from examples.benchmarks.common import CACHE


def parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with --quick, --data, --output and --cache."""
    result = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = result.add_argument
    add("--quick", action="store_true", help="a few seconds; its numbers mean nothing")
    add("--data", help="folder of the data sets (default: $EPIATTN_DATA)")
    add("--output", type=Path, default=Path("build/papers"), help="folder for figures")
    add("--cache", type=Path, default=CACHE, help="folder of stored results")
    return result


def data_file(folder: str | None, name: str) -> Path:
    """Return the path of a data file, or stop and say where it was expected."""
    folder = folder or os.environ.get("EPIATTN_DATA")
    if not folder:
        raise SystemExit(f"Pass --data, or set EPIATTN_DATA, to a folder with {name}.")
    path = Path(folder).expanduser() / name
    if not path.is_file():
        raise SystemExit(f"There is no {path}; --help says what it must hold.")
    return path


def summarise(runs: pd.DataFrame, level: str, digits: int = 2) -> pd.DataFrame:
    """Return the mean and standard deviation for each value of an index level."""
    groups, text = runs.groupby(level, sort=False), f"{{:.{digits}f}}".format
    mean = groups.mean().map(text)
    return mean + " ± " + groups.std().map(text) if groups.size().min() > 1 else mean
