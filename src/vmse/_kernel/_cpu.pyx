"""Asks what the CPU and the OS can run. Built with baseline flags, so it imports anywhere."""

cdef extern from "<_vec.h>":
    bint cpu_runs_avx2()
    bint cpu_runs_avx512()


def runnable_levels():
    """The CPU levels that can run here, slowest first."""
    return ["baseline"] + ["avx2"] * cpu_runs_avx2() + ["avx512"] * cpu_runs_avx512()
