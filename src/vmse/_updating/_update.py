"""One batch, from its table to the next model."""

from dataclasses import replace
from typing import Any

import numpy as np

from vmse._inspect._background import summarise
from vmse._inspect._importances import column_shares
from vmse._model import Model
from vmse._networks import Floats
from vmse._parallel import one_blas_thread
from vmse._training._ensemble import Ensemble
from vmse._training._search import Settings
from vmse._training._shuffling import importances, sensitivities
from vmse._training._sparse import ALL_SPARSE
from vmse._training._tail import Tail
from vmse._uncertainty import Evidence, Sets, Unseen
from vmse._updating._course import USUAL_ROWS, Course
from vmse._updating._intervals import moved, next_distribution
from vmse._updating._moving import tail_times
from vmse._updating._neighbours import GROUP_ROWS, as_points
from vmse._updating._sets import count_scores, update_sets
from vmse._updating._sketch import Sketch
from vmse._updating._step import Step
from vmse._updating._stream import Batch, State
from vmse._updating._time import are_later, hold

RANKED_COLUMNS, PASSES_A_ROW, MOST_PASSES = 64, 16, 100_000


def update(state: State, batch: Batch, settings: Settings) -> State:
    with one_blas_thread():
        return _take(Step(state, batch, settings))


def _take(step: Step) -> State:
    old, stream = step.old, step.stream
    tail, excess = _carry_tail(step)
    main = Course(step, stream.teams[0], old.blend, excess)
    powers, offsets, unseen = main.team.powers, main.team.offsets.copy(), main.unseen
    teams, refits, old_powers = [main.team], [], stream.teams[0].powers
    for team, refit in zip(stream.teams[1:], old.ensemble.refits, strict=True):
        own, gain = refit.outputs, refit.gain
        course = Course(step, team, refit.blend, excess, own, gain)
        powers[own], offsets[own] = course.team.powers, gain * course.team.offsets
        unseen[:, own], old_powers[own] = gain * course.unseen, team.powers
        teams.append(course.team)
        refits.append(replace(refit, blend=course.blend))
    if tail:  # The members' factors must not scale it.
        tail, unseen = tail_times(tail, old_powers / powers), unseen + excess * old_powers / powers
    ensemble = Ensemble(main.blend, tuple(refits), tail)
    calibration = step.loss.calibration(powers, offsets, step.n_rows)

    predictions = step.predictions
    if step.is_outweighed:
        predictions[step.rows] = calibration.apply(unseen)
    elif not stream.n_rows:
        predictions[:] = np.nan
    scored = Unseen.of(predictions[step.rows], step.y, step.weights)
    evidence = Evidence(main.problem, step.settings, ensemble, calibration, scored, None)
    uncertainty, later, scores = _next_uncertainty(step, evidence, unseen)
    sketch, summary = _next_sketch(step, main.relevance), old.summary
    if step.move or summary is None or step.is_milestone:
        summary = summarise(sketch.encode(step.encoder), step.layout)
    forecast = replace(step.forecast, uncertainty=later) if step.forecast else None
    model = Model(step.encoder, ensemble, calibration, uncertainty, summary, forecast)
    stream = replace(
        stream, n_batches=stream.n_batches + 1, n_rows=step.n_rows, mean_weight=step.mean_weight,
        planned_rows=step.planned_rows, sketch=sketch, sightings=step.sightings, fills=step.fills,
        targets=step.targets, teams=tuple(teams), scores=scores,
    )  # fmt: skip
    ranking = _next_importances(step, main)
    return State(model, stream, main.reports, ranking, predictions, _next_score(step, scored))


def _carry_tail(step: Step) -> tuple[Tail | None, Floats]:
    """It learns nothing more. Also returns what it adds to the batch's outputs."""
    tail, excess = step.old.ensemble.tail, np.zeros((len(step.rows), step.loss.n_outputs))
    if tail:
        tail = tail_times(tail, step.stream.targets.change_to(step.targets)[0])
        rows = np.arange(len(excess), dtype=np.int32)
        tail.add_excess(hold(step.old.forecast, step.before), rows, excess)
        if step.move:
            tail = replace(tail, networks=step.move.networks(tail.networks))
    return tail, excess


def _next_uncertainty(
    step: Step, evidence: Evidence, unseen: Floats
) -> tuple[Any, Any, Floats | None]:
    """For rows within the model's period, for later ones if it differs, and a stream's scores."""
    old, scores = step.old, step.stream.scores
    own, later = old.uncertainty, old.forecast.uncertainty if old.forecast else None
    if later and are_later(old.forecast, step.before):
        own, later, scores = later, None, None
    if isinstance(own, Sets):
        if scores is None:
            scores = count_scores(own, step.stream.targets.means, step.memory)
        own, scores = update_sets(own, scores, evidence.out_of_bag, step.targets.means, step.memory)
        return own, later, scores
    own = next_distribution(step, own, evidence, unseen)
    return own, later and replace(moved(later, step.move), reach=own.reach), step.extremes


def _next_sketch(step: Step, relevance: Floats) -> Sketch:
    # A guessed sketch knows nothing of how columns go together, and so gives way sooner.
    share = max(step.share, 0.5 * (not step.stream.n_batches and step.is_usual))
    if len(step.rows) < GROUP_ROWS:  # A heavy row's cells would stand out by their number.
        share = len(step.rows) / step.n_rows
    points = as_points(step.examples.inputs, step.layout, relevance)
    return step.sketch.with_batch(step.cells, points, step.weights, share, step.rng)


def _next_score(step: Step, scored: Unseen) -> float:
    if not len(scored.rows):
        return np.nan
    score = step.targets.score(step.loss, scored.predictions, scored.y, scored.weights)
    return score if np.isnan(step.state.score) else float(step.running(step.state.score, score))


def _next_importances(step: Step, main: Course) -> Floats | None:
    """A batch that is too small to judge leaves them to how far each column moves the outputs."""
    old, pupil = step.state.importances, main.leader
    if not (step.is_judged or step.is_milestone):
        return old
    used = np.unique(step.layout.sources)[np.argsort(main.relevance)[-RANKED_COLUMNS:]]
    columns = used.tolist() + [ALL_SPARSE] * bool(step.layout.n_sparse)
    if step.is_judged:
        n_passes = min(PASSES_A_ROW * len(step.rows), MOST_PASSES)
        found = importances(main.problem, pupil.unmerged, pupil.counts, columns, n_passes)
    else:
        problem = replace(main.problem, training=step.past)
        found = sensitivities(problem, pupil.unmerged, columns, USUAL_ROWS) ** 2
    losses = dict(zip(columns, found.tolist(), strict=True))
    new = column_shares(losses, main.blend, step.past.sparse, step.encoder)
    if old is None or not old.any():
        return new
    if not new.any():
        return old
    return step.running(old, new) if step.is_judged else (old + new) / 2
