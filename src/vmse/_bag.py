"""The papers' algorithm as stated: bagged networks on numeric arrays, with no preprocessing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vmse._checks import (
    check_count,
    check_flag,
    check_layer_sizes,
    check_number,
    check_numbers,
    check_option,
    check_sigma,
)
from vmse._networks import (
    Architecture,
    Examples,
    Floats,
    Networks,
    Singles,
    predict_in_blocks,
)
from vmse._out_of_bag import Guess, average
from vmse._parallel import Workers, check_n_jobs
from vmse._pickling import Stored, public
from vmse._sgd import (
    Counts,
    Members,
    Rule,
    Schedule,
    Seed,
    draw_bootstraps,
    draw_seeds,
    fan_in_limits,
)

PAPER_ACTIVATIONS = ("logistic", "tanh", "relu")
# An epoch's MSE this many times the data's largest square counts as divergence.
DIVERGED_MSE = 1e6
EPOCHS_PER_ROUND = 2000  # So that memory follows the epochs run, and not those allowed.


@public
@dataclass(frozen=True, eq=False, repr=False)
class Bag(Stored):
    """Networks trained by `train_bag`.

    Attributes
    ----------
    in_bag_counts : (members, rows) array
        How often each member drew each training row.
    oob_prediction : array shaped like Y
        The average over the members that never drew the row; NaN if there is none.
    mse, vse : (members, epochs) arrays, with a last axis of outputs if Y is 2-D
        The mean and the variance of the squared error during each epoch; NaN once a member has
        stopped.

    Examples
    --------
    >>> import vmse
    >>> vmse.train_bag([[0], [1]], [0, 1], n_estimators=3, max_epochs=10)
    <Bag of 3 1-6-1 networks, 10 epochs>
    """

    networks: Networks
    in_bag_counts: Counts
    oob_prediction: Floats
    mse: Floats
    vse: Floats
    n_jobs: int | None

    def __post_init__(self) -> None:
        check_n_jobs(self.n_jobs)
        architecture = self.networks.architecture
        history = (len(self.networks), self.mse.shape[1], *self.oob_prediction.shape[1:])
        if not (
            architecture.n_terms == architecture.n_dense
            and architecture.has_outputs_like(self.oob_prediction)
            and self.in_bag_counts.shape == (len(self.networks), len(self.oob_prediction))
            and self.mse.shape == self.vse.shape == history
        ):
            raise ValueError("The bag's arrays do not fit its networks.")

    def __repr__(self) -> str:
        architecture = self.networks.architecture
        sizes = "-".join(map(str, (architecture.n_dense, *architecture.layer_sizes)))
        return f"<Bag of {len(self.networks)} {sizes} networks, {self.mse.shape[1]} epochs>"

    @property
    def n_epochs(self) -> NDArray[np.intp]:
        """The number of epochs that each member ran."""
        return np.isfinite(np.atleast_3d(self.mse)[:, :, 0]).sum(axis=1)

    @property
    def coefs(self) -> list[Singles]:
        """Each layer's weights: (members, inputs, units)."""
        return self.networks.coefs

    @property
    def intercepts(self) -> list[Singles]:
        """Each layer's biases: (members, units)."""
        return self.networks.intercepts

    def predict(self, X: ArrayLike) -> Floats:
        """The members' average output.

        Parameters
        ----------
        X : (rows, columns) array
            Scaled as in training.

        Returns
        -------
        (rows,) or (rows, outputs) array
            Shaped like Y.

        Examples
        --------
        >>> import vmse
        >>> X, y = [[-2], [-1], [1], [2]] * 10, [0, 0, 1, 1] * 10
        >>> bag = vmse.train_bag(X, y, random_state=0)
        >>> bag.predict([[-2], [2]]).round().tolist()
        [0.0, 1.0]
        """
        return self._like_y(self._on_rows(X, self.networks.predict))

    def predict_members(self, X: ArrayLike) -> Floats:
        """Each member's output.

        Parameters
        ----------
        X : (rows, columns) array
            Scaled as in training.

        Returns
        -------
        (members, rows) or (members, rows, outputs) array
            Like `predict`, with one more leading axis.

        Examples
        --------
        >>> import vmse
        >>> X, y = [[-2], [-1], [1], [2]] * 10, [0, 0, 1, 1] * 10
        >>> bag = vmse.train_bag(X, y, random_state=0)
        >>> bag.predict_members([[-2], [2]]).shape
        (15, 2)
        """
        return self._like_y(self._on_rows(X, self.networks.predict_members, axis=1))

    def vote(self, X: ArrayLike) -> NDArray[np.intp]:
        """The class that most members choose.

        A tie goes to the tied class with the largest average output.

        Parameters
        ----------
        X : (rows, columns) array
            Scaled as in training.

        Returns
        -------
        (rows,) array of int
            The index of an output, or 0 or 1 if there is only one.

        Examples
        --------
        >>> import vmse
        >>> X, y = [[-2], [-1], [1], [2]] * 10, [0, 0, 1, 1] * 10
        >>> bag = vmse.train_bag(X, y, random_state=0)
        >>> bag.vote([[-2], [2]]).tolist()
        [0, 1]
        """

        def count_votes(examples: Examples, rows: NDArray[np.int32]) -> NDArray[np.intp]:
            scores = self.networks.predict_members(examples, rows)
            if scores.shape[2] == 1:
                scores = np.concatenate([1 - scores, scores], axis=2)
            votes = (scores.argmax(axis=2)[..., None] == np.arange(scores.shape[2])).sum(axis=0)
            leads = votes == votes.max(axis=1, keepdims=True)
            return np.where(leads, scores.mean(axis=0), -np.inf).argmax(axis=1)

        return self._on_rows(X, count_votes)

    def _on_rows(
        self, X: ArrayLike, task: Callable[..., NDArray[Any]], axis: int = 0
    ) -> NDArray[Any]:
        inputs = _check_inputs(X)
        n_columns = self.networks.architecture.n_dense
        if inputs.shape[1] != n_columns:
            raise ValueError(f"X has {inputs.shape[1]} columns; the bag expects {n_columns}.")
        result = predict_in_blocks(task, Examples.of(inputs), self.networks.cost, self.n_jobs, axis)
        if not np.isfinite(result).all():
            raise ValueError("X holds values so large that the networks overflow float32.")
        return result

    def _like_y(self, outputs: Floats) -> Floats:
        return outputs[..., 0] if self.oob_prediction.ndim == 1 else outputs


def train_bag(
    X: ArrayLike,
    Y: ArrayLike,
    n_estimators: int = 15,
    hidden_layer_sizes: Sequence[int] | int = (6,),
    activation: str = "logistic",
    output: str = "logistic",
    nu: float = 0.0,
    sigma: ArrayLike = 0.0,
    lam: float = 1.0,
    learning_rate: float = 0.01,
    max_epochs: int = 500,
    tol: float | None = None,
    patience: int = 20,
    bootstrap: bool = True,
    n_jobs: int | None = -1,
    random_state: Seed = None,
) -> Bag:
    """Train a bag of networks by per-example backprop, with the VMSE cost and perturbed inputs.

    Parameters
    ----------
    X : (rows, columns) array
        Used as given, so standardise it first.
    Y : (rows,) or (rows, outputs) array
        In [0, 1] for a logistic output; one-hot rows or probabilities for softmax.
    n_estimators : int, default=15
        The number of members.
    hidden_layer_sizes : sequence of int, default=(6,)
        Units in each hidden layer; empty for none.
    activation : {"logistic", "tanh", "relu"}, default="logistic"
        The hidden units' activation.
    output : {"logistic", "identity", "softmax"}, default="logistic"
        The output units' activation. Softmax learns by cross-entropy, the others by squared error.
    nu : float, default=0.0
        The weight of the variance of the squared error in the cost.
    sigma : float or (columns,) array, default=0.0
        The standard deviation of the Gaussian noise added to the inputs, in the units of X.
    lam : float, default=1.0
        The weight of smoothness within that noise: 1 is plain noise injection.
    learning_rate : float, default=0.01
        The factor on each example's gradient.
    max_epochs : int, default=500
        The most passes that a member makes over its rows.
    tol : float or None, default=None
        If given, a member stops after `patience` epochs in a row that fail to lower its best MSE
        by this much.
    patience : int, default=20
        See `tol`.
    bootstrap : bool, default=True
        If False, every member trains on all rows.
    n_jobs : int or None, default=-1
        Threads, counted as in joblib. It never changes the result.
    random_state : int, NumPy generator or None, default=None
        A member depends only on this and on its index.

    Returns
    -------
    Bag
        The networks, their out-of-bag predictions and their errors in each epoch.

    Raises
    ------
    ValueError
        If an argument is invalid, or training diverges.

    Examples
    --------
    >>> import numpy as np
    >>> import vmse
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> y = X[:, 0] > X[:, 1]
    >>> bag = vmse.train_bag(X, y, nu=1.0, max_epochs=100, random_state=0)
    >>> bag
    <Bag of 15 2-6-1 networks, 100 epochs>
    >>> bool(np.mean((bag.oob_prediction > 0.5) == y) > 0.9)
    True
    """
    inputs = _check_inputs(X)
    check_option("output", output, ("logistic", "identity", "softmax"))
    targets = _check_targets(Y, len(inputs), output)
    n_rows, n_columns = inputs.shape
    examples = Examples.of(inputs, targets.reshape(n_rows, -1))
    architecture = Architecture(
        n_columns,
        check_layer_sizes(hidden_layer_sizes),
        targets.size // n_rows,
        check_option("activation", activation, PAPER_ACTIVATIONS),
        output,
        in_teams=True,
    )
    sigmas = check_sigma(sigma, n_columns).astype(np.float32)
    patience = check_count("patience", patience)
    rule = Rule(
        nu=check_number("nu", nu),
        lam=check_number("lam", lam, positive=True),
        sigma=sigmas if sigmas.any() else None,
        noise_sources=np.arange(n_columns, dtype=np.int32),
        tol=0.0 if tol is None else check_number("tol", tol),
        patience=0 if tol is None else patience,
    )
    rate = check_number("learning_rate", learning_rate, positive=True)
    max_epochs = check_count("max_epochs", max_epochs)

    seeds = draw_seeds(random_state, check_count("n_estimators", n_estimators))
    if check_flag("bootstrap", bootstrap):
        counts = draw_bootstraps(seeds, n_rows)
    else:
        counts = np.ones((len(seeds), n_rows), np.uint8)
    members = Members.start(architecture, seeds, counts, fan_in_limits(architecture))
    largest = max(1.0, float(examples.table.max()), -float(examples.table.min()))
    mse_limit = DIVERGED_MSE * (largest * max(1.0, lam)) ** 2
    rounds = (
        (np.full(min(max_epochs - epoch, EPOCHS_PER_ROUND), rate), False)
        for epoch in range(0, max_epochs, EPOCHS_PER_ROUND)
    )
    with Workers(n_jobs, examples) as workers:
        schedule = Schedule(members, rule, rounds, workers.count, mse_limit)
        workers.train([schedule])
    trained = schedule.trained
    if trained.diverged(mse_limit):
        settings = [f"learning_rate={learning_rate}"] + [f"nu={nu}"] * (nu > 0)
        settings += [f"lam={lam}", f"sigma={sigma!r}"] * bool(sigmas.any())
        raise ValueError(
            f"Training diverged with {', '.join(settings)}. Lower one of these, or standardise "
            "X and Y."
        )

    networks = Networks(architecture, trained.averaged)
    n_epochs = np.isfinite(trained.mse[:, :, 0]).sum(axis=1).max()
    history_shape = (len(seeds), n_epochs, *targets.shape[1:])
    return Bag(
        networks,
        counts,
        _predict_out_of_bag(networks, examples, counts, n_jobs).reshape(targets.shape),
        trained.mse[:, :n_epochs].reshape(history_shape),
        trained.vse[:, :n_epochs].reshape(history_shape),
        n_jobs and int(n_jobs),
    )


def _predict_out_of_bag(
    networks: Networks, examples: Examples, counts: Counts, n_jobs: int | None
) -> Floats:
    def of_block(examples: Examples, rows: NDArray[np.int32]) -> Floats:
        outputs = networks.predict_members(examples, rows)
        unseen = (np.flatnonzero(own == 0) for own in counts[:, rows[0] : rows[-1] + 1])
        guesses = (Guess(own, member[own]) for own, member in zip(unseen, outputs, strict=True))
        return average(guesses, outputs.shape[1:], np.float64)

    return predict_in_blocks(of_block, examples, networks.cost, n_jobs)


def _check_inputs(X: ArrayLike) -> Singles:
    inputs = check_numbers("X", X)
    if inputs.ndim != 2 or inputs.size == 0:
        raise ValueError(
            f"X must be 2-D, with at least one row and one column; got shape {inputs.shape}."
        )
    return inputs


def _check_targets(Y: ArrayLike, n_rows: int, output: str) -> Singles:
    targets = check_numbers("Y", Y)
    if targets.ndim not in (1, 2) or len(targets) != n_rows or targets.size == 0:
        raise ValueError(
            f"Y must have shape ({n_rows},) or ({n_rows}, outputs) to match the rows of X; "
            f"got shape {targets.shape}."
        )
    if output != "identity" and (targets.min() < 0 or targets.max() > 1):
        raise ValueError(
            f"Y must lie in [0, 1] for output={output!r}; use output='identity' for other values."
        )
    if output == "softmax" and (
        targets.size < 2 * n_rows or np.abs(targets.sum(axis=1) - 1).max() > 1e-3
    ):
        raise ValueError(
            "For output='softmax', Y needs a column for each class and rows that sum to 1."
        )
    return targets
