from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from vmse._inspect._designs import Design
from vmse._networks import Architecture, Examples, Floats, Singles
from vmse._sgd import Counts, Rule, Seeds

N_LANES: int

def train(
    architecture: Architecture,
    examples: Examples,
    rule: Rule,
    rates: Floats,  # (epochs,)
    first_epoch: int,
    seeds: Seeds,  # (members,)
    pack_seed: int | None,
    counts: Counts,  # (members, rows)
    row_weights: Floats | None,  # (members or 1, rows)
    term_rates: Singles,  # (members, terms)
    sparse_rates: Singles,  # (members, sparse inputs)
    previous_mse: Floats,  # (members, outputs)
    best_mse: Floats,  # (members,), updated
    stale_epochs: NDArray[np.int32],  # (members,), updated
    weights: Singles,  # (members, n_stored), trained in place
    averaged: Singles | None,  # (members, n_stored), written
    mse: Floats,  # (members, epochs, outputs), written until a member stops
    vse: Floats,  # as mse
    poll: Callable[[], None],
) -> None: ...

class Predictor:
    def __init__(self, architecture: Architecture, weights: Singles) -> None: ...
    def add_outputs(
        self,
        examples: Examples,
        rows: NDArray[np.int32],
        share: float,
        out: Floats,  # (members or 1, rows, outputs), to which share * each output is added
    ) -> None: ...
    def fill_hidden(
        self,
        examples: Examples,
        rows: NDArray[np.int32],
        out: Singles,  # (rows, members * units)
    ) -> None: ...

class Walker:
    def __init__(
        self, net: Predictor, examples: Examples, columns: NDArray[np.int32], design: Design
    ) -> None: ...
    def sum_members(self, orders: NDArray[np.int32]) -> Singles:
        """From (starts, places) to (outputs, starts, 2, pairs): coalitions, and their opposites."""
    def add_credits(self, seed: int, share: float, out: Floats) -> None:
        """Each member takes its own orders. `out` is (starts, columns, outputs)."""

class Differentiator:
    def __init__(self, net: Predictor, architecture: Architecture, weights: Singles) -> None: ...
    def add_slopes(
        self,
        examples: Examples,
        rows: NDArray[np.int32],
        share: float,
        out: Floats,  # (rows, outputs), to which share * each member's output is added
        slopes: Floats,  # (rows, outputs, dense inputs or the examples' directions), likewise
    ) -> None: ...

class WaveSums:
    def __init__(self, frequencies: Singles | Floats, heads: Singles | Floats) -> None: ...
    def evaluate(
        self,
        points: Floats,  # (rows, coordinates)
        leaves: NDArray[np.int32],  # (rows,)
        are_chained: bool,  # Then equal neighbours must share a leaf.
        out: Floats,  # (rows, outputs, parts): a value, and its slopes in the first coordinates
    ) -> None: ...

def add_precise_outputs(
    architecture: Architecture, weights: Singles, inputs: Floats, share: float, out: Floats
) -> None: ...
def draw_seeds(seed: int, out: Seeds) -> None: ...
def draw_weights(seeds: Seeds, limits: Singles, out: Singles) -> None: ...
def draw_bootstraps(seeds: Seeds, counts: Counts) -> None: ...
