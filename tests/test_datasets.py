import numpy as np

from vmse.datasets import load_motorcycle


def test_motorcycle_data_match_the_summary_of_r_mass():
    X, y = load_motorcycle()
    assert X.shape == (133, 1)
    assert y.shape == (133,)
    assert (X.min(), X.max(), y.min(), y.max()) == (2.4, 57.6, -134.0, 75.0)
    np.testing.assert_allclose([X.mean(), y.mean()], [25.18, -25.55], atol=0.005)


def test_each_call_returns_fresh_arrays():
    load_motorcycle()[1][:] = 0
    assert load_motorcycle()[1].min() == -134.0
