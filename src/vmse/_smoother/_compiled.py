"""A smoother's curve held in networks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import validate_data

from vmse._networks import Examples, Networks, predict_in_blocks
from vmse._pickling import Stored, public
from vmse._smoother._state import check_arrays, check_numbers
from vmse._smoother._units import Units


@dataclass(frozen=True)
class Inputs:
    """The map from a smoother's points to its networks' inputs."""

    low: np.ndarray  # (n_columns,) as are the next three. Points are first moved into this box.
    high: np.ndarray
    center: np.ndarray
    scale: np.ndarray
    knee: np.ndarray  # Tails are compressed beyond about this distance from the origin.

    def __post_init__(self) -> None:
        check_arrays(self, low=(None,))
        shape = self.low.shape
        check_arrays(self, high=shape, center=shape, scale=shape, knee=shape)
        if min(self.scale.min(), self.knee.min()) <= 0:
            raise ValueError("Inputs.scale and Inputs.knee must be positive.")

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return (compress(points.clip(self.low, self.high), self.knee) - self.center) / self.scale


def compress(points: np.ndarray, knee: np.ndarray) -> np.ndarray:
    return knee * np.arcsinh(points / knee)


def network_values(networks: Networks, inputs: np.ndarray) -> np.ndarray:
    return predict_in_blocks(networks.predict, Examples.of(inputs), networks.cost, None)[:, 0]


@public
@dataclass(frozen=True, eq=False, repr=False)
class CompiledSmoother(Stored, RegressorMixin, BaseEstimator):
    """What `KernelSmoother.compile` returns. It keeps none of the training rows.

    Attributes
    ----------
    error_ : float
        The root mean square distance from the closed form among the data, in standard
        deviations of y.
    trained_on_ : "data" or "curve"
        Whether the networks learned from the perturbed rows or from the closed form's values.
    """

    networks: Networks
    inputs: Inputs
    units: Units
    clip: bool
    error_: float
    trained_on_: str
    feature_names_in_: np.ndarray | None

    def __post_init__(self) -> None:
        check_numbers(self, "error_", minimum=0)
        shape = self.networks.architecture
        if not shape.n_dense == len(self.inputs.low) == self.units.columns.sum():
            raise ValueError("CompiledSmoother's parts disagree about the number of columns.")
        if shape.n_outputs != 1 or shape.n_categorical:
            raise ValueError("CompiledSmoother.networks must map numbers to one output.")

    def __repr__(self) -> str:
        return f"<CompiledSmoother of {len(self.networks)} networks, error {self.error_:.2g}>"

    @property
    def n_features_in_(self) -> int:
        return len(self.units.columns)

    def predict(self, X: ArrayLike) -> np.ndarray:
        points = self.units.to_points(validate_data(self, X, dtype=np.float64, reset=False))
        return self.units.to_y(network_values(self.networks, self.inputs(points)), self.clip)
