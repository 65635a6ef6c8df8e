"""The kernel, built with the avx2 flags in setup.py."""

include "../_core.pyx"
