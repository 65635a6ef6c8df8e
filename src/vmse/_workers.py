"""Runs tasks on joblib's threads, or on the Dask cluster that joblib is configured with."""

import os
import threading
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from functools import partial
from numbers import Integral
from typing import Any, Self, TypeVar

from joblib.parallel import ThreadingBackend, get_active_backend

Result = TypeVar("Result")
# Waiting in short spells lets Ctrl-C through on Windows too.
WAIT_SECONDS = 0.1


def check_n_jobs(n_jobs: object) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or an integer other than 0; got {n_jobs!r}.")


def carry_on() -> None:
    """A poll for tasks that nobody cancels. Entering it also runs Python's signal handlers."""


class Workers:
    """Calls `task(shared, poll, *job)` for many jobs. Tasks must not change `shared`.

    This drives joblib's backend directly, because `joblib.Parallel` looks for results only every
    10 ms, which is longer than most rounds of training.
    """

    def __init__(self, n_jobs: int | None, shared: Any, local: bool = False) -> None:
        check_n_jobs(n_jobs)
        self._shared = shared
        self._cancelled = threading.Event()
        self._pending: list[Any] = []
        self._threads = ThreadingBackend()
        self._backend, configured_jobs = get_active_backend(prefer="threads")
        self._client = None if local or n_jobs == 1 else getattr(self._backend, "client", None)
        if self._client is not None:
            self.count: int = self._backend.effective_n_jobs(n_jobs)
            # As a task's result, unlike scattered data, this outlives the workers that hold it.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                self._shared = self._client.submit(_hold, shared, pure=False)
            return
        n_jobs = n_jobs or configured_jobs or 1
        if n_jobs < 0 and self._backend.nesting_level:
            # Inside another parallel loop: take the share that joblib gives to each process.
            is_process = threading.current_thread() is threading.main_thread()
            n_jobs = int(os.environ.get("OMP_NUM_THREADS", 1)) if is_process else 1
        self.count = self._threads.effective_n_jobs(n_jobs)
        if self.count > 1:
            self._threads.configure(self.count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cancelled.set()
        if self._client is not None:
            self._client.cancel([*self._pending, self._shared])
            return
        for task in self._pending:
            task.wait()
        self._threads.terminate()

    def _poll(self) -> None:
        if self._cancelled.is_set():
            raise CancelledError

    def map(self, task: Callable[..., Result], jobs: Iterable[tuple[Any, ...]]) -> list[Result]:
        jobs = list(jobs)
        if self._client is not None:
            self._pending = [
                self._client.submit(task, self._shared, carry_on, *job, pure=False) for job in jobs
            ]
            with self._backend.retrieval_context():
                return self._client.gather(self._pending)
        if self.count == 1 or len(jobs) == 1:
            return [task(self._shared, carry_on, *job) for job in jobs]
        self._pending = [
            self._threads.submit(partial(task, self._shared, self._poll, *job)) for job in jobs
        ]
        results = []
        for pending in self._pending:
            while not pending.ready():
                pending.wait(WAIT_SECONDS)
            results.append(self._threads.retrieve_result_callback(pending.get()))
        return results


def _hold(shared: Result) -> Result:
    return shared


def rows_per_block(cost_per_row: int) -> int:
    """Rows that take some milliseconds: little enough to interrupt, or to hold in memory."""
    return min(max(200_000_000 // cost_per_row, 64), 8192)
