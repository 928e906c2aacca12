"""The intensive care stays of the PhysioNet 2012 challenge."""

import gzip
import io
import tarfile
from pathlib import PurePosixPath
from typing import Any

import pandas as pd
from sklearn.utils import Bunch

from ._download import Folder, data_folder, fetch, unpack

URL = "https://physionet.org/files/challenge-2012/1.0.0/"
#: The stays and the deaths of each set. They stand in for checksums.
COUNTS = {"a": (4000, 554), "b": (4000, 568)}

_READINGS = {"RecordID": "int64", "Time": str, "Parameter": str, "Value": "float64"}
_DEATH = "In-hospital_death"

DESCRIPTION = """\
PhysioNet 2012: the first 48 hours of 4,000 intensive care stays in each of the sets
A and B, as readings of 41 variables. The target is death in hospital.

- Time is hours and minutes since admission. Age, Gender, Height and ICUType are
  recorded at 00:00.
- A Value that was published as -1, for unknown, is NaN. Impossible values remain.
- Among the outcomes, -1 is unknown too. Survival and Length_of_stay give the target
  away, so they must not be inputs.

Source: Silva, Moody, Scott, Celi and Mark (2012), PhysioNet.
"""


def fetch_physionet2012(
    *,
    subset: str = "a",
    data_home: Folder = None,
    return_X_y: bool = False,
    download_if_missing: bool = True,
    progress: bool = True,
) -> Bunch | tuple[pd.DataFrame, pd.Series]:
    """Load 4,000 intensive care stays, downloading them from PhysioNet the first time.

    The data are by Silva, Moody, Scott, Celi and Mark (2012). The files are checked by
    their columns and their counts of stays and deaths, not by a checksum.

    Parameters
    ----------
    subset : {"a", "b"}, default="a"
        The challenge trained on set A and tested on set B.
    data_home : str or path-like, default=None
        The data folder, as for `fetch_bank_marketing`. Set A is kept in it as
        ``physionet2012/set-a.csv.gz`` and ``outcomes-a.csv``. PhysioNet's own
        ``set-a.tar.gz`` and ``Outcomes-a.txt`` are read from there too.
    return_X_y : bool, default=False
        Return ``(data, target)`` instead of a Bunch.
    download_if_missing : bool, default=True
        If False, raise FileNotFoundError rather than download.
    progress : bool, default=True
        Show a progress bar while downloading.

    Returns
    -------
    Bunch or tuple
        data : DataFrame of shape (readings, 4)
            ``RecordID``, ``Time`` as "HH:MM", ``Parameter`` and ``Value``, sorted by
            stay: a long table for `SequenceBinner`. An unknown value is NaN.
        target : Series of shape (4000,)
            1 for death in hospital, indexed by ``RecordID`` in the same order.
        outcomes : DataFrame of shape (4000, 5)
            All published outcomes, with the same index.
        DESCR : str
            A description, with the source.

    Raises
    ------
    OSError
        If a download fails or a file is damaged. The message says what to put where.

    Examples
    --------
    >>> from epiattn_sklearn.datasets import fetch_physionet2012
    >>> readings, y = fetch_physionet2012(return_X_y=True)  # doctest: +SKIP
    >>> int(y.sum())  # doctest: +SKIP
    554
    """
    if not isinstance(subset, str) or subset not in COUNTS:
        raise ValueError(f"subset must be 'a' or 'b', got {subset!r}.")
    folder = data_folder(data_home) / "physionet2012"
    options = {"download_if_missing": download_if_missing, "progress": progress}
    outcomes = fetch(
        f"{URL}Outcomes-{subset}.txt",
        folder / f"outcomes-{subset}.csv",
        convert=bytes,
        read=lambda content: _read_outcomes(content, subset),
        **options,
    )
    data = fetch(
        f"{URL}set-{subset}.tar.gz",
        folder / f"set-{subset}.csv.gz",
        convert=_join_stays,
        read=lambda content: _read_readings(content, outcomes.index),
        **options,
    )
    target = outcomes[_DEATH].copy()
    if return_X_y:
        return data, target
    return Bunch(data=data, target=target, outcomes=outcomes, DESCR=DESCRIPTION)


def _unzipped(content: bytes) -> io.BytesIO:
    return io.BytesIO(unpack(gzip.open(io.BytesIO(content))))


def _join_stays(archive: bytes) -> bytes:
    """Turn an archive with a text file for each stay into one compressed table."""
    lines = [",".join(_READINGS).encode()]
    with tarfile.open(fileobj=_unzipped(archive), mode="r:") as stays:
        for member in stays:
            path = PurePosixPath(member.name)
            is_stay = path.suffix == ".txt" and path.stem.isdecimal()
            if not (is_stay and member.isreg()) or member.issparse():
                continue
            file: Any = stays.extractfile(member)
            header, *rows = file.read().splitlines()
            if header != b"Time,Parameter,Value":
                raise ValueError(f"{member.name} starts with {header[:40]!r}")
            stay = path.stem.encode() + b","
            lines += [stay + row for row in rows if row and b",RecordID," not in row]
    return gzip.compress(b"\n".join(lines) + b"\n", compresslevel=5, mtime=0)


def _read_outcomes(content: bytes, subset: str) -> pd.DataFrame:
    frame = pd.read_csv(io.BytesIO(content), index_col="RecordID", dtype="int64")
    found = len(frame), int(frame[_DEATH].sum())
    if found != COUNTS[subset]:
        raise ValueError(f"its stays and deaths are {found}, not {COUNTS[subset]}")
    return frame.sort_index()


def _read_readings(content: bytes, stays: pd.Index) -> pd.DataFrame:
    frame = pd.read_csv(
        _unzipped(content), usecols=list(_READINGS), dtype=_READINGS, na_filter=False
    )
    if odd := len(stays.symmetric_difference(frame["RecordID"].unique())):
        raise ValueError(f"{odd} stays have readings or an outcome, but not both")
    frame["Value"] = frame["Value"].mask(frame["Value"] == -1)
    return frame.sort_values("RecordID", kind="stable", ignore_index=True)
