"""The file: arrays as safetensors, and a JSON document in its metadata."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from .. import __version__
from .._checks.formats import FORMAT_VERSION
from .._files import write_whole

_KEY = "epiattn_sklearn"
#: safetensors reads headers of up to 100 MB, which must also list the arrays.
_MAX_DOCUMENT_BYTES = 90_000_000

Arrays = dict[str, np.ndarray]


def write_file(path: str | os.PathLike[str], model: Any, arrays: Arrays) -> None:
    """Write a model's JSON description and its arrays."""
    document = {"format": FORMAT_VERSION, "release": __version__, "model": model}
    text = _dumps(document | {"sha256": _checksum(document, arrays)})
    if (size := len(_dumps(text))) > _MAX_DOCUMENT_BYTES:
        raise ValueError(
            f"The model's levels, labels and names take {size:,} bytes; the limit is "
            f"{_MAX_DOCUMENT_BYTES:,}. Shorten the longest levels, or use skops."
        )
    write_whole(Path(path), safetensors.numpy.save(arrays, metadata={_KEY: text}))


def read_file(path: str | os.PathLike[str]) -> tuple[Any, Arrays]:
    """Undo `write_file`, after checking the file."""
    name = os.fspath(path)
    with open(name, "rb") as stream:
        start = stream.read(64)
    try:
        with safe_open(name, framework="numpy") as file:
            document = json.loads((file.metadata() or {})[_KEY])
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        version, release = int(document["format"]), document["release"]
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise _unreadable(name, start) from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{name!r} was saved in format {version} by epiattn-sklearn {release}, and "
            f"this release, {__version__}, reads formats up to {FORMAT_VERSION}. "
            "Upgrade epiattn-sklearn to open it."
        )
    if document.pop("sha256", None) != _checksum(document, arrays):
        raise ValueError(
            f"{name!r} is damaged: its contents do not match their checksum. Copy or "
            "save it again."
        )
    return document["model"], arrays


def _dumps(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _checksum(document: dict[str, Any], arrays: Arrays) -> str:
    digest = hashlib.sha256(_dumps(document).encode())
    for name, array in sorted(arrays.items()):
        digest.update(_dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest()


def _unreadable(name: str, start: bytes) -> ValueError:
    """Say from its first bytes what a file is instead."""
    if f'{{"{_KEY}":'.encode() in start:
        problem = "is truncated or damaged. Copy or save it again"
    elif not start:
        problem = "is empty. Copy or save it again"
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
    return ValueError(f"{name!r} {problem}.")
