"""Sets of classes: those whose probability reaches a conformal threshold."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from vmse._networks import Floats
from vmse._table._layout import RowLayout
from vmse._uncertainty._evidence import ENOUGH_ROWS, Evidence, Later, Unseen, check_supported
from vmse._uncertainty._line import LEAST_BLOCK, Line, effective_rows

MISSES = np.concatenate([[0], expit(np.arange(-10, 4.1, 0.25)), [1]])
OWN_ROWS = 10  # A class with fewer shares its threshold.
# The unseen rows also steered the fit, which flatters them. So sets aim one standard error above
# the coverage asked for, and less as the rows grow beyond this many.
FLATTERED_ROWS = 150


@dataclass(frozen=True, eq=False)
class Sets:
    """For each share of misses, the probability below which that share of true classes lie."""

    misses: Floats  # (levels,), increasing.
    overall: Floats  # (levels,)
    by_class: Floats | None  # (levels, classes). Format 1 has none.
    n_rows: int

    def __post_init__(self) -> None:
        Line(self.misses, self.overall)
        if self.by_class is not None and not (
            self.by_class.shape[:-1] == self.misses.shape and np.isfinite(self.by_class).all()
        ):
            raise ValueError("The classes' thresholds are inconsistent.")

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        unseen = evidence.out_of_bag
        scores, weights, _ = of_truth(unseen)
        if len(scores):
            sets = cls(MISSES, _thresholds(scores, weights), _by_class(unseen)[0], len(scores))
        else:
            sets = cls(MISSES, 0 * MISSES, np.zeros((len(MISSES), unseen.y.shape[1])), 0)
        return sets._set_by(evidence.validation) if evidence.validation else sets

    def for_later(self, later: Later) -> Self:
        return self._set_by(later.unseen)

    def _set_by(self, unseen: Unseen) -> Self:
        """With these rows' thresholds, wherever there are enough of them."""
        scores, weights, _ = of_truth(unseen)
        if len(scores) < ENOUGH_ROWS or self.by_class is None:
            return self
        own, counts = _by_class(unseen)
        by_class = np.where(counts >= ENOUGH_ROWS, own, self.by_class)
        return replace(self, overall=_thresholds(scores, weights), by_class=by_class)

    def suits(self, layout: RowLayout, n_outputs: int) -> bool:
        return True

    def has_classes(self, n_classes: int) -> bool:
        return self.by_class is None or self.by_class.shape[1] == n_classes

    def least_probabilities(self, coverage: float, per_class: bool) -> Floats:
        """One for each class, or one for all."""
        miss = 1 - check_supported(coverage, self.n_rows)
        if not per_class or self.by_class is None:
            return np.interp([miss], self.misses, self.overall)
        place = np.interp(miss, self.misses, np.arange(len(self.misses)))
        below, above = self.by_class[[int(place), int(np.ceil(place))]]
        return below + place % 1 * (above - below)


def of_truth(unseen: Unseen) -> tuple[Floats, Floats, NDArray[np.intp]]:
    """The probability, weight and place of each row's class, or of each label that is on."""
    if unseen.y.shape[1] > 1:
        rows, labels = np.nonzero(unseen.y)
    else:
        rows, labels = np.arange(len(unseen.y)), unseen.y[:, 0]
    return unseen.predictions[rows, labels], unseen.weights[rows], labels


def cautious_misses(n_rows: float) -> Floats:
    """For each of `MISSES`, the lower end of Wilson's interval, which rises with it."""
    pull = 1 / n_rows / (1 + n_rows / FLATTERED_ROWS)
    doubt = np.sqrt(pull * MISSES * (1 - MISSES) + pull**2 / 4)
    return (MISSES + pull / 2 - doubt) / (1 + pull)


def _thresholds(scores: Floats, weights: Floats) -> Floats:
    thresholds = Line.of_shares(scores, weights).at(cautious_misses(effective_rows(weights)))
    return thresholds * (1 - 1e-9)  # Or rounding could shut out rows that are all alike.


def _by_class(unseen: Unseen) -> tuple[Floats, NDArray[np.intp]]:
    """Each class's thresholds, and its number of rows."""
    scores, weights, labels = of_truth(unseen)
    n_classes = unseen.predictions.shape[1]
    counts, totals = (np.bincount(labels, w, n_classes) for w in (None, weights))
    thresholds = np.empty((len(MISSES), n_classes))
    rows_by_class = np.split(np.argsort(labels, kind="stable"), np.cumsum(counts[:-1]))
    for k in np.flatnonzero(counts >= OWN_ROWS):
        thresholds[:, k] = _thresholds(scores[rows_by_class[k]], weights[rows_by_class[k]])
    is_rare = counts < OWN_ROWS
    if is_rare.any():
        # They share a multiple of their usual probability, since some are far rarer than others.
        usual = np.einsum("r,rk->k", unseen.weights / unseen.weights.sum(), unseen.predictions)
        rows = is_rare[labels] if counts[is_rare].sum() >= LEAST_BLOCK else slice(None)
        lifts = scores / (scores + usual[labels] + 1e-300)
        shared = _thresholds(lifts[rows], (weights / totals[labels])[rows])[:, None]
        # A class that was never trained on has probability 0, and stays out.
        thresholds[:, is_rare] = np.maximum(shared / (1 - shared) * usual[is_rare], 1e-300)
    return thresholds, counts
