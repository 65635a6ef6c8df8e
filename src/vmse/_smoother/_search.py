"""Finding whichever of sigma and lam the user left open."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from vmse._smoother._features import SigmaTooSmallError
from vmse._smoother._line_search import least, refine
from vmse._smoother._sample import Sample
from vmse._smoother._scan import DF_SLACK, Scan, scan
from vmse._smoother._survey import Survey
from vmse._smoother._system import LAM_RANGE, System, rank_limit

_MOST_WIDENINGS = 8
_MOST_OCTAVES = 60
_CELLS_PER_DF = 16
_STAND_IN_MARGIN = 1.1
_BLURRED = 1.2  # As a multiple of the survey's error.
_NARROW = 0.25  # As a share of the columns' spread.
_MODERATE_LAM = 1e-3


class Request(NamedTuple):
    """The user's settings; None is open. Sigma is in the units of the sample's points."""

    sigma: float | None
    lam: float | None
    df: float | None
    df_kind: str
    leave_out: bool


def resolve(sample: Sample, request: Request) -> tuple[System, float]:
    """Return the system at the chosen sigma, and the chosen lam."""
    sigma, lam, df, kind, _ = request
    if df is not None and not 1 <= df <= len(sample.weights):
        raise _unreachable(df, "on these distinct rows", 1, len(sample.weights))
    if sigma is None:
        if lam is not None and df is not None:
            return _system_with_df(sample, lam, df, kind), lam
        return _SigmaSearch(sample, request).run()
    system = System(sample, sigma, lam or LAM_RANGE[0])
    return system, lam or _choose_lam(scan(system), request)


def _choose_lam(lams: Scan, request: Request) -> float:
    if request.df is None:
        return lams.best_lam(guess=1.0)[0]
    lam = lams.lam_for_df(request.df, request.df_kind)
    if lam is None:
        raise _unreachable(request.df, "at this sigma", *lams.df_range(request.df_kind))
    return lam


def _unreachable(df: float, where: str, fewest: float, most: float) -> ValueError:
    return ValueError(
        f"df={df:g} cannot be reached {where}: the reachable range is {fewest:.6g} to {most:.6g}."
    )


def _widest_octave(sample: Sample) -> float:
    """Start where the kernel is flat across the data, so that the fit is a polynomial."""
    return float(np.log2(8 * np.sqrt(sample.points.shape[1])))


def _system_with_df(sample: Sample, lam: float, df: float, kind: str) -> System:
    found: dict[float, float] = {}

    def excess(octave: float) -> float:
        if octave not in found:
            found[octave] = scan(System(sample, 2**octave, lam)).df(lam, kind)
        miss = np.log(found[octave] / df)
        return 0.0 if abs(miss) < DF_SLACK else miss

    octave = _widest_octave(sample)
    step = 1 if excess(octave) > 0 else -1
    for _ in range(_MOST_OCTAVES):
        if excess(octave) * excess(octave + step) <= 0:
            return System(sample, 2 ** brentq(excess, octave, octave + step, xtol=1e-9), lam)
        octave += step
    raise _unreachable(df, f"at lam={lam:g}", min(found.values()), max(found.values()))


class _SigmaSearch:
    """Halves sigma from very wide until finer scales stop paying, on a stand-in for the data."""

    def __init__(self, sample: Sample, request: Request) -> None:
        self._sample, self._request = sample, request
        self._survey = Survey(sample)
        # A large lam spreads each fit over sigma * sqrt(lam).
        self._finest = self._survey.width / (4 * np.sqrt(max(request.lam or 1, 1)))
        self._stand_in, self._cell_width = self._survey.stand_in(
            self._finest / 2, _CELLS_PER_DF * (request.df or 8)
        )
        # Settings that the full data could not afford should not win on the stand-in.
        n_points = len(sample.weights)
        self._max_rank = max(1000, 1500 * rank_limit(n_points) // n_points)
        self._both_open = request.lam is None and request.df is None
        self._errors: dict[float, float] = {}
        self._lams: dict[float, float] = {}
        self._df_seen: list[float] = []

    def run(self) -> tuple[System, float]:
        errors = self._ladder()
        if min(errors.values()) == np.inf:
            if self._request.df is not None and self._df_seen:
                reached = min(self._df_seen), max(self._df_seen)
                raise _unreachable(self._request.df, "accurately at any sigma", *reached)
            raise SigmaTooSmallError("no sigma tried was within the size limits")
        refine(self._error, errors, steps=1 if self._both_open else 5)
        return self._best_on_all_points(errors)

    def _ladder(self) -> dict[float, float]:
        top = _widest_octave(self._sample)
        errors = self._errors
        errors[top] = self._error(top)
        least_gain = 0.5 / self._stand_in.count_observations()
        octave, stale = top, 0
        for _ in range(_MOST_OCTAVES):
            best = min(errors.values())
            # Hurry through scales that are plainly too wide for the structure.
            blurred = _BLURRED * self._survey.error < errors[octave] < np.inf
            far_off = 2**octave > 16 * self._survey.width
            octave -= 2 if self._both_open and blurred and far_off else 1
            if 2**octave < self._cell_width:
                break
            try:
                errors[octave] = self._try(octave)
            except SigmaTooSmallError:
                errors[octave] = np.inf
                break
            stale = 0 if errors[octave] < best * (1 - least_gain) or best == np.inf else stale + 1
            if self._has_gone_far_enough(octave, stale, best):
                break
        tails = np.log2(np.abs(self._stand_in.points).max().clip(1, 2.0**_MOST_OCTAVES))
        for octave in top + np.arange(_MOST_WIDENINGS + int(tails)):
            if errors[octave] > min(errors.values()):
                break
            errors[octave + 1] = self._error(octave + 1)
        return errors

    def _has_gone_far_enough(self, octave: float, stale: int, previous_best: float) -> bool:
        if 2**octave < self._finest:
            return stale > 0
        if min(self._errors.values()) > self._survey.error:
            return False
        # The score is bumpy in sigma where the fit is nearly a polynomial, and smooth elsewhere.
        lam = self._lams.get(octave, 0)
        settled = self._both_open and 2**octave < _NARROW and lam > _MODERATE_LAM
        # As lam nears 1, halving sigma doubles the cost and barely changes the curve: demand more.
        dwindling = lam > 0.1 and self._errors[octave] > previous_best * (1 - 0.03 * lam)
        return stale >= 2 or (settled and (stale > 0 or dwindling))

    def _error(self, octave: float) -> float:
        try:
            return self._try(octave)
        except SigmaTooSmallError:
            return np.inf

    def _try(self, octave: float) -> float:
        _, lam, df, kind, leave_out = self._request
        guess = lam or self._guess_lam(octave)
        draft = df is None and 2**octave < _NARROW / 2 and self._sample.points.shape[1] == 1
        expected = guess if draft or lam else LAM_RANGE[0]
        lams = scan(System(self._stand_in, 2**octave, expected, self._max_rank, draft))
        if df is not None:
            lam = lams.lam_for_df(df, kind)
            if lam is None:
                self._df_seen += lams.df_range(kind)
                return np.inf
        if lam is None:
            lam, error = lams.best_lam(guess)
        else:
            error = lams.error(lam, leave_out)
        self._lams[octave] = lam
        return error / self._stand_in.weights.sum()

    def _guess_lam(self, octave: float) -> float:
        """Keep the cutoff frequency of the best fit so far, or else that of the survey's cells.

        A frequency w is halved where 1 / lam = exp((sigma w)² / 2) - 1.
        """
        exponent = (2 * 2**octave / self._survey.width) ** 2 / 2
        if min(self._errors.values(), default=np.inf) <= self._survey.error:
            best = least(self._errors)
            exponent = np.log1p(1 / self._lams[best]) * 4 ** (octave - best)
        return float(np.clip(1 / np.expm1(np.clip(exponent, 1e-9, 99)), *LAM_RANGE))

    def _best_on_all_points(self, errors: dict[float, float]) -> tuple[System, float]:
        """Move to all the points, widening sigma if they pass a limit that the stand-in met."""
        octave = least(errors)
        lam = self._lams[octave]
        n_points, n_columns = self._sample.points.shape
        keeps_lam = n_columns == 1 or len(self._stand_in.weights) == n_points
        trials = {}
        for wider in octave + np.arange(_MOST_WIDENINGS) / 2:
            try:
                if keeps_lam and wider == octave and self._request.df is None:
                    return System(self._sample, 2**octave, lam), lam
                system, chosen, trials[wider] = self._on_all_points(wider, lam)
            except SigmaTooSmallError:
                continue
            if system.audit is None or trials[wider] <= _STAND_IN_MARGIN * errors[octave]:
                return system, chosen
            del system  # Its features can fill a gigabyte.
            if least(trials) != wider and trials[least(trials)] < np.inf:
                break
        if min(trials.values(), default=np.inf) == np.inf:
            raise SigmaTooSmallError("no sigma tried was within the size limits")
        return self._on_all_points(least(trials), lam)[:2]

    def _on_all_points(self, octave: float, guess: float) -> tuple[System, float, float]:
        request = self._request
        system = System(self._sample, 2**octave, request.lam or guess / 100)
        lams = scan(system)
        if self._both_open:
            lam, error = lams.best_lam(guess)
        else:
            lam = request.lam or _choose_lam(lams, request)
            error = lams.error(lam, request.leave_out)
        return system, lam, error / self._sample.weights.sum()
