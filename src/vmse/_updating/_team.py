"""A blend that goes on learning: its members, those that wait for a share, and their factors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from vmse._losses import Loss
from vmse._networks import Examples, Floats, Networks
from vmse._table._layout import RowLayout
from vmse._training._blend import Blend
from vmse._training._features import Smoother
from vmse._training._pooled import LogPooled

LEAST_SHARE = 0.03  # With less, a member is not worth its prediction time.


class Member(NamedTuple):
    name: str  # Of its recipe.
    parts: Networks | Smoother
    factor: float

    @property
    def networks(self) -> Networks:
        assert isinstance(self.parts, Networks)
        return self.parts

    def predictor(self, loss: Loss) -> Networks | LogPooled | Smoother:
        if isinstance(self.parts, Networks) and loss.floor is not None:
            return LogPooled(self.parts, loss.floor)
        return self.parts

    def outputs(self, loss: Loss, examples: Examples) -> Floats:
        blend = Blend((self.predictor(loss),), np.ones(1), loss.n_outputs)
        return blend.predict(examples, np.arange(examples.n_rows, dtype=np.int32))


@dataclass(frozen=True, eq=False)
class Team:
    """Predicts from baseline + gains * the sum of factor * (outputs - baseline) + offsets."""

    names: tuple[str, ...]  # For the blend's members, and then for the spares.
    factors: Floats
    spares: tuple[Networks, ...]
    gains: Floats  # For each output.
    offsets: Floats

    def __post_init__(self) -> None:
        if not (
            self.factors.shape == (len(self.names),)
            and self.gains.shape == self.offsets.shape == (self.gains.size,)
            and np.isfinite([*self.factors, *self.gains, *self.offsets]).all()
        ):
            raise ValueError("The blend's running factors are inconsistent.")

    def suits(self, blend: Blend, layout: RowLayout) -> bool:
        return (
            len(self.names) == len(blend.predictors) + len(self.spares)
            and len(self.gains) == blend.n_outputs
            and all(n.suits(layout, blend.n_outputs, n.architecture.output) for n in self.spares)
        )

    def members(self, blend: Blend) -> list[Member]:
        parts = (*map(parts_of, blend.predictors), *self.spares)
        return list(map(Member, self.names, parts, self.factors.tolist()))

    @classmethod
    def of(
        cls, members: Sequence[Member], gains: Floats, offsets: Floats, loss: Loss
    ) -> tuple[Self, Blend]:
        """Networks without a share train on as spares. A smoother without one is dropped."""
        factors = np.array([member.factor for member in members]) + 1e-9
        is_used = factors >= min(LEAST_SHARE * factors.sum(), factors.max())
        used = np.flatnonzero(is_used).tolist()
        spare = [
            k for k in np.flatnonzero(~is_used).tolist() if isinstance(members[k].parts, Networks)
        ]
        predictors = tuple(members[k].predictor(loss) for k in used)
        blend = Blend(predictors, factors[used] / factors[used].sum(), loss.n_outputs)
        names = tuple(members[k].name for k in used + spare)
        spares: Any = tuple(members[k].parts for k in spare)
        return cls(names, factors[used + spare], spares, gains, offsets), blend

    @property
    def powers(self) -> Floats:
        return self.gains * self.factors.sum()


def parts_of(predictor: Any) -> Networks | Smoother:
    return predictor.networks if isinstance(predictor, LogPooled) else predictor
