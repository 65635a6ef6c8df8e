from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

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
    counts: Counts,  # (members, rows)
    row_weights: Floats | None,  # (members or 1, rows)
    term_rates: Singles,  # (members, terms)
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

def draw_seeds(seed: int, out: Seeds) -> None: ...
def draw_weights(seeds: Seeds, limits: Singles, out: Singles) -> None: ...
def draw_bootstraps(seeds: Seeds, counts: Counts) -> None: ...
