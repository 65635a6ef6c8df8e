"""The smoothers' kernels: the metric that each measures in, and its spectrum of random features."""

import numpy as np
from scipy.special import ndtri

from vmse._networks import Floats
from vmse._table._layout import RowLayout
from vmse._table._scales import RANK_DEVIATION
from vmse._training._features import Metric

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
) -> tuple[Floats, Floats]:
    """Frequencies with their phases, and amplitudes whose squares sum to 2."""
    shape = (points.shape[1], n_features)
    # Each coordinate's draws are spread evenly over their distribution.
    uniform = (rng.permuted(np.indices(shape)[1], axis=1) + 0.5) / n_features
    if kernel == "gaussian":
        frequencies, amplitudes = _gaussian(uniform, points, ridge)
    elif kernel == "sparse":
        frequencies, amplitudes = _sparse(uniform, points, rng), np.ones(n_features)
    else:
        frequencies, amplitudes = _euclidean(uniform, points, leaf_width)
    phases = rng.uniform(size=n_features)
    amplitudes *= 2**0.5 / np.linalg.norm(amplitudes)
    return np.vstack([frequencies / (2 * np.pi), phases]), amplitudes


def _gaussian(uniform: Floats, points: Floats, ridge: float) -> tuple[Floats, Floats]:
    """Of unit width. Exact data needs the far tail, so that is drawn oftener, and weaker."""
    exactness = np.interp(np.log(ridge), np.log(EXACT_RIDGES), [1, 0])
    reaches = np.minimum(points.std(axis=0) / 0.3, 1)[:, None]
    stretch = 1 + MOST_STRETCH * exactness * reaches * 4 / max(reaches.sum(), 4)
    frequencies = ndtri(uniform) * stretch
    return frequencies, np.exp(-(frequencies**2 * (1 - stretch**-2)).sum(axis=0) / 4)


def _euclidean(uniform: Floats, points: Floats, leaf_width: float) -> tuple[Floats, Floats]:
    """exp(-distance / the mean distance), as a mixture of Gaussian kernels.

    Each octave gets as many features, up to those that tell nothing about a neighbour.
    """
    width = mean_distance(points)
    scales = np.geomspace(0.5, HIGHEST * width / leaf_width, uniform.shape[1])
    return ndtri(uniform) * scales / width, np.sqrt(np.exp(-0.5 / scales**2) / scales)


def _sparse(uniform: Floats, points: Floats, rng: np.random.Generator) -> Floats:
    """A sum of kernels exp(-|difference|) in a few coordinates each, the weightier ones oftener."""
    deviations = points.std(axis=0) + 1e-9
    chances, is_used = deviations**2 / np.sum(deviations**2), np.zeros(uniform.shape, bool)
    for chance in COLUMN_CHANCES:
        features = np.flatnonzero(rng.random(uniform.shape[1]) < chance)
        is_used[rng.choice(len(chances), len(features), p=chances), features] = True
    cauchy = np.tan((2 * uniform - 1) * np.arctan(SPARSE_HIGHEST))
    return is_used * cauchy * SPARSE_FREQUENCY / deviations[:, None]


def mean_distance(points: Floats) -> float:
    """Between neighbours in the array, which is in random order."""
    return float(np.linalg.norm(points - np.roll(points, 1, 0), axis=1).mean()) + 1e-9
