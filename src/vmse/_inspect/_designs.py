"""Which coalitions of columns to try, and how their predictions add up to Shapley values.

Each coalition comes with its opposite, which makes the values exact but for what three or more
columns do together. A design names columns by their places in an order, and is unbiased if that
order is random.
"""

from functools import lru_cache
from itertools import combinations, cycle, islice
from math import comb
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import beta, roots_sh_legendre

from vmse._networks import PADDING, Floats, Singles
from vmse._parallel import one_blas_thread

TILE = PADDING  # Pairs that the kernel takes together.
MOST_FITTED_COLUMNS = 48  # A wider table's regression would need too many coalitions.
CHOICES = 4  # Candidates for each coalition that is kept.
LEAST_CANDIDATES = 128
DECAY, MOST_DECAY = 2.5, 0.3  # Over the number of columns; and at most.
ROUGHNESS = 1e-4


class Design(NamedTuple):
    """A tile's coalitions hold every place before its band of places, and none after it."""

    n_columns: int
    firsts: NDArray[np.int32]  # (tiles,): where each band starts.
    masks: Singles  # (tiles, band, TILE): 1 where a coalition holds the place.
    weights: Singles  # As `masks`: the place's credit for a unit of lead over the opposite.

    @property
    def n_pairs(self) -> int:
        return len(self.firsts) * TILE

    def holds(self, places: NDArray[np.integer]) -> NDArray[np.bool_]:
        """(pairs, *places.shape)"""
        band = self.masks.shape[1]
        padded = np.pad(self.masks > 0, ((0, 0), (1, 1), (0, 0)), constant_values=(True, False))
        tiles = (
            own.T[:, (places - first).clip(-1, band) + 1]
            for own, first in zip(padded, self.firsts, strict=True)
        )
        return np.concatenate(list(tiles))

    def credit(self, leads: Floats) -> Floats:
        """From (starts, pairs, outputs) to (starts, places, outputs)."""
        parts = self.weights.astype(float) @ leads.reshape(len(leads), len(self.firsts), TILE, -1)
        credits = np.zeros((len(leads), self.n_columns, leads.shape[2]))
        for tile, first in enumerate(self.firsts):
            credits[:, first : first + parts.shape[2]] += parts[:, tile]
        return credits


def least_design(n_columns: int) -> Design:
    if n_columns > MOST_FITTED_COLUMNS:
        return walk(n_columns)
    return regression(n_columns, -(-3 * n_columns // (2 * TILE)) * TILE)


@lru_cache(8)
def walk(n_columns: int) -> Design:
    """Each coalition adds the next place to the one before, and credits it with the change."""
    sizes = np.arange(n_columns // TILE * TILE + TILE).reshape(-1, 1, TILE)
    firsts = (sizes[:, 0, 0] - 1).clip(0, n_columns - TILE - 1)
    places = firsts[:, None, None] + np.arange(TILE + 1)[:, None]
    weights = 0.5 * (sizes == places + 1) - 0.5 * (sizes == places)
    masks = (places < sizes).astype(np.float32)
    return Design(n_columns, firsts.astype(np.int32), masks, weights.astype(np.float32))


@lru_cache(32)
def regression(n_columns: int, n_pairs: int) -> Design:
    """A fit to nearly orthogonal coalitions.

    Every coalition informs every column, where a walk's informs two. So at equal cost, the variance
    is a half to a tenth of a walk's.
    """
    if n_pairs >= 2 ** (n_columns - 1):
        return complete(n_columns)
    with one_blas_thread():
        chosen = np.vstack([np.ones(n_columns), _choose_coalitions(n_columns, n_pairs - 1)])
        coalitions = _in_small_steps(chosen)
        return _in_tiles(coalitions, _fit_weights(coalitions))


@lru_cache(4)
def complete(n_columns: int) -> Design:
    """Every coalition, with its weight in Shapley's formula."""
    counts = np.arange(2 ** (n_columns - 1))[:, None]
    coalitions = (counts ^ counts >> 1) >> np.arange(n_columns) & 1  # Gray's code: steps of one.
    n_others = coalitions.sum(axis=1, keepdims=True) - coalitions
    return _in_tiles(coalitions, (2 * coalitions - 1) * beta(n_others + 1, n_columns - n_others))


def _in_tiles(coalitions: NDArray[Any], weights: Floats) -> Design:
    """Both are (pairs, places)."""
    n_pairs, n_columns = coalitions.shape
    both = np.pad([coalitions, weights], ((0, 0), (0, -n_pairs % TILE), (0, 0)))
    tiles = both.reshape(2, -1, TILE, n_columns).swapaxes(2, 3).astype(np.float32, order="C")
    return Design(n_columns, np.zeros(tiles.shape[1], np.int32), tiles[0], tiles[1])


def _in_small_steps(coalitions: Floats) -> Floats:
    """After each comes the nearest that is left. A smoother pays for each column that changes."""
    signs, order = 2 * coalitions - 1, [0]
    likeness = signs @ signs.T
    while len(order) < len(signs):
        likeness[:, order[-1]] = -np.inf
        order.append(int(likeness[order[-1]].argmax()))
    return coalitions[order]


def _choose_coalitions(n_columns: int, n_pairs: int) -> Floats:
    """The smaller of each pair: (pairs, places). Each is the one that the others tell least of."""
    rng, sizes = np.random.default_rng(0), _sizes(n_columns, n_pairs)
    pools = {
        size: _candidates(n_columns, size, sizes.count(size), rng) for size in sorted({*sizes})
    }
    chosen, doubts = np.empty((n_pairs, n_columns)), 20 * np.eye(n_columns)
    for coalition, size in zip(chosen, reversed(sizes), strict=True):
        centred = (pools[size] - size / n_columns) / np.sqrt(size - size**2 / n_columns)
        pulls = centred @ doubts
        news = np.einsum("cp,cp->c", pulls, centred)
        best = news.round(9).argmax()  # So that rounding breaks no tie.
        doubts -= np.outer(pulls[best], pulls[best]) / (1 + news[best])
        coalition[:], pools[size][best] = pools[size][best], pools[size][-1]
        pools[size] = pools[size][:-1]
    return chosen


def _sizes(n_columns: int, n_pairs: int) -> list[int]:
    """Every size as often, as in Shapley's formula, until it has no coalition left."""
    left = {size: comb(n_columns, size) for size in range(1, n_columns // 2 + 1)}
    if n_columns % 2 == 0:
        left[n_columns // 2] //= 2

    def is_left(size: int) -> bool:
        left[size] -= 1
        return left[size] >= 0

    turns = cycle(min(size, n_columns - size) for size in range(1, n_columns))
    return list(islice(filter(is_left, turns), n_pairs))


def _candidates(n_columns: int, size: int, n_wanted: int, rng: np.random.Generator) -> Floats:
    """Distinct coalitions, none the opposite of another."""
    count = max(CHOICES * n_wanted, LEAST_CANDIDATES)
    if comb(n_columns, size) <= 2 * count:
        found = np.eye(n_columns)[np.array(list(combinations(range(n_columns), size)))].sum(axis=1)
    else:
        found = 1.0 * (rng.random((count, n_columns)).argsort(axis=1) < size)
    if 2 * size == n_columns:
        found = np.where(found[:, :1], found, 1 - found)
    return found[np.unique(found @ 2.0 ** np.arange(n_columns), return_index=True)[1]]


def _fit_weights(coalitions: Floats) -> Floats:
    """The best linear estimate, were each interaction of k columns normal with variance decay**k.

    It is exact for single columns, and unbiased for any model. Opposites cancel the interactions of
    even order, so only the odd ones appear. Both arrays are (pairs, places).
    """
    n_pairs, n = coalitions.shape
    signs, sizes, decay = 2 * coalitions - 1, coalitions.sum(axis=1), min(DECAY / n, MOST_DECAY)

    def interactions(n_alike: Floats, n_unlike: Floats, decay: Any, parity: int) -> Floats:
        """Sums decay**k times the product of signs, over all sets of k columns of this parity."""
        up, down = 1 + decay, 1 - decay
        return (up**n_alike * down**n_unlike + parity * down**n_alike * up**n_unlike) / 2

    counts = np.arange(n + 1.0)
    n_alike = ((n + signs @ signs.T) / 2).astype(np.intp)
    covariances = interactions(counts, n - counts, decay, -1)[n_alike]
    covariances += np.diag(ROUGHNESS * covariances[0, 0] * (sizes < n))
    # A column gets 1 / k of an interaction of k, which is an integral over the decay.
    nodes, widths = roots_sh_legendre(n // 2 + 1)
    with_others = interactions(counts[:, None], n - 1 - counts[:, None], decay * nodes, 1) @ widths
    with_values = signs * decay * with_others[(sizes[:, None] - coalitions).astype(np.intp)]
    inverse = np.linalg.inv(np.block([[covariances, signs], [signs.T, np.zeros((n, n))]]))[:n_pairs]
    weights = inverse @ np.vstack([with_values, np.eye(n)])

    # As in Shapley's formula, the coalitions of each size must give their members 1 in all.
    halves = np.arange(1, n // 2 + 1)
    members = (coalitions - sizes[:, None] / n) * (sizes == halves[:, None])[..., None]
    moves = inverse[:, :n_pairs] @ members
    misses = np.where(2 * halves == n, 0.5, 1) - np.tensordot(members, weights)
    amounts = np.linalg.lstsq(np.tensordot(members, moves, ((1, 2), (1, 2))), misses, rcond=1e-9)[0]
    return weights + np.tensordot(amounts, moves, 1)
