"""Other inputs for networks to train on, whose weights then fold back onto the encoded row."""

from collections.abc import Hashable
from dataclasses import replace
from threading import Lock
from typing import Protocol
from weakref import WeakKeyDictionary

from sklearn.utils import gen_batches

from vmse._networks import Architecture, Examples, Networks, Singles
from vmse._parallel import one_blas_thread
from vmse._table._layout import RowLayout
from vmse._training._problem import Problem

BLOCK_ROWS = 8192


class Basis(Protocol):
    @property
    def layout(self) -> RowLayout: ...

    def inputs(self, encoded: Singles) -> Singles: ...

    def bounds(self, architecture: Architecture) -> Singles | None:
        """As a `Rule` takes them."""

    def fold(self, networks: Networks, architecture: Architecture) -> Networks:
        """Networks of this architecture that give the same outputs for encoded rows."""


class BasisKind(Hashable, Protocol):
    """Small enough to send with each job, so that each worker builds its basis once."""

    def fit(self, problem: Problem) -> Basis: ...


_built: WeakKeyDictionary[Problem, dict[BasisKind, tuple[Basis, Problem]]] = WeakKeyDictionary()
_lock = Lock()


def rebase(problem: Problem, kind: BasisKind | None) -> tuple[Basis | None, Problem]:
    """The basis, and the same problem posed in it."""
    if kind is None:
        return None, problem
    with _lock, one_blas_thread():
        built = _built.setdefault(problem, {})
        if kind not in built:
            basis = kind.fit(problem)
            training = _convert(problem.training, basis)
            validation = problem.validation and _convert(problem.validation, basis)
            own = replace(problem, layout=basis.layout, training=training, validation=validation)
            built[kind] = basis, own
        return built[kind]


def _convert(examples: Examples, basis: Basis) -> Examples:
    n_inputs = len(basis.layout.sources)
    converted = Examples.zeros(examples.n_rows, n_inputs, examples.n_targets, examples.weights)
    converted.targets[:] = examples.targets
    for rows in gen_batches(examples.n_rows, BLOCK_ROWS):
        converted.inputs[rows] = basis.inputs(examples.inputs[rows])
    return replace(converted, sparse=examples.sparse)
