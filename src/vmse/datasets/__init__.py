"""Small data sets that ship with the package."""

from importlib.resources import files

import numpy as np

__all__ = ["load_motorcycle"]


def load_motorcycle() -> tuple[np.ndarray, np.ndarray]:
    """Load the motorcycle crash data of Silverman (1985), as distributed in R's MASS.

    Returns
    -------
    X : ndarray of shape (133, 1)
        Milliseconds after the impact.
    y : ndarray of shape (133,)
        Head acceleration, in g.

    Examples
    --------
    >>> import vmse
    >>> X, y = vmse.datasets.load_motorcycle()
    >>> X.shape, y.shape
    ((133, 1), (133,))
    """
    lines = files(__name__).joinpath("mcycle.csv").read_text(encoding="utf-8").splitlines()
    table = np.genfromtxt([line for line in lines if not line.startswith("#")], delimiter=",")[1:]
    return table[:, :1].copy(), table[:, 1].copy()
