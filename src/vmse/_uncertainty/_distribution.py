"""A regressor's whole distribution for each row."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from vmse._losses import NumberCalibration
from vmse._networks import Floats, Networks, Singles
from vmse._sgd import draw_seeds
from vmse._table._layout import RowLayout
from vmse._uncertainty._errors import Errors
from vmse._uncertainty._evidence import ENOUGH_ROWS, Evidence, Unseen
from vmse._uncertainty._reach import Reach
from vmse._uncertainty._shape import SIZES, examples_of, learn_shapes, with_prediction

OWN_SHAPES = 4  # More outputs share one set of networks, which sees none of their predictions.
MOST_CELLS = 300_000
DOUBT = 1.2  # The standard deviation that a row gains, for each unit of its distance.


@dataclass(frozen=True, eq=False)
class Distribution:
    errors: tuple[Errors, ...]  # For each output.
    shapes: tuple[Networks, ...]  # For each output, or one for all, or none on very few rows.
    reach: Reach
    n_rows: int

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
        reach = Reach.fit(evidence.problem, evidence.ensemble, _typical_error(unseen, scale))
        fitted = cls(errors, shapes, reach, len(evidence.out_of_bag.rows))
        validation, examples = evidence.validation, evidence.problem.judged
        if validation and len(validation.rows) >= ENOUGH_ROWS:
            validation = _at_most(validation, max(MOST_CELLS // n_outputs, 2000), rng)
            return fitted._set_by(validation, examples.inputs[validation.rows], rng)
        return fitted

    def _set_by(self, unseen: Unseen, inputs: Singles, rng: np.random.Generator) -> Self:
        """With the lines and the corrections of these rows."""
        errors = []
        for j, probabilities in enumerate(self._probabilities(inputs, unseen.predictions)):
            rows = unseen.output(j)
            found = self.errors[j].errors_of(rows, rng)
            own = self.errors[j].with_line_of(rows, found)
            errors.append(own.corrected(rows, own.line.levels_of(found), probabilities, rng))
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

    def _probabilities(self, inputs: Singles, predictions: Floats) -> list[Floats]:
        """For each output, (rows, outcomes)."""
        if not self.shapes:
            return [np.tile(errors.prior, (len(inputs), 1)) for errors in self.errors]
        rows = np.arange(len(inputs), dtype=np.int32)
        if len(self.shapes) < len(self.errors):
            return [self.shapes[0].predict(examples_of(inputs), rows)] * len(self.errors)
        return [
            self.shapes[j].predict(errors.with_ranks(inputs, predictions[:, j]), rows)
            for j, errors in enumerate(self.errors)
        ]

    def quantiles(
        self,
        inputs: Singles,
        outputs: Floats,
        scale: NumberCalibration,
        levels: Floats,
        drifts: Floats | None = None,
    ) -> Floats:
        """(rows, outputs, levels). `drifts` are further deviations, in the units of `outputs`."""
        predictions, scores = scale.apply(outputs), ndtri(levels)
        doubts = DOUBT * self.reach.distances(inputs)[:, None]
        doubts = (doubts if drifts is None else np.hypot(doubts, drifts)) * scale.rise(predictions)
        out = np.empty((*predictions.shape, len(levels)))
        for j, probabilities in enumerate(self._probabilities(inputs, predictions)):
            errors = self.errors[j]
            errors.inverse.fill(
                probabilities, predictions[:, j], doubts[:, j], errors.correction.at(levels),
                scores, scale.bounds[0, j], scale.bounds[1, j], out[:, j],
            )  # fmt: skip
        return out


def _at_most(unseen: Unseen, n_rows: int, rng: np.random.Generator) -> Unseen:
    return unseen.take(_some(len(unseen.rows), n_rows, rng))


def _some(n_rows: int, most: int, rng: np.random.Generator) -> NDArray[np.intp] | slice:
    return slice(None) if n_rows <= most else np.sort(rng.choice(n_rows, most, replace=False))


def _typical_error(unseen: Unseen, scale: NumberCalibration) -> float:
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
    seeds = draw_seeds(rng, size.n_members)
    shapes, corrected = [], []
    for j, own in enumerate(errors):
        if j < n_shapes:
            if n_shapes == len(errors):
                examples, taught = own.with_ranks(inputs, unseen.predictions[:, j], 1), levels[:, j]
            else:
                rows = np.arange(len(levels))
                examples, taught = examples_of(inputs, 1), levels[rows, rows % len(errors)]
            examples = replace(examples, weights=weights)
            examples.targets[:, 0] = own.outcomes(taught)
            networks, probabilities = learn_shapes(
                examples, layout, groups, own.prior, size, seeds, settings.n_jobs
            )
            shapes.append(networks)
        corrected.append(own.corrected(unseen.output(j), levels[:, j], probabilities, rng))
    return tuple(shapes), tuple(corrected)
