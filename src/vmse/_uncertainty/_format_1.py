"""The intervals of format 1, which took errors to be symmetric."""

from dataclasses import dataclass

import numpy as np

from vmse._losses import NumberCalibration
from vmse._networks import Examples, Floats, Networks, Singles
from vmse._table._layout import RowLayout
from vmse._uncertainty._line import Line

LEAST_SIZE = 0.2


@dataclass(frozen=True, eq=False)
class SymmetricErrors:
    lines: tuple[Line, ...]  # For each output, of the errors' sizes over their expected ones.
    n_rows: int
    networks: Networks | None  # The expected size is 1 + slope * their output.
    slope: Floats

    def __post_init__(self) -> None:
        if self.slope.shape != (len(self.lines),) or not np.isfinite(self.slope).all():
            raise ValueError("The noise model does not fit the outputs.")

    def suits(self, layout: RowLayout, n_outputs: int) -> bool:
        return len(self.lines) == n_outputs and (
            self.networks is None
            or self.networks.suits(layout.with_dense(n_outputs), n_outputs, "identity")
        )

    def quantiles(
        self, inputs: Singles, outputs: Floats, scale: NumberCalibration, levels: Floats
    ) -> Floats:
        """(rows, outputs, levels)"""
        sizes = np.ones_like(outputs)
        if self.networks is not None:
            dense, codes = np.hsplit(inputs, [self.networks.architecture.n_dense - len(self.lines)])
            examples = Examples.of(np.hstack([dense, outputs, codes]))
            guesses = self.networks.predict(examples, np.arange(len(inputs), dtype=np.int32))
            sizes = np.maximum(1 + self.slope * guesses, LEAST_SIZE)
        reach = np.array([line.at(abs(2 * levels - 1)) for line in self.lines])
        reach *= scale.unit[:, None] * np.sign(levels - 0.5)
        return scale.apply(outputs)[..., None] + sizes[..., None] * reach
