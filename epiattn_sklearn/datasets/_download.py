"""Finding, downloading and caching the files of public data sets."""

import io
import logging
import os
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
import pooch

from .._base.files import write_whole
from .._base.messages import warn

Folder = str | os.PathLike[str] | None

TIMEOUT_SECONDS = 30
RETRIES = 2
#: The most to accept from a server or from an archive.
MAX_BYTES = 256 * 2**20

_ARCHIVE_ERRORS = (EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error)
_DAMAGE = (OSError, ValueError, KeyError, *_ARCHIVE_ERRORS)


def data_folder(data_home: Folder) -> Path:
    """Return `data_home`, else $EPIATTN_DATA, else ~/epiattn_data."""
    if data_home is None:
        data_home = os.environ.get("EPIATTN_DATA") or "~/epiattn_data"
    if not isinstance(data_home, str | os.PathLike):
        raise TypeError(
            f"data_home must be a folder's path or None, got {data_home!r}."
        )
    return Path(data_home).expanduser().absolute()


def fetch(
    url: str,
    kept: Path,
    *,
    convert: Callable[[bytes], bytes],
    read: Callable[[bytes], pd.DataFrame],
    download_if_missing: bool,
    progress: bool,
) -> pd.DataFrame:
    """Read our copy, else the published file beside it, else a download of that.

    `convert` turns the published file into our copy. `read` parses and checks that.
    """
    original = kept.with_name(url.rpartition("/")[2])
    for path, prepare in (kept, bytes), (original, convert):
        if path.is_file():
            try:
                return read(prepare(path.read_bytes()))
            except _DAMAGE as error:
                # It may be the user's own edit, so it is never overwritten.
                raise OSError(
                    f"{path} is damaged or was edited: {error}. Move or delete it to "
                    "download it again, or choose another data_home."
                ) from error
    by_hand = (
        f"To work offline, get {url} on another machine and save it as {original}, or "
        f"copy {kept} from one that has it. data_home or $EPIATTN_DATA chooses the "
        "data folder."
    )
    if not download_if_missing:
        raise FileNotFoundError(
            f"{kept} does not exist and download_if_missing is False. {by_hand}"
        )
    try:
        content = convert(_download(url, progress))
        frame = read(content)
    except _DAMAGE as error:
        raise OSError(
            f"Could not download {original.name}: {error}. {by_hand}"
        ) from error
    try:
        kept.parent.mkdir(parents=True, exist_ok=True)
        write_whole(kept, content)
    except OSError as error:
        warn(
            f"Could not cache {kept} ({error}), so the next call downloads it again. "
            "Set data_home or $EPIATTN_DATA to a folder that you can write to."
        )
    return frame


def _download(url: str, progress: bool) -> bytes:
    """Return what the server has at an address, after a few tries."""

    def get_bounded(url: str, path: str, owner: pooch.Pooch) -> None:
        with _Bounded(path, "w") as stream:
            pooch.HTTPDownloader(
                progressbar=bool(progress),
                timeout=TIMEOUT_SECONDS,
                chunk_size=2**16,
                # pooch leaves the connection open where a reply is not read to its end.
                hooks={"response": lambda reply, **_: stack.enter_context(reply)},
            )(url, stream, owner)

    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    # The data folder may be read-only, and gets only what has passed the checks.
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        # pooch's other log lines would name the temporary folder.
        pooch.get_logger().addFilter(is_warning)
        stack.callback(pooch.get_logger().removeFilter, is_warning)
        source = pooch.Pooch(
            folder, "", {"reply": None}, {"reply": url}, retry_if_failed=RETRIES
        )
        return Path(source.fetch("reply", downloader=get_bounded)).read_bytes()


class _Bounded(io.FileIO):
    """A new file that refuses to grow past the limit."""

    def write(self, chunk: Any) -> int:
        _check_size(self.tell() + len(chunk))
        return super().write(chunk)


def unpack(file: Any) -> bytes:
    """Read and close a compressed file, unless it unpacks to more than the limit."""
    with file:
        content: bytes = file.read(MAX_BYTES + 1)
    _check_size(len(content))
    return content


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise OSError(f"it holds more than the limit of {MAX_BYTES} bytes")
