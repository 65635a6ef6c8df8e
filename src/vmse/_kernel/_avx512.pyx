"""The kernel, built with the avx512 flags in setup.py."""

include "../_core.pyx"
