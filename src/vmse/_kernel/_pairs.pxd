"""One pass over a matrix that applies two examples' updates, and then sums it for two more.

A core stores a vector more slowly than it does two multiply-adds, so this halves the main cost.
"""

from vmse._kernel._layouts cimport MEMBERS, Layout, Matrix, factor_at
from vmse._kernel._vec cimport LANES, multiply_add, vec


cdef struct Pairs:
    # Row i += changes[n][i] * deltas[n]. Then sums[n] is the sum of factors[n][i] * row i.
    const vec* changes[2]
    const vec* deltas[2]
    const vec* factors[2]
    vec* sums[2]
    vec* bias  # One more row, whose changes and factors are 1.


cdef inline void sweep_pairs_block(
    Matrix m, Pairs v, Py_ssize_t start, int width, Layout layout
) noexcept nogil:
    cdef vec[2][6] sums, deltas
    cdef vec[6] weights
    cdef vec* row = <vec*>m.weights + start
    cdef vec factor
    cdef Py_ssize_t i, stride = <size_t>m.stride // LANES
    cdef int n, k
    if layout == MEMBERS:
        # A team's blocks are stored one after another. Strided, they ran at half the speed.
        row, stride = <vec*>m.weights + start * m.n_rows, width
    for k in range(width):
        deltas[0][k], deltas[1][k] = v.deltas[0][start + k], v.deltas[1][start + k]
        sums[0][k] = sums[1][k] = v.bias[start + k] + deltas[0][k] + deltas[1][k]
        v.bias[start + k] = sums[0][k]
    for i in range(m.n_rows):
        for k in range(width):
            weights[k] = row[k]
        for n in range(2):
            factor = factor_at(v.changes[n], i, layout)
            for k in range(width):
                weights[k] = multiply_add(factor, deltas[n][k], weights[k])
        for n in range(2):
            factor = factor_at(v.factors[n], i, layout)
            for k in range(width):
                sums[n][k] = multiply_add(factor, weights[k], sums[n][k])
        for k in range(width):
            row[k] = weights[k]
        row += stride
    for n in range(2):
        for k in range(width):
            v.sums[n][start + k] = sums[n][k]


cdef inline Py_ssize_t pairs_width(Py_ssize_t n_vecs) noexcept nogil:
    """How many of `n_vecs` to take. Each needs five registers, and only AVX-512 has 32."""
    cdef Py_ssize_t widest = 6 if LANES == 16 else 3
    return n_vecs if n_vecs <= widest else min(widest, (n_vecs + 1) >> 1)


cdef inline void sweep_pairs(Matrix m, Pairs v, Layout layout) noexcept nogil:
    cdef Py_ssize_t at = 0, width
    while at < m.n_vecs:
        width = pairs_width(m.n_vecs - at)
        # Each branch compiles the block for a constant width, so that it unrolls.
        if width == 1:
            sweep_pairs_block(m, v, at, 1, layout)
        elif width == 2:
            sweep_pairs_block(m, v, at, 2, layout)
        elif width == 3:
            sweep_pairs_block(m, v, at, 3, layout)
        elif width == 4:
            sweep_pairs_block(m, v, at, 4, layout)
        elif width == 5:
            sweep_pairs_block(m, v, at, 5, layout)
        elif width == 6:
            sweep_pairs_block(m, v, at, 6, layout)
        at += width
