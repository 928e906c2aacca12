"""The UCI Bank Marketing table."""

import hashlib
import io
import zipfile

import pandas as pd
from sklearn.utils import Bunch

from ._download import Folder, data_folder, fetch, unpack

URL = "https://archive.ics.uci.edu/static/public/222/bank+marketing.zip"
SHA256 = "74adfc578bf77a7ff4bb1ba4a9f8709d9e3c6907342959c2c8416847e0afb4d8"

DESCRIPTION = """\
Bank Marketing: 41,188 sales calls of a Portuguese bank, described by 10 numeric
and 10 text columns. The target y is "yes" for the 4,640 that sold a term deposit.

- duration is the length of the call. Drop it to predict before calling.
- A pdays of 999 stands for a client with no earlier contact.
- The calls are sorted by date, and later ones succeed far more often.

Source: Moro, Cortez and Rita (2014), UCI Machine Learning Repository. CC BY 4.0.
"""


def fetch_bank_marketing(
    *,
    data_home: Folder = None,
    return_X_y: bool = False,
    download_if_missing: bool = True,
    progress: bool = True,
) -> Bunch | tuple[pd.DataFrame, pd.Series]:
    """Load the Bank Marketing table, downloading it from UCI the first time.

    Each of the 41,188 rows is a sales call, and the target says whether it sold a
    term deposit. The column ``duration`` is the length of that call, so drop it
    to predict whom to ring. The data are by Moro, Cortez and Rita (2014), under
    CC BY 4.0.

    Parameters
    ----------
    data_home : str or path-like, default=None
        The data folder, in which the table is kept as
        ``bank_marketing/bank-additional-full.csv``. None means ``$EPIATTN_DATA``,
        or ``~/epiattn_data`` if that is not set. If the folder is read-only, a
        download is returned with a warning and not kept.
    return_X_y : bool, default=False
        Return ``(data, target)`` instead of a Bunch.
    download_if_missing : bool, default=True
        If False, raise FileNotFoundError rather than download.
    progress : bool, default=True
        Show a progress bar while downloading.

    Returns
    -------
    Bunch or tuple
        data : DataFrame of shape (41188, 20)
            Numbers and text, as published.
        target : Series of shape (41188,)
            ``"no"`` or ``"yes"``.
        frame : DataFrame of shape (41188, 21)
            `data` and `target` together.
        feature_names, target_names : list of str
            The columns of `data`, and the two labels.
        DESCR : str
            A description, with the source.

    Raises
    ------
    OSError
        If the download fails, or the file differs from the published one by more
        than its line endings. The message says which file to put where.

    Examples
    --------
    >>> from epiattn_sklearn.datasets import fetch_bank_marketing
    >>> X, y = fetch_bank_marketing(return_X_y=True)  # doctest: +SKIP
    >>> X.shape  # doctest: +SKIP
    (41188, 20)
    """
    frame = fetch(
        URL,
        data_folder(data_home) / "bank_marketing" / "bank-additional-full.csv",
        convert=_unzip,
        read=_read,
        download_if_missing=download_if_missing,
        progress=progress,
    )
    data, target = frame.drop(columns="y"), frame["y"].copy()
    if return_X_y:
        return data, target
    return Bunch(
        data=data,
        target=target,
        frame=frame,
        feature_names=list(data.columns),
        target_names=["no", "yes"],
        DESCR=DESCRIPTION,
    )


def _unzip(content: bytes) -> bytes:
    for member in "bank-additional.zip", "bank-additional/bank-additional-full.csv":
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            content = unpack(archive.open(member))
    return content


def _read(content: bytes) -> pd.DataFrame:
    # Undo what git or an editor does to text: line endings and a byte order mark.
    lines = content.removeprefix(b"\xef\xbb\xbf").splitlines()
    content = b"".join(line + b"\r\n" for line in lines)
    if (found := hashlib.sha256(content).hexdigest()) != SHA256:
        raise ValueError(f"its sha256 is {found}, not {SHA256}")
    return pd.read_csv(io.BytesIO(content), sep=";")
