"""What a kind of member provides: a recipe starts a learner, which ends as a predictor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Examples, Floats, Singles
from vmse._parallel import Trainee
from vmse._sgd import Seeds
from vmse._table._layout import RowLayout
from vmse._table._reader import Selection
from vmse._training._judge import Jitter
from vmse._training._problem import Problem


@dataclass(frozen=True, eq=False)
class RecipeReport:
    """How one recipe fared. Losses are squared errors of standardised y, or log losses."""

    name: str
    hidden_layer_sizes: tuple[int, ...]
    n_estimators: int
    nu: float
    sigma: float | Floats
    lam: float
    share: float  # Of the blend; 0 if it was dropped.
    best_epoch: int  # 0 for a smoother, which is solved at once.
    epochs: NDArray[np.int64]  # The checkpoints.
    oob_loss: Floats  # At each checkpoint; on the validation set, if one was given.
    training_loss: Floats

    def __post_init__(self) -> None:
        if not (self.epochs.size,) == self.oob_loss.shape == self.training_loss.shape:
            raise ValueError("A learning curve needs both losses at each checkpoint.")


class Predictor(Protocol):
    """Trained members that read encoded rows."""

    def __len__(self) -> int: ...

    @property
    def cost(self) -> int:
        """Multiply-adds to predict one row."""

    @property
    def is_precise(self) -> bool:
        """Whether it resolves more digits than float32 inputs have."""

    def suits(self, layout: RowLayout, n_outputs: int, link: str) -> bool:
        """Whether it reads such rows and gives such outputs."""

    def add_outputs(
        self, examples: Examples, rows: NDArray[np.int32], share: float, out: Floats
    ) -> None:
        """Adds `share` of each member's outputs to `out`: (members or 1, rows, outputs)."""

    def add_slopes(
        self, examples: Examples, rows: NDArray[np.int32], share: float, out: Floats, slopes: Floats
    ) -> None:
        """The same for `out`, (rows, outputs), and its `slopes`: (rows, outputs, dense inputs)."""


class Learner(Trainee, Protocol):
    """A recipe in training."""

    loss: float  # On the judged rows; infinite while it has nothing to offer.
    outputs: Singles  # For those rows; NaN where every member saw the row.
    jitter: Jitter

    @property
    def progress(self) -> float:
        """From 0, to 1 once it has finished."""

    def consider_stopping(self, best_loss: float) -> None:
        """Called after each round, with the least loss of any learner."""

    @property
    def next_work(self) -> float:
        """The multiply-adds of its next round."""

    def cut_short(self, share: float) -> None:
        """There is time for only this share of its next round, and for nothing after that."""

    def oob_outputs(self, rows: Selection) -> Singles:
        """For these training rows, from members that did not see them."""

    def predictor(self) -> Predictor: ...

    def report(self, share: float) -> RecipeReport: ...


class Recipe(Protocol):
    """One way to train a set of members."""

    @property
    def name(self) -> str: ...

    def with_settings(self, settings: Mapping[str, Any], by_user: bool = False) -> Self:
        """With those of the estimator's parameters that apply to this kind of member."""

    def work(self, problem: Problem) -> float:
        """Multiply-adds, or their like in time, if nothing stops early."""

    def start(
        self, problem: Problem, seeds: Seeds, n_workers: int, earlier: Sequence[Any] = ()
    ) -> Learner:
        """`earlier` holds the learners of networks that have finished, the best guide first."""
