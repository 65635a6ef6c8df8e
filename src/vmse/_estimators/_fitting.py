"""From observed rows to a fitted model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vmse._forecast import Clock, fit_forecast
from vmse._inspect._background import summarise
from vmse._model import Model
from vmse._networks import Examples, Floats
from vmse._parallel import one_blas_thread
from vmse._table._encoder import Encoder
from vmse._training._ensemble import Ensemble, Fitted
from vmse._training._problem import Problem
from vmse._training._search import Settings
from vmse._uncertainty import ENOUGH_ROWS, Evidence, Unseen

MAIN_SHARE = 0.45  # Of a time limit, if a forecast must follow.


class Result(NamedTuple):
    model: Model[Any, Any]
    fitted: Fitted
    oob: Floats  # The predictions for the training rows.


def fit_model(
    encoder: Encoder,
    problem: Problem,
    y: NDArray[Any],
    y_val: NDArray[Any],
    settings: Settings,
    fit_uncertainty: Callable[[Evidence], Any],
) -> Result:
    """`y` and `y_val` are the user's values for the problem's rows."""
    clock, later = Clock.find(encoder, problem), None
    if clock and problem.validation:
        problem, y_val, later = _part_validation(clock, problem, problem.validation, y_val)
    settings, own = settings.within_time(problem, MAIN_SHARE if clock else 1)
    fitted = Ensemble.fit(problem, own, may_prune=later is None)
    if fitted.problem is not problem:
        problem = fitted.problem
        encoder = encoder.without(set(encoder.layout.sources) - set(problem.layout.sources))
        clock = clock and Clock.find(encoder, problem)
    with one_blas_thread():
        evidence, oob = _calibrate(fitted, y, y_val, settings)
        uncertainty, forecast = fit_uncertainty(evidence), None
        if clock:
            oob_loss = problem.judge(fitted.judged_outputs)
            forecast = fit_forecast(encoder, clock, evidence, oob_loss, y, uncertainty, later)
    summary = summarise(problem.training, problem.layout)
    model = Model(encoder, fitted.ensemble, evidence.calibration, uncertainty, summary, forecast)
    return Result(model, fitted, oob)


def _part_validation(
    clock: Clock, problem: Problem, validation: Examples, y_val: NDArray[Any]
) -> tuple[Problem, NDArray[Any], tuple[Examples, NDArray[Any]] | None]:
    """Rows outside the training period judge the forecast, and nothing else."""
    is_outside = clock.is_outside(validation.inputs)
    inside, outside = np.flatnonzero(~is_outside), np.flatnonzero(is_outside)
    if len(outside) < ENOUGH_ROWS and len(outside) <= len(inside):
        return problem, y_val, None
    later = validation.take(outside), y_val[outside]
    kept = validation.take(inside) if len(inside) >= ENOUGH_ROWS else None
    return (
        replace(problem, validation=kept),
        y_val[inside],
        later if len(outside) >= ENOUGH_ROWS else None,
    )


def _calibrate(
    fitted: Fitted, y: NDArray[Any], y_val: NDArray[Any], settings: Settings
) -> tuple[Evidence, Floats]:
    """Also returns the out-of-bag predictions."""
    problem, ensemble, outputs = fitted.problem, fitted.ensemble, fitted.oob_outputs
    loss, training, held = problem.loss, problem.training, None
    if problem.validation:
        calibration = loss.calibrate(problem.judged, fitted.judged_outputs)
        predictions = calibration.apply(fitted.judged_outputs)
        held = Unseen.of(predictions, y_val[problem.judged_rows], problem.judged.row_weights)
        oob = calibration.apply(outputs)
    else:
        calibration = loss.calibrate(training, outputs)
        oob = calibration.apply(outputs)
        calibration = loss.balance(calibration, training, outputs, ensemble.predict)
    unseen = Unseen.of(oob, y, training.row_weights)
    return Evidence(problem, settings, ensemble, calibration, unseen, held), oob
