"""What training asks of a loss, and prediction of its calibration."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Examples, Floats, Singles
from vmse._out_of_bag import known_rows
from vmse._table._scales import power_of_two_near

Predict = Callable[[Examples, NDArray[np.int32]], Floats]
CLIP = 4.0
MAX_CELLS = 400_000  # Rows times outputs: ample for a calibration's few parameters.


class Calibration(Protocol):
    """Turns the blend's outputs into predictions. It is all that a model keeps of its loss."""

    @property
    def applied_link(self) -> str:
        """The link that the members have already applied."""

    @property
    def n_outputs(self) -> int: ...

    def apply(self, outputs: NDArray[Any]) -> Floats: ...

    def differentiate(self, outputs: Floats, slopes: Floats) -> Floats:
        """From the outputs' derivatives, (rows, outputs, any), to the predictions'."""


class Loss(ABC):
    """A loss, set up for the training rows.

    `y` is always the user's values, as (rows, n_targets), and `targets` are those as the kernel
    reads them. `outputs`, (rows, n_outputs), come before the link: recipes are blended there.
    """

    link: ClassVar[str]  # One of the kernel's `OUTPUTS`.
    rate_factor: float  # Makes the kernel's steps as large as those of the other losses.
    cost_of_variance: ClassVar[float]  # The row loss that a unit of whitened variance adds.
    can_be_exact: ClassVar[bool] = False  # Whether targets can be a smooth function of the inputs.
    rising_outputs: ClassVar[tuple[int, ...]] = (1,)  # Their signs when the prediction rises.
    n_targets: int
    n_outputs: int
    baseline: Floats  # The best output that ignores the inputs.
    baseline_loss: float  # Its mean row loss.
    negligible_error: float = 0.0  # A row with no larger residual is skipped in training.
    floor: float | None = None  # If given, outputs are logs of the networks' values plus this.
    # Calibration can scale outputs down this far, so their being too bold need not stop training.
    least_scale: ClassVar[float] = 1.0
    least_step: float = 0.0  # Smaller steps are taken seldom, at this size.
    output_size: float = 1.0  # Of a typical target.

    @property
    def clip(self) -> float:
        """The largest error that a step follows."""
        return CLIP * self.output_size

    @property
    def rule_settings(self) -> dict[str, Any]:
        """The fields of the kernel's `Rule` that follow from the loss."""
        steps = {"negligible": self.negligible_error, "least_step": self.least_step}
        return {"clip": self.clip, **steps}

    def unlink(self, values: NDArray[Any]) -> NDArray[Any]:
        """The outputs for a mean of networks' values."""
        return values if self.floor is None else np.log(values + self.floor)

    @abstractmethod
    def targets(self, y: NDArray[Any]) -> NDArray[Any]: ...

    @abstractmethod
    def row_losses(self, outputs: NDArray[Any], targets: Singles) -> Floats:
        """What stops training and blends recipes. No wild row may outweigh the others."""

    @abstractmethod
    def residuals(self, outputs: NDArray[Any], targets: Singles) -> NDArray[Any]:
        """The linked outputs minus the targets: the slope that training follows."""

    @abstractmethod
    def whiten(self, outputs: Floats, changes: Floats) -> Floats:
        """Scales changes of the outputs, (..., rows, outputs), by the root of the curvature."""

    def curvatures(self, outputs: Floats) -> Floats:
        """How fast each residual rises with its output, or a bound on that."""
        return np.square(self.whiten(outputs, np.ones_like(outputs)))

    def as_linked(self, targets: Singles) -> NDArray[Any]:
        """The targets as a network's values would meet them: (rows, n_outputs)."""
        return targets

    def departures(self, targets: Singles) -> Floats:
        """What a smoother learns: how far each target lies from the baseline's prediction."""
        return -self.residuals(np.tile(self.baseline, (len(targets), 1)), targets)

    def intercepts(self, changes: Floats, examples: Examples) -> Floats:
        """What to add to these rows' smoothed departures, to make them outputs."""
        return self.baseline

    @abstractmethod
    def strata(self, targets: Singles) -> NDArray[np.int16]:
        """A key for each row, on which folds are balanced."""

    def drowned_outputs(self, judged: Examples, outputs: NDArray[Any]) -> NDArray[np.intp]:
        """The outputs that would be learned better without the others, by `for_outputs`."""
        return np.empty(0, np.intp)

    def for_outputs(self, outputs: NDArray[np.intp]) -> Self:
        raise NotImplementedError

    def excess(self, outputs: NDArray[Any], targets: Singles) -> tuple[Floats, Floats] | None:
        """What clipping hid of each row's error, if anything, and what its being wild hid."""
        return None

    @abstractmethod
    def calibrate(self, judged: Examples, outputs: NDArray[Any]) -> Calibration:
        """Learns from the outputs for rows that their members never saw."""

    @abstractmethod
    def calibration(self, powers: Floats, offsets: Floats, n_rows: float) -> Calibration:
        """That predicts from baseline + powers * (outputs - baseline) + offsets."""

    def balance(
        self, calibration: Any, training: Examples, outputs: NDArray[Any], predict: Predict
    ) -> Calibration:
        """Carries a calibration of out-of-bag `outputs` over to the whole bag's, from `predict`."""
        return calibration

    def score(self, predictions: Floats, y: NDArray[Any], weights: Floats) -> float:
        """The estimator's own score, over the rows that have a prediction: for numbers, R².

        scikit-learn's takes longer to check its input than a fast fit can spare.
        """
        known, unit = known_rows(predictions), power_of_two_near(np.abs(y).max(axis=0))
        y, weights = y[known] / unit, weights[known]
        unexplained = np.average((y - predictions[known] / unit) ** 2, 0, weights)
        y = y - y[0]
        total = np.average((y - np.average(y, 0, weights)) ** 2, 0, weights)
        return float(
            np.mean(np.where(total, 1 - unexplained / np.where(total, total, 1), unexplained == 0))
        )


def sample_known(
    examples: Examples, outputs: NDArray[Any], limit: int
) -> tuple[Singles, Floats, Floats]:
    """Targets, outputs and weights (of mean 1) of at most `limit` rows that have outputs."""
    rows = known_rows(outputs)
    if len(rows) > limit:
        rows = np.random.default_rng(0).choice(rows, limit, replace=False)
    weights = examples.row_weights[rows]
    return examples.targets[rows], outputs[rows].astype(np.float64), weights / weights.mean()
