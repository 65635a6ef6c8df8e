"""The examples in the docstrings of the smoother, the plots and the data sets."""

import doctest

import matplotlib.pyplot as plt
import pytest

import vmse

SUBJECTS = [vmse.KernelSmoother, vmse.CompiledSmoother, vmse.plot, vmse.datasets]


@pytest.mark.parametrize("subject", SUBJECTS, ids=lambda subject: subject.__name__)
def test_examples_give_what_they_show(subject):
    plt.switch_backend("agg")
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(
        subject, module=False if callable(subject) else None
    ):
        runner.run(example)
    plt.close("all")
    assert runner.tries
    assert not runner.failures
