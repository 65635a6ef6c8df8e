"""One team's way through a step: scored, carried over, trained, and blended anew."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from vmse._networks import Examples, Floats, Networks
from vmse._parallel import Workers
from vmse._training._blend import Blend
from vmse._training._features import Smoother
from vmse._training._problem import Problem
from vmse._training._protocols import RecipeReport
from vmse._updating._learning import Pupil
from vmse._updating._lesson import Lesson
from vmse._updating._moving import Move, with_outputs
from vmse._updating._roster import Roster
from vmse._updating._smoothing import amend
from vmse._updating._step import Step
from vmse._updating._team import Member, Team, parts_of
from vmse._updating._time import hold
from vmse._updating._verdict import Verdict

LEAST_TRUST = 0.15
LINKS: dict[str, Any] = {
    "identity": np.asarray,
    "logistic": expit,
    "softmax": partial(softmax, axis=1),
    "exp": np.exp,
}
USUAL_ROWS, SCORED_CELLS = 96, 200_000
NEWS = 1.5  # Times the loss that is left once the batch has been learned.
KNOWN_ROWS = 5  # Until a class has had so many, its rows say nothing of the calibration.


class Course:
    """For the main blend, or with `outputs` for a refit, whose outputs count `gain` times."""

    team: Team
    blend: Blend
    unseen: Floats  # The blend's outputs for the batch, from members that left each row out.
    leader: Pupil
    reports: tuple[RecipeReport, ...]

    def __init__(
        self,
        step: Step,
        team: Team,
        blend: Blend,
        excess: Floats,
        outputs: NDArray[np.int64] | None = None,
        gain: float = 1.0,
    ) -> None:
        """`excess` is what the tail adds to the batch's outputs."""
        own = slice(None) if outputs is None else outputs
        self._step, self._gains = step, team.gains
        self._excess = team.powers * excess[:, own] / gain
        self._loss = loss = step.loss if outputs is None else step.loss.for_outputs(outputs)
        weights = step.weights / step.weights.max() if np.ptp(step.weights) else None
        targets = loss.targets(step.y[:, own])
        batch = Examples.of(step.examples.inputs, targets, weights, step.examples.sparse)
        self.problem = Problem(step.layout, loss, batch, directions=step.directions)
        self._roster = Roster(
            replace(self.problem, training=step.past), step.settings, step.planned_rows,
            is_sparse=len(step.fills) > 0,
        )  # fmt: skip

        gains, shifts = step.stream.targets.change_to(step.targets)
        gains, shifts, members = gains[own], shifts[own] / gain, team.members(blend)
        self._offsets = gains * team.offsets + shifts * (1 - team.powers)
        if shifts.any() or (gains != 1).any():
            same = np.arange(len(gains))
            members = [
                m._replace(parts=with_outputs(m.parts, same, gains, shifts)) for m in members
            ]
        members, scored = self._carry_over(members)
        is_short = step.grows or not any(isinstance(own.parts, Networks) for own in members)
        recruits = self._roster.recruits(members, step.rng) if is_short else []
        self.relevance = self._roster.relevance(members + recruits)
        self._blend(members + recruits, self._train(members, recruits, scored), scored)

    def _carry_over(self, members: list[Member]) -> tuple[list[Member], list[Floats]]:
        """The members that can read the new rows, and their outputs for the batch as they were."""
        step, old = self._step, self._step.old.encoder
        if not (step.stream.n_rows and (old.scales.sources.size or old.categorical or old.sparse)):
            return [], []
        before, kept, scored = hold(step.old.forecast, step.before), [], []
        move = step.move or (Move.between(old, old) if step.grows else None)
        for member in members:
            if isinstance(member.parts, Networks):
                parts: Any = member.parts
                if move:
                    parts = self._roster.grown(member, move, step.grows, step.rng)
            elif step.directions or not (
                parts := move.member(member.parts) if move else member.parts
            ):
                continue
            scored.append(member.outputs(self._loss, before))
            kept.append(member._replace(parts=parts))
        if 0 < len(kept) < len(members):  # The others take over the lost ones' part.
            growth = sum(m.factor for m in members) / sum(m.factor + 1e-9 for m in kept)
            kept = [member._replace(factor=(member.factor + 1e-9) * growth) for member in kept]
        return kept, scored

    def _changes(self, outputs: Any) -> Floats:
        return self._gains * (np.asarray(outputs) - self._loss.baseline)

    def _blended(self, members: list[Member], outputs: list[Floats]) -> Floats:
        changes = np.tensordot([own.factor for own in members], self._changes(outputs), 1)
        return self._loss.baseline + self._offsets + changes

    def _train(
        self, members: list[Member], recruits: list[Member], scored: list[Floats]
    ) -> dict[int, Pupil]:
        """By their places among the members and then the recruits."""
        # The less noise there is, the more of an old model's errors are its own.
        step, loss = self._step, self._loss
        unexplained = 1 - np.nan_to_num(step.state.score)
        if members and step.is_judged:
            unexplained = self.problem.judge(self._blended(members, scored)) / loss.baseline_loss
        trust = float(np.clip(unexplained, LEAST_TRUST, 1))
        lesson = Lesson.plan(step, self.problem, self.relevance, trust, bool(members and recruits))
        pupils = {
            k: Pupil(lesson, self._roster.recipe(own), own.parts, step.rng)
            for k, own in enumerate(members)
            if isinstance(own.parts, Networks)
        }
        taught = None
        if recruits and members:
            stand_ins = lesson.problem.training.take(lesson.stand_ins)
            outputs = [own.outputs(loss, stand_ins) for own in members]
            taught = LINKS[loss.link](self._blended(members, outputs))
        for k, own in enumerate(recruits, len(members)):
            pupils[k] = Pupil(
                lesson, self._roster.recipe(own), own.networks, step.rng, True, taught
            )
        with Workers(step.settings.n_jobs if step.is_judged else 1, None, local=True) as workers:
            workers.train(list(pupils.values()))
        return pupils

    def _blend(self, members: list[Member], pupils: dict[int, Pupil], scored: list[Floats]) -> None:
        step, loss, batch = self._step, self._loss, self.problem.training
        # A recruit's first outputs are those from its folds.
        blank, n_recruits = np.tile(loss.baseline, (batch.n_rows, 1)), len(members) - len(scored)
        scored = scored + [blank] * n_recruits
        left_out = list(scored)
        for k, own in enumerate(members):
            # Nothing holds a smoother where the batch has no rows, so those must be usual ones.
            if isinstance(own.parts, Smoother) and step.is_usual and step.settings.deadline.seconds:
                with Workers(step.settings.n_jobs, None, local=True) as workers:
                    parts, left_out[k] = amend(own.parts, loss, batch, scored[k], workers)
                members[k] = own._replace(parts=parts)
                scored[k] = left_out[k] if step.is_outweighed else scored[k]
        for k, pupil in pupils.items():
            members[k] = members[k]._replace(parts=pupil.networks)
            if pupil.outputs is None:  # A few rows hardly flatter the members that saw them.
                left_out[k] = members[k].outputs(loss, batch)
            else:
                left_out[k] = np.where(np.isnan(pupil.outputs), scored[k], pupil.outputs)
                if pupil.is_fresh or step.is_outweighed:
                    scored[k] = left_out[k]
        factors, offsets = np.array([own.factor for own in members]), self._offsets
        if not (step.is_usual or self._is_known[step.weights > 0].all()):
            factors = _handed_to_networks(factors, list(pupils))
        if step.is_judged or not n_recruits:
            factors, offsets = self._judge(members, factors, scored, left_out)
        members = [m._replace(factor=f) for m, f in zip(members, factors.tolist(), strict=True)]
        self.team, self.blend = Team.of(members, self._gains, offsets, loss)
        factors = factors + 1e-9
        self.unseen = np.tensordot(factors / factors.sum(), left_out, 1)
        self.leader = pupils[max(pupils, key=lambda k: factors[k])]
        used = map(id, map(parts_of, self.blend.predictors))
        shares = dict(zip(used, self.blend.shares.tolist(), strict=True))
        self.reports = tuple(
            pupils[k].report(own, shares.get(id(own.parts), 0.0))
            if k in pupils
            else _report(own, shares.get(id(own.parts), 0.0), self.problem.judge(left_out[k]))
            for k, own in enumerate(members)
        )

    @cached_property
    def _is_known(self) -> NDArray[np.bool_]:
        """Which rows can judge the members: all but those of a class that is new to them."""
        step, targets = self._step, self._step.stream.targets
        if targets.kind != "classes" or step.is_outweighed:
            return np.ones(len(step.y), bool)
        is_known = targets.means * step.stream.n_rows >= KNOWN_ROWS
        return is_known[step.y[:, 0]] & (is_known.sum() > 1)

    def _judge(
        self, members: list[Member], factors: Floats, scored: list[Floats], left_out: list[Floats]
    ) -> tuple[Floats, Floats]:
        """The next factors and offsets."""
        step, loss, batch, offsets = self._step, self._loss, self.problem.training, self._offsets
        weights, targets = step.weights * self._is_known, step.stream.targets
        rows = slice(None, None, 1 + batch.n_rows * loss.n_outputs // SCORED_CELLS)
        if not weights[rows].any():
            return factors, offsets
        before, after = (self._changes([own[rows] for own in part]) for part in (scored, left_out))
        usual = before
        if not step.is_judged:
            some = step.past.take(slice(USUAL_ROWS))
            usual = self._changes([own.outputs(loss, some) for own in members])
        weights = weights[rows] * (weights.sum() / weights[rows].sum())
        verdict = Verdict(loss, batch.targets[rows], weights, step.memory)
        # What is news only among these inputs can rank the members, but must not move all rows.
        if step.is_elsewhere and verdict.gain(before, after, factors, offsets) > NEWS:
            shares = verdict.factors(after, after, factors, offsets) + 1e-9
            return shares * (factors.sum() / shares.sum()), offsets
        most, factors = max(factors.sum(), 1), verdict.factors(before, usual, factors, offsets)
        if not step.is_judged:  # The networks will grow bolder by themselves, and so overshoot.
            factors = factors * (most / max(factors.sum(), most))
        # Rows that come sorted by class would drag the offsets after them.
        if targets.are_flags and not (step.has_usual_classes or step.is_outweighed):
            return factors, step.running(offsets, 0 * offsets)
        after, usual = (np.tensordot(factors, own, 1) for own in (after, usual))
        return factors, verdict.offsets(after + self._excess[rows], usual, offsets)


def _handed_to_networks(factors: Floats, networks: list[int]) -> Floats:
    """Smoothers learn nothing from an unusual batch, and would outvote its new class for good."""
    own = np.zeros_like(factors)
    own[networks] = factors[networks] + 1e-9
    return own * (factors.sum() / own.sum())


def _report(smoother: Any, share: float, loss: float) -> RecipeReport:
    return RecipeReport(
        smoother.name, (len(smoother.parts.waves),), 1, 0.0, 0.0, 1.0, share, 0,
        np.zeros(1, np.int64), np.full(1, loss), np.full(1, np.nan),
    )  # fmt: skip
