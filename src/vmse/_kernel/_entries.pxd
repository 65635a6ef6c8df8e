"""The non-zero entries of sparse inputs. Each adds its value times a row of the first layer."""

from libc.stdint cimport int32_t, int64_t, uint32_t

from vmse._kernel._layouts cimport Matrix
from vmse._kernel._vec cimport LANES, multiply_add, prefetch, splat, vec


cdef struct Entries:
    # Compressed sparse rows.
    const int64_t* starts
    const uint32_t* inputs
    const float* values
    uint32_t n_read  # The network has rows for so many inputs, and ignores later ones.


cdef inline void prefetch_entries(const Entries* entries, const int32_t* rows) noexcept nogil:
    """For the second of `rows`, and a step earlier what is needed to find them."""
    cdef int64_t i
    prefetch(entries.starts + rows[2])
    for i in range(entries.starts[rows[1]], entries.starts[rows[1] + 1] + 15, 16):
        prefetch(entries.inputs + i)
        prefetch(entries.values + i)


cdef inline void add_entries_block(
    const Entries* entries, int32_t row, Matrix m, Py_ssize_t start, int width, vec* out
) noexcept nogil:
    cdef vec[4] sums
    cdef const vec* weights
    cdef int64_t i
    cdef int k
    for k in range(width):
        sums[k] = out[start + k]
    for i in range(entries.starts[row], entries.starts[row + 1]):
        if entries.inputs[i] < entries.n_read:
            weights = <const vec*>(m.weights + entries.inputs[i] * m.stride + start * LANES)
            for k in range(width):
                sums[k] = multiply_add(splat(entries.values[i]), weights[k], sums[k])
    for k in range(width):
        out[start + k] = sums[k]


cdef inline void add_entries(
    const Entries* entries, int32_t row, Matrix m, vec* out
) noexcept nogil:
    """Adds one row's entries times their rows of `m`."""
    cdef Py_ssize_t at = 0
    while at + 4 <= m.n_vecs:
        add_entries_block(entries, row, m, at, 4, out)
        at += 4
    if at + 2 <= m.n_vecs:
        add_entries_block(entries, row, m, at, 2, out)
        at += 2
    if at < m.n_vecs:
        add_entries_block(entries, row, m, at, 1, out)
