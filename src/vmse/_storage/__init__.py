"""Saves and loads fitted models. `docs/file-format.md` describes the file."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from vmse._pickling import Stored
from vmse._storage._archive import MAX_FILE_BYTES, read_archive, write_archive
from vmse._storage._files import PathOrFile, describe, opened, write_whole
from vmse._storage._json import from_json, to_json
from vmse._storage._schema import FORMAT_VERSION
from vmse._storage._tree import pack_model, unpack

# Each random feature has a weight of at least a bit, and hardly 256 coordinates.
GENERATED_A_BYTE = 8 * 256


def save(model: Any, path: PathOrFile) -> None:
    """Write a fitted vmse model to one file. If this fails, an existing file is left whole.

    Parameters
    ----------
    model : a fitted estimator, a CompiledSmoother or a Bag
    path : str, path-like or binary file
        Only a plain, writable file is replaced. An open file is written from its position, need
        not be seekable, and is left open.

    Examples
    --------
    >>> import vmse
    >>> vmse.save(vmse.KernelSmoother().fit(*vmse.datasets.load_motorcycle()), "curve.vmse")
    """
    if not isinstance(model, Stored) or type(model).__module__ != "vmse":
        raise TypeError(f"vmse.save takes a fitted vmse model; got {type(model).__name__}.")
    if isinstance(model, BaseEstimator) and not hasattr(model, "n_features_in_"):
        raise NotFittedError(f"This {type(model).__name__} is not fitted yet. Call 'fit' first.")
    arrays: list[np.ndarray] = []
    write_whole(path, write_archive(FORMAT_VERSION, to_json(pack_model(model), arrays), arrays))


def load(path: PathOrFile) -> Any:
    """Read a model that `save` wrote. Nothing in the file is run as code.

    Parameters
    ----------
    path : str, path-like or binary file
        A file that is cut, damaged, inconsistent, oversized or from a newer vmse is a ValueError.
        An open file is read from its position to its end, need not be seekable, and is left open.

    Returns
    -------
    model
        Of the class that was saved.

    Examples
    --------
    >>> import vmse
    >>> vmse.save(vmse.KernelSmoother(3).fit(*vmse.datasets.load_motorcycle()), "curve.vmse")
    >>> vmse.load("curve.vmse")
    KernelSmoother(sigma=3)
    """
    with opened(path, MAX_FILE_BYTES) as (file, size):
        try:
            version, document, arrays = read_archive(file, size)
            tree = from_json(document, dict(enumerate(arrays)))
            model = unpack(version, tree, GENERATED_A_BYTE * size)
            if not isinstance(model, Stored):
                raise ValueError("it holds no model.")
        except (ImportError, MemoryError):
            raise
        except Exception as error:
            # zipfile, json and the models' own checks each have several ways to say "damaged".
            problem = error if isinstance(error, ValueError) else repr(error)
            raise ValueError(f"Cannot load {describe(path)}: {problem}") from error
    return model
