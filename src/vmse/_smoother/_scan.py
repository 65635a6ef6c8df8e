"""Scores and degrees of freedom as functions of lam, at one sigma."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eigh
from scipy.optimize import brentq, minimize_scalar

from vmse._smoother._system import LAM_RANGE, System
from vmse._smoother._windows import Shifted, span, to_dense, whiten

_LOG_RANGE = np.log10(LAM_RANGE)
_LAM_GRID = np.geomspace(*LAM_RANGE, num=49)[::-1]  # Ties go to the smoother fit.
_MOST_DENSE_FEATURES = 150
_NEGLIGIBLE_EIGENVALUE = 1e-17
DF_SLACK = 1e-6  # The relative miss at which an end of the range counts as reaching a df.
# A small lam makes a curve of many degrees of freedom ring at edges and in gaps, where no row can
# object. So it must pay for itself: more with each decade below 1, and in full from this df on.
_MOST_RINGING_COST = 20.0
_RINGING_DECADES = 6
_RINGING_DF = 14
_LEAST_ERROR = 1e-24  # Smaller ones differ by rounding.


class Trial(NamedTuple):
    score: float  # What tuning minimises, on the scale of twice a negative log likelihood.
    error: float  # The mean squared error; infinite where the features are too coarse.
    lam: float


class Scan(ABC):
    """With `tame`, scores include the cost of ringing, and `df_cost` times log(df)."""

    def __init__(self, system: System, tame: bool, df_cost: float) -> None:
        self.system, self._tame, self._df_cost = system, tame, df_cost
        self._count = system.sample.count_observations()

    @abstractmethod
    def df(self, lam: float, kind: str) -> float:
        """Return tr(H) for the kind "trace", and tr(H Hᵀ) for "variance"."""

    @abstractmethod
    def best_near(self, guess: float, decades: float = np.inf) -> Trial:
        """Search the lams within `decades` of `guess`."""

    @abstractmethod
    def _measure(self, lams: np.ndarray, leave_out: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the sum of squared errors, and tr(H), at each lam."""

    def improve(self, guess: float) -> Trial:
        """Look around a good guess, as far as is cheap."""
        return self.best_near(guess, decades=2)

    def best_of(self, lams: ArrayLike, leave_out: bool = True) -> Trial:
        lams = np.atleast_1d(lams)
        totals, dfs = self._measure(lams, leave_out)
        errors = np.maximum(totals / self.system.sample.weights.sum(), _LEAST_ERROR)
        decades = -np.log10(np.minimum(lams, 1))
        ringing = np.tanh(decades / _RINGING_DECADES) * np.minimum(dfs / _RINGING_DF, 1) ** 2
        scores = self._count * np.log(errors) + self._tame * _MOST_RINGING_COST * ringing
        if self._tame and self._df_cost:
            scores += self._df_cost * np.log(np.maximum(dfs, 2))
        best = scores.argmin()
        return Trial(float(scores[best]), float(errors[best]), float(lams[best]))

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


def scan(system: System, tame: bool = False, df_cost: float = 0.0) -> Scan:
    dense = system.features.n_windows == 1 or system.size <= _MOST_DENSE_FEATURES
    return (SpectralScan if dense else BandedScan)(system, tame, df_cost)


class SpectralScan(Scan):
    """One eigendecomposition serves every lam."""

    def __init__(self, system: System, tame: bool, df_cost: float) -> None:
        super().__init__(system, tame, df_cost)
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

    def best_near(self, guess: float, decades: float = np.inf) -> Trial:
        return self.best_of(_LAM_GRID[np.abs(np.log10(_LAM_GRID / guess)) <= decades])

    def _measure(self, lams: np.ndarray, leave_out: bool) -> tuple[np.ndarray, np.ndarray]:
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
        dfs = gains @ self._values
        if system.audit:
            trials = zip(solutions @ self._vectors.T, lams, dfs, strict=True)
            errors[[not system.audit.passes(*trial) for trial in trials]] = np.inf
        return errors, dfs


class BandedScan(Scan):
    """Each lam costs a banded factorisation, linear in the number of features."""

    def improve(self, guess: float) -> Trial:
        return self.best_of([guess, max(guess / 5, LAM_RANGE[0])])

    def df(self, lam: float, kind: str) -> float:
        shifted = Shifted(self.system.gram, lam)
        if kind == "trace":
            roots, _ = shifted.local_inverses()
            return float(np.vdot(roots @ self.system.gram, roots))
        noise, total = self.system.variance_grams
        roots, spreads = shifted.local_inverses(noise)
        return float(np.vdot(spreads, whiten(roots, total)))

    def best_near(self, guess: float, decades: float = np.inf) -> Trial:
        bounds = np.clip(np.log10(guess) + np.array([-decades, decades]), *_LOG_RANGE)
        # A fine ripple may show only at the least lam, beyond a plateau that stalls the search.
        trials = [self.best_of(10 ** bounds[0])]

        def score(power: float) -> float:
            trials.append(self.best_of(10**power))
            return trials[-1].score

        minimize_scalar(score, bounds=bounds, options={"xatol": 0.4})
        return min(trials)

    def _measure(self, lams: np.ndarray, leave_out: bool) -> tuple[np.ndarray, np.ndarray]:
        system, sample = self.system, self.system.sample
        errors, dfs = np.empty((2, len(lams)))
        for place, lam in enumerate(lams):
            shifted = Shifted(system.gram, lam)
            solution, (roots, _) = shifted.solve(system.right_side), shifted.local_inverses()
            fitted, influence = system.evaluate_with_influence(solution, roots)
            errors[place] = sample.squared_error(fitted, influence if leave_out else None)
            dfs[place] = influence @ sample.weights
        return errors, dfs
