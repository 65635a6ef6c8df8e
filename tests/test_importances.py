import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectFromModel

import vmse

EFFORTS = pytest.mark.parametrize("effort", ["fast", "standard"])


@EFFORTS
def test_shares_follow_the_variance_of_independent_terms(effort):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 6))
    slopes = np.array([0, 3, 0, 2, 1, 0])
    model = vmse.VMSERegressor(effort, random_state=0).fit(X, X @ slopes + rng.normal(size=3000))
    slack = 0.12 if effort == "fast" else 0.05  # Fast can spare only a small sample.
    np.testing.assert_allclose(model.feature_importances_, slopes**2 / 14, atol=slack)
    assert model.feature_importances_.sum() == pytest.approx(1)


@EFFORTS
def test_columns_that_matter_only_in_pairs_come_first(effort):
    X = np.random.default_rng(0).normal(size=(2000, 10))
    model = vmse.VMSEClassifier(effort, random_state=0).fit(X, X[:, 3] * X[:, 7] > 0)
    assert model.feature_importances_[[3, 7]].min() > 0.4


@pytest.mark.filterwarnings("ignore:.*identifier")
def test_columns_that_can_only_be_memorised_score_about_nothing():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "serial": np.arange(1500),
            "name": [f"n{row}" for row in range(1500)],
            "household": rng.integers(300, size=1500).astype(str).astype(object) + "h",
            "constant": 1.0,
            "kind": rng.choice(list("abc"), 1500),
        }
    )
    y = 2.0 * (X.kind == "a") + rng.normal(size=1500)
    importances = vmse.VMSERegressor(random_state=0).fit(X, y).feature_importances_
    assert importances[-1] > 0.97
    assert importances[1] == importances[3] == 0


def test_a_wide_table_is_narrowed_by_select_from_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 300))
    y = X[:, 10] + X[:, 150] ** 2 - X[:, 299]
    selector = SelectFromModel(vmse.VMSERegressor("fast", random_state=0), threshold=0.02)
    assert selector.fit(X, y).get_support(indices=True).tolist() == [10, 150, 299]


def test_they_need_a_fit_and_survive_a_file(tmp_path):
    model = vmse.VMSERegressor("fast")
    with pytest.raises(NotFittedError):
        _ = model.feature_importances_
    X = np.random.default_rng(0).normal(size=(100, 3))
    vmse.save(model.fit(X, X[:, 0]), tmp_path / "model.vmse")
    loaded = vmse.load(tmp_path / "model.vmse")
    np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)
