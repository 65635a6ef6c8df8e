"""Runs jobs on a Dask cluster, to each of whose workers the shared data travels once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

from distributed import WorkerPlugin, get_worker

from vmse._parallel import Job, carry_on


class _SharedData(WorkerPlugin):
    """Unlike a task's result, a plugin is never dropped as idle, and reaches new workers too."""

    def __init__(self, value: Any) -> None:
        self.name, self.value = f"vmse-{uuid4().hex}", value


@contextmanager
def cluster_map(backend: Any, shared: Any) -> Iterator[Callable[[list[Job]], list[Any]]]:
    """A function that runs jobs through joblib's Dask backend, with its submit options."""
    client, data = backend.client, _SharedData(shared)
    options = {**backend.submit_kwargs, "pure": False}

    def run(jobs: list[Job]) -> list[Any]:
        futures = [client.submit(_run_job, job, data.name, **options) for job in jobs]
        try:
            with backend.retrieval_context():
                return list(client.gather(futures))
        except BaseException:
            client.cancel(futures)
            raise

    client.register_plugin(data)
    try:
        yield run
    finally:
        client.unregister_worker_plugin(data.name)


def _run_job(job: Job, name: str) -> Any:
    data: Any = get_worker().plugins[name]
    return job(data.value, carry_on)
