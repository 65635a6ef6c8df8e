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
HIGHEST = {"euclidean": 16, "manhattan": 10}  # Frequency, in radians across a leaf.


def weighted_metric(
    layout: RowLayout,
    inputs: np.ndarray,
    weights: dict[int, float],
    score_share: float,
    rng: np.random.Generator,
) -> Metric:
    """A column spans about its weight. `score_share` goes from ranks, at 0, to linear scores."""
    sources, n_ranks = layout.sources, len(layout.hat_levels)
    scored = np.flatnonzero(layout.noise_scales[n_ranks:]) + n_ranks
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
    kernel: str, points: Floats, leaf_width: float, n_features: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Frequencies with their phases, and amplitudes whose squares sum to 2.

    A Gaussian kernel has unit width. The others are exp(-distance / the mean distance), without
    the frequencies that are too high to tell anything about a neighbour.
    """
    shape = (points.shape[1], n_features)
    # Each coordinate's draws are spread evenly over their distribution.
    uniform = (rng.permuted(np.indices(shape)[1], axis=1) + 0.5) / n_features
    amplitudes = np.ones(n_features)
    if kernel == "gaussian":
        frequencies = ndtri(uniform)
    elif kernel == "manhattan":
        width = mean_distance(points, 1)
        highest = HIGHEST[kernel] * width / leaf_width * shape[0] ** 0.5
        frequencies = np.tan((2 * uniform - 1) * np.arctan(highest)) / width
    else:
        # A mixture of Gaussian kernels. Each octave gets as many features, and its own amplitude.
        width = mean_distance(points, 2)
        scales = np.geomspace(0.5, HIGHEST[kernel] * width / leaf_width, n_features)
        frequencies = ndtri(uniform) * scales / width
        amplitudes = np.sqrt(np.exp(-0.5 / scales**2) / scales)
    phases = rng.uniform(size=n_features)
    amplitudes *= 2**0.5 / np.linalg.norm(amplitudes)
    return np.vstack([frequencies / (2 * np.pi), phases]), amplitudes


def mean_distance(points: Floats, order: int) -> float:
    """Between neighbours in the array, which is in random order."""
    return float(np.linalg.norm(points - np.roll(points, 1, 0), order, axis=1).mean()) + 1e-9
