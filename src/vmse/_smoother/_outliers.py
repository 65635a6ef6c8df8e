"""Telling outliers from noise and from signal, by the residuals of rows and of their neighbours.

Noise may be larger in places, and a curve misses all the rows around a peak or a corner. An outlier
is far out by the standard of its region, and the rows next to it are not.
"""

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import bdtrc, ndtri
from sklearn.neighbors import NearestNeighbors

from vmse._smoother._sample import spread_rows

_MEDIAN_SIZE = ndtri(0.75)  # Of standard normal noise.
# These three are in standard deviations of the noise.
_SUSPECT = 3.0
_GROSS = 4.0
_TAPER = (-0.9, 0.7)  # Around the size at which a row is as likely an outlier as not.
_OUTLIER_ODDS = 8.0  # The density of noise at zero, over that of outliers spread across 20.
_CROWD_SIZES = (2, 4, 8)
_CROWD_CHANCE = 0.002  # How often independent outliers may pass for a peak, in a whole sample.
_ORDINARY_SQUARE = 3.0  # Two rows of plain noise have a larger mean square one time in 20.
_QUIET = 0.03  # Noise below this share of the step from row to row is as good as none.
_STEEPEST = 5.0  # Without noise, how many times the usual slope nearby still continues a curve.
_MOST_TREE_COLUMNS = 4
_MOST_COMPARED_ROWS = 10_000


def nearest(points: np.ndarray, asked: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    """For each row asked, `count` other rows from `among`, the nearest first.

    Points of one column are in order, and their neighbours come from each side in turn.
    """
    count = min(count, len(among) - 1)
    if points.shape[1] == 1:
        return _nearest_in_order(asked, among, count)
    has_tree = points.shape[1] <= _MOST_TREE_COLUMNS
    if not has_tree and len(asked) > _MOST_COMPARED_ROWS:
        among = among[spread_rows(len(among), _MOST_COMPARED_ROWS)]
    if not len(asked) or not count:
        return np.empty((len(asked), count), np.intp)
    finder = NearestNeighbors(n_neighbors=count + 1, algorithm="kd_tree" if has_tree else "brute")
    found = among[finder.fit(points[among]).kneighbors(points[asked], return_distance=False)]
    others_first = np.argsort(found == asked[:, None], axis=1, kind="stable")
    return np.take_along_axis(found, others_first[:, :count], axis=1)


def _nearest_in_order(asked: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    before, after = np.searchsorted(among, asked) - 1, np.searchsorted(among, asked, "right")
    places = np.empty((len(asked), count), np.intp, order="F")
    np.subtract(before[:, None], np.arange((count + 1) // 2), out=places[:, 0::2])
    np.add(after[:, None], np.arange(count // 2), out=places[:, 1::2])
    # Past an end, all the rest come from the other side.
    ends, steps = (before < count) | (after > len(among) - count), np.arange(count)
    both = np.stack([before[ends, None] - steps, after[ends, None] + steps], axis=2)
    both = both.reshape(ends.sum(), 2 * count)
    inside_first = np.argsort((both < 0) | (both >= len(among)), axis=1, kind="stable")
    places[ends] = np.take_along_axis(both, inside_first[:, :count], axis=1)
    return among[places]


def measure_noise(sizes: np.ndarray) -> np.ndarray:
    """The standard deviation along the last axis, without the residuals that are far out."""
    rough = np.median(sizes, axis=-1, keepdims=True) / _MEDIAN_SIZE
    inside = sizes <= _GROSS * rough
    return np.sqrt(np.sum(np.where(inside, sizes, 0) ** 2, axis=-1) / inside.sum(axis=-1))


def continue_a_stretch(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Which rows of one sorted column agree with all the next few on one side.

    No smooth curve fits the rows at a jump or a corner, but each belongs with one side of it.
    """
    with np.errstate(all="ignore"):
        gaps, steps = np.diff(x), np.diff(y)
        off_chord = steps[:-1] - (steps[:-1] + steps[1:]) * (gaps[:-1] / (gaps[:-1] + gaps[1:]))
        jitter = np.median(np.abs(off_chord))
        slopes = np.zeros(len(y))
        if jitter <= _QUIET * np.median(np.abs(steps)):
            slopes = median_filter(np.pad(np.abs(steps) / gaps, (0, 1), "edge"), 11)
        before, after = np.ones((2, len(y)), bool)
        # More rows hold longer runs of outliers by chance.
        for lag in range(1, max(round(np.log10(len(y)) + 0.2), 2) + 1):
            excess, span = np.abs(y[lag:] - y[:-lag]) - 2.5 * jitter, x[lag:] - x[:-lag]
            before[lag:] &= excess <= _STEEPEST * span * slopes[lag:]
            after[:-lag] &= excess <= _STEEPEST * span * slopes[:-lag]
            before[:lag] = after[-lag:] = False
    return before | after


def weigh(points: np.ndarray, sizes: np.ndarray, doubt_tips: bool) -> np.ndarray:
    """A weight from 0 to 1 for each residual, given as its size over the noise's.

    An outlier that was fitted drags the curve off its neighbours, and then looks like the tip of a
    peak. With `doubt_tips`, a row that is further out than those next to it gets no help from them.
    """
    n_rows = len(sizes)
    everyone, far = np.arange(n_rows), np.flatnonzero(sizes > _SUSPECT + _TAPER[0])
    region = nearest(points, far, everyone, int(np.clip(2 * n_rows**0.5, 16, 64)))
    variances = np.ones(n_rows)
    chance_excess = 2 * np.sqrt(2 / region.shape[1])
    variances[far] = np.maximum(measure_noise(sizes[region]) ** 2 - chance_excess, 1)

    is_suspect = sizes > _SUSPECT * np.sqrt(variances)
    is_witness = ~is_suspect
    is_witness[_crowds(is_suspect, far, region)] = True
    beside = sizes[nearest(points, far, np.flatnonzero(is_witness), 2)]
    misfit = np.mean(beside**2, axis=1) - _ORDINARY_SQUARE * variances[far]
    if doubt_tips:
        misfit[sizes[far] > sizes[region[:, :4]].max(axis=1)] = 0
    variances[far] += np.maximum(misfit, 0)
    return _taper(sizes / np.sqrt(variances))


def _crowds(is_suspect: np.ndarray, far: np.ndarray, region: np.ndarray) -> np.ndarray:
    """The suspects that lie together in greater numbers than independent outliers would."""
    suspects, region = far[is_suspect[far]], region[is_suspect[far], : max(_CROWD_SIZES)]
    company = is_suspect[region].cumsum(axis=1)
    rate = lone_share = max(np.sum(company[:, 1] == 0), 1) / len(is_suspect)
    for _ in range(5):
        rate = min(lone_share / (1 - rate) ** 2, 0.5)
    members = []
    for size in np.minimum(_CROWD_SIZES, region.shape[1]):
        expected = len(is_suspect) * rate * bdtrc(np.arange(size + 1) - 1, size, rate)
        counts = company[:, size - 1]
        is_crowd = (expected[counts] < _CROWD_CHANCE) & (counts > size / 2)
        members += [suspects[is_crowd], region[is_crowd, :size].ravel()]
    return np.concatenate(members)


def _taper(sizes: np.ndarray) -> np.ndarray:
    """The fewer gross outliers there are, the further out a row must be to count as one."""
    share = (np.sum(sizes > _GROSS) + 0.1) / len(sizes)
    start, end = np.sqrt(2 * np.log(_OUTLIER_ODDS / share)) + np.array(_TAPER)
    return (1 - ((sizes - start) / (end - start)).clip(0, 1) ** 2) ** 2
