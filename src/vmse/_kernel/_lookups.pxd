"""How ranks and category codes choose their rows of the first layer."""

from vmse._kernel._math cimport clamp
from vmse._kernel._vec cimport splat, splat_bits, to_integer, uvec, vec


cdef inline vec rank_as_share(vec rank) noexcept nogil:
    """From [-0.5, 0.5] to [0, 1), so that any number of cells holds it."""
    return clamp(rank + splat(0.5), 0, 0.9999999)


cdef inline uvec category_rows(vec codes, Py_ssize_t first_row, Py_ssize_t n_rows) noexcept nogil:
    """Whatever the codes are, these rows exist."""
    return to_integer(clamp(codes, 0, n_rows - 1)) + splat_bits(first_row)
