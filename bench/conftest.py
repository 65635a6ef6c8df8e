"""Runs the timings on one BLAS thread, and with --record keeps them in bench/results."""

import pytest
from results import write_results
from threadpoolctl import threadpool_limits

RECORDED = []


def pytest_addoption(parser):
    parser.addoption("--record", metavar="NAME", help="write the timings to results/NAME.csv")


@pytest.fixture(autouse=True)
def one_blas_thread_and_a_record(benchmark):
    with threadpool_limits(1):
        yield
    if benchmark.stats:
        seconds = benchmark.stats.stats.min
        RECORDED.append({"group": benchmark.group, "seconds": seconds, **benchmark.extra_info})


def pytest_sessionfinish(session):
    if name := session.config.getoption("--record"):
        write_results(name, RECORDED)
