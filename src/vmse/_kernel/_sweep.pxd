"""One pass over a matrix's rows, which sums them, updates them, or does both."""

from libc.stdint cimport uint32_t

from vmse._kernel._layouts cimport UNITS, Layout, Matrix, factor_at
from vmse._kernel._vec cimport LANES, multiply_add, splat, vec


# To sum is out = the sum of factors[i] * row i. To update is row i += changes[i] * delta.
# UPDATE_THEN_SUM takes only looked-up rows, which may differ between the two.
cdef enum Sweep:
    SUM, UPDATE, UPDATE_THEN_SUM, SUM_THEN_UPDATE


cdef struct Terms:
    # A value for each of the matrix's own rows, and then for each row that is looked up.
    vec* values
    uint32_t* offsets  # Where those rows start, in floats. All lanes look up the same rows.
    Py_ssize_t count


cdef struct Operands:
    const Terms* factors
    const Terms* changes
    const vec* delta
    vec* finish  # Added to the sum, or for SUM_THEN_UPDATE multiplied with it.
    vec* out


cdef inline void visit_row(
    float* start, Py_ssize_t i, const vec* factors, const vec* changes, const vec* deltas,
    vec* sums, int width, Sweep kind, Layout layout,
) noexcept nogil:
    cdef vec* row = <vec*>start
    cdef vec weight, change = splat(0), factor = splat(0)
    cdef int k
    if kind != SUM:
        change = factor_at(changes, i, layout)
    if kind != UPDATE:
        factor = factor_at(factors, i, layout)
    for k in range(width):
        weight = row[k]
        if kind != UPDATE:
            sums[k] = multiply_add(factor, weight, sums[k])
        if kind != SUM:
            row[k] = multiply_add(change, deltas[k], weight)


cdef inline int rows_at_once(int width, Sweep kind) noexcept nogil:
    """Narrow blocks keep several sums, or each multiply-add would wait for the last."""
    return 1 if width > (4 if kind == SUM else 3) else 2 if width > 2 else 4


cdef inline void visit_rows(
    Matrix m, const uint32_t* offsets, bint looks_up, Py_ssize_t i, Py_ssize_t stop,
    const vec* factors, const vec* changes, const vec* deltas, vec* sums,
    int width, Sweep kind, Layout layout,
) noexcept nogil:
    cdef int j, depth = rows_at_once(width, kind)
    cdef float* row = m.weights
    while i + depth <= stop:
        for j in range(depth):
            visit_row(m.weights + offsets[i + j] if looks_up else row, i + j,
                      factors, changes, deltas, sums + j * width, width, kind, layout)
            row += m.stride
        i += depth
    for j in range(depth - 1):
        if i + j < stop:
            visit_row(m.weights + offsets[i + j] if looks_up else row, i + j,
                      factors, changes, deltas, sums + j * width, width, kind, layout)
            row += m.stride


cdef inline void sweep_block(
    Matrix m, Operands v, Py_ssize_t start, int width, Sweep kind, Layout layout
) noexcept nogil:
    """`sweep` on `width` vectors of each row, held in registers."""
    cdef vec[8] sums, deltas
    cdef Terms factors = v.factors[0], changes = v.changes[0]
    cdef Sweep visit = SUM if kind == UPDATE_THEN_SUM else kind
    cdef bint looks_up = layout == UNITS and factors.count > m.n_rows
    cdef int k
    m.weights += start * LANES
    for k in range(8):
        sums[k] = deltas[k] = splat(0)
    for k in range(width):
        if kind != SUM:
            deltas[k] = v.delta[start + k]
        if visit == SUM:
            sums[k] = v.finish[start + k]
    if looks_up and kind == UPDATE_THEN_SUM:
        visit_rows(m, changes.offsets, True, 0, changes.count, NULL, changes.values, deltas, sums,
                   width, UPDATE, layout)
    visit_rows(m, NULL, False, 0, m.n_rows, factors.values, changes.values, deltas, sums,
               width, visit, layout)
    if looks_up:
        visit_rows(m, factors.offsets, True, m.n_rows, factors.count, factors.values,
                   changes.values, deltas, sums, width, visit, layout)
    for k in range(width):
        if rows_at_once(width, visit) > 1:
            sums[k] = sums[k] + sums[width + k]
        if rows_at_once(width, visit) > 2:
            sums[k] = sums[k] + (sums[2 * width + k] + sums[3 * width + k])
        v.out[start + k] = sums[k] * v.finish[start + k] if kind == SUM_THEN_UPDATE else sums[k]


cdef inline Py_ssize_t block_width(Py_ssize_t n_vecs, bint does_both) noexcept nogil:
    """How many of `n_vecs` to take. To sum and update needs two registers for each."""
    if does_both and LANES < 16:
        return n_vecs if n_vecs <= 6 else 4 if n_vecs <= 8 else 6
    return min(n_vecs, 8)


cdef inline void sweep(Matrix m, Operands v, Sweep kind, Layout layout) noexcept nogil:
    cdef Py_ssize_t at = 0, width
    while at < m.n_vecs:
        width = block_width(m.n_vecs - at, kind == SUM_THEN_UPDATE)
        # Each branch compiles the block for a constant width, so that it unrolls.
        if width == 1:
            sweep_block(m, v, at, 1, kind, layout)
        elif width == 2:
            sweep_block(m, v, at, 2, kind, layout)
        elif width == 3:
            sweep_block(m, v, at, 3, kind, layout)
        elif width == 4:
            sweep_block(m, v, at, 4, kind, layout)
        elif width == 5:
            sweep_block(m, v, at, 5, kind, layout)
        elif width == 6:
            sweep_block(m, v, at, 6, kind, layout)
        elif width == 7:
            sweep_block(m, v, at, 7, kind, layout)
        elif width == 8:
            sweep_block(m, v, at, 8, kind, layout)
        at += width
