"""The container: an uncompressed ZIP file of one JSON document and NumPy arrays."""

import io
import json
import zipfile
from math import prod
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

DOCUMENT = "model.json"
MAX_FILE_BYTES = 2**33
MAX_DOCUMENT_BYTES = 2**26
ARRAY_KINDS = "biufSUmM"


def write_archive(version: int, model: Any, arrays: list[np.ndarray]) -> bytes:
    document = {"format": "vmse", "version": version, "model": model}
    text, file = json.dumps(document, allow_nan=False).encode(), io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), text)
        for index, array in enumerate(arrays):
            with archive.open(f"{index}.npy", "w", force_zip64=True) as entry:
                npy.write_array(entry, array, version=(1, 0), allow_pickle=False)
    _check_sizes(file.tell(), len(text))
    return file.getvalue()


def read_archive(file: BinaryIO, size: int) -> tuple[Any, Any, list[np.ndarray]]:
    """The version, the document and the arrays. Memory is bounded by the file's size."""
    _check_sizes(size, 0)
    if not zipfile.is_zipfile(file):
        raise ValueError("it is not a vmse model, or its end is cut off.")
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
            raise ValueError("it has compressed entries, which a vmse model never has.")
        if sum(max(entry.file_size, entry.compress_size) for entry in entries) > size:
            raise ValueError("its entries claim more bytes than it has.")
        _check_sizes(size, archive.getinfo(DOCUMENT).file_size)
        document = json.loads(archive.read(DOCUMENT))
        if document["format"] != "vmse":
            raise ValueError("it is not a vmse model.")
        arrays = [_parse_array(archive.read(f"{i}.npy")) for i in range(len(entries) - 1)]
    return document["version"], document["model"], arrays


def _check_sizes(file_bytes: int, document_bytes: int) -> None:
    if file_bytes > MAX_FILE_BYTES or document_bytes > MAX_DOCUMENT_BYTES:
        raise ValueError(
            f"A model file is limited to {MAX_FILE_BYTES:,} bytes, and its JSON part to "
            f"{MAX_DOCUMENT_BYTES:,}."
        )


def _parse_array(data: bytes) -> np.ndarray:
    """Unlike `numpy.load`, compares the header's claim with the data before allocating."""
    stream = io.BytesIO(data)
    npy.read_magic(stream)
    shape, is_fortran, dtype = npy.read_array_header_1_0(stream)
    n_bytes = len(data) - stream.tell()
    if dtype.kind not in ARRAY_KINDS or prod(shape) * dtype.itemsize != n_bytes:
        raise ValueError("an array's header does not match its data.")
    array = np.frombuffer(data, dtype, offset=stream.tell())
    # The memory order is kept, since it decides how BLAS rounds.
    array = array.reshape(shape, order="F" if is_fortran else "C")
    return array.astype(dtype.newbyteorder("="))
