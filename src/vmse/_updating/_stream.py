"""What an estimator keeps between batches, and what a batch brings."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from vmse._losses import RegressionLoss
from vmse._model import Model
from vmse._networks import Floats
from vmse._table._encoder import Encoder
from vmse._table._reader import Table
from vmse._training._protocols import RecipeReport
from vmse._updating._sketch import Sketch
from vmse._updating._sparse import Fills, no_fills
from vmse._updating._targets import Targets
from vmse._updating._team import Team

MEMORY_SHARE, LONGEST_MEMORY = 1 / 3, 20_000


class Batch(NamedTuple):
    table: Table
    y: NDArray[Any]  # (rows, targets)
    weights: Floats  # On the user's own scale, which batches share.
    chosen: RegressionLoss | None  # None for a classifier.
    marked: set[int]  # As `categorical_features` has it.
    directions: dict[int, int]  # From `monotonic_cst`.
    check_directions: Callable[[Encoder], None]  # Raises unless they suit its columns.

    @property
    def rows(self) -> NDArray[np.intp]:
        """Those with any weight. The others have no influence at all."""
        return np.flatnonzero(self.weights)

    def take(self, rows: NDArray[np.intp]) -> Self:
        return self._replace(
            table=self.table.take(rows), y=self.y[rows], weights=self.weights[rows]
        )


@dataclass(frozen=True, eq=False)
class Stream:
    seed: int
    n_batches: int
    n_rows: int
    mean_weight: float
    planned_rows: int  # The networks are sized for so many.
    sketch: Sketch
    sightings: NDArray[np.uint32]  # Checksums and counts of levels without weights of their own.
    fills: Fills
    checksums: NDArray[np.uint32]  # Of the latest whole batches.
    timekeepers: NDArray[np.int64]  # (2, columns): those that tell the time, and 1 or -1 for each.
    targets: Targets
    teams: tuple[Team, ...]  # For the blend, and then for each refit.
    # A classifier's counts of the true classes' probabilities, or a regressor's `_extremes`.
    scores: Floats | None

    def __post_init__(self) -> None:
        if not (
            min(self.seed, self.n_batches, self.n_rows, self.planned_rows) >= 0
            and 0 < self.mean_weight < np.inf
            and self.sightings.ndim == self.checksums.ndim == 1
            and (self.fills >= 0).all()
            and self.timekeepers.shape == (2, self.timekeepers.size // 2)
            and (self.scores is None or (self.scores.ndim == 2 and (self.scores >= 0).all()))
        ):
            raise ValueError("The state of partial_fit is inconsistent.")

    @property
    def memory(self) -> float:
        """The rows that calibration rests on. Those before them judged a worse model."""
        return min(MEMORY_SHARE * self.n_rows, LONGEST_MEMORY)

    def suits(self, model: Model[Any, Any]) -> bool:
        blends = [model.blend, *(refit.blend for refit in model.ensemble.refits)]
        return (
            len(self.teams) == len(blends)
            and all(
                team.suits(blend, model.encoder.layout)
                for team, blend in zip(self.teams, blends, strict=True)
            )
            and self.fills.shape == no_fills(model.encoder).shape
            and self.sketch.suits(model.encoder)
            and self.targets.means.shape == (model.calibration.n_outputs,)
            and bool(np.isin(self.timekeepers[0], self.sketch.columns).all())
        )


class State(NamedTuple):
    """All that a fitted estimator holds."""

    model: Model[Any, Any]
    stream: Stream
    reports: tuple[RecipeReport, ...]
    importances: Floats | None
    oob: Floats
    score: float
