"""Runs jobs on threads, or on the Dask cluster that joblib is configured with."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import islice
from numbers import Integral
from typing import Any, Protocol, Self

from joblib.parallel import SequentialBackend, ThreadingBackend, get_active_backend
from threadpoolctl import ThreadpoolController

# Called every few tens of milliseconds during long work. It raises to end that work.
Poll = Callable[[], None]
# Called with the workers' shared data and a poll. It changes neither, so it can be run again.
Job = Callable[[Any, Poll], Any]
# Waiting in short spells lets Ctrl-C through on Windows too.
WAIT_SECONDS = 0.1


def check_n_jobs(n_jobs: object) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or an integer other than 0; got {n_jobs!r}.")


def carry_on() -> None:
    """A poll for jobs that nobody cancels. Entering it also runs Python's signal handlers."""


class Trainee(Protocol):
    """Something that trains in rounds of independent jobs."""

    def next_jobs(self) -> Sequence[Job]:
        """The jobs of its next round, or none once it has finished."""

    def record(self, results: list[Any]) -> None:
        """Takes in what those jobs returned."""


class Workers:
    """Runs jobs on `shared`, where joblib's configuration says, within a `with` block.

    `joblib.Parallel` looks for results only every 10 ms, which is longer than most rounds.
    """

    def __init__(self, n_jobs: int | None, shared: Any, local: bool = False) -> None:
        check_n_jobs(n_jobs)
        self._shared = shared
        self._cancelled = threading.Event()
        self._backend, configured_jobs = get_active_backend(prefer="threads")
        self._on_cluster = hasattr(self._backend, "client") and not local and n_jobs != 1
        if self._on_cluster:
            self.count: int = self._backend.effective_n_jobs(n_jobs)
        else:
            self.count = _count_threads(self._backend, n_jobs or configured_jobs or 1)

    def __enter__(self) -> Self:
        self._resources = ExitStack()
        self._map: Callable[[list[Job]], list[Any]] = self._map_here
        if self._on_cluster:
            from vmse._cluster import cluster_map

            self._map = self._resources.enter_context(cluster_map(self._backend, self._shared))
        elif self.count > 1:
            self._threads = self._resources.enter_context(ThreadPoolExecutor(self.count))
        return self

    def __exit__(self, *_: object) -> None:
        self._cancelled.set()
        self._resources.close()

    def map(self, jobs: Iterable[Job]) -> list[Any]:
        return self._map(list(jobs))

    def train(
        self, trainees: Sequence[Trainee], after_round: Callable[[], None] = carry_on
    ) -> None:
        """Takes `trainees` through their rounds side by side, until all have finished."""
        while turns := [(trainee, jobs) for trainee in trainees if (jobs := trainee.next_jobs())]:
            results = iter(self.map(job for _, jobs in turns for job in jobs))
            for trainee, jobs in turns:
                trainee.record(list(islice(results, len(jobs))))
            after_round()

    def _map_here(self, jobs: list[Job]) -> list[Any]:
        if self.count == 1 or len(jobs) == 1:
            return [job(self._shared, carry_on) for job in jobs]
        futures = [self._threads.submit(self._run, job) for job in jobs]
        while wait(futures, WAIT_SECONDS).not_done:
            pass
        return [future.result() for future in futures]

    def _run(self, job: Job) -> Any:
        self._poll()
        return job(self._shared, self._poll)

    def _poll(self) -> None:
        if self._cancelled.is_set():
            raise CancelledError


def _count_threads(backend: Any, n_jobs: int) -> int:
    if isinstance(backend, SequentialBackend) or (n_jobs < 0 and _is_dask_task()):
        return 1
    if n_jobs < 0 and backend.nesting_level:
        # Inside another parallel loop: take the share that joblib gives to each process.
        share = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        is_process = threading.current_thread() is threading.main_thread()
        return max(int(share), 1) if is_process and share.isdecimal() else 1
    return int(ThreadingBackend().effective_n_jobs(n_jobs))


def _is_dask_task() -> bool:
    """A Dask worker gives each task one of its threads."""
    with suppress(KeyError, ValueError):
        return sys.modules["distributed"].get_worker() is not None
    return False


class _OneBlasThread:
    """Keeps BLAS from changing a result with its thread count, or competing with ours.

    The limit belongs to the process, so it lasts from the first thread in to the last one out.
    """

    def __init__(self) -> None:
        self._lock, self._n_users = threading.Lock(), 0

    @cached_property
    def _controller(self) -> ThreadpoolController:
        return ThreadpoolController()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            self._n_users += 1
            if self._n_users == 1:
                self._limit = self._controller.limit(limits=1, user_api="blas")
        try:
            yield
        finally:
            with self._lock:
                self._n_users -= 1
                if not self._n_users:
                    self._limit.restore_original_limits()


one_blas_thread = _OneBlasThread()


def rows_per_block(cost_per_row: int) -> int:
    """Rows that take some milliseconds: little enough to interrupt, or to hold in memory."""
    return min(max(200_000_000 // cost_per_row, 64), 8192)
