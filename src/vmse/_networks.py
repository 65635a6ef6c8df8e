"""The shape of a network, the weights of several, and the examples that they read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from vmse import _kernel
from vmse._parallel import Poll, Workers, carry_on, rows_per_block

if TYPE_CHECKING:
    from vmse._core import Differentiator, Predictor, Walker
    from vmse._inspect._designs import Design
    from vmse._table._layout import RowLayout

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]

# "cosine" is cos(2 pi z), and only predicts.
ACTIVATIONS = ("logistic", "tanh", "relu", "smooth_relu", "cosine")
# "exp" is exp(z), with z held within plus or minus 20.
OUTPUTS = ("logistic", "identity", "softmax", "exp")
PADDING = 16  # Floats in a cache line, and in the widest vector.
MAX_HAT_LEVELS = 16
MAX_CATEGORY_ROWS = 2**24  # Codes travel as float32.
MAX_WEIGHTS = 2**28
USUAL_ENTRIES = 64  # In a sparse row, for estimates of cost.


def _padded(n: int) -> int:
    return -(-n // PADDING) * PADDING


def aligned_zeros(n_rows: int, width: int, dtype: Any = np.float32) -> NDArray[Any]:
    """They start on a cache line, so that no vector of weights straddles two."""
    block = np.zeros(n_rows * width + PADDING, dtype)
    skip = -block.ctypes.data % (4 * PADDING) // block.itemsize
    return block[skip : skip + n_rows * width].reshape(n_rows, width)


def aligned_copy(weights: Singles) -> Singles:
    copy = aligned_zeros(*weights.shape)
    copy[:] = weights
    return copy


class Block(NamedTuple):
    """Where one matrix or bias lies in a member's stored weights."""

    start: int
    n_rows: int
    n_columns: int

    @property
    def stop(self) -> int:
        return self.start + self.n_rows * _padded(self.n_columns)

    def of(self, stored: NDArray[Any]) -> NDArray[Any]:
        """A view, (..., n_rows, n_columns), of `stored`, (..., n_stored)."""
        shape = (*stored.shape[:-1], self.n_rows, _padded(self.n_columns))
        return stored[..., self.start : self.stop].reshape(shape)[..., : self.n_columns]


@dataclass(frozen=True)
class Architecture:
    """A multilayer perceptron whose first layer may also look up weight rows.

    Hat level l reads the first `hat_columns[l]` dense inputs as ranks in [-0.5, 0.5] and has
    2**l rows for each. Each of `n_categorical` codes picks one of `n_category_rows` rows. Each
    of the first `n_sparse` sparse inputs has a row too, which costs nothing while the input is 0.
    """

    n_dense: int
    hidden_layer_sizes: tuple[int, ...]
    n_outputs: int
    activation: str
    output: str
    hat_columns: tuple[int, ...] = ()
    n_categorical: int = 0
    n_category_rows: int = 0
    in_teams: bool = False  # Members may share vectors: their samples are equal in size.
    n_sparse: int = 0

    def __post_init__(self) -> None:
        counts = (self.n_dense, self.n_categorical, self.n_category_rows, *self.hat_columns)
        if not (
            all(type(n) is int and n >= 0 for n in (*counts, self.n_sparse, *self.layer_sizes))
            and min(self.n_terms, *self.layer_sizes) > 0
            and self.activation in ACTIVATIONS
            and self.output in OUTPUTS
            and len(self.hat_columns) <= MAX_HAT_LEVELS
            and all(n <= self.n_dense for n in self.hat_columns)
            and self.n_categorical <= self.n_category_rows <= MAX_CATEGORY_ROWS
        ):
            raise ValueError(f"This is not a possible network: {self}.")
        if self.n_stored > MAX_WEIGHTS:
            raise ValueError(
                f"hidden_layer_sizes={self.hidden_layer_sizes} needs {self.n_stored:,} weights a "
                f"member on this input; the limit is {MAX_WEIGHTS:,}."
            )

    @cached_property
    def layer_sizes(self) -> tuple[int, ...]:
        return (*self.hidden_layer_sizes, self.n_outputs)

    @cached_property
    def n_terms(self) -> int:
        """The first-layer rows that one example uses, besides those of its sparse entries."""
        return self.n_dense + sum(self.hat_columns) + self.n_categorical

    @cached_property
    def n_input_rows(self) -> int:
        hat_rows = sum(n << level for level, n in enumerate(self.hat_columns))
        return self.n_dense + hat_rows + self.n_category_rows + self.n_sparse

    @cached_property
    def row_places(self) -> NDArray[np.intp]:
        """For each first-layer row before the categories', the dense input that it reads."""
        hats = [np.arange(n).repeat(2**level) for level, n in enumerate(self.hat_columns)]
        return np.concatenate([np.arange(self.n_dense), *hats])

    @cached_property
    def blocks(self) -> list[Block]:
        """Each layer's matrix and then its bias. An output layer above others is transposed."""
        blocks: list[Block] = []
        inputs = (self.n_input_rows, *self.hidden_layer_sizes)
        for depth, shape in enumerate(zip(inputs, self.layer_sizes, strict=True)):
            is_transposed = 0 < depth == len(self.hidden_layer_sizes)
            start = blocks[-1].stop if blocks else 0
            blocks.append(Block(start, *(shape[::-1] if is_transposed else shape)))
            blocks.append(Block(blocks[-1].stop, 1, shape[1]))
        return blocks

    @cached_property
    def sparse_block(self) -> Block:
        """The first matrix's last rows."""
        n_units = self.layer_sizes[0]
        return Block((self.n_input_rows - self.n_sparse) * _padded(n_units), self.n_sparse, n_units)

    @property
    def n_stored(self) -> int:
        """Floats a member takes in memory, padding included."""
        return self.blocks[-1].stop

    @cached_property
    def live(self) -> NDArray[np.intp]:
        """The places in a member's stored weights that are not padding."""
        places = np.arange(self.n_stored)
        return np.concatenate([block.of(places).ravel() for block in self.blocks])

    @cached_property
    def cost(self) -> int:
        """Multiply-adds in one forward pass."""
        inputs = (self.n_terms + min(self.n_sparse, USUAL_ENTRIES), *self.hidden_layer_sizes)
        return sum(a * b for a, b in zip(inputs, self.layer_sizes, strict=True))

    @property
    def activation_code(self) -> int:
        return ACTIVATIONS.index(self.activation)

    @property
    def output_code(self) -> int:
        return OUTPUTS.index(self.output)

    def has_outputs_like(self, y: NDArray[Any]) -> bool:
        """Whether y is (rows, outputs), or just (rows,) for a single output."""
        return y.shape[1:] == (self.n_outputs,) or (y.shape[1:] == () and self.n_outputs == 1)

    def members_across_lanes(self, n_lanes: int) -> bool:
        """Whether a vector should hold one unit of several members, not several units of one."""
        if not self.in_teams or self.hat_columns or self.n_categorical or self.n_sparse:
            return False
        # Measured: members win while a team's weights fit in L2, or units would leave lanes idle.
        return self.cost <= 4000 or max(self.layer_sizes) < n_lanes

    def coefs(self, stored: Singles) -> list[Singles]:
        """Views of each layer's matrix, as (..., inputs, units)."""
        views = [block.of(stored) for block in self.blocks[::2]]
        if self.hidden_layer_sizes:
            views[-1] = views[-1].swapaxes(-1, -2)
        return views

    def intercepts(self, stored: Singles) -> list[Singles]:
        """Views of each layer's bias, as (..., units)."""
        return [block.of(stored)[..., 0, :] for block in self.blocks[1::2]]


@dataclass(frozen=True, eq=False)
class Examples:
    """Rows as the kernel reads them: inputs, and then targets.

    One target for several outputs is a label: the number of the output that should be 1.
    Values are float32, unless a precise model is to predict from them.
    """

    are_chained: ClassVar[bool] = False  # Whether each row differs little from the one before.

    values: Singles  # Spare rows follow the `n_rows` real ones: the kernel reads whole vectors.
    n_rows: int
    n_targets: int = 0
    weights: Floats | None = None  # Rows are sampled in proportion to these.
    sparse: csr_array | None = None  # More inputs, in float32: (n_rows, sparse inputs).

    @classmethod
    def zeros(
        cls,
        n_rows: int,
        n_inputs: int,
        n_targets: int = 0,
        weights: Floats | None = None,
        dtype: Any = np.float32,
    ) -> Self:
        width = n_inputs + n_targets
        values = aligned_zeros(n_rows + -(-PADDING // width), width, dtype)
        return cls(values, n_rows, n_targets, weights)

    @classmethod
    def of(
        cls,
        inputs: NDArray[Any],
        targets: NDArray[Any] | None = None,
        weights: Floats | None = None,
        sparse: csr_array | None = None,
    ) -> Self:
        """Copies of 2-D arrays."""
        n_targets = 0 if targets is None else targets.shape[1]
        examples = cls.zeros(len(inputs), inputs.shape[1], n_targets, weights)
        examples.inputs[:], examples.targets[:] = inputs, targets
        return examples.beside(sparse)

    def beside(self, sparse: csr_array | None) -> Self:
        return self if sparse is None else replace(self, sparse=sparse)

    def take(self, rows: NDArray[np.integer] | slice) -> Self:
        weights = None if self.weights is None else self.weights[rows]
        return self.of(self.inputs[rows], self.targets[rows], weights, self.sparse_rows(rows))

    def sparse_rows(self, rows: NDArray[np.integer] | slice) -> csr_array | None:
        return None if self.sparse is None else self.sparse[rows]

    @cached_property
    def entries(self) -> tuple[NDArray[np.int64], NDArray[np.uint32], Singles]:
        """For the kernel: where each row's entries start, their inputs and their values."""
        sparse: Any = self.sparse
        inputs = sparse.indices.astype(np.int32, copy=False).view(np.uint32)
        return sparse.indptr.astype(np.int64), inputs, sparse.data

    @property
    def row_weights(self) -> Floats:
        """The weights, or ones if there are none."""
        return np.ones(self.n_rows) if self.weights is None else self.weights

    @property
    def table(self) -> Singles:
        return self.values[: self.n_rows]

    @property
    def inputs(self) -> Singles:
        return self.values[: self.n_rows, : self.values.shape[1] - self.n_targets]

    @property
    def targets(self) -> Singles:
        return self.values[: self.n_rows, self.values.shape[1] - self.n_targets :]

    @cached_property
    def as_singles(self) -> Self:
        return replace(self, values=self.values.astype(np.float32, copy=False))

    def measure(
        self, function: Callable[..., Floats], places: NDArray[np.integer], rows: NDArray[np.int32]
    ) -> Floats:
        """`function` of the rows' inputs. Its result j reads only the column behind `places[j]`."""
        return function(self.inputs[rows])

    def add_outputs_of(
        self, networks: "Networks", rows: NDArray[np.int32], share: float, out: Floats
    ) -> None:
        if self.values.dtype == np.float32:
            networks._predictor.add_outputs(self, rows, share, out)
        elif networks.architecture.output == "identity":
            inputs = np.asarray(self.inputs[rows], np.float64)
            _kernel.core.add_precise_outputs(
                networks.architecture, networks.weights, inputs, share, out
            )
        else:
            self.as_singles.add_outputs_of(networks, rows, share, out)


@dataclass(frozen=True, eq=False)
class Networks:
    """Trained members of one architecture.

    The first prediction copies the weights to a faster layout, so change none after it.
    """

    architecture: Architecture
    weights: Singles = field(repr=False)  # (n_members, architecture.n_stored)

    def __post_init__(self) -> None:
        if self.weights.ctypes.data % (4 * PADDING):
            object.__setattr__(self, "weights", aligned_copy(self.weights))

    @classmethod
    def from_layers(
        cls, architecture: Architecture, coefs: Sequence[Singles], intercepts: Sequence[Singles]
    ) -> Self:
        """The inverse of `coefs` and `intercepts`, for weights that may come from a file."""
        stored = aligned_zeros(len(coefs[0]), architecture.n_stored)
        views = architecture.coefs(stored) + architecture.intercepts(stored)
        for view, values in zip(views, [*coefs, *intercepts], strict=True):
            if view.shape != values.shape or not np.isfinite(values).all():
                raise ValueError("The weights do not fit their architecture.")
            view[:] = values
        return cls(architecture, stored)

    @property
    def coefs(self) -> list[Singles]:
        return self.architecture.coefs(self.weights)

    @property
    def intercepts(self) -> list[Singles]:
        return self.architecture.intercepts(self.weights)

    def __reduce__(self) -> tuple[type[Self], tuple[Architecture, Singles]]:
        return type(self), (self.architecture, self.weights)

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def cost(self) -> int:
        """Multiply-adds to predict one row, with an allowance for each member's overhead."""
        return len(self) * (self.architecture.cost + 500)

    @property
    def is_precise(self) -> bool:
        return False

    def suits(self, layout: "RowLayout", n_outputs: int, link: str) -> bool:
        own = self.architecture
        return (
            (own.n_dense, own.n_outputs, own.output) == (layout.n_dense, n_outputs, link)
            and own.n_categorical == len(layout.category_rows)
            and own.n_category_rows == layout.category_rows.sum()
            and own.n_sparse <= layout.n_sparse
            and own.hat_columns == layout.hat_columns(len(own.hat_columns))
        )

    def member(self, index: int) -> Self:
        return type(self)(self.architecture, self.weights[index : index + 1])

    @cached_property
    def _predictor(self) -> "Predictor":
        return _kernel.core.Predictor(self.architecture, self.weights)

    def add_outputs(
        self, examples: Examples, rows: NDArray[np.int32], share: float, out: Floats
    ) -> None:
        """Adds `share` of each member's output to `out`: (members or 1, rows, outputs)."""
        examples.add_outputs_of(self, rows, share, out)

    @cached_property
    def _differentiator(self) -> "Differentiator":
        return _kernel.core.Differentiator(self._predictor, self.architecture, self.weights)

    def add_slopes(
        self, examples: Examples, rows: NDArray[np.int32], share: float, out: Floats, slopes: Floats
    ) -> None:
        """Adds `share` of each member's outputs to `out`, and of their derivatives to `slopes`."""
        self._differentiator.add_slopes(examples.as_singles, rows, share, out, slopes)

    def walker(self, ends: Examples, columns: NDArray[np.int32], design: "Design") -> "Walker":
        return _kernel.core.Walker(self._predictor, ends.as_singles, columns, design)

    def hidden(self, examples: Examples, rows: NDArray[np.int32]) -> Singles:
        """The last hidden layer's values, member after member: (rows, members * units)."""
        n_units = len(self) * self.architecture.hidden_layer_sizes[-1]
        out = np.empty((len(rows), n_units), np.float32)
        self._predictor.fill_hidden(examples, rows, out)
        return out

    def predict_members(self, examples: Examples, rows: NDArray[np.int32]) -> Floats:
        out = np.zeros((len(self), len(rows), self.architecture.n_outputs))
        self.add_outputs(examples, rows, 1.0, out)
        return out

    def predict(self, examples: Examples, rows: NDArray[np.int32]) -> Floats:
        """The members' average, (rows, outputs)."""
        out = np.zeros((1, len(rows), self.architecture.n_outputs))
        self.add_outputs(examples, rows, 1 / len(self), out)
        return out[0]


def predict_in_blocks(
    task: Callable[[Examples, NDArray[np.int32]], NDArray[Any]],
    examples: Examples,
    cost_per_row: int,
    n_jobs: int | None,
    axis: int = 0,
) -> NDArray[Any]:
    """Runs `task` on blocks of rows, on this machine's threads, and joins them along `axis`."""
    size = rows_per_block(cost_per_row)

    def run(examples: Examples, poll: Poll, start: int) -> NDArray[Any]:
        poll()
        return task(examples, np.arange(start, min(start + size, examples.n_rows), dtype=np.int32))

    if not examples.n_rows:  # A blank row's answer gives the shape, so no task need allow for none.
        blank = Examples.zeros(1, examples.values.shape[1], dtype=examples.values.dtype)
        if examples.sparse is not None:
            blank = blank.beside(csr_array((1, examples.sparse.shape[1]), dtype=np.float32))
        return run(blank, carry_on, 0).take([], axis)
    if examples.n_rows <= size:
        return run(examples, carry_on, 0)
    with Workers(n_jobs, examples, local=True) as workers:
        starts = range(0, examples.n_rows, size)
        return np.concatenate(workers.map(partial(run, start=start) for start in starts), axis)
