"""A kernel smoother that keeps no rows: random cosine features, with weights for each leaf."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from vmse import _kernel
from vmse._networks import Architecture, Examples, Floats, Networks, Singles
from vmse._table._layout import RowLayout
from vmse._training._spectrum import Spectrum

if TYPE_CHECKING:
    from vmse._core import WaveSums

MARGIN = 1e-9  # Keeps the median row off its cut, where rounding would choose its side.


@dataclass(frozen=True, eq=False)
class Metric:
    """Places encoded rows in a space where distance means difference.

    A numeric coordinate is a weighted sum of two inputs: a column's rank and its score. A level of
    a categorical column has a few coordinates of its own.
    """

    places: NDArray[np.int64]  # (2, numeric coordinates), in an encoded row.
    gains: Floats  # As `places`.
    code_places: NDArray[np.int64]  # (categorical columns,)
    levels: Floats  # (category rows, coordinates a column)

    def __post_init__(self) -> None:
        if not (
            self.places.shape == self.gains.shape == (2, self.places.size // 2)
            and (self.code_places.ndim, self.levels.ndim) == (1, 2)
            and np.isfinite([self.gains.sum(), self.levels.sum()]).all()
        ):
            raise ValueError("The metric's parts do not fit each other.")

    @property
    def n_coordinates(self) -> int:
        return self.places.shape[1] + len(self.code_places) * self.levels.shape[1]

    @cached_property
    def coordinate_places(self) -> NDArray[np.int64]:
        """For each coordinate, one of the inputs behind it."""
        return np.append(self.places[0], self.code_places.repeat(self.levels.shape[1]))

    def suits(self, layout: RowLayout) -> bool:
        return bool(
            np.isin(self.places, range(layout.n_dense)).all()
            and np.isin(self.code_places, range(layout.n_dense, len(layout.sources))).all()
            and len(self.levels) == (layout.category_rows.sum() if len(self.code_places) else 0)
        )

    def over(self, widths: Floats, layout: RowLayout) -> "Metric":
        """With each coordinate divided by its width."""
        numeric, coded = np.split(widths, [self.places.shape[1]])
        if not len(coded):
            return replace(self, gains=self.gains / numeric)
        by_column = np.ones((len(layout.category_rows), self.levels.shape[1]))
        by_column[self.code_places - layout.n_dense] = coded.reshape(len(self.code_places), -1)
        levels = self.levels / by_column.repeat(layout.category_rows, axis=0)
        return replace(self, gains=self.gains / numeric, levels=levels)

    def points(self, inputs: Singles) -> Floats:
        first, second = (inputs[:, p] * g for p, g in zip(self.places, self.gains, strict=True))
        if not len(self.code_places):
            return np.add(first, second, order="C")
        coded = self.levels[inputs[:, self.code_places].astype(np.intp)]
        return np.ascontiguousarray(np.hstack([first + second, coded.reshape(len(inputs), -1)]))


@dataclass(frozen=True, eq=False)
class Tree:
    """A complete binary tree. Node i has children 2i + 1 and 2i + 2."""

    cuts: Floats  # (leaves - 1, coordinates + 1): a direction, and then a threshold.

    def __post_init__(self) -> None:
        if self.cuts.ndim != 2 or self.n_leaves & (self.n_leaves - 1):
            raise ValueError("The smoother's tree is not complete.")

    @classmethod
    def fit(cls, points: Floats, depth: int, rng: np.random.Generator) -> "Tree":
        """Halves each node across its longest axis, so that few neighbours are parted."""
        cuts, nodes = np.zeros((2**depth - 1, points.shape[1] + 1)), [points]
        for cut, own in zip(cuts, nodes, strict=False):
            places = np.zeros(len(own))
            if len(own):
                # A random mix of the long axes breaks ties, and varies the cuts between smoothers.
                centred, axis = (
                    own - np.ones(len(own)) @ own / len(own),
                    rng.normal(size=len(cut) - 1),
                )
                for _ in range(3):
                    axis = centred @ axis @ centred
                    axis /= (axis @ axis) ** 0.5 + 1e-300
                places = own @ axis
                middle = np.sort(places)[[(len(own) - 1) // 2, len(own) // 2]]
                cut[:-1], cut[-1] = axis, middle.sum() / 2 + MARGIN
            is_right = places > cut[-1]
            nodes += [own[~is_right], own[is_right]]
        return cls(cuts)

    @property
    def n_leaves(self) -> int:
        return len(self.cuts) + 1

    def leaves(self, points: Floats) -> NDArray[np.intp]:
        nodes = np.zeros(len(points), np.intp)
        for _ in range(self.n_leaves.bit_length() - 1):
            cuts = self.cuts[nodes]
            nodes = 2 * nodes + 1 + (np.einsum("rc,rc->r", points, cuts[:, :-1]) > cuts[:, -1])
        return nodes - len(self.cuts)


@dataclass(frozen=True, eq=False)
class Waves:
    """cos(2 pi (point . frequency + phase)), in the precision of `frequencies`."""

    frequencies: NDArray[Any]  # (coordinates + 1, features); the last row has the phases.
    spectrum: Spectrum | None = None  # If it gave the frequencies, a file holds it instead.

    def __post_init__(self) -> None:
        if self.frequencies.ndim != 2 or not np.isfinite(self.frequencies).all():
            raise ValueError("The smoother's frequencies must be a finite matrix.")

    @classmethod
    def of(cls, spectrum: Spectrum, is_precise: bool) -> "Waves":
        return cls(
            spectrum.frequencies().astype(np.float64 if is_precise else np.float32), spectrum
        )

    def __len__(self) -> int:
        return self.frequencies.shape[1]

    def __reduce__(self) -> tuple[type["Waves"], tuple[Any, ...]]:
        return type(self), (self.frequencies, self.spectrum)

    @property
    def is_precise(self) -> bool:
        return self.frequencies.dtype == np.float64

    @cached_property
    def _networks(self) -> Networks:
        architecture = Architecture(
            len(self.frequencies) - 1, (len(self),), 1, "cosine", "identity"
        )
        first = self.frequencies[None]
        unused = np.zeros((1, len(self), 1), np.float32)
        return Networks.from_layers(
            architecture, [first[:, :-1], unused], [first[:, -1], unused[:, 0]]
        )

    def at(self, points: Floats) -> Singles | Floats:
        if not self.is_precise:
            return self._networks.hidden(
                Examples.of(points), np.arange(len(points), dtype=np.int32)
            )
        # Unlike a matrix product's, this rounding does not depend on the number of rows.
        turns = np.einsum("rc,cf->rf", points, self.frequencies[:-1]) + self.frequencies[-1]
        return np.cos(2 * np.pi * turns)


@dataclass(frozen=True, eq=False)
class Smoother:
    """A network with a random first layer, and an output layer for each leaf."""

    metric: Metric
    tree: Tree
    waves: Waves
    heads: NDArray[Any]  # (leaves, outputs, features)
    offsets: Floats  # (outputs,)

    def __post_init__(self) -> None:
        n_rows = self.metric.n_coordinates + 1
        if not (
            self.tree.cuts.shape[1] == len(self.waves.frequencies) == n_rows
            and self.heads.shape == (self.tree.n_leaves, *self.offsets.shape, len(self.waves))
            and self.heads.dtype == self.waves.frequencies.dtype
            and np.isfinite([self.heads.sum(), self.offsets.sum()]).all()
        ):
            raise ValueError("The smoother's parts do not fit each other.")

    def __len__(self) -> int:
        return 1

    def __reduce__(self) -> tuple[type["Smoother"], tuple[Any, ...]]:
        return type(self), (self.metric, self.tree, self.waves, self.heads, self.offsets)

    @property
    def cost(self) -> int:
        per_feature = self.metric.n_coordinates + self.heads.shape[1] + 16
        return len(self.waves) * per_feature * (2 if self.waves.is_precise else 1)

    @property
    def is_precise(self) -> bool:
        return self.waves.is_precise

    def suits(self, layout: RowLayout, n_outputs: int, link: str) -> bool:
        return self.metric.suits(layout) and (self.heads.shape[1], link) == (n_outputs, "identity")

    def add_outputs(
        self, examples: Examples, rows: NDArray[np.int32], share: float, out: Floats
    ) -> None:
        out[0] += share * (self._evaluate(examples, rows, 1)[..., 0] + self.offsets)

    def add_slopes(
        self, examples: Examples, rows: NDArray[np.int32], share: float, out: Floats, slopes: Floats
    ) -> None:
        found = self._evaluate(examples, rows, 1 + self.metric.n_coordinates)
        out += share * (found[..., 0] + self.offsets)
        for places, gains in zip(self.metric.places, self.metric.gains, strict=True):
            slopes[..., places] += share * gains * found[..., 1 : 1 + len(places)]

    @cached_property
    def _sums(self) -> "WaveSums":
        return _kernel.core.WaveSums(self.waves.frequencies, self.heads)

    def _evaluate(self, examples: Examples, rows: NDArray[np.int32], n_parts: int) -> Floats:
        """(rows, outputs, parts): a value without its offset, and then any slopes."""
        points = examples.measure(self.metric.points, self.metric.coordinate_places, rows)
        leaves = self.tree.leaves(points).astype(np.int32)
        found = np.empty((len(rows), len(self.offsets), n_parts))
        self._sums.evaluate(points, leaves, examples.are_chained, found)
        return found
