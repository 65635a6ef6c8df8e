"""The smoothers' kernels: the metric that each measures in, and its spectrum of random features."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import ndtri

from vmse._networks import Floats
from vmse._table._layout import RowLayout
from vmse._table._scales import RANK_DEVIATION
from vmse._training._features import Metric
from vmse._training._spectrum import MOST_QUANTILES, N_SCALES, Spectrum

LEVEL_COORDINATES = 4
LEAST_WEIGHT = 0.12  # Of the largest. A lighter column is left out.
FLAG_SIZE = 0.5
HIGHEST = 16  # The Euclidean kernel's frequency, in radians across a leaf.
# A sparse feature's chance of a first, second, ... column, and its frequencies in 1 / deviation.
COLUMN_CHANCES, SPARSE_FREQUENCY, SPARSE_HIGHEST = (1, 0.8, 0.6, 0.4, 0.3), 0.67, 30
EXACT_RIDGES, MOST_STRETCH = (1e-10, 1e-4), 1.3


def weighted_metric(
    layout: RowLayout,
    inputs: np.ndarray,
    weights: dict[int, float],
    score_share: float,
    rng: np.random.Generator,
) -> Metric:
    """A column spans about its weight. `score_share` goes from ranks, at 0, to linear scores."""
    sources, n_ranks = layout.sources, len(layout.hat_levels)
    scored = layout.score_places
    ranks = {layout.numbers[place]: place for place in range(n_ranks)}
    pairs = []  # Two places and two gains.
    for place in range(n_ranks, layout.n_dense):
        weight = weights.get(sources[place], 0)
        if weight and place in scored and layout.numbers[place] in ranks:
            gains = weight * (1 - score_share), weight * score_share * RANK_DEVIATION
            pairs.append((ranks[layout.numbers[place]], place, *gains))
        elif weight:
            span = np.ptp(inputs[:, place]) or 1
            pairs.append((place, place, FLAG_SIZE * weight / span, 0))
    table = np.reshape(pairs, (-1, 4)).T
    column_weights = np.array([weights.get(source, 0) for source in sources[layout.n_dense :]])
    code_places = layout.n_dense + np.flatnonzero(column_weights)
    levels = np.zeros((0, LEVEL_COORDINATES))
    if len(code_places):
        corners = np.vstack([_corners(n, rng) for n in layout.category_rows])
        levels = corners * np.repeat(column_weights, layout.category_rows)[:, None]
    return Metric(
        table[:2].astype(np.int64), table[2:].copy(), code_places.astype(np.int64), levels
    )


def _corners(n_rows: int, rng: np.random.Generator) -> Floats:
    """Points about equally far apart. Rare levels, in row 0, lie at their centre."""
    axes = np.eye(LEVEL_COORDINATES)
    others = rng.normal(size=(n_rows, LEVEL_COORDINATES))
    others /= np.linalg.norm(others, axis=1, keepdims=True)
    return np.vstack([0 * axes[0], axes, -axes, others])[:n_rows] * FLAG_SIZE


def draw_spectrum(
    kernel: str,
    points: Floats,
    leaf_width: float,
    ridge: float,
    n_features: int,
    rng: np.random.Generator,
    mix: Floats | None = None,
) -> tuple[Spectrum, Floats]:
    """For rows x whose `points` are x @ mix. Also the amplitudes, whose squares sum to 2."""
    seed, n_quantiles = int(rng.integers(2**53)), min(n_features, MOST_QUANTILES)
    # Each coordinate's draws are spread evenly over their distribution.
    uniform = (np.arange(n_quantiles) + 0.5) / n_quantiles
    turns = (np.eye(points.shape[1]) if mix is None else mix) / (2 * np.pi)
    draw = partial(Spectrum.of, seed, n_features)
    if kernel == "gaussian":
        spectrum, amplitudes = _gaussian(draw, uniform, turns, points, ridge)
    elif kernel == "sparse":
        spectrum, amplitudes = _sparse(draw, uniform, turns, points), np.ones(n_features)
    else:
        spectrum, amplitudes = _euclidean(draw, uniform, turns, points, leaf_width)
    return spectrum, amplitudes * 2**0.5 / np.linalg.norm(amplitudes)


def _gaussian(
    draw: Callable[..., Spectrum], uniform: Floats, turns: Floats, points: Floats, ridge: float
) -> tuple[Spectrum, Floats]:
    """Of unit width. Exact data needs the far tail, so that is drawn oftener, and weaker."""
    exactness = np.interp(np.log(ridge), np.log(EXACT_RIDGES), [1, 0])
    reaches = np.minimum(points.std(axis=0) / 0.3, 1)
    stretch = 1 + MOST_STRETCH * exactness * reaches * 4 / max(reaches.sum(), 4)
    normal = draw(ndtri(uniform), np.eye(len(stretch))).frequencies()[:-1]
    return draw(ndtri(uniform), turns * stretch), np.exp(-((stretch**2 - 1) @ normal**2) / 4)


def _euclidean(
    draw: Callable[..., Spectrum], uniform: Floats, turns: Floats, points: Floats, leaf_width: float
) -> tuple[Spectrum, Floats]:
    """exp(-distance / the mean distance), as a mixture of Gaussian kernels.

    Each octave gets as many features, up to those that tell nothing about a neighbour.
    """
    width = mean_distance(points)
    scales = np.geomspace(0.5, HIGHEST * width / leaf_width, N_SCALES)
    spectrum = draw(ndtri(uniform), turns / width, scales)
    return spectrum, spectrum.spread(np.sqrt(np.exp(-0.5 / scales**2) / scales))


def _sparse(
    draw: Callable[..., Spectrum], uniform: Floats, turns: Floats, points: Floats
) -> Spectrum:
    """A sum of kernels exp(-|difference|) in a few coordinates each, the weightier ones oftener."""
    deviations = points.std(axis=0) + 1e-9
    chances = np.outer(COLUMN_CHANCES, deviations**2 / np.sum(deviations**2))
    cauchy = np.tan((2 * uniform - 1) * np.arctan(SPARSE_HIGHEST))
    return draw(cauchy, turns * SPARSE_FREQUENCY / deviations, chances=chances)


def mean_distance(points: Floats) -> float:
    """Between neighbours in the array, which is in random order."""
    return float(np.linalg.norm(points - np.roll(points, 1, 0), axis=1).mean()) + 1e-9
