"""Where a model's bytes go and come from: a path, or a file that the user has opened."""

import errno
import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO
from uuid import uuid4

PathOrFile = str | os.PathLike[str] | IO[bytes]
CHUNK_BYTES = 2**20


def describe(source: PathOrFile) -> str:
    name = getattr(source, "name", None) if hasattr(source, "read") else source
    return repr(os.fspath(name)) if isinstance(name, str | bytes | os.PathLike) else "this file"


def write_whole(target: PathOrFile, data: bytes) -> None:
    if not isinstance(target, str | os.PathLike):
        _check_binary(target, "write", "wb")
        # A raw file, such as an unbuffered pipe, may take only some of the bytes at a time.
        while (n_taken := target.write(data)) and n_taken < len(data):
            data = data[n_taken:]
        return
    try:
        with _replacing(Path(target)) as file:
            file.write(data)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(target)) from error


@contextmanager
def opened(source: PathOrFile, most_bytes: int) -> Iterator[tuple[BinaryIO, int]]:
    """A seekable file, and its size. A stream is read no further than just past `most_bytes`."""
    # Bytes with a null are a model's content, and not its path.
    if isinstance(source, str | os.PathLike) or (isinstance(source, bytes) and 0 not in source):
        with open(source, "rb") as file:
            yield file, os.fstat(file.fileno()).st_size
        return
    _check_binary(source, "read", "rb")
    copy = io.BytesIO()
    while copy.tell() <= most_bytes and (chunk := source.read(CHUNK_BYTES)):
        copy.write(chunk)
    if not copy.tell():
        raise ValueError(
            f"Cannot load {describe(source)}: it is empty, or already at its end. After saving to "
            "it, call its seek(0)."
        )
    yield copy, copy.tell()


def _check_binary(file: Any, method: str, mode: str) -> None:
    if not hasattr(file, method) or isinstance(file, io.TextIOBase):
        raise TypeError(
            f'path must be a path, or a binary file as from open(..., "{mode}") or io.BytesIO; '
            f"got {type(file).__name__}."
        )


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is whole."""
    target = path.resolve()
    if path.exists() and not path.is_file():
        raise OSError(errno.EISDIR if path.is_dir() else errno.EINVAL, "Not a regular file")
    if path.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise OSError(errno.EACCES, "The file is read-only")
    draft = target.with_name(f".vmse-{uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
