"""How training went, by epoch and by member."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullFormatter
from numpy.typing import ArrayLike
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from vmse._bag import Bag
from vmse._estimators import VMSEClassifier, VMSERegressor
from vmse.plot._shared import axes_or_new

Model = Bag | VMSERegressor | VMSEClassifier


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
    ax = axes_or_new(ax)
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
    if isinstance(model, Bag):
        members, name, score = model.predict_members(X), "R²", r2_score
        shares = np.ones(len(members))
    else:
        # An estimator calibrates the blend, and not each member.
        members, name, score = model._member_outputs(X), model._score_name, model._score_outputs
        shares = model._model.blend.member_shares
    total, weight, scores = np.zeros(members.shape[1:]), 0.0, []
    for share, member in zip(shares, members, strict=True):
        total += share * member
        weight += share
        scores.append(score(y, total / weight))
    ax = axes_or_new(ax)
    ax.plot(np.arange(1, len(scores) + 1), scores, marker="o")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Members", ylabel=name)
    return ax
