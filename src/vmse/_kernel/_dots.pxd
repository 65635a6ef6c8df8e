"""The products of a matrix's rows with one vector, and their update on the same pass."""

from vmse._kernel._layouts cimport MEMBERS, UNITS, Layout, Matrix, factor_at, inner_product
from vmse._kernel._vec cimport (
    LANES, even_quads, evens, if_less, lane_numbers, multiply_add, odd_quads, odds, splat,
    sum_lanes, vec,
)


cdef inline vec* row_at(Matrix m, Py_ssize_t i) noexcept nogil:
    return <vec*>(m.weights + i * m.stride)


cdef inline vec dot_step(
    vec total, vec* row, vec value, vec change, bint update
) noexcept nogil:
    cdef vec weight = row[0]
    if update:
        row[0] = multiply_add(change, value, weight)
    return multiply_add(weight, value, total)


cdef inline vec dot_one(
    Matrix m, Py_ssize_t i, const vec* x, const vec* changes, bint update, Layout layout
) noexcept nogil:
    """Row i times x, not yet summed over lanes; 0 past the last row."""
    cdef vec total = splat(0), change = splat(0)
    cdef Py_ssize_t j
    if i < m.n_rows:
        if update:
            change = factor_at(changes, i, layout)
        for j in range(m.n_vecs):
            total = dot_step(total, row_at(m, i) + j, x[j], change, update)
    return total


cdef struct Four:
    vec a, b, c, d


cdef inline Four dot_four(
    Matrix m, Py_ssize_t i, const vec* x, const vec* changes, bint update, Layout layout
) noexcept nogil:
    """`dot_one` for four rows, whose sums then need not wait for each other."""
    cdef Four sums, change
    cdef Py_ssize_t j
    cdef vec value
    if i + 4 > m.n_rows:
        sums.a = dot_one(m, i, x, changes, update, layout)
        sums.b = dot_one(m, i + 1, x, changes, update, layout)
        sums.c = dot_one(m, i + 2, x, changes, update, layout)
        sums.d = splat(0)
        return sums
    sums.a = sums.b = sums.c = sums.d = splat(0)
    change = sums
    if update:
        change.a, change.b = factor_at(changes, i, layout), factor_at(changes, i + 1, layout)
        change.c, change.d = factor_at(changes, i + 2, layout), factor_at(changes, i + 3, layout)
    for j in range(m.n_vecs):
        value = x[j]
        sums.a = dot_step(sums.a, row_at(m, i) + j, value, change.a, update)
        sums.b = dot_step(sums.b, row_at(m, i + 1) + j, value, change.b, update)
        sums.c = dot_step(sums.c, row_at(m, i + 2) + j, value, change.c, update)
        sums.d = dot_step(sums.d, row_at(m, i + 3) + j, value, change.d, update)
    return sums


cdef inline vec fold(vec a, vec b) noexcept nogil:
    """In each quad of lanes, the sums of neighbours: a's and then b's."""
    return evens(a, b) + odds(a, b)


cdef inline vec fold_quads(vec a, vec b) noexcept nogil:
    return even_quads(a, b) + odd_quads(a, b)


cdef inline vec fold_four(Four sums) noexcept nogil:
    return fold(fold(sums.a, sums.b), fold(sums.c, sums.d))


cdef inline vec dot_lanes(
    Matrix m, Py_ssize_t i, const vec* x, const vec* changes, bint update
) noexcept nogil:
    """The products of LANES rows with x, one a lane, for a third of the cost of LANES sums."""
    if LANES == 1:
        return dot_one(m, i, x, changes, update, UNITS)
    cdef vec low = fold_four(dot_four(m, i, x, changes, update, UNITS)), high
    if LANES > 4:
        low = fold_quads(low, fold_four(dot_four(m, i + 4, x, changes, update, UNITS)))
    if LANES > 8:
        high = fold_four(dot_four(m, i + 8, x, changes, update, UNITS))
        high = fold_quads(high, fold_four(dot_four(m, i + 12, x, changes, update, UNITS)))
        low = fold_quads(low, high)
    return low


cdef inline vec dot_narrow_lanes(
    Matrix m, Py_ssize_t i, const vec* x, const vec* changes, bint update, int n_vecs
) noexcept nogil:
    """`dot_lanes` for a whole vector of unpadded rows of a known width, with x in registers."""
    cdef vec[4] own
    cdef int j
    for j in range(n_vecs):
        own[j] = x[j]
    m.weights += i * n_vecs * LANES
    m.n_rows, m.n_vecs, m.stride = LANES, n_vecs, n_vecs * LANES
    return dot_lanes(m, 0, own, changes + i // LANES if update else NULL, update)


cdef inline vec dot_vector(
    Matrix m, Py_ssize_t i, const vec* x, const vec* changes, bint update
) noexcept nogil:
    """`dot_lanes`, unrolled for the usual widths. Each branch sums in the same order."""
    if i + LANES <= m.n_rows and m.stride == m.n_vecs * LANES:
        if m.n_vecs == 1:
            return dot_narrow_lanes(m, i, x, changes, update, 1)
        if m.n_vecs == 2:
            return dot_narrow_lanes(m, i, x, changes, update, 2)
        if m.n_vecs == 4:
            return dot_narrow_lanes(m, i, x, changes, update, 4)
    return dot_lanes(m, i, x, changes, update)


cdef inline vec finished(vec total, vec finish, bint is_backward) noexcept nogil:
    return total * finish if is_backward else total + finish


cdef inline void dot_rows(
    Matrix m, const vec* x, const vec* changes,
    const vec* finish, vec* out, bint update, Layout layout,
) noexcept nogil:
    """Forward: out[i] = row i . x + finish[i].

    Backward, with `update`: out[i] = row i . x * finish[i], and then row i += changes[i] * x.
    """
    cdef Four sums
    cdef vec total
    cdef Py_ssize_t i, j
    if layout == MEMBERS or LANES == 1:
        for i in range(0, m.n_rows - 3, 4):
            sums = dot_four(m, i, x, changes, update, layout)
            out[i] = finished(sums.a, finish[i], update)
            out[i + 1] = finished(sums.b, finish[i + 1], update)
            out[i + 2] = finished(sums.c, finish[i + 2], update)
            out[i + 3] = finished(sums.d, finish[i + 3], update)
        for i in range(m.n_rows & ~3, m.n_rows):
            if update:
                total = dot_one(m, i, x, changes, update, layout)
            else:
                total = inner_product(row_at(m, i), x, m.n_vecs, MEMBERS)
            out[i] = finished(total, finish[i], update)
    elif m.n_rows < 4:
        total = splat(0)
        for j in range(m.n_rows - 1, -1, -1):
            sums.a = sum_lanes(dot_one(m, j, x, changes, update, layout), LANES)
            total = if_less(splat(j), lane_numbers(), total, sums.a)
        out[0] = finished(total, finish[0], update)
    else:
        for i in range((m.n_rows + LANES - 1) // LANES):
            # Backward starts from the rows that forward left in L1.
            j = (m.n_rows - 1) // LANES - i if update else i
            total = dot_vector(m, j * LANES, x, changes, update)
            out[j] = finished(total, finish[j], update)
