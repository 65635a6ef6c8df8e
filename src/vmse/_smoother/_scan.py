"""Scores and degrees of freedom as functions of lam, at one sigma."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import brentq

from vmse._smoother._line_search import descend, refine
from vmse._smoother._system import LAM_RANGE, System
from vmse._smoother._windows import Shifted, span, to_dense, whiten

_LOG_RANGE = np.log10(LAM_RANGE)
_LAM_GRID = np.geomspace(*LAM_RANGE, num=49)
_MOST_DENSE_FEATURES = 150
_NEGLIGIBLE_EIGENVALUE = 1e-17
DF_SLACK = 1e-6  # The relative miss at which an end of the range counts as reaching a df.


class Scan(ABC):
    def __init__(self, system: System) -> None:
        self.system = system

    @abstractmethod
    def df(self, lam: float, kind: str) -> float:
        """Return tr(H) for the kind "trace", and tr(H Hᵀ) for "variance"."""

    @abstractmethod
    def error(self, lam: float, leave_out: bool = True) -> float:
        """Sum the squared errors; infinite where the features are too coarse for this lam."""

    @abstractmethod
    def best_lam(self, guess: float) -> tuple[float, float]:
        """Return the lam with the least leave-one-out error, and that error."""

    def df_range(self, kind: str) -> tuple[float, float]:
        return self.df(LAM_RANGE[1], kind), self.df(LAM_RANGE[0], kind)

    def lam_for_df(self, df: float, kind: str) -> float | None:
        fewest, most = self.df_range(kind)
        if not fewest * (1 - DF_SLACK) <= df <= most * (1 + DF_SLACK):
            return None
        if not fewest < df < most:
            return LAM_RANGE[df <= fewest]
        power = brentq(lambda p: np.log(self.df(10**p, kind) / df), *_LOG_RANGE, xtol=1e-8)
        return float(10**power)


def scan(system: System) -> Scan:
    dense = system.features.n_windows == 1 or system.size <= _MOST_DENSE_FEATURES
    return SpectralScan(system) if dense else BandedScan(system)


class SpectralScan(Scan):
    """One eigendecomposition serves every lam."""

    def __init__(self, system: System) -> None:
        super().__init__(system)
        gram = to_dense(system.gram)
        used = np.diag(gram) > _NEGLIGIBLE_EIGENVALUE**1.5
        values, vectors = eigh(gram[np.ix_(used, used)], driver="evd", check_finite=False)
        kept = values > _NEGLIGIBLE_EIGENVALUE
        self._values = np.minimum(values[kept], 1)
        self._vectors = np.zeros((system.size, kept.sum()))
        self._vectors[used] = vectors[:, kept]
        self._right_side = system.right_side @ self._vectors
        self._coupling: np.ndarray | None = None

    def _gains(self, lam: float | np.ndarray) -> np.ndarray:
        return 1 / (self._values + lam * (1 - self._values))

    def df(self, lam: float, kind: str) -> float:
        gains = self._gains(lam)
        if kind == "trace":
            return float(gains @ self._values)
        if self._coupling is None:
            noise, total = (
                self._vectors.T @ to_dense(stack) @ self._vectors
                for stack in self.system.variance_grams
            )
            self._coupling = noise * total
        return float(gains @ self._coupling @ gains)

    def error(self, lam: float, leave_out: bool = True) -> float:
        return float(self._errors(np.array([lam]), leave_out)[0])

    def best_lam(self, guess: float) -> tuple[float, float]:
        lams = np.unique(_LAM_GRID.clip(*self.system.lam_range))
        errors = self._errors(lams, leave_out=True)
        best = len(errors) - 1 - int(errors[::-1].argmin())  # Ties go to the smoother fit.
        return float(lams[best]), float(errors[best])

    def _errors(self, lams: np.ndarray, leave_out: bool) -> np.ndarray:
        system = self.system
        gains = self._gains(lams[:, None])
        solutions = gains * self._right_side
        errors = np.zeros(len(lams))
        for rows, window, values in system:
            modes = values @ self._vectors[span(window, system.width)]
            per_density = modes / system.density[rows, None]
            influence = gains @ (modes * per_density).T if leave_out else None
            fitted = solutions @ per_density.T
            errors += system.sample.take(rows).squared_error(fitted, influence)
        if system.audit:
            trials = zip(solutions @ self._vectors.T, lams, gains @ self._values, strict=True)
            errors[[not system.audit.passes(*trial) for trial in trials]] = np.inf
        return errors


class BandedScan(Scan):
    """Each lam costs a banded factorisation, linear in the number of features."""

    def df(self, lam: float, kind: str) -> float:
        shifted = Shifted(self.system.gram, lam)
        if kind == "trace":
            roots, _ = shifted.local_inverses()
            return float(np.vdot(roots @ self.system.gram, roots))
        noise, total = self.system.variance_grams
        roots, spreads = shifted.local_inverses(noise)
        return float(np.vdot(spreads, whiten(roots, total)))

    def error(self, lam: float, leave_out: bool = True) -> float:
        system = self.system
        shifted = Shifted(system.gram, lam)
        solution = shifted.solve(system.right_side)
        if not leave_out:
            return float(system.sample.squared_error(system.evaluate(solution)))
        roots, _ = shifted.local_inverses()
        return float(system.sample.squared_error(*system.evaluate_with_influence(solution, roots)))

    def best_lam(self, guess: float) -> tuple[float, float]:
        def error_at(power: float) -> float:
            return self.error(10**power)

        errors = descend(error_at, np.log10(guess), 0.7, *np.log10(self.system.lam_range))
        power = refine(error_at, errors, steps=1)
        return float(np.clip(10**power, *LAM_RANGE)), errors[power]
