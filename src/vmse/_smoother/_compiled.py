"""A smoother's curve held in networks."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError

from vmse._checks import check_number
from vmse._networks import Examples, Networks, predict_in_blocks
from vmse._pickling import Stored, public
from vmse._smoother._units import Units


@dataclass(frozen=True)
class InputMap:
    """The map from a smoother's points to its networks' inputs."""

    low: np.ndarray  # (n_columns,) as are the next three. Points are first moved into this box.
    high: np.ndarray
    center: np.ndarray
    scale: np.ndarray
    knee: np.ndarray  # Tails are compressed beyond about this distance from the origin.

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return (compress(points.clip(self.low, self.high), self.knee) - self.center) / self.scale

    def slopes(self, points: np.ndarray) -> np.ndarray:
        is_inside = (self.low <= points) & (points <= self.high)
        return is_inside / (np.hypot(1, points / self.knee) * self.scale)


def compress(points: np.ndarray, knee: np.ndarray) -> np.ndarray:
    return knee * np.arcsinh(points / knee)


def network_values(networks: Networks, inputs: np.ndarray) -> np.ndarray:
    return predict_in_blocks(networks.predict, Examples.of(inputs), networks.cost, None)[:, 0]


def network_slopes(networks: Networks, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values, and their derivatives in the inputs."""

    def task(examples: Examples, rows: NDArray[np.int32]) -> np.ndarray:
        values, slopes = np.zeros((len(rows), 1)), np.zeros((len(rows), 1, inputs.shape[1]))
        networks.add_slopes(examples, rows, 1 / len(networks), values, slopes)
        return np.hstack([values, slopes[:, 0]])

    found = predict_in_blocks(task, Examples.of(inputs), 2 * networks.cost, None)
    return found[:, 0], found[:, 1:]


@public
class CompiledSmoother(Stored, RegressorMixin, BaseEstimator):
    """What `KernelSmoother.compile` returns. It keeps none of the training rows.

    Like scikit-learn's `FrozenEstimator`, it is already fitted: `fit` and `clone` leave it as it
    is, so it can end a `Pipeline` and be inspected.

    Attributes
    ----------
    error_ : float
        The root mean square distance from the closed form among the data, in standard
        deviations of y.
    trained_on_ : {"data", "curve"}
        Whether the networks learned from the perturbed rows or from the closed form's values.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if all the columns' names are text.

    Examples
    --------
    >>> import vmse
    >>> X, y = vmse.datasets.load_motorcycle()
    >>> compiled = vmse.KernelSmoother(3, 1).fit(X, y).compile(random_state=0)
    >>> round(compiled.score(X, y), 1)
    0.7
    """

    error_: float
    trained_on_: str
    n_features_in_: int
    feature_names_in_: NDArray[np.object_]
    _networks: Networks
    _input_map: InputMap
    _units: Units
    _clip: bool

    def __sklearn_clone__(self) -> Self:
        return self

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Check that X has the smoother's columns, and learn nothing.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
        y, sample_weight : default=None
            Ignored.

        Returns
        -------
        self

        Examples
        --------
        >>> import vmse
        >>> X, y = vmse.datasets.load_motorcycle()
        >>> compiled = vmse.KernelSmoother(3, 1).fit(X, y).compile(random_state=0)
        >>> compiled.fit(X) is compiled
        True
        """
        self._read(X)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Evaluate the networks' curve.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)

        Examples
        --------
        >>> import vmse
        >>> X, y = vmse.datasets.load_motorcycle()
        >>> compiled = vmse.KernelSmoother(3, 1).fit(X, y).compile(random_state=0)
        >>> compiled.predict(X[:3]).shape
        (3,)
        """
        points = self._read(X)
        return self._units.to_y(network_values(self._networks, self._input_map(points)), self._clip)

    def predict_gradient(self, X: Any) -> np.ndarray:
        """Differentiate the networks' curve in each column, in the units of X and y.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            Dates, times and durations count seconds. It is 0 where `clip` holds the prediction.

        Examples
        --------
        >>> import vmse
        >>> X, y = vmse.datasets.load_motorcycle()
        >>> compiled = vmse.KernelSmoother(3, 1).fit(X, y).compile(random_state=0)
        >>> compiled.predict_gradient(X[:3]).shape
        (3, 1)
        """
        points = self._read(X)
        values, slopes = network_slopes(self._networks, self._input_map(points))
        return self._units.to_gradient(values, slopes * self._input_map.slopes(points), self._clip)

    def _read(self, X: Any) -> np.ndarray:
        if not hasattr(self, "_units"):
            raise NotFittedError("Only KernelSmoother.compile can make a CompiledSmoother.")
        return self._units.to_points(self._units.read(self, X))

    def _check_state(self) -> None:
        check_number("error_", self.error_)
        architecture, n_inputs = self._networks.architecture, len(self._input_map.low)
        self._units.check_columns(self.n_features_in_, n_inputs)
        if (architecture.n_dense, architecture.n_categorical, architecture.n_outputs) != (
            n_inputs,
            0,
            1,
        ):
            raise ValueError("The compiled networks must map the smoother's columns to one output.")
