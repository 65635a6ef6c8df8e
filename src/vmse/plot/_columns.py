"""What each column does for a model."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from vmse._checks import check_count
from vmse._estimators import VMSEClassifier, VMSERegressor
from vmse._inspect._explanation import Explanation, column_names
from vmse._networks import Floats
from vmse.plot._shared import as_text, axes_or_new

LONGEST_CELL = 24


def importances(
    model: VMSERegressor | VMSEClassifier, max_columns: int = 15, ax: Axes | None = None
) -> Axes:
    """Bars of `feature_importances_`, the largest at the top.

    Parameters
    ----------
    model : VMSERegressor or VMSEClassifier
    max_columns : int, default=15
        Any further columns share one more bar.
    ax : matplotlib.axes.Axes or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import vmse
    >>> from sklearn.datasets import load_diabetes
    >>> model = vmse.VMSERegressor("fast").fit(*load_diabetes(return_X_y=True))
    >>> len(vmse.plot.importances(model, max_columns=4).patches)
    5
    """
    names = column_names(model._fitted.encoder)
    sizes, labels = _largest(model.feature_importances_, names, max_columns)
    ax = axes_or_new(ax)
    ax.bar_label(ax.barh(-np.arange(len(sizes)), sizes, tick_label=labels), fmt="%.2f", padding=3)
    ax.margins(x=0.1)
    ax.set(xlabel="Share of importance")
    return ax


def contributions(
    explanation: Explanation,
    row: int = 0,
    max_columns: int = 10,
    ax: Axes | None = None,
    output: Any = None,
) -> Axes:
    """A waterfall from the base value, through each column's contribution, to one prediction.

    Parameters
    ----------
    explanation : Explanation
        From a model's `explain`.
    row : int, default=0
        A position among the explained rows.
    max_columns : int, default=10
        Any further columns share one more bar.
    ax : matplotlib.axes.Axes or None, default=None
        Where to draw. None makes a new figure.
    output : class or position, default=None
        Which to draw, if there are several. None takes the row's most probable class, or the
        first output.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import vmse
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> explanation = vmse.VMSEClassifier("fast", random_state=0).fit(X, y).explain(X[:1])
    >>> vmse.plot.contributions(explanation).get_xlabel()
    'Probability of 0'
    """
    if not isinstance(explanation, Explanation):
        raise TypeError(
            f"explanation must come from a model's explain(X); got {type(explanation).__name__}."
        )
    own, title = explanation[row], "Prediction"
    if own.output_names is not None:
        if output is None:
            predictions = own.base_values[0] + own.values[0].sum(axis=0)
            output = own.output_names[predictions.argmax() if own.are_probabilities else 0]
        title = f"Probability of {output}" if own.are_probabilities else f"Output {output}"
    own = own._for_output(output)
    names = [
        f"{n} = {_short(cell)}" for n, cell in zip(own.feature_names, own.data[0], strict=True)
    ]
    sizes, labels = _largest(own.values[0], names, max_columns)
    ends = own.base_values[0] + np.append(0, np.cumsum(sizes))
    ax = axes_or_new(ax)
    ax.use_sticky_edges = False
    colours, places = np.where(sizes > 0, "C3", "C0"), -np.arange(len(sizes))
    ax.barh(places, sizes, left=ends[:-1], color=colours, tick_label=labels)
    ax.secondary_yaxis("right").set_yticks(places, [f"{size:+.3g}" for size in sizes])
    ax.axvline(ends[0], color="0.5", linestyle=":", label=f"Base value: {ends[0]:.4g}")
    ax.axvline(ends[-1], color="0.2", linewidth=1, label=f"Prediction: {ends[-1]:.4g}")
    ax.set(xlabel=as_text(title))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


def _largest(values: Floats, names: list[str], most: int) -> tuple[Floats, list[str]]:
    """By size, and then the sum of the others. A lone other keeps its name."""
    most = check_count("max_columns", most)
    order = np.argsort(-np.abs(values), kind="stable")
    shown, others = np.split(order, [most + (len(order) == most + 1)])
    labels = [as_text(names[j]) for j in shown]
    if not len(others):
        return values[shown], labels
    return np.append(values[shown], values[others].sum()), [*labels, f"{len(others)} other columns"]


def _short(cell: Any) -> str:
    text = f"{cell:.6g}" if isinstance(cell, float) else str(cell)
    return text if len(text) <= LONGEST_CELL else text[: LONGEST_CELL - 1] + "…"
