"""Networks that are averaged after their link, and blended before it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Examples, Floats, Networks
from vmse._table._layout import RowLayout


@dataclass(frozen=True, eq=False)
class LogPooled:
    """log(the members' mean + floor). A mean of their logs would let one bold member rule."""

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

    def suits(self, layout: RowLayout, n_outputs: int, link: str) -> bool:
        is_fit = any(self.networks.suits(layout, n_outputs, own) for own in ("softmax", "exp"))
        return link == "identity" and is_fit

    def add_outputs(
        self, examples: Examples, rows: NDArray[np.int32], share: float, out: Floats
    ) -> None:
        n_pooled = len(self) // len(out)
        means = np.full(out.shape, self.floor)
        self.networks.add_outputs(examples, rows, 1 / n_pooled, means)
        out += share * n_pooled * np.log(means)

    def add_slopes(
        self, examples: Examples, rows: NDArray[np.int32], share: float, out: Floats, slopes: Floats
    ) -> None:
        means, rises = np.full(out.shape, self.floor), np.zeros_like(slopes)
        self.networks.add_slopes(examples, rows, 1 / len(self), means, rises)
        out += share * len(self) * np.log(means)
        rises *= (share * len(self) / means)[..., None]
        slopes += rises
