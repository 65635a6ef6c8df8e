"""`max_time`, on a pretend machine whose clock only training moves."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

import vmse
from vmse._estimators import _time_limit
from vmse._training import _deadline, _pacing
from vmse._training._network_learner import NetworkLearner
from vmse._training._smoother_learner import SmootherLearner


class Machine:
    def __init__(self):
        self.now, self.speed = 0.0, 1e8

    def charging(self, next_jobs):
        def charged(learner):
            jobs = next_jobs(learner)
            return [self._paid(job, learner.next_work / len(jobs)) for job in jobs]

        return charged

    def _paid(self, job, work):
        def run(*arguments):
            self.now += work / self.speed
            return job(*arguments)

        return run


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    for module in _deadline, _pacing, _time_limit:
        monkeypatch.setattr(module, "perf_counter", lambda: machine.now)
    for kind in NetworkLearner, SmootherLearner:
        monkeypatch.setattr(kind, "next_jobs", machine.charging(kind.next_jobs))
    monkeypatch.setattr(_pacing, "PROBE_WORK", 1e6)
    return machine


def table(n_rows, n_columns=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    return X, X[:, 0] + np.abs(X[:, 1]) + 0.4 * rng.normal(size=n_rows)


def regressor(effort="standard", **settings):
    return vmse.VMSERegressor(effort, n_jobs=1, random_state=0, **settings)


@pytest.mark.parametrize("effort", ["fast", "standard", "thorough"])
@pytest.mark.parametrize("limit", [2, 8, 40])
def test_a_fit_keeps_its_limit_and_is_calibrated(machine, effort, limit):
    model = regressor(effort, max_time=limit).fit(*table(2000))
    assert machine.now <= 1.15 * limit
    X, y = table(3000, seed=1)
    assert model.score(X, y) > 0.85  # The noise allows 0.895.
    low, high = model.predict_interval(X).T
    assert 0.87 < np.mean((low <= y) & (y <= high)) < 0.94


def test_more_time_is_used(machine):
    counts = []
    for limit in 2, 30, 150:
        start = machine.now
        model = regressor(max_time=limit).fit(*table(2000))
        assert machine.now - start > 0.2 * limit
        counts.append(sum(report.n_estimators for report in model.recipes_))
    assert counts[0] < counts[1] < counts[2]


@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_a_generous_limit_changes_nothing(machine, effort):
    X, y = table(600)
    limited, free = (regressor(effort, max_time=limit).fit(X, y) for limit in (1e5, None))
    assert_array_equal(limited.predict(X), free.predict(X))
    assert_array_equal(limited.predict_interval(X), free.predict_interval(X))


def test_a_machine_that_slows_down_still_keeps_the_limit(machine, monkeypatch):
    record = NetworkLearner.record

    def slowing(learner, results):
        machine.speed = 4e7
        record(learner, results)

    monkeypatch.setattr(NetworkLearner, "record", slowing)
    regressor(max_time=60).fit(*table(2000))
    assert machine.now <= 1.15 * 60


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, pl.DataFrame, csr_array])
def test_a_table_too_long_for_the_limit_is_sampled(machine, container):
    X, y = table(60_000)
    order = np.argsort(X[:, 0])  # The first rows would be no fair sample.
    X, y = X[order], y[order]
    model = regressor(max_time=8).fit(container(X), y, groups=np.arange(len(y)) // 3)
    assert machine.now <= 1.15 * 8
    is_used = np.isfinite(model.oob_prediction_)
    assert 1000 < is_used.sum() < 30_000
    assert np.corrcoef(model.oob_prediction_[is_used], y[is_used])[0, 1] > 0.9
    assert model.score(container(X), y) > 0.85


def test_a_sample_keeps_a_rare_class_and_its_true_rate(machine):
    X, y = table(60_000)
    labels = (y > 1).astype(int)
    labels[:12] = 2
    model = vmse.VMSEClassifier(max_time=4, n_jobs=1, random_state=0).fit(X, labels)
    is_used = np.isfinite(model.oob_prediction_[:, 0])
    assert is_used[:12].all()
    assert is_used.mean() < 0.2
    assert model.predict_proba(X)[:, 2].mean() < 4 * 12 / 60_000


def test_a_wide_table_keeps_its_marked_columns(machine):
    X, y = table(6000, 70)
    X[:, -1] = codes = np.arange(len(y)) % 5
    y = y + 3 * (codes == 2)
    model = regressor(max_time=8, categorical_features=[69]).fit(X, y)
    assert machine.now <= 1.15 * 8
    assert model.score(X, y) > 0.8


def test_a_long_validation_set_and_a_forecast_keep_the_limit(machine):
    X, y = table(9000)
    X = pd.DataFrame(X).add_prefix("x").assign(when=pd.date_range("2020", "2023", len(y)))
    y = y + np.linspace(0, 3, len(y))
    for validation in {}, {"X_val": X[3000:], "y_val": y[3000:]}:
        start = machine.now
        model = regressor(max_time=30).fit(X[:3000], y[:3000], **validation)
        assert machine.now - start <= 1.15 * 30
        assert model.score(X[3000:4000], y[3000:4000]) > 0.7


def test_a_limit_that_nothing_could_keep_still_gives_a_model():
    X, y = table(5000)
    assert regressor(max_time=1e-6).fit(X, y).score(X, y) > 0.2


@pytest.mark.parametrize("limit", [0, -1, np.nan, "2", True])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises((TypeError, ValueError), match="max_time"):
        regressor(max_time=limit).fit(*table(50))
