"""Plots of fitted models. They need matplotlib: install vmse with its `plot` extra.

Each function draws on `ax`, or on a new figure if that is None, and returns the `Axes`.
"""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, NullFormatter
from numpy.typing import ArrayLike
from scipy.special import ndtri
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from vmse._bag import Bag
from vmse._checks import check_coverage
from vmse._estimators import VMSEClassifier, VMSERegressor
from vmse._networks import Floats
from vmse._smoother import KernelSmoother
from vmse._table._columns import DateColumn, NumberColumn

__all__ = ["error_distribution", "intervals", "learning_curves", "score_by_members", "smoother"]

Model = Bag | VMSERegressor | VMSEClassifier
_TIME_UNITS = {"days": 864e8, "hours": 36e8, "minutes": 6e7, "seconds": 1e6, "ms": 1e3}


def learning_curves(model: Model, ax: Axes | None = None) -> Axes:
    """Loss by epoch: each recipe's out-of-bag and training loss, or a bag's MSE and VSE.

    Parameters
    ----------
    model : VMSERegressor, VMSEClassifier or Bag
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
    >>> vmse.plot.learning_curves(model).get_xlabel()
    'Epoch'
    """
    ax = _axes(ax)
    if isinstance(model, Bag):
        epochs = np.arange(1, model.mse.shape[1] + 1)
        for label, history in ("MSE", model.mse), ("VSE", model.vse):
            by_member = np.atleast_3d(history).mean(axis=2)
            (line,) = ax.plot(epochs, np.nanmean(by_member, axis=0), label=label)
            ax.plot(epochs, by_member.T, color=line.get_color(), alpha=0.15, linewidth=0.8)
        ax.set_ylabel("During training: each member, and their mean")
    else:
        check_is_fitted(model)
        for recipe in model.recipes_:
            label = f"{recipe.name}: {recipe.share:.0%} of the blend"
            if not recipe.best_epoch:
                colour = f"C{len(ax.get_legend_handles_labels()[0])}"
                ax.axhline(recipe.oob_loss[0], linestyle="--", color=colour, label=label)
                continue
            best = [int(recipe.oob_loss.argmin())]
            (line,) = ax.plot(recipe.epochs, recipe.oob_loss, "o-", markevery=best, label=label)
            ax.plot(recipe.epochs, recipe.training_loss, ":", color=line.get_color())
        ax.set_ylabel("Loss on unseen rows; squared error in training (dotted)")
    ax.set(xlabel="Epoch", xscale="log", yscale="log")
    if not isinstance(model, Bag):
        # The training loss may fall far lower, and would flatten the curves that matter.
        least = min(recipe.oob_loss.min() for recipe in model.recipes_)
        ax.set_ylim(bottom=max(ax.get_ylim()[0], least / 3))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.legend()
    return ax


def score_by_members(model: Model, X: Any, y: ArrayLike, ax: Axes | None = None) -> Axes:
    """The score of the first 1, 2, ... members on X and y: accuracy for classes, or else R².

    Parameters
    ----------
    model : VMSERegressor, VMSEClassifier or Bag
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
    >>> vmse.plot.score_by_members(model, X, y).get_ylabel()
    'R²'
    """
    # A classifier calibrates the blend, and not each member.
    members = (
        model._member_outputs(X) if isinstance(model, VMSEClassifier) else model.predict_members(X)
    )
    shares = np.ones(len(members)) if isinstance(model, Bag) else model._model.blend.member_shares
    total, weight, scores = np.zeros(members.shape[1:]), 0.0, []
    for share, member in zip(shares, members, strict=True):
        total += share * member
        weight += share
        if isinstance(model, VMSEClassifier):
            best = model._model.calibration.apply(total / weight).argmax(axis=1)
            scores.append(np.mean(model.classes_[best] == _like(y, best)))
        else:
            scores.append(r2_score(y, total / weight))
    ax = _axes(ax)
    ax.plot(np.arange(1, len(scores) + 1), scores, marker="o")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Members", ylabel="Accuracy" if isinstance(model, VMSEClassifier) else "R²")
    return ax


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
    ax = _axes(ax)
    for name, e in errors.items():
        label = f"{_as_text(name)}: MSE {np.mean(e**2):.3g}, VSE {np.var(e**2):.3g}"
        ax.hist(e, edges, histtype="step", linewidth=1.5, log=True, label=label)
    ax.set(xlabel="Error", ylabel="Rows")
    ax.set_ylim(top=ax.get_ylim()[1] * 1.5 ** len(errors))  # Room for the legend.
    # Passed by hand, or matplotlib would hide a name that starts with an underscore.
    drawn = ax.patches[-len(errors) :]
    ax.legend(drawn, [str(patch.get_label()) for patch in drawn], loc="upper left")
    return ax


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
    ax = _axes(ax)
    ax.fill_between(
        rank, low, high, step="mid", alpha=0.3, linewidth=0, label=f"{100 * coverage:g}% interval"
    )
    ax.plot(rank, middle[order], label="Prediction")
    if y is not None:
        truth = _like(y, predictions).reshape(n_rows, -1)[order, output]
        is_in = (low <= truth) & (truth <= high)
        for label, rows, colour in ("Inside", is_in, "0.3"), ("Outside", ~is_in, "C3"):
            ax.scatter(rank[rows], truth[rows], s=8, c=colour, label=f"{label}: {rows.mean():.0%}")
    ax.set(xlabel="Rows, in order of prediction", ylabel="y")
    ax.legend()
    return ax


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
    X : array or data frame of shape (n_samples, 1)
        Numbers, dates, times or durations.
    y : array of shape (n_samples,), default=None
        Drawn as dots, if given.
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
    ax = _axes(ax)
    name, sigma = _as_text(units.names[0] if units.names else "x"), f"{units.x_scale[0]:.3g}"
    (kind,) = units.reader.columns
    if isinstance(kind, DateColumn):
        ax.xaxis_date(kind.tzinfo)
        ax.xaxis.set_major_formatter(
            ConciseDateFormatter(ax.xaxis.get_major_locator(), kind.tzinfo)
        )
        x, grid = (values.round().astype("datetime64[us]") for values in (x, grid))
    elif isinstance(kind, NumberColumn):
        x, grid = x + float(kind.origin), grid + float(kind.origin)
    else:
        unit, length = _time_unit(np.abs(x).max() / 2)
        name, x, grid = f"{name} ({unit})", x / length, grid / length
    if not isinstance(kind, NumberColumn):
        unit, length = _time_unit(units.x_scale[0])
        sigma = f"{units.x_scale[0] / length:.3g} {unit}"
    if y is not None:
        ax.scatter(x, _like(y, x), s=8, c="0.3", label="Data")
    band = f"{100 * coverage:g}% band"
    ax.fill_between(grid, curve - reach, curve + reach, alpha=0.3, linewidth=0, label=band)
    ax.plot(grid, curve, label=f"σ = {sigma}, λ = {model.lam_:.3g}")
    if model.clip and (margin := units.y_max - units.y_min):
        # In a gap the band can be wide enough to flatten everything else.
        low, high = ax.get_ylim()
        ax.set_ylim(max(low, units.y_min - margin), min(high, units.y_max + margin))
    ax.set(xlabel=name, ylabel="y")
    ax.legend()
    return ax


def _time_unit(microseconds: float) -> tuple[str, float]:
    """The longest unit that fits in this time, and its length."""
    return next((unit for unit in _TIME_UNITS.items() if unit[1] <= microseconds), ("µs", 1))


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _as_text(name: object) -> str:
    """Keeps matplotlib from reading a name such as "$5 to $10" as mathematics."""
    return str(name).replace("$", r"\$")


def _like(y: ArrayLike, predictions: np.ndarray) -> np.ndarray:
    values = np.asarray(y)
    if values.size != predictions.size:
        raise ValueError(f"y has shape {values.shape}, but X gives {predictions.shape}.")
    return values.reshape(predictions.shape)


def _errors(model: Any, X: Any, y: ArrayLike) -> Floats:
    if not hasattr(model, "classes_"):
        predictions = model.predict(X)
        return (_like(y, predictions) - predictions).ravel()
    probabilities = model.predict_proba(X)
    is_true = _like(y, probabilities[:, :1]) == model.classes_
    return 1 - (probabilities * is_true).sum(axis=1)
