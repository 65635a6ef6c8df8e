"""Chooses a forecast's parts, and measures its errors, by forecasting the past."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vmse._forecast._clock import Clock
from vmse._forecast._forecast import Forecast, Timeless, faded
from vmse._forecast._history import History
from vmse._losses import Loss
from vmse._networks import Examples, Floats
from vmse._out_of_bag import mean_where_known
from vmse._table._encoder import Encoder
from vmse._training._ensemble import Ensemble
from vmse._training._search import Settings
from vmse._uncertainty import Evidence, Later, Unseen

# After these shares of the rows, a backtest starts.
ORIGINS = {"fast": (0.6, 0.8), "standard": (0.55, 0.7, 0.85), "thorough": (0.5, 0.6, 0.7, 0.8, 0.9)}
TIMED_MEMBERS = 8
LEAST_ROWS = 10
MOST_PAST, MOST_FUTURE = 30_000, 5000
NEGLIGIBLE = 0.02  # Of the out-of-bag loss. Time that explains less needs no backtest.
SHARES, TREND_SHARES = np.linspace(0, 1, 11), np.linspace(0, 1, 5)
USUAL_SHARE, PULL = 0.6, 0.3  # A trial must gain in log loss to move the share from its usual.
LEAST_TREND_GAIN = 0.4
HORIZON = 0.3  # Of the training period: how far a backtest runs.


class Trial(NamedTuple):
    """The outputs of a forecast's parts, for rows after all that they learned from."""

    examples: Examples
    y: NDArray[Any]
    horizons: Floats
    anchored: Floats
    timeless: Floats
    trend: Floats

    def outputs(self, share: float, trend_share: float) -> Floats:
        return share * (self.anchored + trend_share * self.trend) + (1 - share) * self.timeless

    def loss(self, loss: Loss, share: float, trend_share: float) -> float:
        losses = loss.row_losses(self.outputs(share, trend_share), self.examples.targets)
        return mean_where_known(losses, self.examples.weights)


def fit_forecast(
    encoder: Encoder,
    clock: Clock,
    evidence: Evidence,
    oob_loss: float,
    y: NDArray[Any],
    uncertainty: Any,
    later: tuple[Examples, NDArray[Any]] | None,
) -> Forecast:
    """`later` are validation rows outside the period, and their y. They replace the backtests."""
    problem, settings, ensemble = evidence.problem, evidence.settings, evidence.ensemble
    history, loss = History.of(encoder, problem, clock).with_season_checked(ensemble), problem.loss
    zeros = np.zeros(loss.n_outputs)
    held = Forecast(clock, history.anchors(), 1.0, None, None, zeros, zeros, None)
    settings = settings._replace(verbose=False)
    timed: Ensemble | None
    if later:
        timed = _fit_timed(history, settings.within(0.3))
        timeless = history.fit_timeless(settings, later[0])
        horizons = clock.horizons(later[0].inputs)
        trials = [_try(history, timed, timeless, *later, horizons)]
    else:
        matters = _effect_of_time(history, ensemble) > NEGLIGIBLE * oob_loss
        trials = list(_backtests(history, settings.within(0.4), y)) if matters else []
    if not trials:
        return held

    share, trend_share = _choose(loss, trials)
    if not later:
        timed = _fit_timed(history, settings.within(0.3)) if share else None
        timeless = history.fit_timeless(settings) if share < 1 else None
    errors = _later(held, trials, evidence.calibration, share, trend_share, not later)
    return Forecast(
        clock,
        history.anchors(is_trending=trend_share > 0),
        share,
        timed,
        timeless if share < 1 else None,
        _offsets(history, ensemble, share, timed, timeless),
        share * trend_share * history.trends(timed or ensemble),
        uncertainty.for_later(errors),
    )


def _fit_timed(history: History, settings: Settings) -> Ensemble:
    """A blend favours the members that tell days apart best, and plain networks forecast better."""
    given = {"n_estimators": TIMED_MEMBERS, **settings.given}
    return history.fit_timed(_plain(settings)._replace(given=given))


def _plain(settings: Settings) -> Settings:
    return settings._replace(effort="fast", smooths=False)


def _offsets(
    history: History,
    ensemble: Ensemble,
    share: float,
    timed: Ensemble | None,
    timeless: Timeless | None,
) -> Floats:
    """Puts the parts on the level of the model's own ensemble, whose calibration they share."""
    loss = history.problem.loss
    examples = history.problem.training.take(history.rows[:: 1 + len(history.rows) // MOST_FUTURE])
    rows = np.arange(examples.n_rows, dtype=np.int32)
    own = loss.intercepts(ensemble.predict(examples, rows), examples)
    of_timed = loss.intercepts(timed.predict(examples, rows), examples) if timed else own
    # Without an input, a timeless model is the baseline.
    of_timeless = own + loss.baseline
    if timeless:
        of_timeless = loss.intercepts(timeless.predict(examples.inputs), examples)
    return share * (of_timed - own) + (1 - share) * (of_timeless - own)


def _effect_of_time(history: History, ensemble: Ensemble) -> float:
    """The loss that the outputs' changes with time alone would cause."""
    loss, outputs = history.problem.loss, history.probe(ensemble, 1.0)[1]
    middle = outputs.mean(axis=0)
    changes = loss.whiten(middle, outputs - middle)
    return float(loss.cost_of_variance * np.square(changes).sum(axis=2).mean())


def _backtests(history: History, settings: Settings, y: NDArray[Any]) -> Iterator[Trial]:
    times, rng = history.times, np.random.default_rng(0)
    origins = (np.array(ORIGINS[settings.effort]) * len(times)).astype(int)
    settings = _plain(settings)

    def some(start: int, stop: int, most: int) -> History:
        n_rows = min(stop - start, most)
        return history.take(start + np.sort(rng.choice(stop - start, n_rows, replace=False)))

    # Rows of one time stay together.
    cuts = np.unique(np.searchsorted(times, times[origins])).tolist()
    for n_done, cut in enumerate(cuts):
        stop = int(np.searchsorted(times, times[cut] + HORIZON, "right"))
        if min(cut, stop - cut) >= LEAST_ROWS:
            past, future = some(0, cut, MOST_PAST), some(cut, stop, MOST_FUTURE)
            own = settings.within(1 / (len(cuts) - n_done))
            yield _try(
                past, past.fit_timed(own.within(0.5)), past.fit_timeless(own),
                history.problem.training.take(future.rows), y[future.rows],
                future.times - times[cut - 1],
            )  # fmt: skip


def _try(
    past: History,
    timed: Ensemble,
    timeless: Timeless | None,
    examples: Examples,
    y: NDArray[Any],
    horizons: Floats,
) -> Trial:
    anchored = past.anchors().predict(timed, examples.inputs, horizons)
    plain = timeless.predict(examples.inputs) if timeless else past.problem.loss.baseline
    trend = faded(horizons)[:, None] * past.trends(timed)
    return Trial(examples, y, horizons, anchored, plain, trend)


def _choose(loss: Loss, trials: list[Trial]) -> tuple[float, float]:
    """The shares of the anchored model and of its trend."""
    losses = [[[t.loss(loss, s, r) for r in TREND_SHARES] for s in SHARES] for t in trials]
    costs = np.log(np.maximum(losses, 1e-300)) + PULL * (SHARES[:, None] - USUAL_SHARE) ** 2
    # Much that looks like a trend is part of a swing, so every trial must clearly bear one out.
    least = costs.min(axis=1)
    gains = (least[:, :1] - least).min(axis=0)
    trend = gains.argmax() if gains.max() > LEAST_TREND_GAIN else 0
    return float(np.median(SHARES[costs[..., trend].argmin(axis=1)])), float(TREND_SHARES[trend])


def _later(
    held: Forecast,
    trials: list[Trial],
    calibration: Any,
    share: float,
    trend_share: float,
    are_backtests: bool,
) -> Later:
    outputs = np.concatenate([trial.outputs(share, trend_share) for trial in trials])
    y = np.concatenate([trial.y for trial in trials])
    weights = np.concatenate([trial.examples.row_weights for trial in trials])
    inputs = np.concatenate([trial.examples.inputs for trial in trials])
    horizons = np.concatenate([trial.horizons for trial in trials])
    origins = np.repeat(range(len(trials)), [len(trial.y) for trial in trials])
    return Later(
        Unseen.of(calibration.apply(outputs), y, weights),
        next(held.anchors.move(inputs, horizons)).inputs,
        abs(horizons),
        origins if are_backtests else None,
    )
