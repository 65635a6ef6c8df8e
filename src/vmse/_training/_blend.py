"""Several recipes' members, blended."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls
from sklearn.utils import gen_batches

from vmse._networks import Examples, Floats
from vmse._table._layout import RowLayout
from vmse._training._problem import Problem
from vmse._training._protocols import Predictor

LEAST_SHARE = 0.04  # A recipe with less is not worth its prediction time.
PRIOR_ROWS = 10  # The pull towards equal shares, in rows' worth of evidence.
BLOCK_CELLS = 100_000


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

    def predict_members(self, examples: Examples, rows: NDArray[np.int32]) -> Floats:
        stops = np.cumsum([len(predictor) for predictor in self.predictors])
        out = np.zeros((stops[-1], len(rows), self.n_outputs))
        for predictor, own in zip(self.predictors, np.split(out, stops[:-1]), strict=True):
            predictor.add_outputs(examples, rows, 1.0, own)
        return out


def choose_shares(problem: Problem, outputs: Sequence[NDArray[Any]]) -> Floats:
    """The non-negative shares, summing to 1, whose blend of `outputs` has least squared error."""
    if len(outputs) == 1:
        return np.ones(1)
    gram = _error_products(problem, outputs)
    gram /= max(gram.diagonal().min(), 1e-300)
    gram += np.eye(len(gram)) * PRIOR_ROWS / problem.judged.n_rows
    shares, kept = np.zeros(len(gram)), np.arange(len(gram))
    while True:
        # On the simplex, w'Gw is least in the direction that minimises w'Gw + (sum(w) - 1)**2.
        values, vectors = np.linalg.eigh(gram[np.ix_(kept, kept)])
        system = np.vstack([np.sqrt(values.clip(0))[:, None] * vectors.T, np.ones(len(kept))])
        found = nnls(system, np.eye(len(system))[-1])[0]
        found /= found.sum()
        if found.min() >= LEAST_SHARE:
            shares[kept] = found
            return shares
        kept = np.delete(kept, found.argmin())


def _error_products(problem: Problem, outputs: Sequence[NDArray[Any]]) -> Floats:
    """The weighted inner products of the recipes' errors."""
    examples, residuals = problem.judged, problem.loss.residuals
    gram = np.zeros((len(outputs), len(outputs)))
    for rows in gen_batches(examples.n_rows, 1 + BLOCK_CELLS // problem.loss.n_outputs):
        errors = np.array([residuals(own[rows], examples.targets[rows]) for own in outputs], float)
        # Where a recipe has no output for a row, it is credited with the others' mean.
        known = ~np.isnan(errors)
        typical = np.nansum(errors, axis=0) / np.maximum(known.sum(axis=0), 1)
        errors = np.where(known, errors, typical)
        if examples.weights is not None:
            errors *= np.sqrt(examples.weights[rows])[:, None]
        errors = errors.reshape(len(outputs), -1)
        gram += np.einsum("ai,bi->ab", errors, errors)
    return gram
