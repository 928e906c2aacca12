"""The file: arrays as safetensors, and a JSON document in its metadata."""

import hashlib
import io
import json
import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from .. import __version__
from .._base.arguments import is_integer
from .._base.files import write_whole
from .._base.migrations import FORMAT_VERSION

KEY = "epiattn_sklearn"
#: safetensors reads headers of up to 100 MB, which must also list the arrays.
_MAX_DOCUMENT_BYTES = 90_000_000
#: This many bytes tell what kind of file it is.
_START = 64

Arrays = dict[str, np.ndarray]
Place = str | os.PathLike[str] | BinaryIO


def write_file(place: Place, model: Any, arrays: Arrays) -> None:
    """Write a model's JSON description and its arrays."""
    document = {"format": FORMAT_VERSION, "release": __version__, "model": model}
    text = _dumps(document | {"sha256": _checksum(document, arrays)})
    if (size := len(_dumps(text))) > _MAX_DOCUMENT_BYTES:
        raise ValueError(
            f"The model's levels, labels and names take {size:,} bytes; the limit is "
            f"{_MAX_DOCUMENT_BYTES:,}. Shorten the longest levels, or use skops."
        )
    write_bytes(place, safetensors.numpy.save(arrays, metadata={KEY: text}))


def write_bytes(place: Any, content: bytes) -> None:
    """Write to a file object, which stays open, or replace a file whole."""
    if _is_stream(place):
        _check_stream(place, "write")
        # A raw stream may take only some of the bytes, and says how many.
        rest = content
        while rest and is_integer(n_taken := place.write(rest)):
            if not n_taken:
                break
            rest = rest[n_taken:]
        if rest and (isinstance(place, io.RawIOBase) or is_integer(n_taken)):
            raise OSError(
                f"The file took only {len(content) - len(rest):,} of {len(content):,} "
                "bytes. Make room, or pass a blocking file, and write it again."
            )
    else:
        write_whole(Path(place), content)


def read_file(place: Any) -> tuple[Any, Arrays]:
    """Undo `write_file`, after checking the file."""
    if isinstance(place, bytes) and b"\0" in place:
        raise TypeError("Got a file's content. Wrap it: load(io.BytesIO(content)).")
    if is_stream := _is_stream(place):
        _check_stream(place, "read")
    with nullcontext(place) if is_stream else open(place, "rb") as stream:
        start = stream.read(_START)
        # Another kind of file may be of any size.
        if len(start) > 8 and start[8:9] != b"{":
            raise _unreadable(place, start)
        content = start + stream.read()
    try:
        # safetensors gives the metadata of a path, but not of bytes.
        header = content[8 : 8 + int.from_bytes(content[:8], "little")]
        document = json.loads(json.loads(header)["__metadata__"][KEY])
        arrays = safetensors.numpy.load(content)
        version, release = int(document["format"]), document["release"]
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise _unreadable(place, start) from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{title(place)} was saved in format {version} by epiattn-sklearn "
            f"{release}, and this release, {__version__}, reads formats up to "
            f"{FORMAT_VERSION}. Upgrade epiattn-sklearn to open it."
        )
    if document.pop("sha256", None) != _checksum(document, arrays):
        raise ValueError(
            f"{title(place)} is damaged: its contents do not match their checksum. "
            "Copy or save it again."
        )
    return document["model"], arrays


def title(place: Any) -> str:
    """Name a file at the start of a message."""
    name = getattr(place, "name", None) if _is_stream(place) else os.fsdecode(place)
    return repr(name) if isinstance(name, str) else "The file object"


def _is_stream(place: Any) -> bool:
    # Some open files have a path too, and some paths have read and write methods.
    return hasattr(place, "closed") or not isinstance(place, str | bytes | os.PathLike)


def _check_stream(stream: Any, method: str) -> None:
    if not hasattr(stream, method):
        raise TypeError(
            f"path must be a path or a binary file object, got {type(stream).__name__}."
        )
    if isinstance(getattr(stream, "file", stream), io.TextIOBase):
        raise TypeError(
            f"{title(stream)} is open as text, and a model is bytes. Open it with mode "
            f"'{method[0]}b', or use io.BytesIO."
        )


def _dumps(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _checksum(document: dict[str, Any], arrays: Arrays) -> str:
    digest = hashlib.sha256(_dumps(document).encode())
    for name, array in sorted(arrays.items()):
        digest.update(_dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest()


def _unreadable(place: Place, start: bytes) -> ValueError:
    """Say from its first bytes what a file is instead."""
    if f'{{"{KEY}":'.encode() in start:
        problem = "is truncated or damaged. Copy or save it again"
    elif not start:
        problem = "is empty. Copy or save it again"
        if _is_stream(place):
            problem = "is empty, or at its end. After writing to it, call seek(0)"
    elif start[8:9] != b"{" and start.startswith(b"\x80"):
        problem = (
            "looks like a pickle, which load does not open since it can run code. If "
            "you trust it, use pickle.load or joblib.load"
        )
    elif start.startswith(b"PK\x03\x04"):
        problem = "is a zip archive. If skops wrote it, use skops.io.load"
    else:
        problem = (
            "is not a saved model, or its start is damaged. Pass a file that "
            "epiattn_sklearn.save wrote"
        )
    return ValueError(f"{title(place)} {problem}.")
