"""What all the plots need."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from vmse._networks import Floats
from vmse._table._columns import DateColumn


def axes_or_new(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def date_axis(ax: Axes, kind: DateColumn, microseconds: Floats) -> np.ndarray:
    """Labels the x axis in the column's zone, and returns the values to draw against it."""
    ax.xaxis_date(kind.tzinfo)
    ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator(), kind.tzinfo))
    return microseconds.round().astype("datetime64[us]")


def as_text(name: object) -> str:
    """Keeps matplotlib from reading a name such as "$5 to $10" as mathematics."""
    return str(name).replace("$", r"\$")


def shaped_like(y: ArrayLike, predictions: np.ndarray) -> np.ndarray:
    values = np.asarray(y.toarray() if issparse(y) else y)  # type: ignore[union-attr]
    if values.size != predictions.size:
        raise ValueError(f"y has shape {values.shape}, but X gives {predictions.shape}.")
    return values.reshape(predictions.shape)
