"""The settings of a bag of networks."""

from dataclasses import dataclass

from vmse._networks import Architecture, Floats
from vmse._training._basis import BasisKind
from vmse._training._problem import Problem
from vmse._training._sparse import USUAL_SPARSE, SparseSettings


@dataclass(frozen=True, eq=False)
class NetworkSettings:
    """All that a round needs to know of its recipe."""

    name: str
    hidden_layer_sizes: tuple[int, ...] = (32, 32)
    activation: str = "smooth_relu"
    n_estimators: int = 10
    max_epochs: int = 128
    patience: int = 3  # Checkpoints without a gain before stopping.
    learning_rate: float = 0.04
    hat_levels: int = 6
    hat_gain: float = 1.2  # Level l learns as if its hats had height gain * 2**(-l * decay).
    hat_decay: float = 0.3
    # Speeds up the seldom seen levels of a large column: good if it matters, bad if it is noise.
    rare_boost: float = 0.0
    shrinkage: float = 0.01  # The group lasso on each column's weights.
    focus: float = 1.0  # A column's learning rate follows its relevance to this power.
    screens: bool = False  # Good for a wide table, unless its columns matter only together.
    category_dropout: float = 0.0
    unit_dropout: float = 0.0
    basis: BasisKind | None = None
    # Factors on the hats' gain without and with evidence of detail, if earlier networks give any.
    detail_gains: tuple[float, float] | None = None
    inheritance: float = 0.0  # A column's rate follows the scout's use of it, to this power.
    sparse: SparseSettings = USUAL_SPARSE
    bootstrap: bool = False
    nu: float = 0.0
    sigma: float | Floats = 0.0  # In standard deviations of each column.
    lam: float = 1.0
    given: tuple[str, ...] = ()  # The settings that the user chose.

    @property
    def needs_scout(self) -> bool:
        return bool(self.detail_gains or self.inheritance)

    def architecture(self, problem: Problem) -> Architecture:
        layout, (width, *_) = problem.layout, (*self.hidden_layer_sizes, problem.loss.n_outputs)
        return Architecture(
            layout.n_dense,
            self.hidden_layer_sizes,
            problem.loss.n_outputs,
            self.activation,
            problem.loss.link,
            layout.hat_columns(self.hat_levels),
            len(layout.category_rows),
            int(layout.category_rows.sum()),
            n_sparse=self.sparse.count_inputs(layout, width),
        )

    def work(self, problem: Problem) -> float:
        """Multiply-adds for all of its epochs, with each layer's delay counted in like units."""
        step = self.architecture(problem).cost + 700 * len(self.hidden_layer_sizes)
        return step * problem.training.n_rows * max(self.n_estimators - 1, 1) * self.max_epochs
