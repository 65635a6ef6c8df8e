"""A kernel smoother of one column."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted

from vmse._checks import check_coverage
from vmse._smoother import KernelSmoother
from vmse._table._columns import DateColumn, NumberColumn
from vmse.plot._shared import as_text, axes_or_new, date_axis, shaped_like

_TIME_UNITS = {"days": 864e8, "hours": 36e8, "minutes": 6e7, "seconds": 1e6, "ms": 1e3}


def smoother(
    model: KernelSmoother,
    X: Any,
    y: ArrayLike | None = None,
    coverage: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """A one-column smoother over the range of X, with its pointwise confidence band.

    Parameters
    ----------
    model : KernelSmoother
    X : array or data frame of shape (n_samples, 1), or one column
        Numbers, dates, times or durations.
    y : array of shape (n_samples,), default=None
        Drawn as dots, if given. If X and y are what a robust smoother was fitted to, rows that
        kept less than half their weight are crossed.
    coverage : float, default=0.95
    ax : matplotlib.axes.Axes or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import vmse
    >>> X, y = vmse.datasets.load_motorcycle()
    >>> model = vmse.KernelSmoother(3, 0.1).fit(X, y)
    >>> vmse.plot.smoother(model, X, y).lines[0].get_label()
    'σ = 3, λ = 0.1'
    """
    check_is_fitted(model)
    if model.n_features_in_ != 1:
        raise ValueError("Only a smoother of one column can be drawn, with X of shape (rows, 1).")
    units = model._units
    x = units.read(model, X)[:, 0]
    grid = np.linspace(x.min(), x.max(), 400)
    curve, std = model._evaluate(grid[:, None], return_std=True)
    reach = ndtri((1 + check_coverage(coverage)) / 2) * std
    if y is not None:
        targets = np.asarray(shaped_like(y, x))
        outliers = _find_outliers(model, x, targets)
    ax = axes_or_new(ax)
    name, sigma = as_text(units.names[0] if units.names else "x"), f"{units.x_scale[0]:.3g}"
    (kind,) = units.reader.columns
    if isinstance(kind, DateColumn):
        x, grid = (date_axis(ax, kind, values) for values in (x, grid))
    elif isinstance(kind, NumberColumn):
        x, grid = x + float(kind.origin), grid + float(kind.origin)
    else:
        unit, length = _time_unit(np.abs(x).max() / 2)
        name, x, grid = f"{name} ({unit})", x / length, grid / length
    if not isinstance(kind, NumberColumn):
        unit, length = _time_unit(units.x_scale[0])
        sigma = f"{units.x_scale[0] / length:.3g} {unit}"
    if y is not None:
        ax.scatter(x, targets, s=8, c="0.3", label="Data")
        if len(outliers):
            ax.scatter(x[outliers], targets[outliers], marker="x", c="C3", label="Outliers")
    band = f"{100 * coverage:g}% band"
    ax.fill_between(grid, curve - reach, curve + reach, alpha=0.3, linewidth=0, label=band)
    ax.plot(grid, curve, label=f"σ = {sigma}, λ = {model.lam_:.3g}")
    if model.clip and (margin := units.y_max - units.y_min):
        # In a gap the band can be wide enough to flatten everything else.
        low, high = ax.get_ylim()
        least, most = units.y_min - margin, units.y_max + margin
        if y is not None and len(outliers):
            least, most = min(least, targets.min() - margin), max(most, targets.max() + margin)
        ax.set_ylim(max(low, least), min(high, most))
    ax.set(xlabel=name, ylabel="y")
    ax.legend()
    return ax


def _find_outliers(model: KernelSmoother, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Weights belong to the fitted rows, which show themselves by having the fit's residuals."""
    weights = model.robust_weights_
    if weights is not None and len(weights) == len(x) and (fitted := model.leverages_ > 0).any():
        residuals = y[fitted] - model._evaluate(x[fitted, None], return_std=False)
        # The margin allows for sample weights, which are not kept.
        if np.average(residuals**2, weights=weights[fitted]) <= 2 * model.mse_ + 1e-12 * y.var():
            return np.flatnonzero(weights < 0.5)
    return np.empty(0, np.intp)


def _time_unit(microseconds: float) -> tuple[str, float]:
    """The longest unit that fits in this time, and its length."""
    return next((unit for unit in _TIME_UNITS.items() if unit[1] <= microseconds), ("µs", 1))
