"""A bag's outputs for rows, from the members that left each one out."""

import numpy as np
from numpy.typing import NDArray

from vmse._losses import Loss
from vmse._networks import Examples, Networks, Singles
from vmse._out_of_bag import average, guess


def left_out_outputs(
    networks: Networks, loss: Loss, examples: Examples, unseen: NDArray[np.bool_]
) -> Singles:
    """`unseen` is (members, rows). A row that every member saw has NaN."""
    guesses = guess(networks, examples, unseen)
    return loss.unlink(average(guesses, (examples.n_rows, loss.n_outputs), np.float32))
