"""What a model says of its own uncertainty."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray

from vmse._checks import check_coverage
from vmse._estimators import VMSEClassifier, VMSERegressor
from vmse._networks import Floats
from vmse._table._cells import MISSING_WORDS
from vmse._table._columns import DateColumn
from vmse._table._columns._choice import choose_measured_column
from vmse._table._names import column_position
from vmse._table._reader import Table
from vmse._table._targets import read_weights
from vmse.plot._shared import as_text, axes_or_new, date_axis, shaped_like

LEVELS = np.array([0.01, *np.linspace(0.05, 0.95, 19), 0.99])
MOST_BINS, BIN_ROWS = 10, 20
MOST_CLASSES = 6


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


def quantiles(
    model: VMSERegressor,
    X: Any,
    y: ArrayLike | None = None,
    column: Any = None,
    coverages: Sequence[float] = (0.5, 0.8, 0.95),
    ax: Axes | None = None,
    output: int = 0,
) -> Axes:
    """Nested bands of quantiles about the median and, if given, the true values.

    Parameters
    ----------
    model : VMSERegressor
    X : array or data frame of shape (n_samples, n_features)
    y : array of shape (n_samples,) or (n_samples, n_outputs), default=None
    column : name or position, default=None
        The column of numbers or dates to draw along. None puts the rows in order of prediction.
    coverages : sequence of float, default=(0.5, 0.8, 0.95)
        The share of targets that each band should hold.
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
    >>> vmse.plot.quantiles(model, X, y, column=0).lines[0].get_label()
    'Median'
    """
    shares = np.sort([check_coverage(share) for share in np.atleast_1d(coverages).tolist()])[::-1]
    predictions = model.predict(X)
    n_rows, levels = len(predictions), np.concatenate([0.5 - shares / 2, 0.5 + shares / 2, [0.5]])
    found = model.predict_quantiles(X, levels).reshape(n_rows, -1, len(levels))[:, output]
    ax = axes_or_new(ax)
    if column is None:
        order = np.argsort(predictions.reshape(n_rows, -1)[:, output])
        x, name = np.arange(n_rows), "Rows, in order of prediction"
    else:
        order, x, name = _along(Table(X), column, ax)
    found = found[order]
    for k, share in enumerate(shares):
        low, high = found[:, k], found[:, len(shares) + k]
        colour = str(0.9 - 0.35 * k / len(shares))
        ax.fill_between(x, low, high, color=colour, linewidth=0, label=f"Central {100 * share:g}%")
    ax.plot(x, found[:, -1], label="Median")
    if y is not None:
        truth = shaped_like(y, predictions).reshape(n_rows, -1)[order, output]
        ax.scatter(x, truth, s=6, c="C3", linewidths=0, label="Data")
    ax.set(xlabel=name, ylabel="y")
    ax.legend()
    return ax


def _along(table: Table, column: Any, ax: Axes) -> tuple[Any, Any, str]:
    """The rows that have a value in this column, in its order; those values; and its name."""
    j = column_position("column", column, table)
    kind = choose_measured_column(table, j)
    values = kind.numbers(table, j, MISSING_WORDS).astype(np.float64)
    order = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
    x = date_axis(ax, kind, values[order]) if isinstance(kind, DateColumn) else values[order]
    return order, x, as_text(table.names[j] if table.names else f"x{j}")


def calibration(
    model: VMSERegressor | VMSEClassifier,
    X: Any,
    y: ArrayLike,
    sample_weight: ArrayLike | None = None,
    ax: Axes | None = None,
    output: int = 0,
) -> Axes:
    """How often things happen, against how often the model says that they will.

    For a regressor that is the share of targets below each quantile. Where targets equal their
    quantile, as counts do, a band runs from the share below to the share not above. For a
    classifier it is each class's share among rows of like probability, or with over six classes
    that of the predicted class. Use rows that the model was not fitted to.

    Parameters
    ----------
    model : VMSERegressor or VMSEClassifier
    X : array or data frame of shape (n_samples, n_features)
    y : array of shape (n_samples,) or (n_samples, n_outputs)
    sample_weight : array of shape (n_samples,), default=None
    ax : matplotlib.axes.Axes or None, default=None
        Where to draw. None makes a new figure.
    output : int, default=0
        Which of a regressor's outputs to draw, if there are several.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import vmse
    >>> X, y = vmse.datasets.load_motorcycle()
    >>> model = vmse.VMSERegressor("fast", random_state=0).fit(X[::2], y[::2])
    >>> vmse.plot.calibration(model, X[1::2], y[1::2]).get_xlabel()
    'Level of the quantile'
    """
    weights = read_weights("sample_weight", sample_weight, Table(X).n_rows)
    ax = axes_or_new(ax)
    if isinstance(model, VMSEClassifier):
        _draw_classes(ax, model.predict_proba(X), model.classes_, y, weights)
    else:
        found = model.predict_quantiles(X, LEVELS)
        truth = shaped_like(y, found[..., :1]).reshape(len(found), -1)[:, [output]]
        _draw_levels(ax, found.reshape(len(found), -1, len(LEVELS))[:, output], truth, weights)
    ax.plot([0, 1], [0, 1], ":", color="0.3", label="Ideal")
    ax.legend()
    return ax


def _draw_levels(ax: Axes, found: Floats, truth: Floats, weights: Floats) -> None:
    below, up_to = (np.average(rows, 0, weights) for rows in (truth < found, truth <= found))
    (line,) = ax.plot(LEVELS, up_to, "o-", markersize=3, label="At or below the quantile")
    if (below < up_to).any():
        ax.fill_between(
            LEVELS, below, up_to, color=line.get_color(), alpha=0.2, linewidth=0, label="At it"
        )
    ax.set(xlabel="Level of the quantile", ylabel="Share of targets")


def _draw_classes(
    ax: Axes, probabilities: Floats, classes: NDArray[Any], y: ArrayLike, weights: Floats
) -> None:
    are_labels = np.shape(y)[1:] == classes.shape
    truth = shaped_like(y, probabilities if are_labels else probabilities[:, :1])
    is_true = truth == (1 if are_labels else classes)
    rows, best = np.flatnonzero(weights), probabilities.argmax(axis=1)
    curves: dict[str, Any] = {as_text(label): k for k, label in enumerate(classes.tolist())}
    if len(classes) > MOST_CLASSES:
        curves = {"The predicted class": best[rows]}
    # Of two classes, one curve is the other's mirror image.
    for label, k in list(curves.items())[len(classes) == 2 and not are_labels :]:
        said, happened, own = probabilities[rows, k], is_true[rows, k], weights[rows]
        bins = np.array_split(np.argsort(said), np.clip(len(rows) // BIN_ROWS, 1, MOST_BINS))
        means = [[np.average(v[b], weights=own[b]) for b in bins] for v in (said, happened)]
        ax.plot(*means, "o-", markersize=3, label=label)
    ax.set(xlabel="Predicted probability", ylabel="Share of rows")
