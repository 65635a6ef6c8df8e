"""Lets each member concentrate on the columns that it finds useful."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Architecture, Floats, Singles
from vmse._sgd import Members
from vmse._training._network_recipe import NetworkSettings
from vmse._training._problem import Problem

RANK_GAIN = 2.8
CATEGORY_GAIN = 2.0
MANY_LEVELS = 50
HAT_VARIANCE = 1 / 6
LARGEST_BOOST = 4.0
LEAST_KEPT = 0.1


@dataclass(frozen=True, eq=False)
class Terms:
    """The first layer's inputs, each with its source column and its run of weight rows."""

    columns: NDArray[np.intp]  # Numbered from 0, without gaps.
    n_rows: NDArray[np.intp]
    gains: Floats  # A term learns as if its value were multiplied by this.
    variances: Floats

    @classmethod
    def of(
        cls,
        problem: Problem,
        architecture: Architecture,
        recipe: NetworkSettings,
        detail: Floats | None = None,
    ) -> Self:
        """`detail` is the evidence for each rank and level of hats."""
        layout, hats = problem.layout, architecture.hat_columns
        levels = np.repeat(np.arange(len(hats)), hats)
        hat_gains = recipe.hat_gain * 2.0 ** (-recipe.hat_decay * levels)
        if hats and detail is not None and recipe.detail_gains:
            least, most = recipe.detail_gains
            evidence = np.concatenate([detail[:n, level] for level, n in enumerate(hats)])
            hat_gains *= least * (most / least) ** evidence
        dense, categorical = np.split(layout.sources, [layout.n_dense])
        is_rank = np.arange(layout.n_dense) < len(layout.hat_levels)
        columns = np.concatenate([dense, *(dense[:n] for n in hats), categorical])
        parts = [
            (
                np.ones(len(dense), np.intp),
                np.where(is_rank, RANK_GAIN, 1),
                problem.dense_variances,
            ),
            (2**levels, hat_gains, np.full(len(levels), HAT_VARIANCE)),
            (
                layout.category_rows,
                CATEGORY_GAIN
                * np.maximum(layout.category_rows / MANY_LEVELS, 1) ** recipe.rare_boost,
                np.ones(len(categorical)),
            ),
        ]
        n_rows, gains, variances = map(np.concatenate, zip(*parts, strict=True))
        return cls(np.unique(columns, return_inverse=True)[1], n_rows, gains, variances)

    @property
    def n_columns(self) -> int:
        return int(self.columns.max()) + 1

    def rates(self, boosts: Floats) -> Singles:
        """Each member's term rates, from a factor for each of its columns.

        They are scaled so that a step moves a unit equally far however many columns there are.
        """
        boosts = np.minimum(boosts, max(LARGEST_BOOST, self.n_columns / 8))
        rates = self.gains**2 * boosts[:, self.columns] * 10 / max(self.n_columns, 4)
        return rates.astype(np.float32, order="C")

    def relevance(self, first_layer: Singles) -> Floats:
        """Roughly the variance that each column gives the first layer: (members, columns)."""
        first_layer = first_layer[:, : self.n_rows.sum()]  # Sparse inputs are no terms.
        row_squares = np.einsum("mrh,mrh->mr", first_layer, first_layer)
        term_squares = np.add.reduceat(row_squares, np.cumsum(self.n_rows) - self.n_rows, axis=1)
        shares = term_squares * (self.variances / self.n_rows)
        return np.array([np.bincount(self.columns, member) for member in shares]) + 1e-12

    def refocus(
        self, members: Members, averaged: Singles, priors: Floats, focus: float, pull: float
    ) -> Members:
        """Sets the rates from relevance, and shrinks `members`' weights in place by `pull`."""
        block = members.architecture.blocks[0]
        sizes = np.sqrt(self.relevance(block.of(averaged)))
        if pull:
            kept = np.maximum(1 - pull / sizes, LEAST_KEPT).astype(np.float32)
            columns = np.repeat(self.columns, self.n_rows)
            block.of(members.weights)[:, : len(columns)] *= kept[:, columns, None]
        typical = np.sqrt(np.mean(sizes**2, axis=1, keepdims=True))
        boosts = np.minimum((sizes / typical) ** focus, LARGEST_BOOST)
        return replace(members, term_rates=self.rates(priors * boosts))
