"""Finding whichever of sigma and lam the user left open."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, minimize_scalar

from vmse._smoother._features import SigmaTooSmallError
from vmse._smoother._sample import Sample, StandIn, choose_stand_in
from vmse._smoother._scan import DF_SLACK, Scan, Trial, scan
from vmse._smoother._system import LAM_RANGE, System, rank_limit
from vmse._widths import tune_widths

_MOST_OCTAVES = 60
_MOST_WIDENINGS = 8
_CELLS_PER_DF = 16
_STAND_IN_MARGIN = 1.1
_BLURRED = 1.2  # As a multiple of the error of the best cell means.
_QUIET = 0.5  # Likewise. With so little noise, the best lam follows no rule.
_NARROW = 0.25  # As a share of the columns' spread. The score is bumpy at any wider sigma.
# Above this lam, halving sigma doubles the cost and barely changes the curve, so it must gain more.
_MILD_LAM = 0.06
_LEAST_GAIN = 0.015
_FAILED = Trial(np.inf, np.inf, 1.0)
_WILD = 1e3  # In spreads. A point further out would dwarf the rest of its column.
_COST_OF_A_WIDTH = 2.0  # Akaike's, since leave-one-out cannot see that the widths were fitted.


class Request(NamedTuple):
    """The user's settings; None is open. Sigma is in the units of the sample's points."""

    sigma: float | None
    lam: float | None
    df: float | None
    df_kind: str
    leave_out: bool
    df_cost: float = 0.0  # What tuning charges for log(df), if all three settings are open.

    @property
    def is_open(self) -> bool:
        """Whether the targets have a say in the settings."""
        return (self.sigma, self.lam, self.df).count(None) > 1

    @property
    def is_all_open(self) -> bool:
        return self.sigma is None and self.lam is None and self.df is None


class Choice(NamedTuple):
    """The best trial on the stand-in, whose sigma was 2**octave times `ratios`."""

    trial: Trial
    octave: float
    ratios: np.ndarray


def resolve(sample: Sample, request: Request) -> tuple[System, np.ndarray, float]:
    """Return the system at the chosen sigma, that sigma for each column, and the chosen lam."""
    sigma, lam, df, kind, *_ = request
    n_points, n_columns = sample.points.shape
    if df is not None and not 1 <= df <= n_points:
        raise _OutOfReachError(df, "on these distinct rows", 1, n_points)
    if sigma is not None:
        system = System.cover(sample.over(sigma), lam or LAM_RANGE[0])
        return system, np.full(n_columns, sigma), lam or _choose_lam(scan(system), request).lam

    ratios = np.ones(n_columns)
    if lam is not None and df is not None:
        sigmas = ratios * _sigma_for_df(sample, lam, df, kind)
        return System.cover(sample.over(sigmas), lam), sigmas, lam
    stand_in = choose_stand_in(sample, max(lam or 1, 1), _CELLS_PER_DF * (df or 8))
    choice = _Ladder(stand_in, ratios, request, n_points).search(_widest_octave(sample))
    if 1 < n_columns < len(stand_in.sample.weights) / 2:
        choice = _weigh_columns(stand_in, request, n_points, choice)
    return _move_to_all_points(sample, stand_in, request, choice)


def _choose_lam(lams: Scan, request: Request) -> Trial:
    if request.df is None:
        return lams.best_near(1.0) if request.lam is None else lams.best_of(request.lam)
    lam = lams.lam_for_df(request.df, request.df_kind)
    if lam is None:
        raise _OutOfReachError(request.df, "at this sigma", *lams.df_range(request.df_kind))
    return lams.best_of(lam, request.leave_out)


class _OutOfReachError(ValueError):
    def __str__(self) -> str:
        return "df={:g} cannot be reached {}: the reachable range is {:.6g} to {:.6g}.".format(
            *self.args
        )


def _widest_octave(sample: Sample) -> float:
    """Start where the kernel is flat across the data, so that the fit is a polynomial."""
    return float(np.log2(8 * np.sqrt(sample.points.shape[1])))


def _sigma_for_df(sample: Sample, lam: float, df: float, kind: str) -> float:
    found: dict[float, float] = {}

    def excess(octave: float) -> float:
        if octave not in found:
            found[octave] = scan(System.cover(sample.over(2**octave), lam)).df(lam, kind)
        miss = np.log(found[octave] / df)
        return 0.0 if abs(miss) < DF_SLACK else miss

    octave = _widest_octave(sample)
    step = 1 if excess(octave) > 0 else -1
    for _ in range(_MOST_OCTAVES):
        if excess(octave) * excess(octave + step) <= 0:
            return float(2 ** brentq(excess, octave, octave + step, xtol=1e-9))
        octave += step
    raise _OutOfReachError(df, f"at lam={lam:g}", min(found.values()), max(found.values()))


class _Ladder:
    """Tries a grid of multiples of `ratios` as sigma, from wide to narrow."""

    def __init__(
        self, stand_in: StandIn, ratios: np.ndarray, request: Request, n_points: int
    ) -> None:
        self._stand_in, self._ratios, self._request = stand_in, ratios, request
        # Settings that the full data could not afford should not win on the stand-in.
        self._max_rank = max(1000, 1500 * rank_limit(n_points) // n_points)
        self._both_open = request.is_all_open
        self._trials: dict[float, Trial] = {}
        self._df_seen: list[float] = []

    @property
    def _best(self) -> Choice:
        octave = min(self._trials, key=self._trials.__getitem__, default=0.0)
        return Choice(self._trials.get(octave, _FAILED), octave, self._ratios)

    def search(self, top: float) -> Choice:
        with suppress(SigmaTooSmallError):
            self._descend(top)
        widest = top + _MOST_WIDENINGS + np.log2(np.abs(self._stand_in.sample.points).max() + 1)
        wider = self._best.octave + 1 if self._best.trial.score < np.inf else top
        while self._score(wider) <= self._best.trial.score and wider < min(widest, _MOST_OCTAVES):
            wider += 1
        trial, middle, _ = self._best
        if trial.score == np.inf:
            if self._df_seen:
                reached = min(self._df_seen), max(self._df_seen)
                raise _OutOfReachError(self._request.df, "accurately at any sigma", *reached)
            raise SigmaTooSmallError("no sigma tried was within the size limits")
        if not self._both_open:
            with np.errstate(invalid="ignore"):  # From the infinite scores of failed trials.
                minimize_scalar(
                    self._score, bounds=(middle - 1, middle + 1), options={"xatol": 0.1}
                )
        elif trial.lam < _MILD_LAM:
            # Lam makes up for most of a change in sigma, so half an octave is near enough.
            self._score(middle + 0.5)
            self._score(middle - 0.5)
        return self._best

    def _descend(self, octave: float) -> None:
        cells, stale = self._stand_in, 0
        while 2**octave >= cells.narrowest and octave > -_MOST_OCTAVES:
            before = self._best.trial
            trial = self._trials[octave] = self._try(octave)
            stale = stale + 1 if trial.score > before.score - 0.5 else 0
            # Until then, the cell means show structure that every kernel took for noise.
            if min(trial, before).error <= cells.error or 2**octave < cells.finest:
                settled = 2**octave < _NARROW or len(self._ratios) > 1
                dwindling = trial.lam > _MILD_LAM and trial.error > before.error * (1 - _LEAST_GAIN)
                if stale > 1 or (settled and (stale or (self._both_open and dwindling))):
                    return
            is_far_off = self._is_blurred(trial) and 2**octave > 20 * cells.width
            octave -= 3 if self._both_open and is_far_off else 1

    def _score(self, octave: float) -> float:
        if octave not in self._trials:
            try:
                self._trials[octave] = self._try(octave)
            except SigmaTooSmallError:
                self._trials[octave] = _FAILED
        return self._trials[octave].score

    def _try(self, octave: float) -> Trial:
        best = self._best.trial
        is_narrow = len(self._ratios) == 1 and 2**octave < _NARROW / 2
        if self._both_open and is_narrow and not self._is_blurred(best):
            guess = self._guess_lam(octave)
            if _QUIET * self._stand_in.error < best.error:
                return self._scan(octave, guess).improve(guess)
            lams = self._scan(octave, min(guess / 100, best.lam))
            return min(lams.best_near(guess / 10, decades=2), lams.best_of(best.lam))
        try:
            return _choose_lam(self._scan(octave, self._request.lam or LAM_RANGE[0]), self._request)
        except _OutOfReachError as error:
            self._df_seen += error.args[-2:]
            return _FAILED

    def _guess_lam(self, octave: float) -> float:
        """Keep the cutoff frequency of the best fit so far, or else that of the best cells.

        A frequency w is halved where 1 / lam = exp((sigma w)² / 2) - 1.
        """
        exponent, best = (2 * 2**octave / self._stand_in.width) ** 2 / 2, self._best
        if best.trial.error <= self._stand_in.error:
            exponent = np.log1p(1 / best.trial.lam) * 4 ** (octave - best.octave)
        return float(np.clip(1 / np.expm1(np.clip(exponent, 1e-9, 99)), *LAM_RANGE))

    def _is_blurred(self, trial: Trial) -> bool:
        return trial.error > _BLURRED * self._stand_in.error

    def _scan(self, octave: float, lam: float) -> Scan:
        sample = self._stand_in.sample.over(2**octave * self._ratios)
        system = System.cover(sample, lam, self._max_rank, roughly=True)
        return scan(system, self._both_open, self._request.df_cost)


def _weigh_columns(stand_in: StandIn, request: Request, n_points: int, even: Choice) -> Choice:
    """Give each column its own width, if that beats `even`, which has the same for all."""
    sample = stand_in.sample
    widths, _ = tune_widths(
        sample.points.clip(-_WILD, _WILD),
        sample.means,
        sample.weights,
        start=even.ratios * 2**even.octave,
        least_ridge=LAM_RANGE[0] * len(sample.weights),
    )
    best, to_beat = even, even.trial.score - _COST_OF_A_WIDTH * (len(widths) - 1)
    # The likelihood widens a column whose effect is straight, which only a small lam can follow.
    for power in (1.0,) if request.lam is None else (1.0, 0.3):
        ladder = _Ladder(stand_in, (widths / widths.min()) ** power, request, n_points)
        with suppress(SigmaTooSmallError, _OutOfReachError):
            choice = ladder.search(np.log2(min(widths.min(), 8)) + 1)
            if choice.trial.score < to_beat:
                best, to_beat = choice, choice.trial.score
    return best


def _move_to_all_points(
    sample: Sample, stand_in: StandIn, request: Request, choice: Choice
) -> tuple[System, np.ndarray, float]:
    """Widen sigma if all the points pass a size limit that the stand-in met."""
    wanted, octave, ratios = choice
    keeps_lam = len(ratios) == 1 or len(stand_in.sample.weights) == len(sample.weights)
    if keeps_lam and request.df is None:
        with suppress(SigmaTooSmallError):
            sigmas = 2**octave * ratios
            return System.cover(sample.over(sigmas), wanted.lam), sigmas, wanted.lam

    def system_at(octave: float) -> System:
        return System.cover(sample.over(2**octave * ratios), request.lam or wanted.lam / 100)

    best = _FAILED
    for wider in octave + np.arange(_MOST_WIDENINGS) / 2:
        with suppress(SigmaTooSmallError):
            system = system_at(wider)
            trial = _choose_lam(scan(system, request.is_all_open, request.df_cost), request)
            if system.audit is None or trial.error <= _STAND_IN_MARGIN * wanted.error:
                return system, 2**wider * ratios, trial.lam
            del system  # Its features can fill a gigabyte.
            if trial.score > best.score:
                break
            best, octave = trial, wider
    if best.score == np.inf:
        raise SigmaTooSmallError("no sigma tried was within the size limits")
    return system_at(octave), 2**octave * ratios, best.lam
