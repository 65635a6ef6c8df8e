"""The final fit, on every point, at the chosen sigma and lam."""

from typing import NamedTuple

import numpy as np

from vmse._smoother._condense import condense
from vmse._smoother._curve import Curve
from vmse._smoother._features import SigmaTooSmallError
from vmse._smoother._system import System
from vmse._smoother._windows import Shifted, whiten

# Dividing residuals by a smaller lam magnifies the solve's rounding past 1e-7.
_REFINE_BELOW = 1e-6


class Fit(NamedTuple):
    curve: Curve
    fitted: np.ndarray  # (n,)
    influence: np.ndarray  # (n,) leverage per unit of weight
    df: float
    df_variance: float


def solve(system: System, lam: float) -> Fit:
    sample = system.sample
    too_coarse = SigmaTooSmallError(
        f"at lam={lam:g}, a rank of {system.width} does not bring the curve within "
        "0.001 standard deviations of y of the exact one"
    )
    try:
        shifted = Shifted(system.gram, lam)
    except np.linalg.LinAlgError:
        raise too_coarse from None
    solution = shifted.solve(system.right_side)
    noise, total = system.variance_grams
    roots, spreads = shifted.local_inverses(noise)
    fitted, influence = system.evaluate_with_influence(solution, roots)
    df = float(influence @ sample.weights)
    if system.audit and not system.audit.passes(solution, lam, df):
        raise too_coarse

    coefficients = fitted + (sample.means - fitted) / lam
    if lam < _REFINE_BELOW:
        gap = system.project(sample.weights * coefficients) - solution
        coefficients -= (1 - lam) * system.evaluate(shifted.solve(gap))
    nodes, charges = sample.points, np.stack([sample.weights, sample.weights * coefficients])
    if nodes.shape[1] == 1:
        positions, charges = condense(nodes[:, 0], charges)
        nodes = positions[:, None]
    curve = Curve(
        lam=lam,
        points=sample.points,
        weights=sample.weights,
        means=sample.means,
        density=system.density,
        nodes=nodes,
        charges=charges,
        features=system.features,
        mass=system.mass,
        solution=solution,
        gram=system.gram,
        roots=roots,
        spreads=spreads,
    )
    return Fit(curve, fitted, influence, df, float(np.vdot(spreads, whiten(roots, total))))
