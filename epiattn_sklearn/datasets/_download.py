"""Finding, downloading, checking and caching the files of public data sets."""

import hashlib
import io
import logging
import os
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pooch

from .._base.files import write_whole
from .._base.messages import warn

Folder = str | os.PathLike[str] | None

TIMEOUT_SECONDS = 30
RETRIES = 2


@dataclass(frozen=True)
class RemoteFile:
    """One file of a data set.

    Attributes
    ----------
    path : str
        Its place under the data folder.
    url : str
        Its address, or that of the zip archive that holds it.
    sha256 : str
        The checksum of the file itself, as published.
    members : tuple of str
        The entries that lead to it through nested zip archives, outermost first.
    newline : bytes or None
        A text file's published line ending, restored before it is checked.
    max_bytes : int
        The most to accept from the server or from an archive.
    """

    path: str
    url: str
    sha256: str
    members: tuple[str, ...] = ()
    newline: bytes | None = None
    max_bytes: int = 64 * 2**20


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
    file: RemoteFile, data_home: Folder, *, download_if_missing: bool, progress: bool
) -> bytes:
    """Return the checked content of `file`, downloading it if it is not cached."""
    target = data_folder(data_home) / file.path
    if target.is_file():
        content = _as_published(file, target.read_bytes())
        if mismatch := _mismatch(file, content):
            # It may be the user's own edit, so it is never overwritten.
            raise OSError(
                f"{target} is damaged or was edited: {mismatch}. Move or delete it to "
                "download it again, or choose another data_home."
            )
        return content
    if not download_if_missing:
        raise FileNotFoundError(
            f"{target} does not exist and download_if_missing is False. "
            + _by_hand(file, target)
        )
    try:
        content = _as_published(file, _unpack(file, download(file, progress)))
        if mismatch := _mismatch(file, content):
            raise OSError(f"it is not the published file: {mismatch}")
    # pooch raises ValueError for a header that it cannot read.
    except (OSError, ValueError) as error:
        raise OSError(
            f"Could not download {target.name}: {error}. " + _by_hand(file, target)
        ) from error
    store(content, target)
    return content


def _as_published(file: RemoteFile, content: bytes) -> bytes:
    """Undo what git or an editor does to text: line endings and a byte order mark."""
    if file.newline is None or not _mismatch(file, content):
        return content
    lines = content.removeprefix(b"\xef\xbb\xbf").splitlines()
    restored = b"".join(line + file.newline for line in lines)
    return content if _mismatch(file, restored) else restored


def _mismatch(file: RemoteFile, content: bytes) -> str | None:
    found = hashlib.sha256(content).hexdigest()
    return None if found == file.sha256 else f"its sha256 is {found}, not {file.sha256}"


def _by_hand(file: RemoteFile, target: Path) -> str:
    unzip = "".join(f", unzip it to find {member}" for member in file.members)
    return (
        f"To work offline, get {file.url} on another machine{unzip}, and save that "
        f"file as {target}. data_home or $EPIATTN_DATA chooses the data folder."
    )


def download(file: RemoteFile, progress: bool) -> bytes:
    """Return what the server has at the file's address, after a few tries."""

    def get_bounded(url: str, path: str, owner: pooch.Pooch) -> None:
        with _Bounded(path, file) as stream, ExitStack() as replies:
            pooch.HTTPDownloader(
                progressbar=bool(progress),
                timeout=TIMEOUT_SECONDS,
                chunk_size=2**16,
                # pooch leaves the connection open where a reply is not read to its end.
                hooks={"response": lambda reply, **_: replies.enter_context(reply)},
            )(url, stream, owner)

    # The data folder may be read-only, and gets only what has passed the checks.
    with tempfile.TemporaryDirectory() as folder:
        source = pooch.create(
            folder,
            base_url="",
            registry={"reply": None},
            urls={"reply": file.url},
            retry_if_failed=RETRIES,
        )
        with _quiet_pooch():
            return Path(source.fetch("reply", downloader=get_bounded)).read_bytes()


@contextmanager
def _quiet_pooch() -> Iterator[None]:
    """Drop pooch's log lines, which would name the temporary folder."""

    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    pooch.get_logger().addFilter(is_warning)
    try:
        yield
    finally:
        pooch.get_logger().removeFilter(is_warning)


class _Bounded(io.FileIO):
    """A new file that refuses to grow past the limit of a `RemoteFile`."""

    def __init__(self, path: str, file: RemoteFile) -> None:
        super().__init__(path, "w")
        self.file = file

    def write(self, chunk: Any) -> int:
        _check_size(self.file, self.tell() + len(chunk))
        return super().write(chunk)


def _unpack(file: RemoteFile, content: bytes) -> bytes:
    for member in file.members:
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                _check_size(file, archive.getinfo(member).file_size)
                content = archive.read(member)
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError) as error:
            raise OSError(f"the reply is not a zip archive with {member}") from error
    return content


def _check_size(file: RemoteFile, size: int) -> None:
    if size > file.max_bytes:
        raise OSError(f"the reply holds more than the limit of {file.max_bytes} bytes")


def store(content: bytes, target: Path) -> None:
    """Keep a download, or warn that it cannot be kept."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        write_whole(target, content)
    except OSError as error:
        warn(
            f"Could not cache {target} ({error}), so the next call downloads it again. "
            "Set data_home or $EPIATTN_DATA to a folder that you can write to."
        )
