"""Write a file so that no reader ever sees a part of it."""

import errno
import os
import stat
import uuid
from pathlib import Path


def write_whole(path: Path, content: bytes) -> None:
    """Put `content` at `path` whole, or leave what is there."""
    target = path.resolve()  # Write through a link, as open() would.
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "Name a file, not a folder", str(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"{str(path)!r} is a device or a pipe. Name an ordinary file.")
    # Replacing a file asks only its folder's permission, and root passes os.access.
    if target.exists() and not (
        os.access(target, os.W_OK) and target.stat().st_mode & 0o222
    ):
        advice = "The file is read-only. Make it writable, or name another"
        raise PermissionError(errno.EACCES, advice, str(path))
    # Not tempfile, whose files only their owner may read.
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "xb") as stream:
            if target.exists():
                partial.chmod(stat.S_IMODE(target.stat().st_mode))
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(partial, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        if partial.exists():
            partial.unlink()
