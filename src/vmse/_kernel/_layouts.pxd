"""The ways to fill a vector's lanes.

Units across lanes: one network, and a vector holds LANES neighbouring units.
Members across lanes: LANES networks, and a vector holds the same unit of each.
A pack: members across lanes that all read one example, so its inputs lie as one network's do.
In each, a weight matrix is rows of vectors, `stride` floats apart.
"""

from libc.stdint cimport int32_t

from vmse._kernel._vec cimport (
    LANES, even_quads, evens, if_less, lane_numbers, max_lanes, multiply_add, odd_quads, odds,
    splat, sum_lanes, vec, vmax, vmin,
)


cdef enum Layout:
    UNITS, MEMBERS, PACK


cdef struct Matrix:
    float* weights
    Py_ssize_t n_rows  # The rows that every example uses. Any others are looked up.
    Py_ssize_t n_vecs  # Vectors in a row.
    Py_ssize_t stride


cdef inline vec factor_at(const vec* factors, Py_ssize_t i, Layout layout) noexcept nogil:
    if layout == MEMBERS:
        return factors[i]
    return splat((<const float*>factors)[i])


cdef inline vec sum_units(vec x, Py_ssize_t n_units, Layout layout) noexcept nogil:
    """Completes a sum over units that has already run over their vectors."""
    if layout != UNITS:
        return x
    return sum_lanes(x, n_units)


cdef inline vec max_units(vec x, Py_ssize_t n_units, Layout layout) noexcept nogil:
    if layout != UNITS:
        return x
    return max_lanes(x, n_units)


cdef inline vec unit_numbers(Py_ssize_t j, Layout layout) noexcept nogil:
    """Which unit each lane of vector j holds."""
    if layout != UNITS:
        return splat(j)
    return splat(j * LANES) + lane_numbers()


cdef inline vec padded_with(
    float filler, vec x, Py_ssize_t j, Py_ssize_t n_units, Layout layout
) noexcept nogil:
    """Vector j of some units, with `filler` in the lanes past the last unit."""
    if layout != UNITS or (j + 1) * LANES <= n_units:
        return x
    return if_less(lane_numbers(), splat(n_units - j * LANES), x, splat(filler))


cdef inline void copy(vec* out, const vec* values, Py_ssize_t n_vecs) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n_vecs):
        out[j] = values[j]


cdef inline void add(vec* total, const vec* values, Py_ssize_t n_vecs) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n_vecs):
        total[j] = total[j] + values[j]


cdef inline void confine(
    vec* values, const vec* least, const vec* greatest, Py_ssize_t n_vecs
) noexcept nogil:
    """NaN stays, so that bounds hide no divergence."""
    cdef Py_ssize_t j
    for j in range(n_vecs):
        values[j] = vmin(greatest[j], vmax(least[j], values[j]))


cdef inline vec inner_product(
    const vec* a, const vec* b, Py_ssize_t n_units, Layout layout
) noexcept nogil:
    """Whatever lies past the last unit is ignored."""
    cdef Py_ssize_t j, n_whole = n_units if layout == MEMBERS else <size_t>n_units // LANES
    cdef vec[4] sums
    cdef vec total = splat(0)
    cdef int k
    if n_whole >= 4:
        for k in range(4):
            sums[k] = a[k] * b[k]
        for j in range(4, n_whole & ~3, 4):
            for k in range(4):
                sums[k] = multiply_add(a[j + k], b[j + k], sums[k])
        total = (sums[0] + sums[1]) + (sums[2] + sums[3])
    for j in range(n_whole & ~3, n_whole):
        total = multiply_add(a[j], b[j], total)
    if layout == UNITS and n_whole * LANES < n_units:
        total = total + padded_with(0, a[n_whole] * b[n_whole], n_whole, n_units, layout)
    return sum_units(total, LANES, layout)


cdef inline void load_columns(
    const float* table, Py_ssize_t n_columns, const int32_t* rows, Py_ssize_t rows_apart, vec* out
) noexcept nogil:
    """Transposes LANES rows, so that out[j] holds column j of each. Rounds up to LANES columns."""
    cdef vec[LANES] block, mixed
    cdef vec a, b
    cdef Py_ssize_t start, i, stage
    for start from 0 <= start < n_columns by LANES:
        for i in range(LANES):
            block[i] = (<const vec*>(table + rows[i * rows_apart] * n_columns + start))[0]
        for stage in range((LANES > 1) + (LANES > 2) + (LANES > 4) + (LANES > 8)):
            for i in range(LANES // 2):
                a, b = block[2 * i], block[2 * i + 1]
                mixed[i] = evens(a, b) if stage < 2 else even_quads(a, b)
                mixed[i + LANES // 2] = odds(a, b) if stage < 2 else odd_quads(a, b)
            for i in range(LANES):
                block[i] = mixed[i]
        for i in range(LANES):
            out[start + i] = block[i]
