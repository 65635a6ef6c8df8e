"""The kernel's sparse inputs against the NumPy twin, which takes them as a wide dense row."""

from dataclasses import replace

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from test_kernel import assert_follows, make_rule, start, train

from vmse._networks import Architecture, Examples, Networks

N_ROWS, N_SPARSE = 11, 45
ROWS = np.arange(N_ROWS, dtype=np.int32)


def make_rows(shape):
    """With empty rows, a full one, and one whose entries a narrower network does not read."""
    rng = np.random.default_rng(0)
    codes = rng.integers(3, size=(N_ROWS, shape.n_categorical)) + 3 * np.arange(shape.n_categorical)
    X = np.hstack([rng.uniform(-0.5, 0.5, (N_ROWS, shape.n_dense)), codes]).astype(np.float32)
    fills = np.array([0, 1, 0.4, 0, 0, 0.1, 0.3, 0.7, 0.05, 0.4, 0])[:, None]
    sparse = rng.normal(0, 0.4, (N_ROWS, N_SPARSE)) * (rng.random((N_ROWS, N_SPARSE)) < fills)
    sparse[3, -1] = 1
    labels, sparse = rng.integers(3, size=N_ROWS), sparse.astype(np.float32)
    return X, sparse, labels, Examples.of(X, labels[:, None], sparse=csr_array(sparse))


@pytest.mark.parametrize("hidden", [(), (16,), (32, 7), (150,)])
@pytest.mark.parametrize(
    ("n_dense", "hats", "n_codes", "n_sparse"), [(1, (), 0, N_SPARSE), (16, (3, 2), 2, 30)]
)
@pytest.mark.parametrize(
    ("settings", "extras"),
    [
        ((0, 0, 1), {}),
        ((0, 0, 1), {"sparse_limit": 0.5, "category_dropout": 0.3, "negligible": 0.3}),
        ((0.3, 0.05, 0.5), {"sparse_limit": 2.0, "category_dropout": 0.3, "snapshot_steps": 3}),
    ],
)
def test_entries_equal_a_wide_input(
    level, hidden, n_dense, hats, n_codes, n_sparse, settings, extras
):
    shape = Architecture(
        n_dense, hidden, 3, "relu", "softmax", hats, n_codes, 3 * n_codes, n_sparse=n_sparse
    )
    X, sparse, labels, examples = make_rows(shape)
    members, rng = start(shape, 3, N_ROWS), np.random.default_rng(1)
    members.term_rates[:] = rng.uniform(0, 2, members.term_rates.shape)
    members.sparse_rates[:] = rng.uniform(0, 2, members.sparse_rates.shape)
    rule, rates = make_rule(n_dense, *settings, clip=0.7, damping=1.0, **extras), [0.1, 0.05]

    trained = train(examples, members, rule, rates)

    for index in 0, 2:
        expected = reference.train(members, index, X, np.eye(3)[labels], rule, rates, sparse)
        assert_follows(trained, index, expected)
    networks = Networks(shape, trained.averaged)
    outputs = networks.predict_members(examples, ROWS)
    wide = np.hstack([[reference.expand(shape, x)[0] for x in X], sparse[:, :n_sparse]])
    wanted = [reference.forward(shape, *expected[:2], x)[0] for x in wide]
    assert_allclose(outputs[2], wanted, atol=2e-5)
    for row in ROWS[:, None]:
        assert_array_equal(networks.predict_members(examples.take(row), ROWS[:1]), outputs[:, row])


def test_sparse_inputs_cannot_be_left_out():
    shape = Architecture(2, (4,), 3, "relu", "softmax", n_sparse=N_SPARSE)
    examples, members = make_rows(shape)[-1], start(shape, 1, N_ROWS)
    for sparse in None, examples.sparse[:5]:
        lacking = replace(examples, sparse=sparse)
        with pytest.raises(ValueError, match="examples"):
            train(lacking, members, make_rule(2, 0, 0, 1), [0.1])
        with pytest.raises(ValueError, match="examples"):
            Networks(shape, members.weights).predict(lacking, ROWS)
