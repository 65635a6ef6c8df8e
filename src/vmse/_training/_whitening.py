"""Uncorrelated inputs, on which networks soon learn small differences between like columns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Architecture, Networks, Singles
from vmse._table._layout import RowLayout
from vmse._training._problem import Problem

MOST_RANKS, ROWS_A_RANK = 200, 10
MOST_ROWS = 20_000
FLOOR = 1e-3
LARGEST_INPUT = 12.0


def whitener(centred: np.ndarray, floor: float, power: float = 0.5) -> np.ndarray:
    """The matrix that decorrelates these columns, to about unit variance, while moving them least.

    A direction with less variance than `floor` fades out: nothing could be learned along it.
    """
    deviations = centred.std(axis=0) + 1e-12
    standard = centred / deviations
    variances, axes = np.linalg.eigh(standard.T @ standard / len(centred))
    variances = variances.clip(0)
    gains = (variances + floor) ** -power * (variances / (variances + floor / 10)) ** 0.5
    matrix = (axes * gains) @ axes.T / deviations[:, None]
    return matrix / np.maximum((centred @ matrix).std(axis=0), 0.1)


@dataclass(frozen=True, eq=False)
class Whitened:
    """Each number's score gives way to a mix of all the numbers' ranks, or of their scores."""

    layout: RowLayout
    read: NDArray[np.intp]
    written: NDArray[np.intp]
    centre: Singles
    matrix: Singles

    def inputs(self, encoded: Singles) -> Singles:
        inputs = encoded.copy()
        inputs[:, self.written] = (encoded[:, self.read] - self.centre) @ self.matrix
        return inputs

    def bounds(self, architecture: Architecture) -> None:
        return None

    def fold(self, networks: Networks, architecture: Architecture) -> Networks:
        folded = Networks(architecture, networks.weights.copy())
        first = folded.coefs[0]
        moved = np.einsum("rw,mwh->mrh", self.matrix, first[:, self.written])
        first[:, self.written] = 0
        first[:, self.read] += moved
        folded.intercepts[0][:] -= np.einsum("r,mrh->mh", self.centre, moved)
        return folded


class Whitening(NamedTuple):
    of_scores: bool = False

    @staticmethod
    def suits(problem: Problem) -> bool:
        most = min(problem.training.n_rows / ROWS_A_RANK, MOST_RANKS)
        return 2 <= len(problem.layout.hat_levels) <= most

    def fit(self, problem: Problem) -> Whitened:
        layout, training = problem.layout, problem.training
        scores = layout.ranked_scores
        read = scores if self.of_scores else np.arange(len(scores))
        sample = training.inputs[:: 1 + training.n_rows // MOST_ROWS, read].astype(np.float64)
        centre = sample.mean(axis=0)
        matrix = whitener(sample - centre, FLOOR)
        matrix /= np.maximum(np.abs((sample - centre) @ matrix).max(axis=0) / LARGEST_INPUT, 1)
        return Whitened(layout, read, scores, centre.astype(np.float32), matrix.astype(np.float32))
