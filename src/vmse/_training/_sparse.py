"""How networks learn from sparse inputs: which they read, how fast, and what each is worth."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from vmse._losses import Loss
from vmse._networks import PADDING, Examples, Floats, Networks
from vmse._sgd import Members
from vmse._table._layout import RowLayout

ALL_SPARSE = -1  # Among the columns of X, this stands for all the sparse ones together.
SCREENED_OUTPUTS = 16
CHANCE, CERTAIN = 2.0, 100.0  # Of a chi-squared score with one degree of freedom.
LONG_ROW = 2.0  # Times the mean. A longer row's steps are no larger.


class SparseSettings(NamedTuple):
    """An input's rate acts as its prior variance, since training stops early."""

    gain: float = 30.0  # The mean over rows of sum(rate * value**2).
    rare_boost: float = 0.1  # A rate falls with its input's number of rows, to this power.
    screening: float = 0.5  # It rises with the evidence that the input matters, to this power.
    most_weights: int = 2**17  # For each member. The rarest inputs get none.

    @property
    def limit(self) -> float:
        return LONG_ROW * self.gain

    def count_inputs(self, layout: RowLayout, n_units: int) -> int:
        return min(layout.n_sparse, self.most_weights // max(n_units, PADDING))

    def set_rates(self, members: Members, examples: Examples, loss: Loss | None = None) -> None:
        """Screens if given a loss. A member goes by its own rows, so nothing leaks from others."""
        if examples.sparse is None or not members.architecture.n_sparse:
            return
        entries = examples.sparse[:, : members.architecture.n_sparse]
        squares, departures = entries.power(2).T, None
        if loss and self.screening:
            departures = _few_outputs(loss.departures(examples.targets))
        for counts, out in zip(members.counts, members.sparse_rates, strict=True):
            weights = counts * examples.row_weights / examples.row_weights.mean()
            masses = squares @ weights
            rates = (1 + masses) ** -self.rare_boost
            if departures is not None:
                pulls = weights[:, None] * (departures - weights @ departures / weights.sum())
                variances = (pulls**2).sum(axis=0) / (weights @ weights) + 1e-300
                scores = ((entries.T @ pulls) ** 2 / variances).mean(axis=1)
                scores /= squares @ weights**2 + 1e-300
                rates *= (1 + np.minimum(scores, CERTAIN) / CHANCE) ** self.screening
            # Where most rows are empty, the few others must not get all of the gain.
            out[:] = self.gain * rates / max(rates @ masses / weights.sum(), rates.min())


USUAL_SPARSE = SparseSettings()


def _few_outputs(departures: Floats) -> Floats:
    if departures.shape[1] <= SCREENED_OUTPUTS:
        return departures
    return departures @ np.random.default_rng(0).normal(
        size=(departures.shape[1], SCREENED_OUTPUTS)
    )


def merge_if_linear(networks: Networks) -> Networks:
    """Without hidden layers, the mean weights do as well as all the members, in far less room."""
    architecture = networks.architecture
    if architecture.hidden_layer_sizes or not architecture.n_sparse:
        return networks
    return Networks(architecture, networks.weights.mean(axis=0, keepdims=True))


def shuffle_sparse(
    trials: Examples, own: Examples, partners: Examples, columns: list[int]
) -> Examples:
    """For the rows as they are, and then for each column in turn taken from their partners."""
    if own.sparse is None:
        return trials
    parts = [partners.sparse if column == ALL_SPARSE else own.sparse for column in columns]
    return trials.beside(vstack([own.sparse, *parts], "csr"))


def sparse_shares(predictors: Iterable[Any], shares: Floats, sparse: csr_array) -> Floats:
    """Each input's part, over a blend, of the variance that all of them give the first layer."""
    sums, squares = (sparse.power(power).sum(axis=0, dtype=np.float64) for power in (1, 2))
    variances, total = np.maximum(squares - sums**2 / sparse.shape[0], 0), np.zeros(len(sums))
    for predictor, share in zip(predictors, shares, strict=True):
        networks = getattr(predictor, "networks", predictor)
        rows = networks.architecture.sparse_block.of(networks.weights)
        own = np.einsum("mrh,mrh->r", rows, rows) * variances[: rows.shape[1]]
        total[: len(own)] += share * own / (own.sum() or 1)
    return total / (total.sum() or 1)


def sparse_hashes(sparse: csr_array) -> NDArray[np.uint64]:
    """One for each row."""
    factors = np.random.default_rng(1).integers(2**64, size=sparse.shape[1], dtype=np.uint64) | 1
    hashes = sparse.data.view(np.uint32) * factors[sparse.indices]
    return np.diff(np.append(np.uint64(0), np.cumsum(hashes))[sparse.indptr])


def sparse_chances(sparse: csr_array) -> Floats:
    """How often each row's inputs would all be filled, were they independent."""
    fills = np.bincount(sparse.indices, minlength=sparse.shape[1]) / sparse.shape[0]
    logs = csr_array((np.log(fills[sparse.indices]), sparse.indices, sparse.indptr), sparse.shape)
    return np.exp(logs.sum(axis=1))
