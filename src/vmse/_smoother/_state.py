"""Checks shared by the dataclasses that hold fitted state."""

import numpy as np


def check_arrays(owner: object, **shapes: tuple[int | None, ...]) -> None:
    """Require each named field to be a finite float64 array of its shape.

    None in a shape stands for any positive length.
    """
    for name, shape in shapes.items():
        array = getattr(owner, name)
        if not (
            isinstance(array, np.ndarray)
            and array.dtype == np.float64
            and array.ndim == len(shape)
            and array.size > 0
            and all(want in (None, have) for want, have in zip(shape, array.shape, strict=True))
            and np.isfinite(array).all()
        ):
            raise ValueError(
                f"{type(owner).__name__}.{name} must be a finite float64 array of shape {shape}."
            )


def check_numbers(owner: object, *names: str, minimum: float = -np.inf) -> None:
    """Require each named field to be a finite number of at least `minimum`."""
    for name in names:
        value = getattr(owner, name)
        if not (isinstance(value, int | float) and np.isfinite(value) and value >= minimum):
            raise ValueError(
                f"{type(owner).__name__}.{name} must be a finite number of at least {minimum}."
            )
