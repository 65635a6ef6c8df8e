"""Minimisation along one axis, in the few evaluations that a flat, costly score deserves."""

from collections.abc import Callable

import numpy as np

Objective = Callable[[float], float]

_CLOSEST_TRIAL = 0.01


def descend(
    objective: Objective, start: float, step: float, low: float, high: float
) -> dict[float, float]:
    """Step downhill until the least value has a worse one, or a bound, on each side."""
    values = {start: objective(start)}
    while True:
        best = least(values)
        if best == max(values) and best < high:
            trial = min(best + step, high)
        elif best == min(values) and best > low:
            trial = max(best - step, low)
        else:
            return values
        values[trial] = objective(trial)


def refine(objective: Objective, values: dict[float, float], steps: int) -> float:
    """Add parabolic steps to `values`, and return the position of the least."""
    for _ in range(steps):
        positions, best = sorted(values), least(values)
        if best in (positions[0], positions[-1]):
            break
        left, right = (positions[positions.index(best) + side] for side in (-1, 1))
        fall = (values[left] - values[best]) / (best - left)
        rise = (values[right] - values[best]) / (right - best)
        if 0 < fall + rise < np.inf:
            trial = (left + best + (right - left) * fall / (fall + rise)) / 2
        else:
            trial = (best + (left if fall >= rise else right)) / 2
        if abs(trial - best) < _CLOSEST_TRIAL:
            break
        values[trial] = objective(trial)
    return least(values)


def least(values: dict[float, float]) -> float:
    return min(values, key=values.__getitem__)
