"""All that turns encoded rows into outputs: a blend, and what amends it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Examples, Floats, Singles
from vmse._sgd import draw_seeds
from vmse._table._layout import RowLayout
from vmse._training._blend import Blend
from vmse._training._pacing import epoch_work
from vmse._training._problem import Problem
from vmse._training._protocols import RecipeReport
from vmse._training._search import Search, Settings
from vmse._training._tail import Tail

MOST_REFITS = 3


@dataclass(frozen=True, eq=False)
class Refit:
    """A blend of their own for outputs that harder ones had drowned."""

    blend: Blend
    outputs: NDArray[np.int64]
    gain: float

    def __post_init__(self) -> None:
        if self.outputs.shape != (self.blend.n_outputs,) or not 0 < self.gain < np.inf:
            raise ValueError("A refit does not fit its outputs.")


@dataclass(frozen=True, eq=False)
class Ensemble:
    blend: Blend
    refits: tuple[Refit, ...] = ()
    tail: Tail | None = None

    @classmethod
    def fit(cls, problem: Problem, settings: Settings, may_prune: bool = True) -> "Fitted":
        search = Search(
            problem, settings.within(1 if problem.loss.n_targets == 1 else 0.7), may_prune
        )
        problem, oob, refits, tail = search.problem, search.oob_outputs.copy(), [], None
        for refit, own_oob in _refit(problem, settings, search):
            refits.append(refit)
            oob[:, refit.outputs] = refit.gain * own_oob
        if excess := problem.loss.excess(oob, problem.training.targets):
            tail, added = Tail.fit(problem, *excess, draw_seeds(settings.seed + 1, 4))
            oob += added
        ensemble = cls(search.blend, tuple(refits), tail)
        judged = search.judged_outputs
        if problem.validation is None:
            judged = oob[problem.judged_rows]
        elif refits or tail:
            judged = ensemble.predict(problem.judged, np.arange(len(judged), dtype=np.int32))
        return Fitted(ensemble, problem, search.reports, search.importances, oob, judged)

    def suits(self, layout: RowLayout, n_outputs: int, link: str) -> bool:
        blends = [self.blend, *(refit.blend for refit in self.refits)]
        amended = [part.outputs for part in (*self.refits, self.tail) if part]
        return (
            self.blend.n_outputs == n_outputs
            and all(blend.suits(layout, link) for blend in blends)
            and all(0 <= outputs.min() <= outputs.max() < n_outputs for outputs in amended)
            and (not self.tail or self.tail.suits(layout))
        )

    @cached_property
    def cost(self) -> int:
        return self.blend.cost + sum(refit.blend.cost for refit in self.refits)

    @cached_property
    def is_precise(self) -> bool:
        blends = [self.blend, *(refit.blend for refit in self.refits)]
        return any(predictor.is_precise for blend in blends for predictor in blend.predictors)

    def predict(self, examples: Examples, rows: NDArray[np.int32]) -> Floats:
        out = self.blend.predict(examples, rows)
        for refit in self.refits:
            out[:, refit.outputs] = refit.gain * refit.blend.predict(examples, rows)
        if self.tail:
            self.tail.add_excess(examples, rows, out)
        return out

    def differentiate(
        self, examples: Examples, rows: NDArray[np.int32], n_dense: int
    ) -> tuple[Floats, Floats]:
        """As the blend's. The tail is a step function, and adds no slope."""
        out, slopes = self.blend.differentiate(examples, rows, n_dense)
        for refit in self.refits:
            own = refit.blend.differentiate(examples, rows, n_dense)
            out[:, refit.outputs], slopes[:, refit.outputs] = (refit.gain * part for part in own)
        if self.tail:
            self.tail.add_excess(examples, rows, out)
        return out, slopes

    def predict_members(self, examples: Examples, rows: NDArray[np.int32]) -> Floats:
        """The blend's members. A refit's members take their places in turn."""
        out = self.blend.predict_members(examples, rows)
        for refit in self.refits:
            members = refit.blend.predict_members(examples, rows)
            out[..., refit.outputs] = refit.gain * members[np.arange(len(out)) % len(members)]
        if self.refits or self.tail:
            out += self.predict(examples, rows) - np.tensordot(self.blend.member_shares, out, 1)
        return out


class Fitted(NamedTuple):
    ensemble: Ensemble
    problem: Problem  # Without the columns that turned out to be of no use.
    reports: tuple[RecipeReport, ...]
    importances: dict[int, float]
    oob_outputs: Singles  # NaN for a row that is in every bag.
    judged_outputs: NDArray[Any]


def _refit(problem: Problem, settings: Settings, first: Search) -> Iterator[tuple[Refit, Singles]]:
    """Refits the easiest outputs, then the easiest of those. Each comes with its unseen outputs."""
    own, search, outputs = problem, first, np.arange(problem.loss.n_outputs, dtype=np.int64)
    for _ in range(MOST_REFITS):
        drowned = own.loss.drowned_outputs(own.judged, search.judged_outputs)
        if not len(drowned) or settings.deadline.work < 2 * epoch_work(own, settings.given):
            return
        outputs, loss = outputs[drowned], own.loss.for_outputs(drowned)
        gain = problem.loss.output_size / loss.output_size
        training = _with_outputs(problem.training, outputs, gain)
        validation = problem.validation and _with_outputs(problem.validation, outputs, gain)
        own = replace(problem, loss=loss, training=training, validation=validation)
        search = Search(own, settings, may_prune=False)
        yield Refit(search.blend, outputs, gain), search.oob_outputs


def _with_outputs(examples: Examples, outputs: NDArray[np.int64], gain: float) -> Examples:
    targets = examples.targets[:, outputs] / gain
    return Examples.of(examples.inputs, targets, examples.weights, examples.sparse)
