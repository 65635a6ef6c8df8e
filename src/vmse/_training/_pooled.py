"""Networks that are averaged after their link, and blended before it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Examples, Floats, Networks
from vmse._table._layout import RowLayout


@dataclass(frozen=True, eq=False)
class LogPooled:
    """log(the members' mean + floor). A mean of their logs would let one bold member rule.

    Under the logistic link it gives log odds: less log(1 - that mean + floor).
    """

    networks: Networks
    floor: float

    def __post_init__(self) -> None:
        if not 0 < self.floor < 1:
            raise ValueError("The floor under a logarithm must lie between 0 and 1.")

    def __len__(self) -> int:
        return len(self.networks)

    @property
    def cost(self) -> int:
        return self.networks.cost

    @property
    def is_precise(self) -> bool:
        return False

    def suits(self, layout: RowLayout, n_outputs: int, link: str) -> bool:
        own = self.networks.architecture.output
        return link == "identity" != own and self.networks.suits(layout, n_outputs, own)

    @property
    def gives_odds(self) -> bool:
        return self.networks.architecture.output == "logistic"

    def _rest(self, means: Floats) -> Floats:
        return np.maximum(1 + 2 * self.floor - means, self.floor)

    def add_outputs(
        self, examples: Examples, rows: NDArray[np.int32], share: float, out: Floats
    ) -> None:
        n_pooled = len(self) // len(out)
        means = np.full(out.shape, self.floor)
        self.networks.add_outputs(examples, rows, 1 / n_pooled, means)
        out += share * n_pooled * np.log(means / self._rest(means) if self.gives_odds else means)

    def add_slopes(
        self, examples: Examples, rows: NDArray[np.int32], share: float, out: Floats, slopes: Floats
    ) -> None:
        means, rises = np.full(out.shape, self.floor), np.zeros_like(slopes)
        self.networks.add_slopes(examples, rows, 1 / len(self), means, rises)
        odds, steepness = means, 1 / means
        if self.gives_odds:
            odds, steepness = means / self._rest(means), steepness + 1 / self._rest(means)
        out += share * len(self) * np.log(odds)
        rises *= (share * len(self) * steepness)[..., None]
        slopes += rises
