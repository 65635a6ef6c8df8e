"""A regressor's whole distribution for each row."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import ndtri

from vmse._losses import NumberCalibration
from vmse._networks import Floats, Networks, Singles
from vmse._sgd import draw_seeds
from vmse._table._layout import RowLayout
from vmse._uncertainty._errors import Errors
from vmse._uncertainty._evidence import ENOUGH_ROWS, Evidence, Later, Unseen
from vmse._uncertainty._quantiles import Inverses
from vmse._uncertainty._reach import Reach
from vmse._uncertainty._shape import SIZES, examples_of, learn_shapes, with_prediction

OWN_SHAPES = 4  # More outputs share one set of networks, which sees none of their predictions.
BLOCK_ROWS = 2048  # Their probabilities stay in the cache.
MOST_CELLS = 300_000
GROWTHS = (1.0, 3.0, 10.0, 30.0, 100.0)
DOUBT = 1.2  # The standard deviation that a row gains, for each unit of its distance.


@dataclass(frozen=True, eq=False)
class Distribution:
    errors: tuple[Errors, ...]  # For each output.
    shapes: tuple[Networks, ...]  # For each output, or one for all, or none on very few rows.
    reach: Reach
    n_rows: int
    growth: float = GROWTHS[0]  # Errors grow as the root of 1 + this times the horizon.

    def __post_init__(self) -> None:
        if not 0 <= self.growth < np.inf:
            raise ValueError("The errors' growth must be a finite number, and not negative.")

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        unseen, scale, settings = evidence.out_of_bag, evidence.calibration, evidence.settings
        rng, n_outputs = np.random.default_rng(settings.seed + 2), scale.n_outputs
        unseen = _at_most(unseen, max(MOST_CELLS // n_outputs, 2000), rng)
        errors, levels = zip(
            *(
                Errors.fit(unseen.output(j), float(scale.unit[j]), n_outputs <= OWN_SHAPES, rng)
                for j in range(n_outputs)
            ),
            strict=True,
        )
        shapes, errors = _with_shapes(evidence, unseen, errors, np.transpose(levels), rng)
        reach = Reach.fit(evidence.problem, evidence.ensemble, typical_error(unseen, scale))
        fitted = cls(errors, shapes, reach, len(evidence.out_of_bag.rows))
        validation, examples = evidence.validation, evidence.problem.judged
        if validation and len(validation.rows) >= ENOUGH_ROWS:
            validation = _at_most(validation, max(MOST_CELLS // n_outputs, 2000), rng)
            own, found = examples.take(validation.rows), fitted._errors_of(validation, rng)
            return fitted._set_by(validation, own.inputs, found, rng, own.sparse)
        return fitted

    def for_later(self, later: Later) -> Self:
        """With the errors of these rows, which grow with their horizons."""
        (unseen, inputs, horizons, origins), rng = later, np.random.default_rng(0)
        found = self._errors_of(unseen, rng)
        is_error = unseen.y != [errors.support.mass for errors in self.errors]
        growth = _best_growth(found, is_error, horizons)
        found /= stretches_at(growth, horizons)[:, None]
        if origins is not None:
            # A backtest ran high or low as a whole. The future is as likely to do the opposite.
            mirrored, errors = found.copy(), np.ma.array(found, mask=~is_error)
            for origin in np.unique(origins):
                own = origins == origin
                mirrored[own] -= 2 * np.ma.median(errors[own], axis=0).filled(0)
            twice = np.tile(np.arange(len(found)), 2)
            unseen, inputs, found = unseen.take(twice), inputs[twice], np.vstack([found, mirrored])
        return replace(self._set_by(unseen, inputs, found, rng), growth=growth)

    def _errors_of(self, unseen: Unseen, rng: np.random.Generator) -> Floats:
        return np.transpose([e.errors_of(unseen.output(j), rng) for j, e in enumerate(self.errors)])

    def _set_by(
        self,
        unseen: Unseen,
        inputs: Singles,
        found: Floats,
        rng: np.random.Generator,
        sparse: csr_array | None = None,
    ) -> Self:
        """With the lines and the corrections of these rows, whose errors are `found`."""
        errors = []
        for j, probabilities in enumerate(self.probabilities(inputs, sparse, unseen.predictions)):
            rows = unseen.output(j)
            own = self.errors[j].with_line_of(rows, found[:, j])
            errors.append(own.corrected(rows, own.line.levels_of(found[:, j]), probabilities, rng))
        return replace(self, errors=tuple(errors))

    def suits(self, layout: RowLayout, n_outputs: int) -> bool:
        shapes = self.shapes * n_outputs if len(self.shapes) == 1 else self.shapes
        return (
            len(self.errors) == n_outputs
            and len(shapes) in (0, n_outputs)
            and all(
                networks.suits(with_prediction(layout), len(errors.prior), "softmax")
                for networks, errors in zip(shapes, self.errors, strict=False)
            )
            and self.reach.suits(layout)
        )

    def probabilities(
        self, inputs: Singles, sparse: csr_array | None, predictions: Floats
    ) -> list[Floats]:
        """For each output, (rows, outcomes)."""
        if not self.shapes:
            return [np.tile(errors.prior, (len(inputs), 1)) for errors in self.errors]
        rows = np.arange(len(inputs), dtype=np.int32)
        if len(self.shapes) < len(self.errors):
            return [self.shapes[0].predict(examples_of(inputs).beside(sparse), rows)] * len(
                self.errors
            )
        return [
            self.shapes[j].predict(
                errors.with_ranks(inputs, predictions[:, j]).beside(sparse), rows
            )
            for j, errors in enumerate(self.errors)
        ]

    def quantiles(
        self,
        inputs: Singles,
        outputs: Floats,
        scale: NumberCalibration,
        levels: Floats,
        horizons: Floats | None = None,
        sparse: csr_array | None = None,
    ) -> Floats:
        """(rows, outputs, levels). `horizons` are for rows outside the training period."""
        predictions, scores = scale.apply(outputs), ndtri(levels)
        doubts = self.reach.distances(inputs)[:, None] * (DOUBT * scale.rise(predictions))
        stretches = (
            np.ones(len(inputs)) if horizons is None else stretches_at(self.growth, horizons)
        )
        out = np.empty((*predictions.shape, len(levels)))
        n_shared = len(self.errors) // len(self._inverses)
        for start in range(0, len(inputs), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            entries = None if sparse is None else sparse[rows]
            shapes = self.probabilities(inputs[rows], entries, predictions[rows])
            for j, inverses in enumerate(self._inverses):
                own = slice(j, j + n_shared)
                inverses.fill(
                    shapes[j], predictions[rows, own], stretches[rows], doubts[rows, own], levels,
                    scores, scale.bounds[:, own], out[rows, own],
                )  # fmt: skip
        return out

    @cached_property
    def _inverses(self) -> list[Inverses]:
        if len(self.shapes) == 1:
            return [Inverses(self.errors)]
        return [Inverses([errors]) for errors in self.errors]


def stretches_at(growth: float, horizons: Floats) -> Floats:
    return np.sqrt(1 + growth * horizons)


def _best_growth(errors: Floats, is_error: NDArray[np.bool_], horizons: Floats) -> float:
    """The likeliest, were the errors Laplace's."""
    sizes = np.minimum(abs(errors), np.quantile(abs(errors), 0.99, axis=0)) * is_error

    def cost(growth: float) -> float:
        stretches = stretches_at(growth, horizons)
        totals = (sizes / stretches[:, None]).sum(axis=0) + 1e-300
        return is_error.sum(axis=0) @ np.log(totals) + (np.log(stretches) @ is_error).sum()

    return min(GROWTHS, key=cost)


def _at_most(unseen: Unseen, n_rows: int, rng: np.random.Generator) -> Unseen:
    return unseen.take(_some(len(unseen.rows), n_rows, rng))


def _some(n_rows: int, most: int, rng: np.random.Generator) -> NDArray[np.intp] | slice:
    return slice(None) if n_rows <= most else np.sort(rng.choice(n_rows, most, replace=False))


def typical_error(unseen: Unseen, scale: NumberCalibration) -> float:
    """In the units of the ensemble's outputs, where no target counts as more than 1."""
    some = unseen.take(slice(None, None, 1 + unseen.y.size // 1000))
    with np.errstate(over="ignore"):
        errors = abs(some.y / scale.unit - some.predictions / scale.unit)
        return float(np.minimum(errors / (scale.rise(some.predictions) + 1e-300), 1).mean())


def _with_shapes(
    evidence: Evidence,
    unseen: Unseen,
    errors: tuple[Errors, ...],
    levels: Floats,
    rng: np.random.Generator,
) -> tuple[tuple[Networks, ...], tuple[Errors, ...]]:
    """Trains the networks, and corrects each output by the rows that they left out."""
    problem, settings = evidence.problem, evidence.settings
    size, n_shapes = SIZES[settings.effort], len(errors) if len(errors) <= OWN_SHAPES else 1
    kept = _some(len(levels), int(size.most_rows / n_shapes**0.5), rng)
    unseen, levels = unseen.take(kept), levels[kept]
    groups = problem.groups_of(unseen.rows)
    if len(levels) < ENOUGH_ROWS or (groups is not None and not groups.any()):
        return (), errors
    size = size._replace(n_steps=size.n_steps // n_shapes)
    layout, inputs = with_prediction(problem.layout), problem.training.inputs[unseen.rows]
    weights = None if problem.training.weights is None else unseen.weights
    sparse = problem.training.sparse_rows(unseen.rows)
    seeds = draw_seeds(rng, size.n_members)
    shapes, corrected = [], []
    for j, own in enumerate(errors):
        if j < n_shapes:
            if n_shapes == len(errors):
                examples, taught = own.with_ranks(inputs, unseen.predictions[:, j], 1), levels[:, j]
            else:
                rows = np.arange(len(levels))
                examples, taught = examples_of(inputs, 1), levels[rows, rows % len(errors)]
            examples = replace(examples, weights=weights, sparse=sparse)
            examples.targets[:, 0] = own.outcomes(taught)
            networks, probabilities = learn_shapes(
                examples, layout, groups, own.prior, size, seeds, settings.n_jobs
            )
            shapes.append(networks)
        corrected.append(own.corrected(unseen.output(j), levels[:, j], probabilities, rng))
    return tuple(shapes), tuple(corrected)
