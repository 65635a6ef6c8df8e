"""Saves and loads fitted models. `docs/file-format.md` describes the file."""

import os
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from vmse._pickling import Stored
from vmse._storage._archive import read_archive, write_archive
from vmse._storage._json import from_json, to_json
from vmse._storage._schema import FORMAT_VERSION
from vmse._storage._tree import pack_model, unpack


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted vmse model to one file. If this fails, an existing file is left whole.

    Parameters
    ----------
    model : a fitted estimator, a CompiledSmoother or a Bag
    path : str or path-like
        Only a plain, writable file is replaced.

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
    write_archive(path, FORMAT_VERSION, to_json(pack_model(model), arrays), arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. Nothing in the file is run as code.

    Parameters
    ----------
    path : str or path-like
        A file that is cut, damaged, inconsistent, oversized or from a newer vmse is a ValueError.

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
    with open(path, "rb") as file:
        try:
            version, document, arrays = read_archive(file)
            model = unpack(version, from_json(document, dict(enumerate(arrays))))
            if not isinstance(model, Stored):
                raise ValueError("it holds no model.")
        except (ImportError, MemoryError):
            raise
        except Exception as error:
            # zipfile, json and the models' own checks each have several ways to say "damaged".
            problem = error if isinstance(error, ValueError) else repr(error)
            raise ValueError(f"Cannot load {os.fspath(path)!r}: {problem}") from error
    return model
