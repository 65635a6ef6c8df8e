"""Takes a sample of a table that is too long to read and learn within `max_time`."""

from collections.abc import Mapping
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vmse._estimators._rows import Observed, Rows
from vmse._forecast import Clock
from vmse._losses import Loss
from vmse._networks import Floats
from vmse._table._names import marked_columns
from vmse._table._reader import Table
from vmse._table._targets import read_groups
from vmse._training._pacing import epoch_work, measure_speed
from vmse._training._problem import Problem
from vmse._training._search import Settings

FIRST_CELLS, LEAST_ROWS = 40_000, 200
WIDE, TRIAL_COLUMNS = 64, 24
GROWTH, TRIAL_SHARE = 4, 0.06  # Trials grow until the next would take this share of the time.
EPOCHS_A_ROW, EPOCHS_A_DATED_ROW = 4, 12  # Fast's epochs that a row must have time for.
LEAST_OF_A_KIND = 30


class Sample:
    """The rows that there is time for. Trials on a few rows show what each costs."""

    def __init__(
        self, given: Rows, groups: ArrayLike | None, marks: Any, loss: Loss, settings: Settings
    ) -> None:
        self.training, self.groups = given, groups
        self._given, self._rows = given, None
        self._rng = np.random.default_rng(settings.seed + 4)
        self._most: float = np.inf
        if not settings.deadline.is_set:
            return
        counted = np.flatnonzero(given.weights)
        columns, marks = _trial_columns(given.table, marks)
        self._most = size = FIRST_CELLS // min(len(columns) or given.table.n_columns, WIDE)
        while self._most < len(counted):
            start = perf_counter()
            trial = _take(given, np.sort(self._rng.choice(counted, size, replace=False)))
            if columns:
                trial = trial._replace(table=Table(trial.table.container.take(columns)))
            seconds = _seconds_a_row(trial, marks, loss, settings.given, settings.n_jobs)
            seconds *= given.table.n_columns / trial.table.n_columns
            self._most = max(settings.deadline.seconds / seconds, LEAST_ROWS)
            size *= GROWTH
            next_trial = GROWTH * (perf_counter() - start)
            if size >= len(counted) or next_trial > TRIAL_SHARE * settings.deadline.seconds:
                break
        if self._most < len(counted):
            kinds = loss.strata(loss.targets(given.y[counted]))
            places, chances = _draw(kinds, self._most / len(counted), self._rng)
            self._rows = counted[places]
            self.training = _take(given, self._rows, chances)
            if groups is not None:
                self.groups = read_groups(groups, given.table, self._rows)

    def of_validation(self, validation: Rows) -> Rows:
        counted, most = np.flatnonzero(validation.weights), self._most / 4
        if len(counted) <= max(most, self.training.table.n_rows):
            return validation
        return _take(validation, np.sort(self._rng.choice(counted, int(most), replace=False)))

    def for_each_row(self, values: Floats) -> Floats:
        """NaN for the rows that were left out."""
        if self._rows is None:
            return values
        spread = np.full((self._given.table.n_rows, values.shape[1]), np.nan)
        spread[self._rows] = values
        return spread


def _trial_columns(table: Table, marks: Any) -> tuple[list[int], Any]:
    """Some columns of a wide table, whose fixed costs would swamp those of a few rows."""
    if table.n_columns <= WIDE or len(table.container.sparse_columns):
        return [], marks
    marked = marked_columns(marks, table)
    columns = np.linspace(0, table.n_columns - 1, TRIAL_COLUMNS).astype(int).tolist()
    return columns, [column in marked for column in columns]


def _seconds_a_row(
    rows: Rows, marks: Any, loss: Loss, given: Mapping[str, Any], n_jobs: int | None
) -> float:
    start = perf_counter()
    observed = Observed(rows, None, marks, loss)
    reading = perf_counter() - start
    problem = Problem(observed.encoder.layout, loss, observed.examples)
    n_epochs = EPOCHS_A_DATED_ROW if Clock.find(observed.encoder, problem) else EPOCHS_A_ROW
    epoch = epoch_work(problem, given) / measure_speed(problem, given, n_jobs)
    return reading / rows.table.n_rows + n_epochs * epoch / problem.training.n_rows


def _draw(
    kinds: NDArray[np.int16], share: float, rng: np.random.Generator
) -> tuple[NDArray[np.intp], Floats]:
    """About this share of the rows, and each one's chance. A rare class loses none."""
    kinds = kinds.astype(np.intp) - kinds.min()
    counts = np.bincount(kinds)
    least = min(LEAST_OF_A_KIND, max(share * len(kinds) / np.count_nonzero(counts) / 2, 2))
    chances = np.clip(least / np.maximum(counts, 1), share, 1)[kinds]
    places = np.flatnonzero(rng.random(len(kinds)) < chances)
    return places, chances[places]


def _take(given: Rows, rows: NDArray[np.intp], chances: Floats | float = 1.0) -> Rows:
    tallies = given.tallies if np.ndim(given.tallies) == 0 else np.asarray(given.tallies)[rows]
    table = given.table.take(rows)
    return Rows(table, given.y[rows], given.weights[rows] / chances, tallies)
