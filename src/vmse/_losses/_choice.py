"""The regressor's losses by name, and the targets that each can take."""

from typing import Any

from vmse._checks import check_number, check_option
from vmse._losses._absolute_error import AbsoluteError
from vmse._losses._base import Loss
from vmse._losses._squared_error import SquaredError
from vmse._losses._tweedie import Tweedie
from vmse._networks import Floats

ON_ANY_NUMBER = {"squared_error": SquaredError, "absolute_error": AbsoluteError}
POWERS = {"poisson": 1.0, "gamma": 2.0, "tweedie": None}


class RegressionLoss:
    """The checked `loss` and `power` of a regressor."""

    def __init__(self, name: Any, power: Any) -> None:
        self.name = check_option("loss", name, [*ON_ANY_NUMBER, *POWERS])
        self.power = POWERS.get(name)
        if name == "tweedie":
            self.power = check_number("power", power)
            if not 1 <= self.power <= 2:
                raise ValueError(f"power must lie between 1 and 2; got {power!r}.")

    def check_targets(self, subject: str, y: Floats) -> None:
        if self.power is None or (least := y.min()) > 0 or (least == 0 and self.power < 2):
            return
        wanted = "above 0" if self.power == 2 else "at least 0"
        advice = '"tweedie" with a power below 2' if least == 0 else '"squared_error"'
        raise ValueError(
            f"loss={self.name!r} needs every target to be {wanted}, but {subject} holds "
            f"{least:g}. Correct it, or use loss={advice}."
        )

    def set_up(self, y: Floats, weights: Floats) -> Loss:
        self.check_targets("y", y)
        if self.power is None:
            return ON_ANY_NUMBER[self.name](y, weights)
        return Tweedie(y, weights, self.power)
