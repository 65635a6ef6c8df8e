"""What a model says of its own uncertainty."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from vmse._estimators import VMSERegressor
from vmse.plot._shared import axes_or_new, shaped_like


def intervals(
    model: VMSERegressor,
    X: Any,
    y: ArrayLike | None = None,
    coverage: float = 0.9,
    ax: Axes | None = None,
    output: int = 0,
) -> Axes:
    """Predictions in increasing order, with their intervals and, if given, the true values.

    Parameters
    ----------
    model : VMSERegressor
    X : array or data frame of shape (n_samples, n_features)
    y : array of shape (n_samples,) or (n_samples, n_outputs), default=None
    coverage : float, default=0.9
    ax : matplotlib.axes.Axes or None, default=None
        Where to draw. None makes a new figure.
    output : int, default=0
        Which output to draw, if there are several.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import vmse
    >>> X, y = vmse.datasets.load_motorcycle()
    >>> model = vmse.VMSERegressor("fast", random_state=0).fit(X, y)
    >>> len(vmse.plot.intervals(model, X, y).lines[0].get_xdata())
    133
    """
    predictions = model.predict(X)
    n_rows = len(predictions)
    middle = predictions.reshape(n_rows, -1)[:, output]
    order = np.argsort(middle)
    low, high = model.predict_interval(X, coverage).reshape(n_rows, -1, 2)[order, output].T
    rank = np.arange(n_rows)
    ax = axes_or_new(ax)
    ax.fill_between(
        rank, low, high, step="mid", alpha=0.3, linewidth=0, label=f"{100 * coverage:g}% interval"
    )
    ax.plot(rank, middle[order], label="Prediction")
    if y is not None:
        truth = shaped_like(y, predictions).reshape(n_rows, -1)[order, output]
        is_in = (low <= truth) & (truth <= high)
        for label, rows, colour in ("Inside", is_in, "0.3"), ("Outside", ~is_in, "C3"):
            ax.scatter(rank[rows], truth[rows], s=8, c=colour, label=f"{label}: {rows.mean():.0%}")
    ax.set(xlabel="Rows, in order of prediction", ylabel="y")
    ax.legend()
    return ax
