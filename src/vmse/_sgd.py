"""Members in training, and the one call that advances them by a round of epochs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from vmse import _kernel
from vmse._networks import Architecture, Examples, Floats, Singles, aligned_copy, aligned_zeros
from vmse._parallel import Job, Poll

Seeds = NDArray[np.uint64]
Counts = NDArray[np.uint8]
Seed = int | np.random.RandomState | np.random.Generator | None


@dataclass(frozen=True, eq=False)
class Rule:
    """The training rule. The defaults of the second group give it as the papers do."""

    nu: float = 0.0
    lam: float = 1.0
    sigma: Singles | None = None  # The noise's standard deviation for each dense input.
    noise_sources: NDArray[np.int32] | None = None  # Inputs with one source share their draw.

    clip: float = 0.0  # If not 0, the largest size of the error times the bracket.
    damping: float = 0.0  # Divide the rate by 1 + damping * rate * |last hidden layer|**2.
    negligible: float = 0.0  # Skip the update if no output's step reaches this.
    snapshot_steps: int = 512  # Between the snapshots that are averaged.
    tol: float = 0.0
    patience: int = 0  # If not 0, stop after so many epochs in which MSE gains less than `tol`.
    # In each step a category or a sparse entry is 0 with this probability p, or else is divided
    # by 1 - p.
    category_dropout: float = 0.0
    unit_dropout: float = 0.0  # The same for the first hidden layer, of members not in teams.
    # If not 0, a row's sparse rates are scaled down until sum(rate * value**2) is at most this.
    sparse_limit: float = 0.0
    # An output's smaller step becomes 0 or this size, at random and without bias. Only the outputs
    # that keep a step are then updated, which pays with many classes.
    least_step: float = 0.0
    # A step smaller than this many times the recent steps' root mean square is skipped or raised
    # to that size, at random and without bias. It is for members that are not in teams.
    thinning: float = 0.0
    # The exp link learns by Tweedie's deviance of this power: 1 is Poisson's, and 2 Gamma's.
    power: float = 1.0
    # If not 0, the identity link learns by absolute error: e becomes e / max(|e|, softness).
    softness: float = 0.0
    cross_entropy: bool = False  # If set, the logistic link learns by it, and not by e**2.
    # The least and the greatest value of each stored weight, (2, n_stored), for members that are
    # not in teams. Weights are moved back within them before each snapshot.
    bounds: Singles | None = None


def draw_seeds(random_state: Seed, n: int) -> Seeds:
    """One seed for each of n members. Member i's seed does not depend on n."""
    if random_state is None:
        random_state = int(np.random.randint(2**32, dtype=np.uint32))  # noqa: NPY002
    elif isinstance(random_state, np.random.RandomState):
        random_state = int(random_state.randint(2**32, dtype=np.uint32))
    try:
        root = np.random.default_rng(random_state).integers(2**63)
    except (TypeError, ValueError) as error:
        raise ValueError(
            "random_state must be None, a non-negative integer or a NumPy generator; "
            f"got {random_state!r}."
        ) from error
    seeds = np.empty(n, np.uint64)
    _kernel.core.draw_seeds(int(root), seeds)
    return seeds


def draw_bootstraps(seeds: Seeds, n_rows: int) -> Counts:
    """How often each member draws each row: (members, rows)."""
    counts = np.zeros((len(seeds), n_rows), np.uint8)
    _kernel.core.draw_bootstraps(seeds, counts)
    return counts


def fan_in_limits(architecture: Architecture, gain: float = 1.0) -> Singles:
    """Limits for uniform starting weights: gain / sqrt(a unit's inputs), (n_stored,)."""
    limits = np.zeros(architecture.n_stored, np.float32)
    fan_ins = (architecture.n_terms, *architecture.hidden_layer_sizes)
    for index, block in enumerate(architecture.blocks):
        block.of(limits)[:] = gain / fan_ins[index // 2] ** 0.5
    return limits


@dataclass(frozen=True, eq=False)
class Members:
    """All that is needed to resume training. Every array's first axis is the member."""

    architecture: Architecture
    epoch: int
    seeds: Seeds
    counts: Counts  # How often each row comes up in an epoch.
    weights: Singles
    term_rates: Singles  # A factor on the learning rate of each first-layer term.
    sparse_rates: Singles  # The same for each sparse input.
    previous_mse: Floats  # For each output; NaN before the first epoch.
    best_mse: Floats  # With the next, the state of the stopping rule.
    stale_epochs: NDArray[np.int32]
    # If set, they are a pack: all go through every row in one order, which this seed draws, and
    # each ignores the rows that it does not count. That lets them share vectors and look-ups.
    pack_seed: int | None = None

    @classmethod
    def start(
        cls, architecture: Architecture, seeds: Seeds, counts: Counts, limits: Singles
    ) -> Self:
        """Untrained members, each weight uniform within plus or minus its limit."""
        weights = aligned_zeros(len(seeds), architecture.n_stored)
        _kernel.core.draw_weights(seeds, limits, weights)
        sizes = architecture.n_terms, architecture.n_sparse
        term_rates, sparse_rates = (np.ones((len(seeds), n), np.float32) for n in sizes)
        no_mse = np.full((len(seeds), architecture.n_outputs), np.nan)
        stopping = np.full(len(seeds), np.inf), np.zeros(len(seeds), np.int32)
        return cls(
            architecture, 0, seeds, counts, weights, term_rates, sparse_rates, no_mse, *stopping
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        arrays = [part._arrays for part in parts]
        joined: Any = {name: np.concatenate([own[name] for own in arrays]) for name in arrays[0]}
        return replace(parts[0], **joined)

    @property
    def _arrays(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def __len__(self) -> int:
        return len(self.seeds)

    def split(self, n_parts: int) -> list[Self]:
        """At most `n_parts` parts, cut between the teams that share vectors."""
        n_lanes = _kernel.core.N_LANES
        shares = self.pack_seed is not None or self.architecture.members_across_lanes(n_lanes)
        team = n_lanes if shares else 1
        size = team * -(-len(self) // (team * n_parts))
        return [
            replace(self, **{name: array[at : at + size] for name, array in self._arrays.items()})
            for at in range(0, len(self), size)
        ]

    def can_pack(self, rule: Rule) -> bool:
        """Whether they have one layer, and all read a row alike, and none counts it twice."""
        shape = self.architecture
        perturbs = rule.sigma is not None or (rule.category_dropout and shape.n_categorical)
        needs_units = shape.hidden_layer_sizes or shape.n_sparse or rule.bounds is not None
        skips = rule.thinning or rule.negligible
        return not (perturbs or needs_units or skips or self.counts.max() > 1)


class Trained(NamedTuple):
    """Members after a round, and what they met during it."""

    members: Members
    averaged: Singles  # The weights' mean over the round if asked for, or else their last value.
    mse: Floats  # (members, epochs, outputs); NaN once a member has stopped.
    vse: Floats

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        members, *arrays = zip(*parts, strict=True)
        return cls(Members.join(members), *map(np.concatenate, arrays))

    def diverged(self, mse_limit: float) -> bool:
        return bool((self.mse > mse_limit).any() or not np.isfinite(self.averaged).all())


def train_round(
    examples: Examples,
    poll: Poll,
    members: Members,
    rule: Rule,
    rates: Floats,
    average: bool = False,
    emphasis: Singles | None = None,
) -> Trained:
    """Trains for one epoch at each of `rates`. Changes no argument, so it can be run again.

    `emphasis`, (members, rows), multiplies the weights by which rows are sampled.
    """
    if members.architecture.activation == "cosine":
        raise ValueError("Networks of cosine units only predict.")
    if members.architecture.in_teams and (rule.bounds is not None or rule.thinning):
        raise ValueError("Members in teams cannot have bounds or thinning.")
    if members.architecture.in_teams and rule.unit_dropout:
        raise ValueError("Members in teams cannot have unit_dropout.")
    if members.pack_seed is not None and not (emphasis is None and members.can_pack(rule)):
        raise ValueError("These members cannot train as a pack.")
    weights = aligned_copy(members.weights)
    averaged = aligned_zeros(*weights.shape) if average else None
    mse, vse = np.full((2, len(members), len(rates), members.architecture.n_outputs), np.nan)
    row_weights = None if examples.weights is None else examples.weights[None]
    if emphasis is not None:
        row_weights = emphasis * (np.ones(1) if row_weights is None else row_weights)
    best_mse, stale_epochs = members.best_mse.copy(), members.stale_epochs.copy()
    _kernel.core.train(
        members.architecture, examples, rule, rates, members.epoch, members.seeds,
        members.pack_seed, members.counts, row_weights, members.term_rates, members.sparse_rates,
        members.previous_mse, best_mse, stale_epochs, weights, averaged, mse, vse, poll,
    )  # fmt: skip
    trained = replace(
        members,
        epoch=members.epoch + len(rates),
        weights=weights,
        previous_mse=mse[:, -1].copy(),
        best_mse=best_mse,
        stale_epochs=stale_epochs,
    )
    return Trained(trained, weights if averaged is None else averaged, mse, vse)


class Schedule:
    """Takes members through fixed rounds, each a pair of rates and whether to average over them.

    It ends early once all members have stopped, or any has diverged.
    """

    def __init__(
        self,
        members: Members,
        rule: Rule,
        rounds: Iterable[tuple[Floats, bool]],
        n_workers: int,
        mse_limit: float = np.inf,
    ) -> None:
        self._members, self._rule, self._rounds = members, rule, iter(rounds)
        self._n_workers, self._mse_limit = n_workers, mse_limit
        self.trained: Trained  # With the errors of every round.

    def next_jobs(self) -> list[Job]:
        for rates, average in self._rounds:
            job = partial(train_round, rule=self._rule, rates=rates, average=average)
            return [partial(job, members=part) for part in self._members.split(self._n_workers)]
        return []

    def record(self, results: list[Trained]) -> None:
        latest = Trained.join(results)
        if latest.diverged(self._mse_limit) or np.isnan(latest.members.previous_mse).all():
            self._rounds = iter(())
        if self._members.epoch:
            mse, vse = self.trained.mse, self.trained.vse
            latest = latest._replace(
                mse=np.hstack([mse, latest.mse]), vse=np.hstack([vse, latest.vse])
            )
        self.trained, self._members = latest, latest.members
