"""One fit of the distinct rows: their settings chosen, and their equations solved."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from vmse._smoother._curve import Curve, Solved
from vmse._smoother._sample import Sample, label_runs
from vmse._smoother._search import Request, resolve
from vmse._smoother._units import Units


@dataclass(frozen=True)
class Fit:
    curve: Curve
    solved: Solved
    units: Units  # Its `x_scale` is sigma.
    rows: Sample  # With standardised targets, and weights in `unit_weight`.
    point_of_row: np.ndarray
    unit_weight: float  # That of an average observation.

    @classmethod
    def of(cls, rows: Sample, point_starts: np.ndarray, units: Units, request: Request) -> Self:
        """Fit rows that are in the user's units."""
        unit_weight = rows.weights.sum() / rows.count_observations()
        rows = rows._replace(
            points=units.to_points(rows.points),
            weights=rows.weights / unit_weight,
            means=units.from_y(rows.means),
            left_out=rows.left_out / unit_weight,
        )
        system, sigmas, lam = resolve(rows.merge(point_starts), request)
        solved = Solved(system, lam)
        scale = units.x_scale.copy()
        with np.errstate(over="ignore"):
            scale[units.columns] *= sigmas
        units = replace(units, x_scale=scale.clip(max=np.finfo(float).max))
        point_of_row = label_runs(point_starts, len(rows.weights))
        return cls(Curve.of(system, solved), solved, units, rows, point_of_row, unit_weight)

    @property
    def fitted(self) -> np.ndarray:
        return self.solved.fitted[self.point_of_row]

    @property
    def influence(self) -> np.ndarray:
        """Each row's leverage for a unit of weight."""
        return self.solved.influence[self.point_of_row]
