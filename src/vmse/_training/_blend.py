"""Several recipes' members, blended."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Examples, Floats
from vmse._table._layout import RowLayout
from vmse._training._judge import Jitter, Judge, Prior
from vmse._training._problem import Problem
from vmse._training._protocols import Predictor

HOPELESS, SPOILED = 0.1, 1.1
# Like recipes differ by less than the judged rows can tell. So shares lean towards those that
# follow from each recipe's own loss, to this power, and the more firmly the more recipes there are.
PRIOR_POWER, PRIOR_ROWS = -12, 25
NEGLIGIBLE_LOSS = 0.01  # Of the baseline's. Below it, the boldest recipe would lead by far.


@dataclass(frozen=True, eq=False)
class Blend:
    predictors: tuple[Predictor, ...]
    shares: Floats
    n_outputs: int

    def __post_init__(self) -> None:
        if self.shares.shape != (len(self.predictors),) or not (
            (self.shares > 0).all() and abs(self.shares.sum() - 1) < 1e-9
        ):
            raise ValueError("The blend needs one positive share a recipe, summing to 1.")

    def suits(self, layout: RowLayout, link: str) -> bool:
        return all(predictor.suits(layout, self.n_outputs, link) for predictor in self.predictors)

    @cached_property
    def cost(self) -> int:
        return sum(predictor.cost for predictor in self.predictors)

    @property
    def member_shares(self) -> Floats:
        sizes = [len(predictor) for predictor in self.predictors]
        return np.repeat(self.shares / sizes, sizes)

    def predict(self, examples: Examples, rows: NDArray[np.int32]) -> Floats:
        out = np.zeros((1, len(rows), self.n_outputs))
        for predictor, share in zip(self.predictors, self.shares, strict=True):
            predictor.add_outputs(examples, rows, share / len(predictor), out)
        return out[0]

    def differentiate(
        self, examples: Examples, rows: NDArray[np.int32], n_dense: int
    ) -> tuple[Floats, Floats]:
        """The outputs, and their derivatives in the dense inputs: (rows, outputs, n_dense)."""
        out = np.zeros((len(rows), self.n_outputs))
        slopes = np.zeros((*out.shape, n_dense))
        for predictor, share in zip(self.predictors, self.shares, strict=True):
            predictor.add_slopes(examples, rows, share / len(predictor), out, slopes)
        return out, slopes

    def predict_members(self, examples: Examples, rows: NDArray[np.int32]) -> Floats:
        stops = np.cumsum([len(predictor) for predictor in self.predictors])
        out = np.zeros((stops[-1], len(rows), self.n_outputs))
        for predictor, own in zip(self.predictors, np.split(out, stops[:-1]), strict=True):
            predictor.add_outputs(examples, rows, 1.0, own)
        return out


def choose_shares(
    problem: Problem,
    outputs: Sequence[NDArray[Any]],
    jitters: Sequence[Jitter],
    losses: Floats,
    least: Floats,
) -> Floats:
    """Shares that sum to 1. A recipe gets at least its entry in `least`, or else nothing."""
    shares, kept, factors = np.zeros(len(outputs)), list(range(len(outputs))), None
    losses = losses + NEGLIGIBLE_LOSS * problem.loss.baseline_loss
    while len(kept) > 1:
        own = [outputs[k] for k in kept], [jitters[k] for k in kept]
        judge = Judge(problem.loss, problem.judged, *own)
        proportions = (losses[kept] / losses[kept].min()) ** PRIOR_POWER
        prior = Prior(proportions, PRIOR_ROWS * len(outputs))
        factors = judge.best_factors(factors, prior=prior)[0] + 1e-9
        margins = factors / factors.sum() / least[kept]
        if margins.min() >= 1:
            # A recipe that stays near the baseline is harmless only until the shares sum to 1.
            is_rescaled = problem.loss.least_scale < 1
            if is_rescaled or not _is_spoiled(judge, factors, losses[kept]):
                shares[kept] = factors / factors.sum()
                return shares
            margins[losses[kept].argmax()] = 0
        # The hopeless go together, and the doubtful one at a time.
        stays = margins > HOPELESS
        stays[margins.argmin()] = False
        kept, factors = np.array(kept)[stays].tolist(), factors[stays]
    shares[kept] = 1
    return shares


def _is_spoiled(judge: Judge, factors: Floats, losses: Floats) -> bool:
    """Whether these factors, as shares, lose clearly more than the best recipe alone."""
    alone = np.eye(len(losses))[losses.argmin()]
    return judge.loss_at(factors / factors.sum()) > SPOILED * judge.loss_at(alone)
