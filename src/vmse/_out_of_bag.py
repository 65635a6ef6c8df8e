"""Outputs for rows from members that never trained on them, and their average."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Examples, Networks
from vmse._parallel import Poll, carry_on, rows_per_block


class Guess(NamedTuple):
    rows: NDArray[np.integer]  # Each at most once.
    outputs: NDArray[Any]  # (rows, outputs)
    weight: float = 1.0


def guess(
    networks: Networks, examples: Examples, wanted: NDArray[np.bool_], poll: Poll = carry_on
) -> Iterator[Guess]:
    """Each member's outputs, as float32, for the rows that `wanted`, (members, rows), marks."""
    for index, own in enumerate(wanted):
        member, rows = networks.member(index), np.flatnonzero(own).astype(np.int32)
        size = rows_per_block(member.cost)
        for start in range(0, len(rows), size):
            poll()
            block = rows[start : start + size]
            yield Guess(block, member.predict(examples, block).astype(np.float32))


def average(guesses: Iterable[Guess], shape: tuple[int, int], dtype: type) -> NDArray[Any]:
    """Each row's weighted mean guess, or NaN if it has none."""
    total: NDArray[Any] = np.zeros(shape, dtype)
    weights: NDArray[Any] = np.zeros(shape[0], dtype)
    for rows, outputs, weight in guesses:
        total[rows] += np.multiply(outputs, weight, dtype=dtype)
        weights[rows] += weight
    with np.errstate(invalid="ignore"):
        total /= weights[:, None]
    return total


def known_rows(outputs: NDArray[Any]) -> NDArray[np.intp]:
    """The rows that some member left out."""
    return np.flatnonzero(~np.isnan(outputs[:, 0]))


def mean_where_known(values: NDArray[Any], weights: NDArray[Any] | None) -> float:
    """The weighted mean over the rows that are not NaN."""
    known = ~np.isnan(values)
    if weights is None:
        return float(values[known].mean())
    return float((values[known] * weights[known]).sum() / weights[known].sum())
