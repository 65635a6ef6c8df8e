"""Each background row's credits so far, their error, and where more coalitions would cut it most.

A few rows can hold nearly all of the error, as those of a rare class do. A row's error grows with
its credits, so their size guides both the measurement and the further work.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from vmse._inspect._designs import MOST_FITTED_COLUMNS, Design, regression
from vmse._networks import Floats

Starts = NDArray[np.intp]  # Background rows, which may repeat.
# Yields blocks of credits, (starts, parts, columns, outputs). Each stage draws other orders.
Sampler = Callable[[Starts, Design, int], Iterator[Floats]]

TINY = np.finfo(float).tiny
TWINS = 16  # This many starts are tried again, to measure the first round's error.
# Of the mean. Small credits may only have missed a rare coalition.
LEAST_SIZE, LEAST_SUM = 0.1, 1.0
GROWTHS = np.array([1, 2, 3, 4, 6, 8, 12])  # Of a design, over the least. Further work repeats it.
GROWTH_POWER = 1.35  # A design k times as large has k to this power less variance.
N_STAGES = 2 + len(GROWTHS)
EXACT_WORTH = 1e9


class Tally:
    """Begins with a round: the least design for every start. Work is counted in that design.

    `noise` has for each twin a draw of that round's error, scaled so that the squares sum to its
    variance. Outputs that do not share a unit count alike, whatever their sizes.
    """

    def __init__(self, sample: Sampler, starts: Starts, least: Design, share_unit: bool) -> None:
        self._sample, self._starts, self._least = sample, starts, least
        self._power = GROWTH_POWER if least.n_columns <= MOST_FITTED_COLUMNS else 1
        self._credits = np.concatenate(list(sample(starts, least, 0)))
        self._worths = np.ones(len(starts))
        # A walk's credits are largely noise. To redo the large ones would keep those that fell
        # short, and so bias the mean. Their sum is exact, but tells less.
        first, is_walk = self._credits[:, 0], self._power == 1
        sizes = np.abs(first.sum(axis=1)) if is_walk else np.abs(first).sum(axis=1)
        sizes /= sizes.mean(axis=None if share_unit else 0) + TINY
        doubts = (sizes.mean(axis=1) + (LEAST_SUM if is_walk else LEAST_SIZE)) ** 2
        doubts /= doubts.sum()
        # The worths that match a round's variance for the least work.
        self._needs = doubts ** (self._power / (1 + self._power))
        self._needs *= np.sum(doubts / self._needs)

        order = doubts.argsort(kind="stable")
        twins = order[np.searchsorted(doubts[order].cumsum(), (np.arange(TWINS) + 0.5) / TWINS)]
        again = np.concatenate(list(sample(starts[twins], least, 1)))
        scales = len(starts) * np.sqrt(2 * TWINS * doubts[twins])
        self.noise: Floats = (again - self._credits[twins]) / scales[:, None, None, None]
        self._add(twins, [again], 1)

    @property
    def mean(self) -> Floats:
        """(parts, columns, outputs)"""
        return self._credits.mean(axis=0)

    def work_for(self, cut: float) -> Floats:
        """What each start needs, if the first round's variance is to be divided by `cut`."""
        lacks = np.maximum(cut * self._needs - self._worths, 0) * (cut > 1)
        return np.maximum(lacks ** (1 / self._power), lacks / GROWTHS[-1] ** (self._power - 1))

    def refine(self, work: Floats) -> Floats:
        """Does about this much for each start, and returns the new mean."""
        growths = GROWTHS if self._power > 1 else GROWTHS[:1]
        levels = np.searchsorted((growths[:-1] + growths[1:]) / 2, work)
        repeats = np.rint(work / growths[levels]).astype(np.intp)
        for level in np.unique(levels[repeats > 0]).tolist():
            design, worth = self._least, growths[level] ** self._power
            if level:
                design = regression(design.n_columns, int(growths[level]) * design.n_pairs)
            if design.n_pairs >= 2 ** (design.n_columns - 1):
                repeats[levels == level], worth = 1, EXACT_WORTH
            places = np.repeat(np.arange(len(work)), repeats * (levels == level))
            self._add(places, self._sample(self._starts[places], design, 2 + level), worth)
        return self.mean

    def _add(self, places: NDArray[np.intp], blocks: Iterable[Floats], worth: float) -> None:
        for place, credits in zip(places, chain.from_iterable(blocks), strict=True):
            self._worths[place] += worth
            self._credits[place] += worth / self._worths[place] * (credits - self._credits[place])
