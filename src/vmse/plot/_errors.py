"""Models' errors, side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from vmse._networks import Floats
from vmse.plot._shared import as_text, axes_or_new, shaped_like


def error_distribution(
    models: Mapping[str, Any], X: Any, y: ArrayLike, ax: Axes | None = None
) -> Axes:
    """Histograms of each named model's errors, on a log scale that shows their tails.

    The error is y minus the prediction or, for a classifier, 1 minus the true class's probability.

    Parameters
    ----------
    models : mapping of str to fitted model
        Any model with `predict`, or with `predict_proba` and `classes_`.
    X : array or data frame of shape (n_samples, n_features)
    y : array of shape (n_samples,) or (n_samples, n_outputs)
    ax : matplotlib.axes.Axes or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import vmse
    >>> X, y = vmse.datasets.load_motorcycle()
    >>> model = vmse.VMSERegressor("fast", random_state=0).fit(X, y)
    >>> vmse.plot.error_distribution({"fast": model}, X, y).get_xlabel()
    'Error'
    """
    errors = {name: _errors(model, X, y) for name, model in models.items()}
    edges = np.histogram_bin_edges(np.concatenate(list(errors.values())), 40).tolist()
    ax = axes_or_new(ax)
    for name, e in errors.items():
        label = f"{as_text(name)}: MSE {np.mean(e**2):.3g}, VSE {np.var(e**2):.3g}"
        ax.hist(e, edges, histtype="step", linewidth=1.5, log=True, label=label)
    ax.set(xlabel="Error", ylabel="Rows")
    ax.set_ylim(top=ax.get_ylim()[1] * 1.5 ** len(errors))  # Room for the legend.
    # Passed by hand, or matplotlib would hide a name that starts with an underscore.
    drawn = ax.patches[-len(errors) :]
    ax.legend(drawn, [str(patch.get_label()) for patch in drawn], loc="upper left")
    return ax


def _errors(model: Any, X: Any, y: ArrayLike) -> Floats:
    if not hasattr(model, "classes_"):
        predictions = model.predict(X)
        return (shaped_like(y, predictions) - predictions).ravel()
    probabilities = model.predict_proba(X)
    if np.shape(y)[1:] == probabilities.shape[1:]:  # A column for each label.
        return (shaped_like(y, probabilities) - probabilities).ravel()
    is_true = shaped_like(y, probabilities[:, :1]) == model.classes_
    return 1 - (probabilities * is_true).sum(axis=1)
