"""Fitting in turns with discounting outliers, from a start that they cannot sway."""

import numpy as np

from vmse._smoother._fit import Fit
from vmse._smoother._outliers import continue_a_stretch, measure_noise, nearest, weigh
from vmse._smoother._sample import DistinctRows, Sample, label_runs, run_starts
from vmse._smoother._search import Request
from vmse._smoother._units import FARTHEST, Units, measure_spread

_FEWEST_ROWS = 8
_MOST_FITS = 8
# Leave-one-out is quick to bend a plain curve, most of all toward a mild outlier that was kept.
_DF_COST = 3.0
_SETTLED = 0.01  # The share of the curve's variance that a further fit would move it by.
_LEAST_WEIGHT = 0.01
_LEAST_NOISE = 1e-4  # In spreads of y. Finer residuals are the smoother's own.
_NOISE_DOUBT = 5.0  # Few rows may understate the noise, by this over their number.
_PEAK_DOUBT = 0.25  # The curve may be off by this share of its height over the local median.
_LEAST_SLACK = 1e-6
_MOST_REPEATS = 100_000


def fit_robustly(collected: DistinctRows, units: Units, request: Request) -> tuple[Fit, np.ndarray]:
    """Return the last fit, and the factor that it put on the weight of each distinct row."""
    rows, point_starts, _ = collected
    if len(rows.weights) < _FEWEST_ROWS:
        return Fit.of(rows, point_starts, units, request), np.ones(len(rows.weights))
    request = request._replace(df_cost=_DF_COST)
    judge = _Judge(rows, point_starts, units)
    trust = judge.by_medians()
    fit = _fit_trusted(rows, trust, units, request)
    for turn in range(1, _MOST_FITS):
        revised, sizes = judge.by_curve(fit, trust, doubt_tips=turn == 1)
        shift = np.mean(((revised - trust) * sizes) ** 2)
        # Every row that the start or the first turn condemned must get a second hearing.
        if turn > 1 and shift < _SETTLED and np.abs(revised - trust).max() < 1:
            break
        if (revised != trust).any():
            trust, fit = revised, _fit_trusted(rows, revised, units, request)
    return fit, trust


def standardise_robustly(y: np.ndarray) -> np.ndarray:
    """Centre and scale the targets in a way that a few wild ones do not change."""
    center = np.quantile(y, 0.5, method="nearest")
    with np.errstate(over="ignore"):
        return ((y - center) / (measure_spread(y.reshape(-1, 1))[0] or 1)).clip(-FARTHEST, FARTHEST)


def _fit_trusted(rows: Sample, trust: np.ndarray, units: Units, request: Request) -> Fit:
    rows = rows._replace(weights=rows.weights * trust, left_out=rows.left_out * trust)
    rows = rows.take(trust > 0)
    return Fit.of(
        rows, run_starts(rows.points), units.for_targets(rows.means, rows.weights), request
    )


class _Judge:
    """Gives each distinct row a weight, from its residual among those of all the observations."""

    def __init__(self, rows: Sample, point_starts: np.ndarray, units: Units) -> None:
        self._rows = rows
        self._observed = _line_up(rows, point_starts)
        self._is_sound = np.zeros(len(rows.means), bool)
        if units.columns.sum() == 1 and len(point_starts) == len(rows.means):
            x = rows.points[:, units.columns][:, 0]
            self._is_sound = continue_a_stretch(x, standardise_robustly(rows.means))
        points = units.to_points(rows.points)[self._observed]
        self._points = points / np.maximum(measure_spread(points), 1 / FARTHEST)
        self._medians = np.empty(len(rows.means))
        self._medians[self._observed] = _local_medians(self._points, rows.means[self._observed])

    def by_medians(self) -> np.ndarray:
        """Compare each target with its neighbours' median."""
        rows, observed = self._rows, self._observed
        y, medians = standardise_robustly(np.stack([rows.means, self._medians])[:, observed].T).T
        precisions = np.minimum(rows.left_out / np.median(rows.left_out), 1)
        sizes = np.abs(y - medians) * np.sqrt(precisions[observed])
        sizes /= max(measure_noise(sizes), _least_noise(y, 1.0))
        return self._weigh(self._points, sizes, doubt_tips=False).round()

    def by_curve(
        self, fit: Fit, trust: np.ndarray, doubt_tips: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return new weights, and the sizes of the residuals over that of the noise."""
        rows, observed, units = self._rows, self._observed, fit.units
        points = units.to_points(rows.points)
        with np.errstate(over="ignore"):
            y, medians = (
                units.from_y(part).clip(-FARTHEST, FARTHEST) for part in (rows.means, self._medians)
            )
        values, variances = _leave_out(fit, trust > 0, points, y)
        misses = np.abs(y - values)
        sizes = misses / np.sqrt(variances + fit.unit_weight / rows.left_out)
        reach = float(np.ptp(fit.rows.means) or np.abs(y).min(where=y != 0, initial=1))
        noise = np.maximum(measure_noise(sizes[observed]), _least_noise(y[observed], min(reach, 1)))
        noise *= 1 + _NOISE_DOUBT / len(observed)
        sizes /= np.hypot(noise, _PEAK_DOUBT * (values - medians))
        # However unsure the curve is of a lone row, that excuses only a few times the range of y.
        sizes = np.maximum(sizes, misses / max(reach, 10 * noise)).clip(max=FARTHEST)
        return self._weigh(points[observed], sizes[observed], doubt_tips), sizes

    def _weigh(self, points: np.ndarray, sizes: np.ndarray, doubt_tips: bool) -> np.ndarray:
        weights = weigh(points, sizes.clip(max=FARTHEST), doubt_tips)
        trust = np.bincount(self._observed, weights) / np.bincount(self._observed)
        trust[self._is_sound] = 1
        return np.where(trust < _LEAST_WEIGHT, 0, trust)


def _line_up(rows: Sample, point_starts: np.ndarray) -> np.ndarray:
    """The row of each observation. Ties are shuffled, since in order of y outliers would crowd."""
    n_rows = len(rows.weights)
    if len(point_starts) == n_rows:
        return np.arange(n_rows)
    counts = (rows.weights / rows.left_out).round()
    counts *= min(max(10 * n_rows, _MOST_REPEATS) / counts.sum(), 1)
    observed = np.repeat(np.arange(n_rows), np.ceil(counts).astype(np.intp))
    observed = np.random.default_rng(0).permutation(observed)
    return observed[np.argsort(label_runs(point_starts, n_rows)[observed], kind="stable")]


def _local_medians(points: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Of so many neighbours that outliers are all but never half of them."""
    # An even number cancels a slope, which matters where rows are few.
    count = max(2 * round(2 * np.log10(len(y))) - 1, 6)
    everyone = np.arange(len(y))
    around = np.ascontiguousarray(y[nearest(points, everyone, everyone, count)])
    around.sort(axis=1)  # Several times as fast as `np.median`, for short rows.
    return around[:, (count - 1) // 2] / 2 + around[:, count // 2] / 2


def _least_noise(y: np.ndarray, spread: float) -> float:
    """Coarsely rounded targets mostly equal their neighbours, and one step is then no outlier."""
    steps = np.abs(np.diff(y))
    is_rounded = 0.15 < np.mean(steps > 0) < 0.7
    return max(_LEAST_NOISE * spread, 0.5 * np.median(steps[steps > 0]) if is_rounded else 0)


def _leave_out(
    fit: Fit, is_fitted: np.ndarray, points: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """At each row, the curve of the other rows, and its variance under unit noise."""
    values, variances = np.empty((2, len(y)))
    influence = fit.influence
    slack = np.maximum(1 - influence * fit.rows.left_out, _LEAST_SLACK)
    values[is_fitted] = y[is_fitted] - (y[is_fitted] - fit.fitted) / slack
    variances[is_fitted] = influence / slack
    values[~is_fitted], variances[~is_fitted] = fit.curve.evaluate_with_influence(
        points[~is_fitted]
    )
    return values, variances
