"""Saves and loads fitted models. `docs/file-format.md` describes the file."""

import os
from typing import Any

from vmse._storage._archive import read_archive, write_archive
from vmse._storage._records import Reader, Writer, is_model


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted vmse model to one file. If this fails, an existing file is left whole."""
    if not is_model(model):
        raise TypeError(f"vmse.save takes a fitted vmse model; got {type(model).__name__}.")
    writer = Writer()
    write_archive(path, writer.write(model), writer.arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. Nothing in the file is run as code.

    A file that is cut, damaged, inconsistent, oversized or from a newer vmse is a ValueError.
    """
    with open(path, "rb") as file:
        try:
            document, arrays = read_archive(file)
            model = Reader(arrays).read(document)
            if not is_model(model):
                raise ValueError("it holds no model.")
        except (ImportError, MemoryError):
            raise
        except Exception as error:
            # zipfile, json and the models' own checks each have several ways to say "damaged".
            problem = error if isinstance(error, ValueError) else repr(error)
            raise ValueError(f"Cannot load {os.fspath(path)!r}: {problem}") from error
    return model
