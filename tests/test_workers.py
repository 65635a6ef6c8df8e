"""Threads, interruption and clusters."""

import os
import signal
import subprocess
import sys
import threading

import joblib
import numpy as np
import pytest
from joblib.parallel import ThreadingBackend
from numpy.testing import assert_array_equal

import vmse
from vmse import _parallel
from vmse._training._problem import Problem

rng = np.random.default_rng(0)
X = rng.normal(size=(2000, 5))
y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]


@pytest.fixture
def ctrl_c_is_heard():
    """A process started in the background of a script inherits an ignored SIGINT."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("ctrl_c_is_heard")
@pytest.mark.skipif(os.name == "nt", reason="sends itself a POSIX signal")
@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("use_estimator", [False, True])
def test_ctrl_c_ends_training_and_its_threads(n_jobs, use_estimator):
    endless = {"hidden_layer_sizes": (700, 700), "n_estimators": 200, "n_jobs": n_jobs}
    model, threads_before = vmse.VMSERegressor(**endless), set(threading.enumerate())
    fit = model.fit if use_estimator else lambda X, y: vmse.train_bag(X, 1 * (y > 0), **endless)
    threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        fit(X, y)
    for thread in set(threading.enumerate()) - threads_before:
        thread.join(30)
        assert not thread.is_alive()
    assert not [name for name in vars(model) if name.endswith("_")]


def threads_for(n_jobs):
    with _parallel.Workers(n_jobs, None) as workers:
        return workers.count


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_an_outer_parallel_loop_is_not_oversubscribed(backend):
    outer = joblib.Parallel(max(2, joblib.cpu_count()), backend=backend)
    assert outer(joblib.delayed(threads_for)(n) for n in (-1, 3)) == [1, 3]
    assert threads_for(-1) == joblib.cpu_count()


def test_a_sequential_backend_gets_no_threads():
    with joblib.parallel_config(backend="sequential"):
        assert [threads_for(n) for n in (-1, 3, None)] == [1, 1, 1]


@pytest.mark.parametrize(("value", "wanted"), [("", 1), ("2,1", 2), (" 3", 3), ("0", 1)])
def test_a_process_takes_its_share_however_that_is_spelled(value, wanted, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    with joblib.parallel_config(backend=ThreadingBackend(nesting_level=1)):
        assert threads_for(-1) == wanted


def test_a_quiet_fit_never_imports_the_bar_that_warns_in_notebooks():
    code = "import sys, vmse; vmse.VMSERegressor; sys.exit('tqdm.auto' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.fixture
def client():
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def fit_both():
    model = vmse.VMSERegressor(max_epochs=8, random_state=0).fit(X, y)
    bag = vmse.train_bag(X, y, 40, output="identity", max_epochs=5, random_state=0)
    return np.column_stack([model.predict_interval(X), model.oob_prediction_, bag.predict(X)])


def test_a_dask_fit_equals_the_threaded_fit_and_sends_the_data_once(client, monkeypatch):
    wanted, sent = fit_both(), []

    def noting_each_trip(problem):
        sent.append(problem)
        return vars(problem)

    monkeypatch.setattr(Problem, "__getstate__", noting_each_trip, raising=False)
    with joblib.parallel_config(backend="dask"):
        assert_array_equal(fit_both(), wanted)
    assert 1 <= len(sent) <= 2  # Dask pickles a task's arguments twice before sending them.
    tasks_run = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert min(tasks_run.values()) > 3


@pytest.mark.parametrize("which", [0, 1])
def test_a_dask_fit_survives_the_loss_of_a_worker(client, monkeypatch, which):
    wanted, real_map, rounds = fit_both(), _parallel.Workers.map, []
    victim = list(client.run(os.getpid).values())[which]

    def map_and_end_a_worker(workers, jobs):
        rounds.append(jobs)
        if len(rounds) == 4:
            threading.Timer(0.005, os.kill, (victim, signal.SIGTERM)).start()
        return real_map(workers, jobs)

    monkeypatch.setattr(_parallel.Workers, "map", map_and_end_a_worker)
    with joblib.parallel_config(backend="dask"):
        assert_array_equal(fit_both(), wanted)
    assert victim not in client.run(os.getpid).values()


def test_a_dask_task_keeps_to_its_one_thread(client):
    def count():
        with _parallel.Workers(-1, None) as workers:
            return workers.count

    assert client.submit(count).result() == 1


def test_dask_obeys_submit_options_and_no_worker_drops_or_keeps_the_table(client):
    def where(shared, poll):
        return os.getpid(), id(shared)

    address, pid = next(iter(client.run(os.getpid).items()))
    with (
        joblib.parallel_config(backend="dask", workers=[address]),
        _parallel.Workers(-1, X) as workers,
    ):
        before = workers.map([where] * 4)
        client.amm.run_once()
        assert set(before + workers.map([where] * 4)) == {(pid, before[0][1])}
    plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
    assert "vmse" not in str(plugins)
