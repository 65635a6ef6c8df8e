# Checks of arguments, and aligned buffers. Part of _core.pyx.

from vmse._kernel._vec cimport SCRATCH_BLOCK

import numpy as np

cdef enum:
    # Stored rows are padded to this many floats on every CPU level.
    PADDING = 16


cdef require(bint holds, str argument):
    if not holds:
        raise ValueError(f"The kernel's argument '{argument}' does not fit the architecture.")


cdef const float[:, ::1] readable(examples, Py_ssize_t n_columns):
    """The examples' values, if each row has these columns and can be read in whole vectors."""
    cdef const float[:, ::1] values = examples.values
    cdef Py_ssize_t n_spare_rows = values.shape[0] - examples.n_rows
    require(values.shape[1] >= n_columns and n_spare_rows * values.shape[1] >= PADDING, "examples")
    return values


cdef inline Py_ssize_t round_up(Py_ssize_t n, Py_ssize_t multiple) noexcept nogil:
    return (n + multiple - 1) // multiple * multiple


cdef inline float* on_cache_line(void* memory) noexcept nogil:
    """The first such place in `memory`, which needs PADDING floats to spare."""
    return <float*>(<char*>memory + (-<size_t>memory) % (PADDING * sizeof(float)))


cdef class Memory:
    """Hands out zeros that start on a cache line, and keeps them for as long as it lives."""

    cdef list blocks
    cdef float* unused
    cdef Py_ssize_t n_unused

    def __cinit__(self):
        self.blocks = []

    cdef float* take(self, Py_ssize_t n_floats) except NULL:
        cdef float[::1] block
        n_floats = round_up(max(n_floats, 1), PADDING)
        if n_floats > self.n_unused:
            self.n_unused = max(n_floats, SCRATCH_BLOCK)
            block = np.zeros(self.n_unused + PADDING, np.float32)
            self.blocks.append(block.base)
            self.unused = on_cache_line(&block[0])
        self.n_unused -= n_floats
        self.unused += n_floats
        return self.unused - n_floats
