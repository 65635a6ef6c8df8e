"""Groups of similar rows, and new rows that are made from such groups."""

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Floats, Singles
from vmse._table._layout import RowLayout

GROUP_ROWS = 24  # At least, and less than twice this.
MOST_ROWS = 8192
N_MATES, LEAST_DRAWN = 6, 144
FINE_HAT_LEVELS = 5  # A number with so many has values between those that were seen.
SLACK, DOUBT = 0.15, 4.0  # In standard deviations, and in standard errors.


def as_points(inputs: Singles, layout: RowLayout, relevance: Floats) -> Singles:
    """Scaled so that each input spreads as far as its column, by `relevance`, matters."""
    columns = np.unique(layout.sources, return_inverse=True)[1]
    return inputs * (relevance[columns] ** 0.5 / (inputs.std(axis=0) + 1e-6)).astype(np.float32)


def group_rows(points: Singles, rng: np.random.Generator) -> NDArray[np.intp]:
    """(groups, rows), by halving each group along a long axis. A few rows may be left over."""
    depth = max(len(points) // GROUP_ROWS, 1).bit_length() - 1
    groups = rng.permutation(len(points))[None, : len(points) >> depth << depth]
    for _ in range(depth):
        lengths = points[groups[:, :GROUP_ROWS]].std(axis=1)
        axes = (lengths * rng.uniform(0.3, 1, lengths.shape)).argmax(axis=1)
        order = np.argsort(points[groups, axes[:, None]], axis=1, kind="stable")
        halves = np.take_along_axis(groups, order, axis=1).reshape(2 * len(groups), -1)
        groups = rng.permuted(halves, axis=1)
    return groups


def draw_stand_ins(
    inputs: Singles, layout: RowLayout, relevance: Floats, n_rows: int, rng: np.random.Generator
) -> Singles:
    """Encoded rows like these.

    Within a group, fine numbers keep their covariances. Other columns come from two of its rows.
    """
    if n_rows < LEAST_DRAWN:  # So few repeat none, and are not worth the grouping.
        return inputs[rng.integers(len(inputs), size=n_rows)]
    inputs = inputs[rng.permutation(len(inputs))[:MOST_ROWS]]
    points = as_points(inputs, layout, relevance)
    columns = np.unique(layout.sources, return_inverse=True)[1]
    ranked = layout.numbers[: len(layout.hat_levels)][layout.hat_levels >= FINE_HAT_LEVELS]
    fine = np.flatnonzero(np.isin(layout.numbers, ranked) & (layout.noise_scales > 0))
    numbers, groups = inputs[:, fine], group_rows(points, rng)
    own = rng.integers(len(groups), size=n_rows)
    mates = groups[own, rng.integers(groups.shape[1], size=(N_MATES, n_rows))]
    is_first = rng.random((n_rows, columns.max() + 1), np.float32) < 0.5
    drawn = np.where(is_first[:, columns], inputs[mates[0]], inputs[mates[1]])
    factors = rng.standard_normal(mates.shape, np.float32)
    factors -= factors.mean(axis=0)
    factors /= np.linalg.norm(factors, axis=0)
    mixed = numbers[groups].mean(axis=1)[own]
    for factor, rows in zip(factors, mates, strict=True):
        mixed += factor[:, None] * numbers[rows]
    drawn[:, fine] = mixed.clip(numbers.min(axis=0), numbers.max(axis=0))
    return drawn


def are_alike(first: NDArray[np.floating], second: NDArray[np.floating]) -> bool:
    """Whether no column's mean differs much between two samples."""
    spreads = np.sqrt((first.var(axis=0, dtype=float) + second.var(axis=0, dtype=float)) / 2)
    allowed = SLACK + DOUBT * (1 / len(first) + 1 / len(second)) ** 0.5
    gaps = first.mean(axis=0, dtype=float) - second.mean(axis=0, dtype=float)
    return bool((abs(gaps) <= allowed * spreads + 1e-6).all())
